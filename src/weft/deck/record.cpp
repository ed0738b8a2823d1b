#include "weft/deck/record.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "weft/base/names.hpp"
#include "weft/base/text.hpp"

namespace weft::deck {
namespace {

std::string listing(const std::vector<std::string>& words, const char* conjunction) {
  std::string out;
  for (int i = 0; i < length(words); ++i) {
    if (i > 0) out += i + 1 < length(words) ? ", " : conjunction;
    out += words[i];
  }
  return out;
}

Attrs::Item convert(const Tree& value, const nn::Field& field, const Scope& scope,
                    const std::string& what, std::optional<Index> batch) {
  using Kind = nn::Field::Kind;
  if (field.kind == Kind::flag) return scope.flag(value, what);
  if (field.kind == Kind::integer) return scope.integer(value, what, field.bounds);
  if (field.kind == Kind::number) return scope.number(value, what, field.bounds);
  if (field.kind == Kind::text) {
    return field.choices.empty() ? scope.text(value, what)
                                 : field.choices[choose(value, field.choices, scope, what)];
  }
  const bool shape = field.kind == Kind::shape;
  if (!shape && value.is_scalar()) return Shape{scope.integer(value, what, field.bounds)};
  if (!value.is_list() || (!shape && value.items.empty())) {
    fail(value.at, fmt::format("{} must be a list of integers, but is {}", what, value.describe()));
  }
  Shape list(value.items.size());
  for (int i = 0; i < length(list); ++i) {
    list[i] = scope.integer(value.items[i], "an entry of " + what, field.bounds,
                            shape ? batch : std::nullopt);
  }
  return list;
}

}  // namespace

Record::Record(const Tree& map, const nn::Fields& fields, const Scope& scope, std::string owner,
               std::optional<Index> batch)
    : map_(map), scope_(scope), owner_(std::move(owner)) {
  check_keys(map, fields, owner_);
  for (const nn::Field& field : fields) {
    const Tree* value = given(field.key);
    if (value == nullptr) {
      if (field.needed) fail(map.at, fmt::format("{} needs '{}'", owner_, field.key));
      if (field.fallback) set(field.key, *field.fallback);
    } else if (field.kind != nn::Field::Kind::nested) {
      set(field.key, convert(*value, field, scope, what(field.key), batch));
    }
  }
}

const Tree* Record::given(std::string_view key) const {
  const Tree* value = map_.find(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

std::optional<double> Record::optional_number(std::string_view key) const {
  return has(key) ? std::optional(number(key)) : std::nullopt;
}

std::optional<Index> Record::bytes(std::string_view key) const {
  constexpr nn::Bounds kBytes{.lo = 0, .hi = 0x1p53};
  const Tree* value = given(key);
  if (value == nullptr) return std::nullopt;
  if (scope_.try_number(*value, what(key))) return scope_.integer(*value, what(key), kBytes);
  const std::optional<double> size = parse_bytes(scope_.text(*value, what(key)));
  if (!size || *size > kBytes.hi) {
    refuse(key, "must be a size such as 4MiB, but is " + value->describe());
  }
  return std::llround(*size);
}

std::string Record::what(std::string_view key) const {
  return fmt::format("'{}' in {}", key, owner_);
}

void Record::refuse(std::string_view key, const std::string& problem) const {
  const Tree* value = given(key);
  fail(value != nullptr ? value->key_at : map_.at, what(key) + " " + problem);
}

std::span<const Tree> Record::entries_of(std::string_view key) const {
  const Tree* value = given(key);
  if (value == nullptr) return {};
  return map_entries(*value, what(key));
}

std::span<const Tree> Record::items_of(std::string_view key) const {
  const Tree* value = given(key);
  if (value == nullptr) return {};
  if (value->is_list()) return value->items;
  return {value, 1};
}

std::vector<double> Record::numbers(std::string_view key, nn::Bounds bounds) const {
  const std::span<const Tree> items = items_of(key);
  std::vector<double> result(items.size());
  std::transform(items.begin(), items.end(), result.begin(), [&](const Tree& item) {
    return scope_.number(item, "an entry of " + what(key), bounds);
  });
  return result;
}

void check_keys(const Tree& map, const nn::Fields& fields, const std::string& owner) {
  for (const Tree& item : map_entries(map, owner)) {
    const auto is_it = [&](const nn::Field& field) { return field.key == item.key; };
    if (std::none_of(fields.begin(), fields.end(), is_it)) {
      std::vector<std::string> keys(fields.size());
      for (int i = 0; i < length(keys); ++i) keys[i] = fields[i].key;
      std::string hint = suggestion(item.key, keys);
      if (item.key.find_first_of(":=") != std::string::npos) hint = "; write 'key: value'";
      if (hint.empty()) hint = "; it takes " + listing(keys, " and ");
      fail(item.key_at, fmt::format("unknown key '{}' in {}{}", item.key, owner, hint));
    }
    // In a file this is a slip, such as {causal} for {causal: true}. An override means to remove.
    if (item.is_null() && !item.at.source->is_override) {
      fail(item.key_at, fmt::format("'{}' in {} has no value", item.key, owner));
    }
  }
}

std::span<const Tree> map_entries(const Tree& map, const std::string& what) {
  if (!map.is_map()) fail(map.at, fmt::format("{} must be a map, but is {}", what, map.describe()));
  return map.items;
}

int choose(const Tree& value, const std::vector<std::string>& choices, const Scope& scope,
           const std::string& what) {
  const std::string word = scope.text(value, what);
  const auto found = std::find(choices.begin(), choices.end(), word);
  if (found == choices.end()) {
    fail(value.at, fmt::format("{} must be {}, but is '{}'{}", what, listing(choices, " or "), word,
                               suggestion(word, choices)));
  }
  return static_cast<int>(found - choices.begin());
}

Tree long_form(const Tree& value, const std::string& key) {
  if (!value.is_scalar()) return value;
  Tree map = Tree::of(Tree::Kind::map, value.at);
  map.set(key, value);
  return map;
}

void check_name(const std::string& name, const Position& at) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_' ||
           c == '-' || c == '.' || static_cast<unsigned char>(c) >= 0x80;
  };
  if (name == "_" || ("." + name + ".").find("..") != std::string::npos ||
      !std::all_of(name.begin(), name.end(), allowed)) {
    fail(at, fmt::format("'{}' cannot be a name; use letters, digits, '_' and '-', with single "
                         "dots between parts",
                         name));
  }
}

}  // namespace weft::deck
