#pragma once

#include <gtest/gtest.h>

#include "cli/workspace.hpp"

namespace weft::test {

// The command had this status, and printed each of these exactly once.
inline testing::AssertionResult ends(const CommandResult& result, int status,
                                     const Words& messages = {}) {
  const std::string output = result.out + result.err;
  if (result.status != status) {
    return testing::AssertionFailure() << "status " << result.status << "\n" << output;
  }
  for (const std::string& message : messages) {
    const int count = occurrences(output, message);
    if (count == 1) continue;
    return testing::AssertionFailure() << "'" << message << "' " << count << " times in\n"
                                       << output;
  }
  return testing::AssertionSuccess();
}

// The fault "starve" limits the address space, under which AddressSanitizer itself fails.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kCanStarve = false;
#else
constexpr bool kCanStarve = true;
#endif

using Steps = std::vector<std::int64_t>;

inline Steps steps_of(const std::vector<MetricsLine>& lines) {
  Steps steps;
  steps.reserve(lines.size());
  for (const MetricsLine& line : lines) steps.push_back(line.step);
  return steps;
}

// Runs on different ranks are compared in f64, where summation order leaves no more than this.
constexpr double kRounding = 1e-9;
inline const char* const kF64 = "train.precision=f64";

}  // namespace weft::test
