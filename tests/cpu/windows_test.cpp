#include <cmath>
#include <limits>

#include "cpu/windows.hpp"

namespace weft::kernels {
namespace {

class Convolution : public ConvolutionTest {};
WEFT_TEST_EACH_DTYPE(Convolution);

TEST_P(Convolution, MatchesPlainLoopsOnAnyShards) {
  for (int trial = 0; trial < 150 && !HasFailure(); ++trial) {
    const Windows windows = draw_windows(trial);
    check_passes(windows, draw_channels());
  }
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
