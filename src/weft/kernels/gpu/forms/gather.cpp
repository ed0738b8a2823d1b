// Pooling, and the products and convolutions that the libraries refuse. A thread gathers one
// element of the output, so there are no atomics, and neighbouring threads have neighbouring
// channels or columns.

#include <cmath>
#include <limits>

#include "weft/kernels/gpu/forms/launch.hpp"
#include "weft/kernels/gpu/nest.hpp"
#include "weft/kernels/gpu/parts.hpp"
#include "weft/kernels/map_blocks.hpp"

namespace weft::kernels::gpu {
namespace {

// For a position of the result or of the field, the positions of the other that windows link it to.
// Positions are row-major indices over the batch and the windowed dims.
class Taps {
 public:
  Taps(const WindowGeometry& geometry, bool of_field)
      : positions_(geometry.batch * (of_field ? geometry.field_size() : geometry.result_size())),
        of_field_(of_field) {
    for (int d = 0; d < 3; ++d) {
      dims_[d] = geometry.dims[d];
      extents_[d] = Divisor(of_field ? dims_[d].field : dims_[d].result);
      kernels_[d] = Divisor(dims_[d].kernel);
      strides_[d] = Divisor(dims_[d].stride);
    }
  }

  WEFT_INLINE Index positions() const { return positions_; }

  // Calls body(the other position, the row-major place in the window), in order of place.
  template <class Body>
  WEFT_INLINE void each(Index position, const Body& body) const {
    Index at[3];
    for (int d = 2; d >= 0; --d) at[d] = extents_[d].peel(position);
    along(0, at[0], position, 0, [&](Index plane, Index plane_place) {
      along(1, at[1], plane, plane_place,
            [&](Index line, Index line_place) { along(2, at[2], line, line_place, body); });
    });
  }

  // The other position for one place, or -1.
  WEFT_INLINE Index at_place(Index position, Index place) const {
    Index other = 0;
    Index stride = 1;
    for (int d = 2; d >= 0; --d) {
      const Index tap = linked(d, extents_[d].peel(position), kernels_[d].peel(place));
      if (tap < 0) return -1;
      other += tap * stride;
      stride *= other_extent(d);
    }
    return other + position * stride;
  }

 private:
  WEFT_INLINE Index other_extent(int d) const {
    return of_field_ ? dims_[d].result : dims_[d].field;
  }

  WEFT_INLINE Index linked(int d, Index at, Index place) const {
    const Index shift = place * dims_[d].dilation - dims_[d].before;
    Index other = of_field_ ? at - shift : at * dims_[d].stride + shift;
    if (other < 0 || (of_field_ && strides_[d].peel(other) != 0)) return -1;
    return other < other_extent(d) ? other : -1;
  }

  template <class Body>
  WEFT_INLINE void along(int d, Index at, Index outer, Index outer_place, const Body& body) const {
    for (Index place = 0; place < dims_[d].kernel; ++place) {
      const Index other = linked(d, at, place);
      if (other >= 0) body(outer * other_extent(d) + other, outer_place * dims_[d].kernel + place);
    }
  }

  Index positions_;
  bool of_field_;
  WindowDim dims_[3];
  Divisor extents_[3], kernels_[3], strides_[3];
};

template <class Element>
class Pooling {
 public:
  static constexpr char kLabel[] = "weft.pool";

  Pooling(const Call& call, const Taps& taps)
      : taps_(taps),
        channels_(call.inputs[0].shape[1]),
        finds_largest_(call.kernel == "max_pool"),
        follows_choice_(call.kernel == "max_pool_grad") {}

  Index count() const { return taps_.positions() * channels_.value(); }

  void bind(const Launch& launch) {
    input_ = static_cast<const Element*>(launch.inputs[0]);
    output_ = static_cast<Element*>(launch.outputs[0]);
    if (finds_largest_) choice_ = static_cast<std::int32_t*>(launch.outputs[1]);
    if (follows_choice_) choice_ = static_cast<std::int32_t*>(launch.inputs[1]);
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index element) const {
    using T = Wide<Element>;
    Index position = element;
    const Index channel = channels_.peel(position);
    T result = finds_largest_ ? -std::numeric_limits<T>::infinity() : T{0};
    Index chosen = -1;
    taps_.each(position, [&](Index other, Index place) {
      const Index at = other * channels_.value() + channel;
      const T value = convert<T>(input_[at]);
      if (!finds_largest_) {
        if (!follows_choice_ || choice_[at] == place) result += value;
      } else if (value > result || std::isnan(value) || chosen < 0) {
        result = value;
        chosen = place;
      }
    });
    output_[element] = convert<Element>(result);
    if (finds_largest_) choice_[element] = static_cast<std::int32_t>(chosen);
  }

 private:
  Taps taps_;
  Divisor channels_;
  bool finds_largest_, follows_choice_;
  const Element* input_ = nullptr;
  Element* output_ = nullptr;
  std::int32_t* choice_ = nullptr;
};

// The forward pass, or the gradient of the field. Either reads some channels at each tap.
template <class Element>
class PlainConvolution {
 public:
  static constexpr char kLabel[] = "weft.conv";

  explicit PlainConvolution(const Convolution& conv)
      : forward_(conv.pass == Convolution::Pass::forward),
        taps_(conv.geometry, !forward_),
        channels_(forward_ ? conv.result_channels : conv.field_channels),
        group_channels_(channels_.value() / conv.groups),
        read_channels_(forward_ ? conv.field_channels : conv.result_channels),
        reads_(read_channels_ / conv.groups),
        places_(conv.geometry.kernel_size()) {}

  Index count() const { return taps_.positions() * channels_.value(); }

  void bind(const Launch& launch) {
    input_ = static_cast<const Element*>(launch.inputs[0]);
    weight_ = static_cast<const Element*>(launch.inputs[1]);
    output_ = static_cast<T*>(launch.outputs[0]);
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index element) const {
    Index position = element;
    Index group = channels_.peel(position);
    const Index channel = group_channels_.peel(group);
    const Index writes = group_channels_.value();
    const Element* weight =
        weight_ + (group * reads_ * writes + channel * (forward_ ? reads_ : 1)) * places_;
    const Index step = (forward_ ? 1 : writes) * places_;
    T sum = 0;
    taps_.each(position, [&](Index other, Index place) {
      const Element* in = input_ + other * read_channels_ + group * reads_;
      for (Index i = 0; i < reads_; ++i) {
        sum += convert<T>(in[i]) * convert<T>(weight[i * step + place]);
      }
    });
    output_[element] = sum;
  }

 private:
  using T = Wide<Element>;

  bool forward_;
  Taps taps_;
  Divisor channels_, group_channels_;  // of the output
  Index read_channels_, reads_, places_;
  const Element* input_ = nullptr;
  const Element* weight_ = nullptr;
  T* output_ = nullptr;
};

template <class Element>
class PlainWeightGradient {
 public:
  static constexpr char kLabel[] = "weft.conv_dw";

  PlainWeightGradient(const Convolution& conv, Index parts)
      : taps_(conv.geometry, false),
        reads_(conv.field_channels / conv.groups),
        writes_(conv.result_channels / conv.groups),
        result_channels_(conv.result_channels),
        places_(conv.geometry.kernel_size()),
        field_channels_(conv.field_channels),
        size_(conv.weight_size()),
        parts_(parts) {}

  Index count() const { return parts_ * size_; }

  void bind(const Launch& launch) {
    x_ = static_cast<const Element*>(launch.inputs[0]);
    dy_ = static_cast<const Element*>(launch.inputs[1]);
    sums_ = static_cast<double*>(launch.outputs[0]);
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index index) const {
    const Index i = reads_.peel(index);
    const Index o = result_channels_.peel(index);
    const Index place = places_.peel(index);
    Index group = o;
    writes_.peel(group);
    double sum = 0;
    for (Index position = index; position < taps_.positions(); position += parts_) {
      const Index other = taps_.at_place(position, place);
      if (other < 0) continue;
      sum += convert<double>(x_[other * field_channels_ + group * reads_.value() + i]) *
             convert<double>(dy_[position * result_channels_.value() + o]);
    }
    sums_[index * size_ + (o * reads_.value() + i) * places_.value() + place] = sum;
  }

 private:
  Taps taps_;
  Divisor reads_, writes_, result_channels_, places_;
  Index field_channels_, size_, parts_;
  const Element* x_ = nullptr;
  const Element* dy_ = nullptr;
  double* sums_ = nullptr;
};

template <class Element>
class PlainGemm {
 public:
  static constexpr char kLabel[] = "weft.matmul";

  explicit PlainGemm(const Gemm& gemm) : gemm_(gemm), rows_(gemm.m), columns_(gemm.n) {}

  Index count() const { return gemm_.batch * gemm_.m * gemm_.n; }

  void bind(const Launch& launch) {
    a_ = static_cast<const Element*>(launch.inputs[0]);
    b_ = static_cast<const Element*>(launch.inputs[1]);
    bias_ = gemm_.bias ? launch.inputs[2] : nullptr;
    c_ = launch.outputs[0];
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index index) const {
    using T = Wide<Element>;
    const Index column = columns_.peel(index);
    const Index row = rows_.peel(index);
    T sum = 0;
    for (Index i = 0; i < gemm_.k; ++i) {
      sum += convert<T>(a_[place(gemm_.a, index, row, i)]) *
             convert<T>(b_[place(gemm_.b, index, i, column)]);
    }
    sum *= static_cast<T>(gemm_.scale);
    with_elements(gemm_.result, c_, [&]<class Result>(Result* c) {
      Result& out = c[place(gemm_.c, index, row, column)];
      if (gemm_.bias) sum += convert<T>(static_cast<const Result*>(bias_)[column]);
      if (gemm_.accumulate) sum += convert<T>(out);
      out = convert<Result>(sum);
    });
  }

 private:
  WEFT_INLINE static Index place(const Gemm::Matrix& matrix, Index batch, Index row, Index column) {
    return batch * matrix.batch_stride + (matrix.transposed ? column * matrix.row_stride + row
                                                            : row * matrix.row_stride + column);
  }

  Gemm gemm_;
  Divisor rows_, columns_;
  const Element* a_ = nullptr;
  const Element* b_ = nullptr;
  const void* bias_ = nullptr;
  void* c_ = nullptr;
};

}  // namespace

std::unique_ptr<Kernel> make_pooling(const Call& call) {
  const TensorSpec& in = call.inputs.at(0);
  const TensorSpec& out = call.outputs.at(0);
  require(in.shape.at(1) == out.shape.at(1) && in.dtype == out.dtype,
          "pooling keeps the channels and the dtype");
  require(call.kernel != "max_pool_grad" || call.inputs.at(1).box() == in.box(),
          "choices come in the same shard as dy");
  const bool backward = call.kernel.ends_with("_grad");
  const Taps taps(WindowGeometry::of(call.attrs, backward ? out : in, backward ? in : out),
                  backward);
  return make_in_any_float<Pooling>(in.dtype, call, taps);
}

std::unique_ptr<Kernel> make_plain_convolution(const Convolution& conv, Index parts) {
  return conv.pass == Convolution::Pass::grad_weight
             ? make_in_any_float<PlainWeightGradient>(conv.operands, conv, parts)
             : make_in_any_float<PlainConvolution>(conv.operands, conv);
}

std::unique_ptr<Kernel> make_plain_gemm(const Gemm& gemm) {
  return make_in_any_float<PlainGemm>(gemm.operands, gemm);
}

}  // namespace weft::kernels::gpu
