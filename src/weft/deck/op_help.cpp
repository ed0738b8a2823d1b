#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/form.hpp"
#include "weft/deck/reference.hpp"

namespace weft {
namespace {

using deck::Form;

std::vector<std::string> names_of(const Form& variants) {
  std::vector<std::string> names(variants.parts.size());
  std::ranges::transform(variants.parts, names.begin(),
                         [](const Form& part) { return part.field.key; });
  std::ranges::sort(names);
  return names;
}

// Limits that only guard the arithmetic are left out.
std::string range_of(const nn::Bounds& bounds) {
  std::string text;
  if (bounds.lo > -nn::kCount.hi)
    text = fmt::format(" {} {}", bounds.open_lo ? ">" : ">=", bounds.lo);
  if (bounds.hi < nn::kCount.hi)
    text +=
        fmt::format("{} {} {}", text.empty() ? "" : " and", bounds.open_hi ? "<" : "<=", bounds.hi);
  return text;
}

std::string value_of(const nn::Field& field) {
  using Kind = nn::Field::Kind;
  if (field.kind == Kind::flag) return "true | false";
  if (field.kind == Kind::text)
    return field.choices.empty() ? "text" : join(field.choices, std::identity{}, " | ");
  const std::string one =
      (field.kind == Kind::number ? "number" : "integer") + range_of(field.bounds);
  if (field.kind == Kind::integers) return one + " | [integer, ...]";
  return field.kind == Kind::shape ? "[" + one + ", ...]" : one;
}

std::string spell(const Form& form) {
  if (form.kind == Form::Kind::value) return value_of(form.field);
  if (form.kind == Form::Kind::map) return "{name: " + spell(form.parts[0]) + ", ...}";
  if (form.kind == Form::Kind::record) {
    const auto entry = [](const Form& part) { return part.field.key + ": " + spell(part); };
    return "{" + join(form.parts, entry) + "}";
  }
  if (form.kind == Form::Kind::list) {
    const bool open = form.most == Form::kMany;
    std::vector<std::string> items(std::max(form.least, open ? 1 : form.most),
                                   spell(form.parts[0]));
    if (open) items.emplace_back("...");
    return "[" + join(items, std::identity{}) + "]";
  }
  return join(form.parts, spell, " | ");
}

std::string default_of(const nn::Field& field) {
  if (field.needed) return "required";
  if (!field.fallback) return "optional";
  const auto write = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Shape>) {
      return value.size() == 1 ? std::to_string(value[0]) : to_string(value);
    } else {
      return fmt::format("{}", value);
    }
  };
  return std::visit(write, *field.fallback);
}

}  // namespace

std::string list_ops(const OpTable& ops) {
  constexpr std::size_t kColumns = 80;
  std::string text;
  std::string line;
  for (const std::string& name : names_of(deck::layer_form(ops))) {
    if (line.size() + name.size() + 2 > kColumns) text += std::exchange(line, "") + "\n";
    line += "  " + name;
  }
  return text + line + "\n";
}

std::string describe_op(const std::string& op, const OpTable& ops) {
  const Form all = deck::layer_form(ops);
  const Form* layer = all.find(op);
  if (layer == nullptr) {
    const std::string hint = suggestion(op, names_of(all));
    throw InputError(
        fmt::format("unknown op '{}'{}", op, hint.empty() ? "; see 'weft help'" : hint));
  }
  std::size_t width = 0;
  for (const Form& part : layer->parts) width = std::max(width, part.field.key.size());
  const auto row = [&](const std::string& key, const std::string& usual, const std::string& value) {
    return fmt::format("  {:<{}}  {:<8}  {}\n", key, width, usual, value);
  };
  std::string text = fmt::format("op: {}\n\n{}", op, row("key", "default", "value"));
  for (const Form& part : layer->parts) {
    if (part.field.key != "op") text += row(part.field.key, default_of(part.field), spell(part));
  }
  return text;
}

}  // namespace weft
