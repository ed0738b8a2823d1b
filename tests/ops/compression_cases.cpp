#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "ops/cases.hpp"
#include "weft/ops/compression.hpp"

namespace weft::sweep {
namespace {

// The places that a row gives up, ascending. They are sought once, not for each element.
class Taken {
 public:
  explicit Taken(Index count) : count_(count) {}

  const Shape& of(const Tensor& x, Index row) {
    const Index elements = volume(x.spec.shape) / x.extent(0);
    const auto size = [&](Index place) { return std::abs(x.values[row * elements + place]); };
    if (row == row_) return places_;
    row_ = row;
    places_.resize(elements);
    std::iota(places_.begin(), places_.end(), 0);
    std::ranges::stable_sort(places_, std::greater{}, size);
    places_.resize(count_);
    std::ranges::sort(places_);
    return places_;
  }

 private:
  Index count_;
  Index row_ = -1;
  Shape places_;
};

// Integer operands have many ties.
void add_largest(std::vector<Case>& cases, const std::string& name, const Operand& x, Index count,
                 bool with_mask) {
  const auto taken = std::make_shared<Taken>(count);
  const auto largest = [=](const Site& s) {
    return ops::take_largest(ops::cast(s.in[0], s.precision), count);
  };
  const Index rows = x.shape[0];
  const Index elements = volume(x.shape) / rows;
  cases.push_back({name + "_places",
                   {x},
                   [=](const Site& s) { return largest(s).places; },
                   {rows, count},
                   [=](const Tensors& in, const Shape& at) {
                     return static_cast<double>(taken->of(in[0], at[0])[at[1]]);
                   },
                   Slope::zero});
  cases.push_back({name + "_values",
                   {x},
                   [=](const Site& s) { return largest(s).values; },
                   {rows, count, 1},
                   [=](const Tensors& in, const Shape& at) {
                     return in[0].values[at[0] * elements + taken->of(in[0], at[0])[at[1]]];
                   },
                   Slope::zero});
  if (!with_mask) return;
  cases.push_back({name + "_kept",
                   {x},
                   [=](const Site& s) { return largest(s).kept; },
                   x.shape,
                   [=](const Tensors& in, const Shape& at) {
                     return contains(taken->of(in[0], at[0]), in[0].place(at) % elements) ? 0 : 1;
                   },
                   Slope::zero});
}

double added_at(const Tensors& in, const Shape& at) {
  double sum = 0;
  for (std::size_t i = 0; i < in[0].values.size(); ++i)
    sum += in[0].values[i] == static_cast<double>(at[0] * 4 + at[1]) ? in[1].values[i] : 0;
  return sum;
}

}  // namespace

void add_compression(std::vector<Case>& cases) {
  cases.push_back({"parts",
                   {{{4, 5}}},
                   [](const Site& s) { return ops::parts(s.in[0], 3); },
                   {3, 4, 5},
                   [](const Tensors& in, const Shape& at) { return in[0](at); },
                   Slope::zero});
  add_largest(cases, "take_largest", {{3, 5, 7}}, 4, true);
  add_largest(cases, "take_largest_all", {{2, 3}}, 3, true);
  add_largest(cases, "take_largest_ties_in_chunks", integers({2, 33001}, -200, 200), 300, false);
  cases.push_back({"add_at",
                   {integers({3, 6}, 0, 12), {{3, 6, 1}}},
                   [](const Site& s) { return ops::add_at(s.in[0], s.in[1], {3, 4}); },
                   {3, 4},
                   added_at,
                   Slope::zero});
}

}  // namespace weft::sweep
