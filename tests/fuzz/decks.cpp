#include <cmath>

#include "fuzz/targets.hpp"
#include "weft/base/error.hpp"
#include "weft/deck/deck.hpp"
#include "weft/deck/expression.hpp"
#include "weft/ops/table.hpp"

namespace weft::fuzz {

void expression(std::string_view bytes) {
  using weft::deck::Number;
  const bool is_time = weft::deck::parse_seconds(bytes).has_value();
  const bool is_size = weft::deck::parse_bytes(bytes).has_value();
  const auto lookup = [](const std::string& name) -> std::optional<Number> {
    if (name == "$big") return Number::integer(std::numeric_limits<Index>::max());
    if (name == "$x") return Number::real(0.1);
    return name == "batch" ? std::optional(Number::integer(8)) : std::nullopt;
  };
  const std::optional<Number> number = weft::deck::evaluate(bytes, lookup);
  if (!number && !is_time && !is_size) throw InputError("neither a number, a time nor a size");
  require(!number || !number->exact || static_cast<double>(*number->exact) == number->value,
          "an exact number is its value");
}

// Overrides follow the deck, each after a form feed.
void deck(std::string_view bytes) {
  static const OpTable table = ops::builtin_table();
  std::vector<std::string> parts{""};
  for (const char c : bytes) c == '\f' ? parts.emplace_back() : parts.back() += c;
  const Deck read = parse_deck(parts[0], "d.yaml", {parts.begin() + 1, parts.end()}, table);
  try {
    require(parse_deck(read.yaml, "again.yaml", {}, table).yaml == read.yaml,
            "a resolved deck is read as itself");
  } catch (const InputError& error) {
    throw Error("the resolved deck is refused: " + std::string(error.what()));
  }
}

}  // namespace weft::fuzz
