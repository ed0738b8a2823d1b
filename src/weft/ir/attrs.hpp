#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "weft/base/shape.hpp"

namespace weft {

// The compile-time settings of a node. Reading one that is missing is an internal error, except
// for a flag, which is then false.
class Attrs {
 public:
  using Item = std::variant<bool, Index, double, std::string, Shape>;
  using Entry = std::pair<std::string, Item>;

  Attrs() = default;
  Attrs(std::initializer_list<Entry> entries);

  Attrs& set(std::string_view key, Item item);
  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool flag(std::string_view key) const;
  Index integer(std::string_view key) const;
  double number(std::string_view key) const;
  const std::string& text(std::string_view key) const;
  const Shape& list(std::string_view key) const;
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  const Item* find(std::string_view key) const;
  template <class T>
  const T& get(std::string_view key) const;

  std::vector<Entry> entries_;
};

std::string to_string(const Attrs& attrs);  // "{dims=[0], keep}", or nothing

}  // namespace weft
