// The rows of the sweep for the ops on sequences and on sparse tables. Each reference goes by the
// definition: CTC and the CRF by listing every path.

#include <algorithm>
#include <cmath>
#include <span>

#include "ops/cases.hpp"
#include "weft/ops/sequences.hpp"
#include "weft/ops/sparse.hpp"

namespace weft::sweep {
namespace {

using Numbers = std::vector<double>;

Val real(const Site& site, int operand) { return ops::cast(site.in[operand], site.precision); }

// The first entries of a sample's row, as many as `lengths` gives it.
Shape row_of(const Tensor& rows, const Tensor& lengths, Index sample) {
  Shape row(static_cast<std::size_t>(lengths({sample})));
  for (int i = 0; i < length(row); ++i) row[i] = static_cast<Index>(rows({sample, i}));
  return row;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// (x, weight, lengths[, bias])
double recurrence(const Tensors& in, const Shape& at, bool gru, bool reverse) {
  const Index width = in[1].extent(1);
  const auto count = static_cast<Index>(in[2]({at[0]}));
  Numbers state(width);
  Numbers cell(width);
  for (Index step = 0; step < count; ++step) {
    const Index time = reverse ? count - 1 - step : step;
    const Numbers before = state;
    for (Index j = 0; j < width; ++j) {
      const auto given = [&](Index gate) { return in[0]({at[0], time, gate * width + j}); };
      const auto own = [&](Index gate) {
        double sum = gru ? in[3]({gate * width + j}) : 0;
        for (Index k = 0; k < width; ++k)
          sum += in[1].values[(gate * width + j) * width + k] * before[k];
        return sum;
      };
      const auto gate = [&](Index which) { return sigmoid(given(which) + own(which)); };
      if (gru) {
        state[j] = (1 - gate(1)) * std::tanh(given(2) + gate(0) * own(2)) + gate(1) * before[j];
      } else {
        cell[j] = gate(1) * cell[j] + gate(0) * std::tanh(given(2) + own(2));
        state[j] = gate(3) * std::tanh(cell[j]);
      }
    }
    if (time == at[1]) return state[at[2]];
  }
  return 0;
}

Case recurrent(const std::string& name, ops::Cell cell, const Shape& y, bool reverse) {
  const bool gru = cell == ops::Cell::gru;
  const Index gates = ops::gate_count(cell) * y[2];
  const double bound = 1 / std::sqrt(static_cast<double>(y[2]));
  std::vector<Operand> operands{{{y[0], y[1], gates}},
                                {{gates, y[2]}, -bound, bound},
                                integers({y[0]}, 0, static_cast<double>(y[1] + 1))};
  if (gru) operands.push_back({{gates}});
  return {name, operands,
          [=](const Site& s) {
            return ops::recurrent(cell, s.in[0], s.in[1], real(s, 2), gru ? s.in[3] : Val{},
                                  reverse);
          },
          y, [=](const Tensors& in, const Shape& at) { return recurrence(in, at, gru, reverse); }};
}

Shape collapsed(Shape path, Index blank) {
  path.erase(std::unique(path.begin(), path.end()), path.end());
  std::erase(path, blank);
  return path;
}

// (log_p, labels, lengths, label_lengths), with blank 0. An impossible sample counts as 0.
double ctc(const Tensors& in, const Shape& at) {
  const Shape labels = row_of(in[1], in[3], at[0]);
  double total = 0;
  for_each_index(Shape(static_cast<std::size_t>(in[2](at)), in[0].extent(2)),
                 [&](const Shape& path) {
                   if (collapsed(path, 0) != labels) return;
                   double log_p = 0;
                   for (int t = 0; t < length(path); ++t) log_p += in[0]({at[0], t, path[t]});
                   total += std::exp(log_p);
                 });
  return total == 0 ? 0 : -std::log(total);
}

double distance(std::span<const Index> a, std::span<const Index> b) {
  if (a.empty() || b.empty()) return static_cast<double>(a.size() + b.size());
  return std::min({distance(a.subspan(1), b.subspan(1)) + (a[0] == b[0] ? 0 : 1),
                   distance(a.subspan(1), b) + 1, distance(a, b.subspan(1)) + 1});
}

void add_ctc(std::vector<Case>& cases) {
  cases.push_back(
      {"ctc",
       {{{12, 5, 3}}, integers({12, 3}, 1, 3), integers({12}, 0, 6), integers({12}, 0, 4)},
       [](const Site& s) {
         const Val losses = ops::ctc(s.in[0], real(s, 1), real(s, 2), real(s, 3), 0);
         return ops::where(ops::apply(Fn::finite, {losses}), losses, 0);
       },
       {12},
       ctc});
  cases.push_back(
      {"ctc_collapse",
       {integers({9, 6}, 0, 3), integers({9}, 0, 7)},
       [](const Site& s) { return ops::ctc_collapse(real(s, 0), real(s, 1), 1).labels; },
       {9, 6},
       [](const Tensors& in, const Shape& at) {
         const Shape labels = collapsed(row_of(in[0], in[1], at[0]), 1);
         return at[1] < length(labels) ? static_cast<double>(labels[at[1]]) : 0;
       },
       Slope::zero});
  cases.push_back({"edit_distance",
                   {integers({20, 5}, 0, 3), integers({20, 4}, 0, 3), integers({20}, 0, 6),
                    integers({20}, 0, 5)},
                   [](const Site& s) {
                     return ops::edit_distance(real(s, 0), real(s, 1), real(s, 2), real(s, 3));
                   },
                   {20},
                   [](const Tensors& in, const Shape& at) {
                     return distance(row_of(in[0], in[2], at[0]), row_of(in[1], in[3], at[0]));
                   },
                   Slope::zero});
}

// (emissions, lengths, transitions, start, end)
double score(const Tensors& in, Index sample, const Shape& path) {
  double sum = path.empty() ? 0 : in[3]({path.front()}) + in[4]({path.back()});
  for (int t = 0; t < length(path); ++t)
    sum += in[0]({sample, t, path[t]}) + (t > 0 ? in[2]({path[t - 1], path[t]}) : 0);
  return sum;
}

void for_each_path(const Tensors& in, Index sample,
                   const std::function<void(const Shape&)>& visit) {
  for_each_index(Shape(static_cast<std::size_t>(in[1]({sample})), in[0].extent(2)), visit);
}

void add_crf(std::vector<Case>& cases) {
  std::vector<Operand> operands{{{9, 4, 3}}, integers({9}, 0, 5), {{3, 3}}, {{3}}, {{3}}};
  cases.push_back(
      {"viterbi",
       operands,
       [](const Site& s) { return ops::viterbi(s.in[0], real(s, 1), {s.in[2], s.in[3], s.in[4]}); },
       {9, 4},
       [](const Tensors& in, const Shape& at) {
         Shape best;
         for_each_path(in, at[0], [&](const Shape& path) {
           if (best.empty() || score(in, at[0], path) > score(in, at[0], best)) best = path;
         });
         return at[1] < length(best) ? static_cast<double>(best[at[1]]) : 0;
       },
       Slope::zero});
  operands.push_back(integers({9, 4}, 0, 3));
  cases.push_back({"crf",
                   operands,
                   [](const Site& s) {
                     return ops::crf(s.in[0], real(s, 1), {s.in[2], s.in[3], s.in[4]}, real(s, 5));
                   },
                   {9},
                   [](const Tensors& in, const Shape& at) {
                     double total = 0;
                     for_each_path(in, at[0], [&](const Shape& path) {
                       total += std::exp(score(in, at[0], path));
                     });
                     return std::log(total) - score(in, at[0], row_of(in[5], in[1], at[0]));
                   }});
}

// (ids, counted, values, table, moments...), with a gain of 0.5 and a rate of 0.25.
double updated_row(const Tensors& in, const Shape& at) {
  bool read = false;
  double gradient = 0;
  for (Index i = 0; i < in[0].extent(0); ++i) {
    if (in[0]({i}) != static_cast<double>(at[0]) || in[1]({i}) == 0) continue;
    read = true;
    gradient += 0.5 * in[2]({i, at[1]});
  }
  const double square = gradient * gradient;
  if (in.size() == 5) gradient /= std::sqrt(in[4](at) + square) + 0.125;
  if (in.size() == 6)
    gradient =
        (0.75 * in[4](at) + 0.25 * gradient) / (std::sqrt(0.5 * (in[5](at) + square)) + 0.125);
  return in[3](at) - (read ? 0.25 * gradient : 0);
}

Case sparse_update(const std::string& name, int moments) {
  const Shape table{40, 3};
  std::vector<Operand> operands{integers({70}, 0, 40), integers({70}, 0, 3), {{70, 3}}, {table}};
  operands.insert(operands.end(), moments, {table, 0.5, 2});
  const auto build = [](const Site& s) {
    const ops::SparseRows rows = ops::merge_rows(ops::counted_ids(s.in[0], real(s, 1)), s.in[2]);
    const auto number = [&](double value) { return ops::scalar(s.in[2], value); };
    return ops::update_rows(rows, number(1), number(0.5), number(0.25),
                            {s.in.begin() + 3, s.in.end()},
                            {{"beta1", 0.75}, {"beta2", 0.5}, {"eps", 0.125}})[0];
  };
  return {name, operands, build, table, updated_row, Slope::zero};
}

// (q, k, v, lengths)
double masked_attention(const Tensors& in, const Shape& at) {
  const Index depth = in[0].extent(4);
  double total = 0;
  double sum = 0;
  for (Index key = 0; key < std::max(static_cast<Index>(in[3]({at[0]})), Index{1}); ++key) {
    double product = 0;
    for (Index i = 0; i < depth; ++i)
      product += in[0]({at[0], at[1], at[2], at[3], i}) * in[1]({at[0], key, at[2], i});
    const double weight = std::exp(product / std::sqrt(static_cast<double>(depth)));
    total += weight;
    sum += weight * in[2]({at[0], key, at[2], at[4]});
  }
  return sum / total;
}

Case attention(const std::string& name, const Shape& q) {
  const Shape kv{q[0], q[1], q[2], q[4]};
  return {name,
          {{q}, {kv}, {kv}, integers({q[0]}, 0, static_cast<double>(q[1] + 1))},
          [](const Site& s) {
            return ops::attention(s.in[0], s.in[1], s.in[2], false, 0, "", real(s, 3));
          },
          q,
          masked_attention};
}

}  // namespace

void add_sequences(std::vector<Case>& cases) {
  using ops::Cell;
  cases.insert(
      cases.end(),
      {recurrent("lstm", Cell::lstm, {11, 4, 5}, false),
       recurrent("lstm_reverse_wide", Cell::lstm, {2, 3, 37}, true),
       recurrent("gru", Cell::gru, {3, 3, 18}, false),
       recurrent("gru_reverse", Cell::gru, {11, 4, 3}, true),
       attention("attention_ragged", {7, 5, 2, 2, 3}),
       attention("attention_ragged_long", {2, 140, 1, 1, 1}), sparse_update("update_rows_sgd", 0),
       sparse_update("update_rows_adagrad", 1), sparse_update("update_rows_adam", 2)});
  add_ctc(cases);
  add_crf(cases);
  cases.push_back({"condition",
                   {integers({7}, 0, 2)},
                   [](const Site& s) { return ops::condition(real(s, 0), 1); },
                   {7},
                   [](const Tensors& in, const Shape& at) { return in[0](at); },
                   Slope::zero});
}

}  // namespace weft::sweep
