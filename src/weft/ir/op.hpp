#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/graph.hpp"
#include "weft/ir/rule.hpp"

namespace weft {

struct Call;
struct Derivative;
namespace kernels {
class Kernel;
}
namespace nn {
struct LayerDef;
}

// What an op sees of a node. `outputs` is empty during type inference.
struct Signature {
  std::vector<Type> inputs;
  std::vector<Type> outputs;
  const Attrs& attrs;
};

Signature signature(const Graph& graph, const Node& node);

// Where a partial value may pass through an op without being reduced first.
enum class Linearity : std::uint8_t {
  none,
  first,    // a partial sum in the first operand
  either,   // a partial sum in any one operand
  jointly,  // partial sums in all operands together
  moves,    // the op only moves the elements of its operand, so any partial value passes
};

// The memory order that an op needs of its operands.
enum class Order : std::uint8_t { any, row_major, channels_last };

// Everything that the compiler knows about an op. Nothing here concerns communication.
struct OpDef {
  std::string name;
  // Throws InputError for operands that do not fit.
  std::function<std::vector<Type>(const Signature&)> infer;
  std::function<Rule(const Signature&)> rule;
  // Emits the gradients of the operands. Absent where no gradient flows.
  std::function<void(Derivative&)> derivative;
  // Two for each multiply-add of a product. Absent for ops that are bound by memory.
  std::function<double(const Signature&)> flops;
  // Turns a call of the op into one of a general kernel. Absent if it has a kernel of its name.
  std::function<void(Call&)> lower;
  Linearity linearity = Linearity::none;
  std::vector<Order> orders;  // for each operand; the last entry stands for the rest
  int bf16_operands = 0;      // how many leading operands are rounded under `precision: bf16`

  // An application's op brings along what the built-in ones have in fixed tables.
  std::shared_ptr<const nn::LayerDef> layer;
  std::function<std::shared_ptr<kernels::Kernel>(const Call&)> make_kernel;
};

class OpTable {
 public:
  void add(OpDef op);
  const OpDef& at(std::string_view name) const;
  const OpDef* find(std::string_view name) const;  // or null
  std::vector<std::string> names() const;

 private:
  std::map<std::string, OpDef, std::less<>> ops_;
};

Rule rule_of(const Graph& graph, const Node& node);
double flops_of(const Graph& graph, const Node& node);
// At the call's local shapes; 0 unless its kernel is an op with FLOPs.
double flops_of(const Call& call, const OpTable& ops);

// Sources are the nodes whose values come from outside a step.
bool is_input(const Node& node);
bool is_state(const Node& node);
// A table that is read by few of its rows in a step, and updated only in those.
bool is_sparse(const Node& node);
inline bool is_source(const Node& node) { return is_input(node) || is_state(node); }

}  // namespace weft
