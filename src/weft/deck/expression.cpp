#include "weft/deck/expression.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "weft/base/error.hpp"
#include "weft/base/text.hpp"
#include "weft/deck/tree.hpp"

namespace weft::deck {
namespace {

// Not <cctype>, which depends on the locale.
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

void skip_spaces(std::string_view& text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
}

bool take(std::string_view& text, std::string_view token) {
  skip_spaces(text);
  const bool found = text.starts_with(token);
  if (found) text.remove_prefix(token.size());
  return found;
}

std::string take_word(std::string_view& text) {
  std::size_t n = 0;
  while (n < text.size() && (is_letter(text[n]) || (n > 0 && is_digit(text[n])))) ++n;
  std::string word(text.substr(0, n));
  text.remove_prefix(n);
  return word;
}

// An unsigned decimal number. Underscores may stand between digits.
std::optional<Number> take_literal(std::string_view& text) {
  std::string digits;
  std::size_t n = 0;
  for (; n < text.size(); ++n) {
    const char c = text[n];
    const char last = n > 0 ? text[n - 1] : ' ';
    if (c == '_' && is_digit(last) && n + 1 < text.size() && is_digit(text[n + 1])) continue;
    const bool exponent = n > 0 && (c == 'e' || c == 'E');
    const bool sign = (c == '+' || c == '-') && (last == 'e' || last == 'E');
    if (!is_digit(c) && c != '.' && !exponent && !sign) break;
    digits += c;
  }
  text.remove_prefix(n);
  const char* end = digits.data() + digits.size();
  const auto reads_as = [&](auto& value) {
    const auto [stop, error] = std::from_chars(digits.data(), end, value);
    return error == std::errc{} && stop == end;
  };
  if (Index whole = 0; reads_as(whole)) return Number::integer(whole);
  if (double real = 0; reads_as(real)) return Number::real(real);
  return std::nullopt;
}

Number combine(char op, const Number& a, const Number& b) {
  if (op == '/' && b.value == 0) throw InputError("it divides by zero");
  if (a.exact && b.exact) {
    Index n = 0;
    if (op == '+' && !__builtin_add_overflow(*a.exact, *b.exact, &n)) return Number::integer(n);
    if (op == '-' && !__builtin_sub_overflow(*a.exact, *b.exact, &n)) return Number::integer(n);
    if (op == '*' && !__builtin_mul_overflow(*a.exact, *b.exact, &n)) return Number::integer(n);
  }
  if (op == '+') return Number::real(a.value + b.value);
  if (op == '-') return Number::real(a.value - b.value);
  return Number::real(op == '*' ? a.value * b.value : a.value / b.value);
}

class Parser {
 public:
  Parser(std::string_view text, const Lookup& lookup) : rest_(text), lookup_(lookup) {}

  std::optional<Number> whole() {
    const std::optional<Number> result = chain("+-", 0);
    skip_spaces(rest_);
    return rest_.empty() ? result : std::nullopt;
  }

 private:
  // Operands joined by either of two operators, from left to right.
  std::optional<Number> chain(std::string_view operators, int depth) {
    const auto operand = [&] { return operators == "+-" ? chain("*/", depth) : factor(depth); };
    std::optional<Number> result = operand();
    while (result) {
      const bool first = take(rest_, operators.substr(0, 1));
      if (!first && !take(rest_, operators.substr(1))) break;
      const std::optional<Number> next = operand();
      if (!next) return std::nullopt;
      result = combine(operators[first ? 0 : 1], *result, *next);
    }
    return result;
  }

  std::optional<Number> factor(int depth) {
    if (depth > kMaxDepth) throw InputError(fmt::format("it nests more than {} deep", kMaxDepth));
    if (take(rest_, "+")) return factor(depth + 1);
    if (take(rest_, "-")) {
      const std::optional<Number> inner = factor(depth + 1);
      if (!inner) return std::nullopt;
      return combine('-', Number::integer(0), *inner);
    }
    if (take(rest_, "(")) {
      const std::optional<Number> inner = chain("+-", depth + 1);
      return take(rest_, ")") ? inner : std::nullopt;
    }
    if (take(rest_, ".inf")) return Number::real(std::numeric_limits<double>::infinity());
    if (const std::string name = take_variable(rest_); !name.empty()) return lookup_("$" + name);
    if (const std::string word = take_word(rest_); !word.empty()) return lookup_(word);
    return take_literal(rest_);
  }

  std::string_view rest_;
  const Lookup& lookup_;
};

using Unit = std::pair<std::string_view, double>;

// A number and its unit, in multiples of the unit that has the factor 1.
template <std::size_t N>
std::optional<double> take_quantity(std::string_view& text, const std::array<Unit, N>& units) {
  skip_spaces(text);
  const std::optional<Number> amount = take_literal(text);
  for (const auto& [name, factor] : units) {
    if (amount && take(text, name)) return amount->value * factor;
  }
  return std::nullopt;
}

std::optional<double> parse_clock(std::string_view text) {
  const bool has_days = text.find('-') != std::string_view::npos;
  const auto colons = std::count(text.begin(), text.end(), ':');
  if (colons > 2) return std::nullopt;
  double seconds = 0;
  if (has_days) {
    const std::optional<Number> days = take_literal(text);
    if (!days || !take(text, "-")) return std::nullopt;
    seconds = days->value * 86400;
  }
  // As for sbatch: after days come hours, and otherwise two fields are minutes and seconds.
  double unit = has_days || colons == 2 ? 3600 : 60;
  do {
    const std::optional<Number> amount = take_literal(text);
    if (!amount) return std::nullopt;
    seconds += amount->value * unit;
    unit /= 60;
  } while (take(text, ":"));
  return text.empty() ? std::optional(seconds) : std::nullopt;
}

}  // namespace

Number Number::real(double x) {
  const bool whole = std::abs(x) < 0x1p53 && x == std::floor(x);
  return whole ? integer(static_cast<Index>(x)) : Number{x, std::nullopt};
}

std::optional<Number> evaluate(std::string_view text, const Lookup& lookup) {
  return Parser(text, lookup).whole();
}

std::string take_variable(std::string_view& text) {
  if (!text.starts_with('$')) return "";
  const bool braces = text.starts_with("${");
  std::string_view rest = text.substr(braces ? 2 : 1);
  std::string name = take_word(rest);
  if (name.empty() || (braces && !take(rest, "}"))) return "";
  text = rest;
  return name;
}

bool is_identifier(std::string_view text) { return !take_word(text).empty() && text.empty(); }

std::optional<double> parse_seconds(std::string_view text) {
  if (text.find(':') != std::string_view::npos) return parse_clock(text);
  constexpr std::array<Unit, 6> kUnits{
      {{"ms", 1e-3}, {"s", 1}, {"min", 60}, {"m", 60}, {"h", 3600}, {"d", 86400}}};
  double seconds = 0;
  do {
    const std::optional<double> part = take_quantity(text, kUnits);
    if (!part) return std::nullopt;
    seconds += *part;
  } while (!text.empty());
  return seconds;
}

std::string write_bytes(Index bytes) {
  const char* unit = "B";
  for (const char* larger : {"KiB", "MiB", "GiB", "TiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return std::to_string(bytes) + unit;
}

std::optional<double> parse_bytes(std::string_view text) {
  constexpr std::array<Unit, 10> kUnits{{{"B", 1},
                                         {"KiB", 0x1p10},
                                         {"MiB", 0x1p20},
                                         {"GiB", 0x1p30},
                                         {"kB", 1e3},
                                         {"KB", 1e3},
                                         {"MB", 1e6},
                                         {"GB", 1e9},
                                         {"TiB", 0x1p40},
                                         {"TB", 1e12}}};
  const std::optional<double> bytes = take_quantity(text, kUnits);
  return text.empty() ? bytes : std::nullopt;
}

}  // namespace weft::deck
