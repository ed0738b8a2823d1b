#include "weft/io/csv/number.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "weft/base/text.hpp"

namespace weft::io::csv {
namespace {

constexpr std::string_view kMinusSign = "\xE2\x88\x92";
// The last two are the narrow no-break space and the typographic apostrophe.
constexpr std::array<std::string_view, 7> kGroupMarks{
    ".", ",", " ", "'", kNoBreakSpace, "\xE2\x80\xAF", "\xE2\x80\x99"};

bool take(std::string_view& text, std::string_view token) {
  const bool found = text.starts_with(token);
  if (found) text.remove_prefix(token.size());
  return found;
}

std::string_view take_digits(std::string_view& text) {
  std::size_t count = 0;
  while (count < text.size() && is_digit(text[count])) ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

// Whether it was a minus.
bool take_sign(std::string_view& text) {
  return !take(text, "+") && (take(text, "-") || take(text, kMinusSign));
}

// The digits before the decimal mark. Groups are held to threes, so that 1,5 is never fifteen.
void take_whole_part(std::string_view& text, char mark, std::string& digits) {
  const std::string_view first = take_digits(text);
  digits += first;
  if (first.empty() || first.size() > 3 || first[0] == '0' || text.starts_with(mark)) return;
  for (const std::string_view group_mark : kGroupMarks) {
    if (!text.starts_with(group_mark)) continue;
    for (std::string_view rest = text; take(rest, group_mark); text = rest) {
      const std::string_view group = take_digits(rest);
      if (group.size() != 3) break;
      digits += group;
    }
    return;
  }
}

}  // namespace

std::optional<double> parse_number(Cell cell, char mark) {
  if (same_word(cell, "true")) return 1;
  if (same_word(cell, "false")) return 0;
  const double sign = take_sign(cell) ? -1 : 1;
  std::string plain;
  take_whole_part(cell, mark, plain);
  if (take(cell, {&mark, 1})) plain.append(".").append(take_digits(cell));

  int exponent = 0;
  if (take(cell, "e") || take(cell, "E") || take(cell, "D") || take(cell, "d")) {
    const bool negative = take_sign(cell);
    const std::string_view digits = take_digits(cell);
    if (digits.empty() || digits.size() > 4) return std::nullopt;
    std::from_chars(digits.data(), digits.data() + digits.size(), exponent);
    if (negative) exponent = -exponent;
  }
  if (take(cell, "%") || take(cell, " %") || take(cell, "\xC2\xA0%") ||
      take(cell, "\xE2\x80\xAF%")) {
    exponent -= 2;
  }
  if (exponent != 0) plain.append("e").append(std::to_string(exponent));

  double value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (!cell.empty() || error != std::errc()) return std::nullopt;
  return sign * value;
}

bool is_number(Cell cell) { return parse_number(cell, '.') || parse_number(cell, ','); }

}  // namespace weft::io::csv
