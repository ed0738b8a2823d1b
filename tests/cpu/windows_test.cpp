#include <cmath>
#include <limits>

#include "cpu/harness.hpp"
#include "weft/kernels/cpu/convolution.hpp"
#include "weft/kernels/cpu/workers.hpp"

namespace weft::kernels {
namespace {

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

class Convolution : public WindowTest {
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

  // Checks all three passes, in slabs of `slab_bytes` if that is given.
  void check_passes(const Windows& windows, const Channels& channels, Index slab_bytes = 0) {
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
      const Call call = call_of(kernel, windows.attrs(), inputs, {expected});
      std::unique_ptr<Kernel> made;
      if (slab_bytes > 0 && GetParam() != DType::f64) {
        made = cpu::make_slab_convolution(kernels::Convolution::of(call), slab_bytes);
      }
      check(*(made ? std::move(made) : make_backend_kernel(call)), inputs, {expected});
    };
    check_pass("conv", {x, w}, y);
    check_pass("conv_grad_input", {dy, w}, dx);
    check_pass("conv_grad_weight", {x, dy}, dw);
  }
};
WEFT_TEST_EACH_DTYPE(Convolution);

TEST_P(Convolution, MatchesPlainLoopsOnAnyShards) {
  for (int trial = 0; trial < 150 && !HasFailure(); ++trial) {
    const Windows windows = draw_windows(trial);
    check_passes(windows, draw_channels());
  }
}

TEST_P(Convolution, DoesNotDependOnTheSizeOfSlabs) {
  for (int trial = 0; trial < 45 && !HasFailure(); ++trial) {
    const Windows windows = draw_windows(trial);
    const Channels channels = draw_channels();
    check_passes(windows, channels, draw({1, 1000, 4000, 16000}));
  }
}

Windows unsplit(const Shape& field, const Shape& kernel, const Shape& stride, const Shape& padding,
                const Shape& dilation) {
  Shape result = field;
  for (int i = 0; i < length(field); ++i) {
    result[i] = (field[i] + 2 * padding[i] - (kernel[i] - 1) * dilation[i] - 1) / stride[i] + 1;
  }
  return {kernel, stride, padding, dilation, Box::whole(field), Box::whole(result), 2};
}

Windows square(Index side, Index kernel, Index stride, Index padding) {
  return unsplit({side, side}, {kernel, kernel}, {stride, stride}, {padding, padding}, {1, 1});
}

TEST_P(Convolution, MatchesPlainLoopsOnCommonLayers) {
  check_passes(square(28, 3, 1, 1), {1, 1, 32});
  check_passes(square(14, 3, 1, 1), {1, 32, 64});
  check_passes(square(32, 7, 2, 3), {1, 3, 16});
  check_passes(square(16, 3, 2, 1), {1, 32, 32});
  check_passes(square(16, 1, 2, 0), {1, 32, 64});
  check_passes(square(32, 2, 2, 0), {1, 16, 32});
  check_passes(square(30, 3, 1, 1), {48, 1, 1});
  check_passes(square(2, 3, 1, 1), {1, 64, 64});
}

TEST_P(Convolution, IsRightWhereTheFirstChoiceOfOneDnnIsNot) {
  check_passes(unsplit({11, 34}, {2, 3}, {1, 1}, {0, 0}, {3, 1}), {2, 4, 5});
  check_passes(unsplit({3, 1, 2}, {3, 1, 1}, {2, 1, 1}, {1, 0, 0}, {1, 1, 1}), {1, 5, 1});
  check_passes(unsplit({148}, {1}, {1}, {0}, {1}), {1, 16, 67});
  check_passes(unsplit({8, 23}, {1, 1}, {2, 1}, {0, 0}, {1, 1}), {1, 2, 20});
  check_passes(unsplit({14, 21}, {1, 1}, {2, 1}, {0, 0}, {1, 1}), {1, 1, 16});
}

TEST_P(Convolution, IsRightOnSeveralThreads) {
  set_backend_threads(3);
  for (int trial = 0; trial < 12 && !HasFailure(); ++trial) {
    const Windows windows = draw_windows(trial);
    check_passes(windows, draw_channels());
  }
  set_backend_threads(cpu::worker_count());
}

TEST_P(Convolution, KeepsItsWorkspaceFarBelowALargeField) {
  if (GetParam() == DType::bf16 && !has_fast_bf16()) GTEST_SKIP() << "bf16 tensors are copied";
  for (const Index first_row : {0, 256, 255}) {
    const Box field{{{first_row, 512}, {0, 2048}}};
    const Windows windows{{3, 3}, {1, 1}, {1, 1}, {1, 1}, field, {{{256, 512}, {0, 2048}}}};
    const auto workspace = [&](const std::string& kernel, const TensorSpec& a, const TensorSpec& b,
                               TensorSpec out) {
      out.dtype = result_type();
      return make_backend_kernel({kernel, windows.attrs(), {a, b}, {out}})->workspace_bytes();
    };
    const TensorSpec x = windows.spec(windows.field, 16, GetParam());
    const TensorSpec y = windows.spec(windows.result, 16, GetParam());
    const TensorSpec w = TensorSpec::whole({16, 16, 3, 3}, GetParam());
    const Index bound = cpu::worker_count() * (Index{4} << 20U);
    EXPECT_LE(workspace("conv", x, w, y), bound);
    EXPECT_LE(workspace("conv_grad_input", y, w, x), bound);
    EXPECT_LE(workspace("conv_grad_weight", x, y, w), bound);
  }
}

class Pooling : public WindowTest {
 protected:
  void check_max(const Windows& windows, const Array& x) {
    const Index channels = x.spec.shape[1];
    const Array dy = random(windows.spec(windows.result, channels, GetParam()));
    Array y(dy.spec);
    Array dx(x.spec);
    Array choice(windows.spec(windows.result, channels, DType::i32));
    y.values.assign(y.values.size(), -std::numeric_limits<double>::infinity());
    choice.values.assign(y.values.size(), -1);
    Shape source(y.values.size(), -1);
    windows.for_each_tap([&](Index in, Index out, Index place) {
      for (Index c = 0; c < channels; ++c) {
        const Index at = out * channels + c;
        const double value = x.values[in * channels + c];
        if (source[at] >= 0 && value <= y.values[at]) continue;
        if (std::isnan(y.values[at]) && !std::isnan(value)) continue;
        y.values[at] = value;
        choice.values[at] = static_cast<double>(place);
        source[at] = in * channels + c;
      }
    });
    for (int at = 0; at < length(source); ++at) {
      if (source[at] >= 0) dx.values[source[at]] += dy.values[at];
    }
    check("max_pool", windows.attrs(), {x}, {y, choice});
    check("max_pool_grad", windows.attrs(), {dy, choice}, {dx});
  }

  Array draw_field(const Windows& windows) {
    return random(windows.spec(windows.field, draw({1, 3, 16, 32, 53}), GetParam()));
  }
};
WEFT_TEST_EACH_DTYPE(Pooling);

TEST_P(Pooling, SumsWindowsOnAnyShards) {
  for (int trial = 0; trial < 60 && !HasFailure(); ++trial) {
    const Windows windows = draw_windows(trial);
    const Array x = draw_field(windows);
    const Index channels = x.spec.shape[1];
    const Array dy = random(windows.spec(windows.result, channels, GetParam()));
    Array y(dy.spec);
    Array dx(x.spec);
    windows.for_each_tap([&](Index in, Index out, Index) {
      for (Index c = 0; c < channels; ++c) {
        y.values[out * channels + c] += x.values[in * channels + c];
        dx.values[in * channels + c] += dy.values[out * channels + c];
      }
    });
    check("sum_pool", windows.attrs(), {x}, {y});
    check("sum_pool_grad", windows.attrs(), {dy}, {dx});
  }
}

TEST_P(Pooling, ChoosesTheFirstOfEqualMaximaOnAnyShards) {
  for (int trial = 0; trial < 60 && !HasFailure(); ++trial) {
    const Windows windows = draw_windows(trial);
    Array x = draw_field(windows);
    for (double& value : x.values) value = std::round(4 * value);
    check_max(windows, x);
  }
}

TEST_P(Pooling, KeepsNanAndChoosesAmongInfinities) {
  for (int trial = 0; trial < 12 && !HasFailure(); ++trial) {
    const Windows windows = draw_windows(trial);
    Array x = draw_field(windows);
    for (double& value : x.values) {
      if (value < 0.5) value = -std::numeric_limits<double>::infinity();
      if (value > 0.9) value = std::numeric_limits<double>::quiet_NaN();
    }
    check_max(windows, x);
  }
}

}  // namespace
}  // namespace weft::kernels
