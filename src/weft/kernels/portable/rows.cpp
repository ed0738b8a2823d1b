// Packs the rows that a condition selects, and puts them back.

#include "weft/kernels/portable/bound_tensors.hpp"

namespace weft::kernels {
namespace {

// One thread, since there is only an entry for each sample.
template <class T>
class SelectRows : public BoundTensors {
 public:
  static constexpr char kLabel[] = "weft.select";

  explicit SelectRows(const Call& call) : rows_(volume(call.inputs.at(0).shape)) {}

  Index count() const { return 1; }

  KOKKOS_INLINE_FUNCTION void operator()(Index /*thread*/) const {
    Index taken = 0;
    for (Index row = 0; row < rows_; ++row) {
      const bool selected = input<T>(0)[row] != 0;
      output<Index>(1)[row] = selected ? taken : -1;
      if (selected) output<Index>(0)[taken++] = row;
    }
    for (Index rest = taken; rest < rows_; ++rest) output<Index>(0)[rest] = -1;
    *output<Index>(2) = taken;
  }

 private:
  Index rows_;
};

template <class Word>
class TakeRows : public BoundTensors {
 public:
  static constexpr char kLabel[] = "weft.take_rows";

  explicit TakeRows(const Call& call)
      : rows_(volume(call.inputs.at(1).shape)),
        words_(call.outputs[0].bytes() / rows_ / Index{sizeof(Word)}) {}

  Index count() const { return rows_; }

  WEFT_INLINE void operator()(const Team& team, Index row) const {
    const Index source = input<Index>(1)[row];
    Word* to = output<Word>(0) + row * words_;
    if (source < 0) return team.each(words_, [&](Index i) { to[i] = 0; });
    const Word* from = input<Word>(0) + source * words_;
    team.each(words_, [&](Index i) { to[i] = from[i]; });
  }

 private:
  Index rows_;
  Index words_;
};

}  // namespace

std::unique_ptr<Kernel> make_select_rows(const Call& call) {
  return gpu::make_in_f32_or_f64<SelectRows>(call.inputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_take_rows(const Call& call) {
  if (size_of(call.outputs.at(0).dtype) == 2)
    return std::make_unique<gpu::BodyKernel<TakeRows<std::uint16_t>>>(call);
  return std::make_unique<gpu::BodyKernel<TakeRows<std::uint32_t>>>(call);
}

}  // namespace weft::kernels
