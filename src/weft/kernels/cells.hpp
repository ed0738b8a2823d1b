#pragma once

#include "weft/kernels/inline.hpp"
#include "weft/kernels/kernel.hpp"
#include "weft/kernels/math.hpp"
#include "weft/kernels/problems.hpp"

// The arithmetic of an LSTM's or a GRU's step, for element j of one sample's state. The contract is
// in ops/sequences.hpp. An LSTM saves its gates i, f, g, o and the cell that it started from; a GRU
// its gates r, z, n and the state's part of n.

namespace weft::kernels {

// The rows that one sample's step works on, beside those of the call's tensors.
template <class T>
struct CellRows {
  T* gates;    // the state's part of them, or its gradient
  T* state;    // backward, the gradient that came through the gates of the step after
  T* carried;  // an LSTM's cell or its gradient; backward in a GRU, what came past the gates
};

template <class T, bool kGru>
class ForwardCell {
 public:
  static constexpr Index kGates = kGru ? 3 : 4;

  ForwardCell() = default;
  ForwardCell(const Launch& launch, Index width)
      : width_(width),
        x_(static_cast<const T*>(launch.inputs[0])),
        bias_(kGru ? static_cast<const T*>(launch.inputs[3]) : nullptr),
        y_(static_cast<T*>(launch.outputs[0])),
        previous_(static_cast<T*>(launch.outputs[1])),
        saved_(static_cast<T*>(launch.outputs[2])) {}

  // `at` counts the times of all samples.
  WEFT_INLINE void step(Index at, Index j, const CellRows<T>& rows) const {
    const Index w = width_;
    const T* x = x_ + at * kGates * w + j;
    const T* product = rows.gates + j;
    T* saved = saved_ + at * (kGates + 1) * w + j;
    const T before = rows.state[j];
    T after;
    if constexpr (kGru) {
      const T r = saved[0] = fast_sigmoid(x[0] + product[0] + bias_[j]);
      const T z = saved[w] = fast_sigmoid(x[w] + product[w] + bias_[w + j]);
      const T own = saved[3 * w] = product[2 * w] + bias_[2 * w + j];
      const T n = saved[2 * w] = fast_tanh(x[2 * w] + r * own);
      after = n + z * (before - n);
    } else {
      const T i = saved[0] = fast_sigmoid(x[0] + product[0]);
      const T f = saved[w] = fast_sigmoid(x[w] + product[w]);
      const T g = saved[2 * w] = fast_tanh(x[2 * w] + product[2 * w]);
      const T o = saved[3 * w] = fast_sigmoid(x[3 * w] + product[3 * w]);
      const T old = saved[4 * w] = rows.carried[j];
      const T cell = rows.carried[j] = f * old + i * g;
      after = o * fast_tanh(cell);
    }
    previous_[at * w + j] = before;
    y_[at * w + j] = rows.state[j] = after;
  }

  WEFT_INLINE void pad(Index at, Index j) const {
    y_[at * width_ + j] = previous_[at * width_ + j] = 0;
    for (Index g = 0; g <= kGates; ++g) saved_[(at * (kGates + 1) + g) * width_ + j] = 0;
  }

 private:
  Index width_ = 0;
  const T* x_ = nullptr;
  const T* bias_ = nullptr;
  T* y_ = nullptr;
  T* previous_ = nullptr;
  T* saved_ = nullptr;
};

template <class T, bool kGru>
class BackwardCell {
 public:
  static constexpr Index kGates = kGru ? 3 : 4;

  BackwardCell() = default;
  BackwardCell(const Launch& launch, Index width)
      : width_(width),
        dy_(static_cast<const T*>(launch.inputs[0])),
        previous_(static_cast<const T*>(launch.inputs[3])),
        saved_(static_cast<const T*>(launch.inputs[4])),
        dx_(static_cast<T*>(launch.outputs[0])),
        dproduct_(kGru ? static_cast<T*>(launch.outputs[1]) : nullptr) {}

  WEFT_INLINE void step(Index at, Index j, const CellRows<T>& rows) const {
    const Index w = width_;
    const T* saved = saved_ + at * (kGates + 1) * w + j;
    T* dx = dx_ + at * kGates * w + j;
    T* gates = rows.gates + j;
    if constexpr (kGru) {
      const T r = saved[0];
      const T z = saved[w];
      const T n = saved[2 * w];
      const T dh = dy_[at * w + j] + rows.state[j] + rows.carried[j];
      const T dn = dx[2 * w] = dh * (1 - z) * (1 - n * n);
      T* dproduct = dproduct_ + at * kGates * w + j;
      gates[0] = dproduct[0] = dx[0] = dn * saved[3 * w] * r * (1 - r);
      gates[w] = dproduct[w] = dx[w] = dh * (previous_[at * w + j] - n) * z * (1 - z);
      gates[2 * w] = dproduct[2 * w] = dn * r;
      rows.carried[j] = dh * z;
    } else {
      const T i = saved[0];
      const T f = saved[w];
      const T g = saved[2 * w];
      const T o = saved[3 * w];
      const T old = saved[4 * w];
      const T squashed = fast_tanh(f * old + i * g);
      const T dh = dy_[at * w + j] + rows.state[j];
      const T dc = rows.carried[j] + dh * o * (1 - squashed * squashed);
      gates[0] = dx[0] = dc * g * i * (1 - i);
      gates[w] = dx[w] = dc * old * f * (1 - f);
      gates[2 * w] = dx[2 * w] = dc * i * (1 - g * g);
      gates[3 * w] = dx[3 * w] = dh * squashed * o * (1 - o);
      rows.carried[j] = dc * f;
    }
  }

  WEFT_INLINE void pad(Index at, Index j) const {
    for (Index g = 0; g < kGates; ++g) {
      dx_[(at * kGates + g) * width_ + j] = 0;
      if constexpr (kGru) dproduct_[(at * kGates + g) * width_ + j] = 0;
    }
  }

 private:
  Index width_ = 0;
  const T* dy_ = nullptr;
  const T* previous_ = nullptr;
  const T* saved_ = nullptr;
  T* dx_ = nullptr;
  T* dproduct_ = nullptr;
};

// Makes `For<T, Cell>` for the problem's dtype, kind and pass.
template <template <class, class> class For, class... Arguments>
std::unique_ptr<Kernel> make_for_cell(const Recurrence& p, const Arguments&... arguments) {
  const auto make = [&]<class T, bool kGru>(T,
                                            std::bool_constant<kGru>) -> std::unique_ptr<Kernel> {
    if (p.backward) return std::make_unique<For<T, BackwardCell<T, kGru>>>(p, arguments...);
    return std::make_unique<For<T, ForwardCell<T, kGru>>>(p, arguments...);
  };
  const auto in_type = [&](auto number) {
    return p.gru ? make(number, std::true_type{}) : make(number, std::false_type{});
  };
  return p.dtype == DType::f64 ? in_type(double{}) : in_type(float{});
}

}  // namespace weft::kernels
