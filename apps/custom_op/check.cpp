// Checks the op's values, its derivative, and its shards against the whole.

#include <cmath>
#include <iostream>
#include <weft/api/program.hpp>

#include "swish.hpp"

int main() try {
  const weft::api::Environment environment;
  const auto reference = [](const std::vector<std::vector<double>>& operands) {
    std::vector<double> y = operands[0];
    for (double& x : y) x *= (1 + std::tanh(1.5 * x / 2)) / 2;
    return y;
  };
  const std::vector<std::string> faults =
      weft::api::check(swish_ops(), {.op = "swish",
                                     .operands = {{{5, 7}}},
                                     .attributes = {{"beta", 1.5}},
                                     .reference = reference});
  for (const std::string& fault : faults) std::cerr << fault << '\n';
  if (faults.empty()) std::cout << "swish passes\n";
  return faults.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
