#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "weft/train/profile.hpp"

#include "weft/base/names.hpp"

namespace weft::train {
namespace {

using Kind = Instruction::Kind;
using Key = std::tuple<std::string, std::string, std::string>;

std::vector<Total> costliest_first(const std::map<Key, Total>& groups) {
  std::vector<Total> all;
  for (const auto& [key, total] : groups) {
    Total& named = all.emplace_back(total);
    std::tie(named.kernel, named.role, named.layer) = key;
  }
  std::ranges::stable_sort(all, std::greater{},
                           [](const Total& total) { return total.seconds + total.start_seconds; });
  return all;
}

std::string rate(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? fmt::format("{:.1f}", amount / seconds / 1e9) : "";
}

std::string call_cells(const Total& total, double step) {
  return fmt::format("{:>7.4g} {:>9.3f} {:>5.1f}% {:>9.3f} {:>9} {:>7}", total.count,
                     1e3 * total.seconds, 100 * total.seconds / step, 1e3 * total.least_seconds,
                     rate(total.flops, total.seconds), rate(total.bytes, total.seconds));
}

std::string collective_cells(const Total& total, double step) {
  return fmt::format("{:>7.4g} {:>9.3f} {:>5.1f}% {:>9.3f} {:>9.3f} {:>7.2f}", total.count,
                     1e3 * total.seconds, 100 * total.seconds / step, 1e3 * total.least_seconds,
                     1e3 * total.start_seconds, total.bytes / 1e6);
}

std::string label_of(const Total& total) {
  return total.role.empty() ? total.kernel
                            : fmt::format("{} {} {}", total.kernel, total.role, total.layer);
}

// The first rows, and one for the sum of the others.
std::vector<Total> shortened(std::vector<Total> totals, int rows) {
  if (length(totals) <= rows + 1) return totals;
  Total rest{fmt::format("{} others", length(totals) - rows)};
  for (int i = rows; i < length(totals); ++i) {
    rest.count += totals[i].count;
    rest.seconds += totals[i].seconds;
    rest.least_seconds += totals[i].least_seconds;
    rest.start_seconds += totals[i].start_seconds;
    rest.flops += totals[i].flops;
    rest.bytes += totals[i].bytes;
  }
  totals.resize(rows);
  totals.push_back(std::move(rest));
  return totals;
}

}  // namespace

Totals totals_of(const Profile& profile) {
  const auto steps = static_cast<double>(profile.steps);
  const auto seconds = [&](std::int64_t sum) { return 1e-9 * static_cast<double>(sum) / steps; };
  Breakdown parts{.feeding = seconds(profile.feeding), .sharing = seconds(profile.sharing)};
  std::map<Key, Total> kernels;
  std::map<Key, Total> ops;
  std::map<Key, Total> collectives;
  for (const Profile::Program& program : profile.programs) {
    const double share = static_cast<double>(program.steps) / steps;
    for (int i = 0; i < length(program.costs); ++i) {
      const Timeline::Entry& entry = program.timeline->entries[i];
      const Profile::Cost& cost = program.costs[i];
      const Key key{entry.kernel, to_string(entry.role), without_indices(entry.layer)};
      const auto add_to = [&](Total& total) {
        total.count += share;
        total.seconds += seconds(cost.total);
        total.least_seconds += seconds(cost.least * program.steps);
        total.flops += share * entry.flops;
        total.bytes += share * static_cast<double>(entry.bytes);
      };
      parts.polling += seconds(cost.polling);
      if (entry.kind == Kind::call) {
        parts.kernels += seconds(cost.total);
        add_to(kernels[{entry.kernel, "", ""}]);
        add_to(ops[key]);
      } else if (entry.kind == Kind::start) {
        parts.starting += seconds(cost.total);
        collectives[key].start_seconds += seconds(cost.total);
      } else {
        parts.waiting += seconds(cost.total);
        add_to(collectives[key]);
      }
    }
  }
  parts.step = parts.kernels + parts.starting + parts.waiting + parts.polling + parts.feeding +
               parts.sharing;
  return {parts, costliest_first(kernels), costliest_first(ops), costliest_first(collectives)};
}

std::string to_table(const Totals& totals) {
  const Breakdown& parts = totals.breakdown;
  std::string text = fmt::format(
      "{:.2f} ms = kernels {:.2f} + collectives (start {:.2f}, wait {:.2f}, poll {:.2f}) + data "
      "{:.2f} + results {:.2f}",
      1e3 * parts.step, 1e3 * parts.kernels, 1e3 * parts.starting, 1e3 * parts.waiting,
      1e3 * parts.polling, 1e3 * parts.feeding, 1e3 * parts.sharing);
  const auto section = [&](const char* title, const char* columns, const std::vector<Total>& rows,
                           auto cells) {
    if (rows.empty()) return;
    text += fmt::format("\n\n{:<42} {}", title, columns);
    for (const Total& row : rows)
      text += fmt::format("\n{:<42} {}", label_of(row), cells(row, parts.step));
  };
  constexpr const char* kCalls = "  calls        ms  share  least ms   GFLOP/s    GB/s";
  constexpr const char* kWaits = "  count   wait ms  share  least ms  start ms      MB";
  section("kernel", kCalls, shortened(totals.kernels, 8), call_cells);
  section("op", kCalls, shortened(totals.ops, 16), call_cells);
  section("collective", kWaits, shortened(totals.collectives, 6), collective_cells);
  return text;
}

}  // namespace weft::train
