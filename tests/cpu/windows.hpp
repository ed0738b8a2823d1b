#pragma once

#include "cpu/harness.hpp"

namespace weft::kernels {

// Shards of a field and a result that need not match in any way: what is absent counts as padding.
struct Windows {
  Shape kernel, stride, padding, dilation;
  Box field, result;  // of the windowed dims
  Index batch = 1;

  Attrs attrs() const {
    return {{"kernel", kernel}, {"stride", stride}, {"padding", padding}, {"dilation", dilation}};
  }

  TensorSpec spec(const Box& box, Index channels, DType dtype) const {
    TensorSpec tensor{{batch, channels}, dtype, true, {0, 0}, {batch, channels}};
    for (const Range& range : box.ranges) {
      tensor.shape.push_back(range.size());
      tensor.offset.push_back(range.lo);
      tensor.global_shape.push_back(range.hi);
    }
    return tensor;
  }

  // Calls body(position in the field, position in the result, place in the window).
  void for_each_tap(const std::function<void(Index, Index, Index)>& body) const {
    const Array x(spec(field, 1, DType::f64));
    const Box window = Box::whole(kernel);
    Index position = 0;
    for_each_index(spec(result, 1, DType::f64).box(), [&](const Shape& o) {
      Shape at = o;
      Index place = 0;
      for_each_index(window, [&](const Shape& j) {
        for (int i = 0; i < length(j); ++i) {
          at[i + 2] = o[i + 2] * stride[i] - padding[i] + j[i] * dilation[i];
        }
        if (const Index found = x.find(at); found >= 0) body(found, position, place);
        ++place;
      });
      ++position;
    });
  }
};

class WindowTest : public KernelTest {
 protected:
  enum class Shards : std::uint8_t { whole, with_halos, any };

  Windows draw_windows(Shards shards) {
    Windows windows{.batch = draw(1, 3)};
    const Index ndim = draw(1, 3);
    const bool pointwise = draw(0, 7) == 0;
    for (Index dim = 0; dim < ndim; ++dim) {
      const Index kernel = pointwise ? 1 : draw(1, 6 - ndim);
      const Index stride = draw({1, 1, 1, 2, 2, 3});
      const Index dilation = draw({1, 1, 1, 1, 2, 3});
      const Index span = (kernel - 1) * dilation + 1;
      const Index padding = draw(0, 9) == 0 ? span + 1 : draw(0, span - 1);
      const Index extent =
          std::max<Index>(1, span - 2 * padding) + draw(0, Index{80} >> (2 * ndim - 2));
      Range field{0, extent};
      Range result{0, (extent + 2 * padding - span) / stride + 1};
      if (shards != Shards::whole) result = draw_part(result);
      if (shards == Shards::any) field = draw_part(field);
      if (shards == Shards::with_halos) {
        field.lo = std::clamp<Index>(result.lo * stride - padding, 0, extent - 1);
        field.hi = std::clamp((result.hi - 1) * stride - padding + span, field.lo + 1, extent);
      }
      windows.kernel.push_back(kernel);
      windows.stride.push_back(stride);
      windows.padding.push_back(padding);
      windows.dilation.push_back(dilation);
      windows.field.ranges.push_back(field);
      windows.result.ranges.push_back(result);
    }
    return windows;
  }

  Windows draw_windows(int trial) { return draw_windows(static_cast<Shards>(trial % 3)); }

 private:
  Range draw_part(Range whole) {
    const Index lo = coin() ? 0 : draw(0, whole.hi - 1);
    return {lo, coin() ? whole.hi : draw(lo + 1, whole.hi)};
  }
};

class ConvolutionTest : public WindowTest {
 protected:
  struct Channels {
    Index groups, reads, writes;
  };

  Channels draw_channels() {
    const Index kind = draw(0, 3);
    if (kind == 0) return {draw({2, 5, 16, 19}), 1, draw({1, 1, 2})};
    if (kind == 1) return {draw(2, 3), draw({2, 3, 4, 16}), draw({1, 4, 5, 16})};
    return {1, draw({1, 2, 3, 8, 16, 17, 35}), draw({1, 3, 8, 16, 20})};
  }

  virtual std::unique_ptr<Kernel> make(const Call& call) const { return make_backend_kernel(call); }

  // Checks all three passes.
  void check_passes(const Windows& windows, const Channels& channels) {
    const auto [groups, reads, writes] = channels;
    Shape weight{groups * writes, reads};
    weight.insert(weight.end(), windows.kernel.begin(), windows.kernel.end());
    const Array x = random(windows.spec(windows.field, groups * reads, GetParam()));
    const Array dy = random(windows.spec(windows.result, groups * writes, GetParam()));
    const Array w = random(TensorSpec::whole(weight, GetParam()));
    Array y(windows.spec(windows.result, groups * writes, result_type()));
    Array dx(windows.spec(windows.field, groups * reads, result_type()));
    Array dw(TensorSpec::whole(weight, result_type()));

    const Index places = volume(windows.kernel);
    windows.for_each_tap([&](Index in, Index out, Index place) {
      for (Index o = 0; o < channels.groups * channels.writes; ++o) {
        const Index first_x = (in * channels.groups + o / channels.writes) * channels.reads;
        const Index first_w = o * channels.reads * places + place;
        const Index at_y = out * channels.groups * channels.writes + o;
        const double* xs = &x.values[first_x];
        const double* ws = &w.values[first_w];
        double* dxs = &dx.values[first_x];
        double* dws = &dw.values[first_w];
        double& sum = y.values[at_y];
        const double gradient = dy.values[at_y];
        for (Index i = 0; i < channels.reads; ++i) {
          sum += xs[i] * ws[i * places];
          dxs[i] += gradient * ws[i * places];
          dws[i * places] += gradient * xs[i];
        }
      }
    });
    const auto check_pass = [&](const std::string& kernel, const std::vector<Array>& inputs,
                                const Array& expected) {
      SCOPED_TRACE(kernel + to_string(windows.attrs()));
      check(*make(call_of(kernel, windows.attrs(), inputs, {expected})), inputs, {expected});
    };
    check_pass("conv", {x, w}, y);
    check_pass("conv_grad_input", {dy, w}, dx);
    check_pass("conv_grad_weight", {x, dy}, dw);
  }
};

inline Windows unsplit(const Shape& field, const Shape& kernel, const Shape& stride,
                       const Shape& padding, const Shape& dilation) {
  Shape result = field;
  for (int i = 0; i < length(field); ++i) {
    result[i] = (field[i] + 2 * padding[i] - (kernel[i] - 1) * dilation[i] - 1) / stride[i] + 1;
  }
  return {kernel, stride, padding, dilation, Box::whole(field), Box::whole(result), 2};
}

}  // namespace weft::kernels
