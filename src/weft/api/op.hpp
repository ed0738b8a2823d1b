#pragma once

#include <functional>

#include "weft/api/array.hpp"

namespace weft::library {
class Emitter;
}

namespace weft::api {

// What an op is applied to. `Op::shape` sees global shapes, and the others also those of parts.
struct Signature {
  std::vector<Shape> operands;
  Attributes attributes;
};

// A dense, row-major part of a tensor, in the memory of Kokkos' default execution space.
struct Shard {
  void* data = nullptr;
  DType dtype = DType::f32;
  Shape shape;   // never empty
  Shape offset;  // of its first element in the global tensor
  Shape global_shape;

  Index size() const;

  template <class T>
  T* as() const {
    if (dtype != dtype_of<T>()) throw Error("a kernel reads a shard as another dtype than it has");
    return static_cast<T*>(data);
  }
};

// The float operands have the result's dtype, f32 or f64. The result starts with any contents.
struct Launch {
  std::vector<Shard> operands;
  Shard result;
  Attributes attributes;
};

// A tensor in the graph of a derivative. It is valid until that returns.
class Value {
 public:
  Value() = default;

  explicit operator bool() const { return emitter_ != nullptr; }
  Shape shape() const;

 private:
  friend class library::Emitter;

  library::Emitter* emitter_ = nullptr;
  int id_ = 0;
};

// Applies one of the application's ops, or a layer of the deck that has no state, such as "tanh",
// "sum" or "matmul".
Value apply(const std::string& op, const std::vector<Value>& operands,
            const Attributes& attributes = {});

// A number with no dims, in the graph of `beside`.
Value constant(Value beside, double number);

// These broadcast as in NumPy.
inline Value operator+(Value a, Value b) { return apply("add", {a, b}); }
inline Value operator-(Value a, Value b) { return apply("sub", {a, b}); }
inline Value operator*(Value a, Value b) { return apply("mul", {a, b}); }
inline Value operator/(Value a, Value b) { return apply("div", {a, b}); }
inline Value operator+(Value a, double b) { return a + constant(a, b); }
inline Value operator*(Value a, double b) { return a * constant(a, b); }

struct Backward {
  std::vector<Value> operands;
  Value result;
  Value gradient;  // of the loss by the result
  Attributes attributes;
};

// An application's own op, with one result. Decks use it as a layer of its name.
struct Op {
  std::string name;
  int operands = 1;
  Attributes attributes{};              // with their defaults, which also fix their types
  std::vector<std::string> required{};  // those of them that have to be given

  // The result's shape. Throws for operands or attributes that do not fit.
  std::function<Shape(const Signature&)> shape{};

  // Which dims may be split, written like an einsum: "m k, k n -> m n". See docs/cpp-api.md.
  std::function<std::string(const Signature&)> rule{};

  // The gradient for each operand. It is an error to need one that is left null, or to need any
  // if this function is absent.
  std::function<std::vector<Value>(const Backward&)> derivative{};

  // Writes the whole shard of the result, on Kokkos' default execution space.
  std::function<void(const Launch&)> kernel{};

  // For the search. Leave it out if memory bounds the op's speed.
  std::function<double(const Signature&)> flops{};
};

using Ops = std::vector<Op>;

// Random values for an operand, uniform between `low` and `high`.
struct TestOperand {
  Shape shape;
  double low = -2;
  double high = 2;
  bool integer = false;
};

struct OpTest {
  std::string op;
  std::vector<TestOperand> operands;
  Attributes attributes{};
  // The expected result, if given. All tensors are row-major.
  std::function<std::vector<double>(const std::vector<std::vector<double>>& operands)> reference{};
};

// Puts an op through the checks of Weft's own: values, finite differences, and shards against the
// whole. Returns a line for each fault. Needs Kokkos to be running, but not MPI.
[[nodiscard]] std::vector<std::string> check(const Ops& ops, const OpTest& test);

}  // namespace weft::api
