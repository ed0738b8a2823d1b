#include "weft/inference/sampling.hpp"

#include <cmath>
#include <numeric>

namespace weft::inference {

int sample(const std::vector<double>& logits, double temperature, Index top_k, double uniform) {
  std::vector<int> classes(logits.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, [&](int a, int b) { return logits[a] > logits[b]; });
  if (temperature == 0) return classes[0];
  const double largest = logits[classes[0]];
  if (top_k > 0 && top_k < length(classes)) classes.resize(top_k);
  // In the order of the classes, rounding that swaps two close logits does not change the draw.
  std::ranges::sort(classes);
  std::vector<double> cumulative;
  cumulative.reserve(classes.size());
  double total = 0;
  for (const int c : classes) {
    total += std::exp((logits[c] - largest) / temperature);
    cumulative.push_back(total);
  }
  return classes[std::ranges::lower_bound(cumulative, uniform * total) - cumulative.begin()];
}

}  // namespace weft::inference
