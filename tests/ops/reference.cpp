#include "ops/reference.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/base/philox.hpp"

namespace weft::sweep {
namespace {

using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double real(Index n) { return static_cast<double>(n); }

Shape joined(Shape first, const Shape& second, const Shape& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

Shape piece(const Shape& shape, int begin, int count) {
  return {shape.begin() + begin, shape.begin() + begin + count};
}

Shape spatial(const Shape& shape) { return piece(shape, 2, length(shape) - 2); }

Shape with(Shape at, int dim, Index value) {
  at[dim < 0 ? dim + length(at) : dim] = value;
  return at;
}

double sum_over(const Shape& shape, const std::function<double(const Shape&)>& term) {
  double total = 0;
  for_each_index(shape, [&](const Shape& at) { total += term(at); });
  return total;
}

double random_word(const std::string& name, Index index, std::uint64_t stream) {
  const PhiloxBlock x = philox(random_key(kSeed, stable_hash(name)), index / 4, stream);
  return unit_interval(std::array{x.a, x.b, x.c, x.d}[index % 4]);
}

// The place in the field that tap `j` of window `o` covers.
Shape covered(const ops::Windows& windows, Shape o, const Shape& j) {
  for (int d = 0; d < length(o); ++d) {
    o[d] = o[d] * windows.stride[d] - windows.padding[d] + j[d] * windows.dilation[d];
  }
  return o;
}

// The window whose tap `j` covers `place`, with -1 in the dims where there is none.
Shape covering(const ops::Windows& windows, Shape place, const Shape& j) {
  for (int d = 0; d < length(place); ++d) {
    const Index start = place[d] + windows.padding[d] - j[d] * windows.dilation[d];
    place[d] = start % windows.stride[d] == 0 ? start / windows.stride[d] : -1;
  }
  return place;
}

double padded(const Tensor& x, Index sample, Index channel, const Shape& place,
              double padding = 0) {
  for (int d = 0; d < length(place); ++d) {
    if (place[d] < 0 || place[d] >= x.extent(d + 2)) return padding;
  }
  return x(joined({sample, channel}, place));
}

}  // namespace

double function_value(Fn fn, double a, double b, double c) {
  const auto cdf = [a] { return (1 + std::erf(a / std::sqrt(2))) / 2; };
  const auto gate = [a] { return std::tanh(std::sqrt(2 / pi) * (a + 0.044715 * a * a * a)); };
  // clang-format off
  switch (fn) {
    case Fn::constant: break;
    case Fn::copy: return a;
    case Fn::neg: return -a;
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return a / b;
    case Fn::maximum: return std::isnan(b) ? b : std::max(a, b);
    case Fn::equal: return a == b ? 1 : 0;
    case Fn::less: return a < b ? 1 : 0;
    case Fn::finite: return std::isfinite(a) ? 1 : 0;
    case Fn::where: return a != 0 ? b : c;
    case Fn::abs: return std::abs(a);
    case Fn::exp: return std::exp(a);
    case Fn::log: return std::log(a);
    case Fn::log1p: return std::log1p(a);
    case Fn::expm1: return std::expm1(a);
    case Fn::sqrt: return std::sqrt(a);
    case Fn::sin: return std::sin(a);
    case Fn::cos: return std::cos(a);
    case Fn::tanh: return std::tanh(a);
    case Fn::sigmoid: return 1 / (1 + std::exp(-a));
    case Fn::relu: return std::max(a, 0.0);
    case Fn::gelu: return a * cdf();
    case Fn::gelu_slope: return cdf() + a * std::exp(-a * a / 2) / std::sqrt(2 * pi);
    case Fn::gelu_tanh: return a * (1 + gate()) / 2;
    case Fn::gelu_tanh_slope:
      return (1 + gate()) / 2 +
             a * (1 - gate() * gate()) / 2 * std::sqrt(2 / pi) * (1 + 3 * 0.044715 * a * a);
  }
  // clang-format on
  throw Error("a constant is no function of arguments");
}

namespace reference {

Reference function(Fn fn) {
  return [=](const Tensors& in, const Shape& at) {
    const auto operand = [&](int i) { return i < length(in) ? in[i](at) : 0; };
    return function_value(fn, operand(0), operand(1), operand(2));
  };
}

Reference reduction(const Shape& dims, bool keep, Combiner combiner) {
  return [=](const Tensors& in, const Shape& at) {
    double total = combiner == Combiner::sum ? 0 : -kInfinity;
    for_each_index(in[0].spec.shape, [&](const Shape& from) {
      Shape to;
      for (int d = 0; d < length(from); ++d) {
        if (keep || !contains(dims, d)) to.push_back(contains(dims, d) ? 0 : from[d]);
      }
      if (to != at) return;
      total = combiner == Combiner::sum ? total + in[0](from) : std::max(total, in[0](from));
    });
    return total;
  };
}

Reference reshape(const Shape& shape) {
  return
      [=](const Tensors& in, const Shape& at) { return in[0].values[Tensor{{shape}}.place(at)]; };
}

Reference transpose(const Shape& order) {
  return [=](const Tensors& in, const Shape& at) {
    Shape from = at;
    for (int d = 0; d < length(at); ++d) from[order[d]] = at[d];
    return in[0](from);
  };
}

Reference laid_along(int dim, Index start) {
  return [=](const Tensors& in, const Shape& at) {
    Index place = at[dim] - start;
    for (const Tensor& part : in) {
      if (place >= 0 && place < part.extent(dim)) return part(with(at, dim, place));
      place -= part.extent(dim);
    }
    return 0.0;
  };
}

Reference matmul(const ops::Contraction& form) {
  return [=](const Tensors& in, const Shape& at) {
    const int batch = form.batch_dims;
    const int rows = length(in[0].spec.shape) - batch - form.inner_dims;
    const Shape b = piece(at, 0, batch);
    const Shape m = piece(at, batch, rows);
    const Shape n = piece(at, batch + rows, length(at) - batch - rows);
    const int inner = form.transpose_a ? batch : batch + rows;
    return sum_over(piece(in[0].spec.shape, inner, form.inner_dims), [&](const Shape& k) {
      return in[0](form.transpose_a ? joined(b, k, m) : joined(b, m, k)) *
             in[1](form.transpose_b ? joined(b, n, k) : joined(b, k, n));
    });
  };
}

double embedding(const Tensors& in, const Shape& at) {
  const auto id = static_cast<Index>(in[0](piece(at, 0, length(at) - 1)));
  return id >= 0 && id < in[1].extent(0) ? in[1]({id, at.back()}) : 0;
}

double embedding_grad(const Tensors& in, const Shape& at) {
  return sum_over(in[0].spec.shape, [&](const Shape& position) {
    return in[0](position) == real(at[0]) ? in[1](joined(position, {at[1]})) : 0;
  });
}

Reference dropout(double p, const std::string& name) {
  return [=](const Tensors& in, const Shape& at) {
    return random_word(name, in[0].place(at), kStep) > p ? in[0](at) / (1 - p) : 0;
  };
}

Reference initial(const Shape& shape, ops::Init init, const std::string& name) {
  return [=](const Tensors& /*in*/, const Shape& at) {
    const Index index = Tensor{{shape}}.place(at);
    const auto word = [&](Index i) { return random_word(name, i, ~std::uint64_t{0}); };
    if (init.kind == ops::Init::Kind::constant) return init.value;
    if (init.kind == ops::Init::Kind::uniform) return init.value * (2 * word(index) - 1);
    const double angle = 2 * pi * word(index | 1);
    return init.value * std::sqrt(-2 * std::log(word(index / 2 * 2))) *
           (index % 2 == 0 ? std::cos(angle) : std::sin(angle));
  };
}

Reference norm(double eps, bool center) {
  return [=](const Tensors& in, const Shape& at) {
    const Index width = in[0].spec.shape.back();
    const double* row = &in[0].values[in[0].place(with(at, -1, 0))];
    double mean = 0;
    for (Index i = 0; center && i < width; ++i) mean += row[i] / real(width);
    double variance = 0;
    for (Index i = 0; i < width; ++i) variance += (row[i] - mean) * (row[i] - mean) / real(width);
    const double bias = in.size() > 2 ? in[2](at) : 0;
    return (in[0](at) - mean) / std::sqrt(variance + eps) * in[1](at) + bias;
  };
}

Reference rope(double base) {
  return [=](const Tensors& in, const Shape& at) {
    const Index half = in[0].spec.shape.back() / 2;
    const Index i = at.back() % half;
    const double angle = real(at[1]) * std::pow(base, -real(i) / real(half));
    const double other = at.back() < half ? -in[0](with(at, -1, i + half)) : in[0](with(at, -1, i));
    return in[0](at) * std::cos(angle) + other * std::sin(angle);
  };
}

Reference attention(bool causal) {
  return [=](const Tensors& in, const Shape& at) {
    const Index width = in[0].extent(4);
    double weights = 0;
    double total = 0;
    for (Index t = 0; t < (causal ? at[1] + 1 : in[1].extent(1)); ++t) {
      const double score = sum_over({width}, [&](const Shape& i) {
        return in[0](with(at, -1, i[0])) * in[1]({at[0], t, at[2], i[0]});
      });
      const double weight = std::exp(score / std::sqrt(real(width)));
      weights += weight;
      total += weight * in[2]({at[0], t, at[2], at[4]});
    }
    return total / weights;
  };
}

Reference conv(const ops::Windows& windows) {
  return [=](const Tensors& in, const Shape& at) {
    const Tensor& weight = in[1];
    const Index width = weight.extent(1);
    const Index group = at[1] / (weight.extent(0) / (in[0].extent(1) / width));
    return sum_over(with(weight.spec.shape, 0, 1), [&](const Shape& w) {
      return weight(with(w, 0, at[1])) *
             padded(in[0], at[0], group * width + w[1], covered(windows, spatial(at), spatial(w)));
    });
  };
}

Reference conv_transpose(const ops::Windows& windows, Index groups) {
  return [=](const Tensors& in, const Shape& at) {
    const Tensor& weight = in[1];
    const Index outs = weight.extent(0) / groups;
    return sum_over(joined({outs, 1}, windows.kernel), [&](const Shape& w) {
      const Index out = at[1] / weight.extent(1) * outs + w[0];
      return weight(joined({out, at[1] % weight.extent(1)}, spatial(w))) *
             padded(in[0], at[0], out, covering(windows, spatial(at), spatial(w)));
    });
  };
}

Reference conv_grad_weight(const ops::Windows& windows, Index groups) {
  return [=](const Tensors& in, const Shape& at) {
    const Tensor& dy = in[1];
    const Index channel = at[0] / (dy.extent(1) / groups) * (in[0].extent(1) / groups) + at[1];
    return sum_over(with(dy.spec.shape, 1, 1), [&](const Shape& o) {
      return dy(with(o, 1, at[0])) *
             padded(in[0], o[0], channel, covered(windows, spatial(o), spatial(at)));
    });
  };
}

Reference pool(const ops::Windows& windows, Combiner combiner) {
  return [=](const Tensors& in, const Shape& at) {
    const double identity = combiner == Combiner::sum ? 0 : -kInfinity;
    double total = identity;
    for_each_index(windows.kernel, [&](const Shape& j) {
      const double x = padded(in[0], at[0], at[1], covered(windows, spatial(at), j), identity);
      total = combiner == Combiner::sum ? total + x : std::max(total, x);
    });
    return total;
  };
}

Reference sum_pool_transpose(const ops::Windows& windows) {
  return [=](const Tensors& in, const Shape& at) {
    return sum_over(windows.kernel, [&](const Shape& j) {
      return padded(in[0], at[0], at[1], covering(windows, spatial(at), j));
    });
  };
}

}  // namespace reference
}  // namespace weft::sweep
