#include "weft/ir/attrs.hpp"

#include <fmt/core.h>

#include "weft/base/error.hpp"

namespace weft {

Attrs::Attrs(std::initializer_list<Entry> entries) : entries_(entries) {}

Attrs& Attrs::set(std::string_view key, Item item) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == key; });
  entries_.emplace_back(key, std::move(item));
  return *this;
}

const Attrs::Item* Attrs::find(std::string_view key) const {
  for (const Entry& entry : entries_) {
    if (entry.first == key) return &entry.second;
  }
  return nullptr;
}

template <class T>
const T& Attrs::get(std::string_view key) const {
  const T* item = std::get_if<T>(find(key));
  if (item == nullptr) {
    throw Error(fmt::format("internal error: attribute '{}' is missing or mistyped", key));
  }
  return *item;
}

bool Attrs::flag(std::string_view key) const { return has(key) && get<bool>(key); }
Index Attrs::integer(std::string_view key) const { return get<Index>(key); }
double Attrs::number(std::string_view key) const { return get<double>(key); }
const std::string& Attrs::text(std::string_view key) const { return get<std::string>(key); }
const Shape& Attrs::list(std::string_view key) const { return get<Shape>(key); }

std::string to_string(const Attrs& attrs) {
  struct Printer {
    std::string operator()(bool /*set*/) const { return ""; }
    std::string operator()(Index value) const { return fmt::format("={}", value); }
    std::string operator()(double value) const { return fmt::format("={}", value); }
    std::string operator()(const std::string& value) const { return "=" + value; }
    std::string operator()(const Shape& value) const { return "=" + to_string(value); }
  };
  std::string text;
  for (const auto& [key, item] : attrs.entries()) {
    if (item == Attrs::Item(false)) continue;
    text += (text.empty() ? "" : ", ") + key + std::visit(Printer{}, item);
  }
  return text.empty() ? text : "{" + text + "}";
}

}  // namespace weft
