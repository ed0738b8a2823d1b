#include "weft/kernels/cpu/strip_machine.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace weft::kernels {
namespace {

constexpr Index kLineBytes = 64;

// The accumulator. Every loop over its vectors is unrolled, so that they stay in registers.
template <class T>
class Strip {
 public:
  using Vector = cpu::Vector<T>;

  template <class Body>
  WEFT_INLINE void each(const Body& body) {
#pragma GCC unroll 16
    for (int v = 0; v < kStripVectors; ++v) body(x_[v], v);
  }

  template <class Item = Vector>
  WEFT_INLINE static Item read(const std::byte* strip, int v) {
    return cpu::load_as<Item>(strip + v * sizeof(Item));
  }

  // Subtracting 0 keeps every value, -0 included.
  WEFT_INLINE static Vector repeat(const std::byte* scalar) {
    return read<T>(scalar, 0) - Vector{};
  }

  WEFT_INLINE void load(const std::byte* from) {
    each([=](Vector& x, int v) { x = read(from, v); });
  }

  WEFT_INLINE void store(std::byte* to) {
    each([=](Vector& x, int v) { std::memcpy(to + v * sizeof(Vector), &x, sizeof(Vector)); });
  }

  template <Fn kFn, Side kSide>
  WEFT_INLINE void binary(const std::byte* a) {
    constexpr bool kScalar = kSide == Side::left_scalar || kSide == Side::right_scalar;
    constexpr bool kLeft = kSide == Side::left || kSide == Side::left_scalar;
    const Vector scalar = kScalar ? repeat(a) : Vector{};
    each([=](Vector& x, int v) {
      const Vector other = kScalar ? scalar : read(a, v);
      x = kLeft ? evaluate_lanes<kFn>(other, x) : evaluate_lanes<kFn>(x, other);
    });
  }

  template <Fn kFn, Side kSide>
  WEFT_INLINE void with_scaled(const std::byte* a, const std::byte* b) {
    each([=, factor = repeat(b)](Vector& x, int v) {
      const Vector other = read(a, v) * factor;
      x = kSide == Side::left ? evaluate_lanes<kFn>(other, x) : evaluate_lanes<kFn>(x, other);
    });
  }

  WEFT_INLINE void take_root() {
    each([](Vector& x, int) { x = square_root(x); });
  }

  WEFT_INLINE void widen(const std::byte* from) {
    if constexpr (std::is_same_v<T, float>) {
      each([from = reinterpret_cast<const BFloat16*>(from)](Vector& x, int v) {
        cpu::convert_lanes(from + v * cpu::kLanes<T>, reinterpret_cast<float*>(&x));
      });
    }
  }

  WEFT_INLINE void narrow(std::byte* to) {
    if constexpr (std::is_same_v<T, float>) {
      each([to = reinterpret_cast<BFloat16*>(to)](Vector x, int v) {
        cpu::convert_lanes(reinterpret_cast<const float*>(&x), to + v * cpu::kLanes<T>);
      });
    }
  }

 private:
  WEFT_INLINE static Vector square_root(Vector a) {
    Vector roots;
#pragma GCC unroll 16
    for (int l = 0; l < cpu::kLanes<T>; ++l) roots[l] = std::sqrt(a[l]);
    return roots;
  }

  template <Fn kFn>
  WEFT_INLINE static Vector evaluate_lanes(Vector a, Vector b) {
    if constexpr (kFn == Fn::add) return a + b;
    if constexpr (kFn == Fn::sub) return a - b;
    if constexpr (kFn == Fn::mul) return a * b;
    if constexpr (kFn == Fn::div) return a / b;
    // NOLINTNEXTLINE(misc-redundant-expression): finds NaN
    if constexpr (kFn == Fn::maximum) return a != a ? a : a > b ? a : b;
    if constexpr (kFn == Fn::equal) return a == b ? Vector{} + 1 : Vector{};
    if constexpr (kFn == Fn::less) return a < b ? Vector{} + 1 : Vector{};
  }

  Vector x_[kStripVectors] = {};
};

// Steps read in bursts, which the hardware's own prefetcher follows badly. The lines go to the
// second-level cache, which can wait for more of them at once than the first.
template <class T>
WEFT_INLINE void prefetch(const std::byte* block, Index first, Index element_bytes) {
  const std::byte* from = block + first * element_bytes;
  // In halves, since a strip of bf16 is half as long.
  constexpr Index kHalf = kStripElements<T> * sizeof(T) / 2;
  for (Index half = 0; half < kStripElements<T> * element_bytes; half += kHalf) {
#pragma GCC unroll 8
    for (Index at = 0; at < kHalf; at += kLineBytes) __builtin_prefetch(from + half + at, 0, 2);
  }
}

}  // namespace

template <class T>
StripMachine<T>::StripMachine(const StripCode& code, T* scratch, std::uint64_t overwritten)
    : code_(code), scratch_(scratch), overwritten_(overwritten) {
  for (int slot = 0; slot < length(code.places); ++slot) slots_[slot] = own_memory(slot);
  for (int s = 0; s < length(code.streams); ++s) {
    const Index place = code.streams[s].place;
    if (place >= 0) blocks_[s] = reinterpret_cast<std::byte*>(scratch + place);
  }
}

template <class T>
void StripMachine<T>::run(Index elements) {
  const StripStream* streams = code_.streams.data();
  const int count = length(code_.streams);
  for (Index first = 0; first < elements; first += kStripElements<T>) {
    for (int s = 0; s < count; ++s) {
      slots_[streams[s].slot] = blocks_[s] + first * streams[s].element_bytes;
    }
    const Index left = elements - first;
    if (left < kStripElements<T> || overwritten_ != 0) {
      run_copied(first, std::min(left, kStripElements<T>));
    } else {
      run_steps(first);
    }
  }
}

// A step works on a whole strip, so a shorter one is copied and filled up with zeros.
template <class T>
void StripMachine<T>::run_copied(Index first, Index count) {
  const Index missing = kStripElements<T> - count;
  for (const StripStream& stream : code_.streams) {
    const bool overwritten = stream.tensor >= 0 && ((overwritten_ >> stream.tensor) & 1U) != 0;
    if (missing == 0 && !overwritten) continue;
    std::byte* copy = own_memory(stream.slot);
    const std::byte* original = std::exchange(slots_[stream.slot], copy);
    if (!stream.read) continue;
    std::memcpy(copy, original, count * stream.element_bytes);
    std::memset(copy + count * stream.element_bytes, 0, missing * stream.element_bytes);
  }
  run_steps(first);
  for (int s = 0; missing > 0 && s < length(code_.streams); ++s) {
    const StripStream& stream = code_.streams[s];
    if (!stream.written) continue;
    std::memcpy(blocks_[s] + first * stream.element_bytes, slots_[stream.slot],
                count * stream.element_bytes);
  }
}

// clang-format off
#define WEFT_BINARY_CASE(fn, side) \
  case binary_op(Fn::fn, Side::side): x.template binary<Fn::fn, Side::side>(a); break;
#define WEFT_BINARY_CASES(fn) \
  WEFT_BINARY_CASE(fn, right) WEFT_BINARY_CASE(fn, right_scalar) \
  WEFT_BINARY_CASE(fn, left) WEFT_BINARY_CASE(fn, left_scalar)
// clang-format on

template <class T>
[[gnu::flatten, gnu::noinline]] void StripMachine<T>::run_steps(Index first) {
  using Vector = typename Strip<T>::Vector;
  Strip<T> x;
  for (const StripStep& step : code_.steps) {
    for (Index s = step.ahead.lo; s < step.ahead.hi; ++s) {
      if (ahead_[s] != 0)
        prefetch<T>(blocks_[s], first + ahead_[s], code_.streams[s].element_bytes);
    }
    if (step.load >= 0) x.load(slots_[step.load]);
    std::byte* const a = step.a < 0 ? nullptr : slots_[step.a];
    switch (step.op) {
      WEFT_BINARY_CASES(add)
      WEFT_BINARY_CASES(sub)
      WEFT_BINARY_CASES(mul)
      WEFT_BINARY_CASES(div)
      WEFT_BINARY_CASES(maximum)
      WEFT_BINARY_CASES(equal)
      WEFT_BINARY_CASES(less)
      case static_cast<int>(StripOp::widen):
        x.widen(a);
        break;
      case static_cast<int>(StripOp::narrow):
        x.narrow(a);
        break;
      case static_cast<int>(StripOp::function):
        compute_function<T>({{.fn = step.fn},
                             kStripElements<T>,
                             reinterpret_cast<const T*>(a),
                             nullptr,
                             nullptr,
                             reinterpret_cast<T*>(slots_[step.b])});
        x.load(slots_[step.b]);
        break;
      case static_cast<int>(StripOp::neg):
        x.each([](Vector& own, int) { own = -own; });
        break;
      case static_cast<int>(StripOp::relu):
        x.each([](Vector& own, int) { own = own < 0 ? Vector{} : own; });
        break;
      case static_cast<int>(StripOp::square):
        x.each([](Vector& own, int) { own *= own; });
        break;
      case static_cast<int>(StripOp::sqrt):
        x.take_root();
        break;
      case static_cast<int>(StripOp::add_scaled):
        x.template with_scaled<Fn::add, Side::right>(a, slots_[step.b]);
        break;
      case static_cast<int>(StripOp::sub_scaled):
        x.template with_scaled<Fn::sub, Side::right>(a, slots_[step.b]);
        break;
      case static_cast<int>(StripOp::scaled_sub):
        x.template with_scaled<Fn::sub, Side::left>(a, slots_[step.b]);
        break;
      case static_cast<int>(StripOp::gate):
        if (x.template read<T>(a, 0) == 0) x.load(slots_[step.b]);
        break;
      case static_cast<int>(StripOp::keep):
        x.each([a, b = slots_[step.b]](Vector& own, int v) {
          own = Strip<T>::read(a, v) != 0 ? own : Strip<T>::read(b, v);
        });
        break;
      case static_cast<int>(StripOp::keep_or_fill):
        x.each([a, b = x.repeat(slots_[step.b])](Vector& own, int v) {
          own = Strip<T>::read(a, v) != 0 ? own : b;
        });
        break;
      case static_cast<int>(StripOp::take_or_fill):
        x.each([a, b = x.repeat(slots_[step.b])](Vector& own, int v) {
          own = own != 0 ? Strip<T>::read(a, v) : b;
        });
        break;
      default:
        break;
    }
    if (step.store >= 0) x.store(slots_[step.store]);
  }
}

template class StripMachine<float>;
template class StripMachine<double>;

}  // namespace weft::kernels
