#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weft/deck/expression.hpp"
#include "weft/deck/tree.hpp"
#include "weft/nn/field.hpp"

namespace weft::deck {

// The variables in force, and the reading of scalars under them. `what` names the value in
// messages, as "'features' in layer 'up' (linear)".
class Scope {
 public:
  // From `vars`, which may be null. These variables may use each other.
  explicit Scope(const Tree* vars);
  // From a block's `with`, which may be null. These are worked out in `outer`, and hide its own.
  Scope(const Tree* with, const Scope& outer);

  std::string text(const Tree& value, const std::string& what) const;
  bool flag(const Tree& value, const std::string& what) const;
  // Nothing if the value is not a number. With `batch`, that word stands for it.
  std::optional<Number> try_number(const Tree& value, const std::string& what,
                                   std::optional<Index> batch = {}) const;
  double number(const Tree& value, const std::string& what, nn::Bounds bounds) const;
  Index integer(const Tree& value, const std::string& what, nn::Bounds bounds,
                std::optional<Index> batch = {}) const;
  // Absolute. It starts from the deck or override that wrote its first character.
  std::string path(const Tree& value, const std::string& what) const;

 private:
  struct Variable {
    std::string text;
    std::optional<Number> number;
    std::string directory;
  };

  void check_definitions(const char* section) const;
  const Variable& variable(const std::string& name, const Position& at) const;
  Variable resolve(const Tree& definition) const;
  std::string directory(const Tree& value) const;

  const Tree* definitions_;
  const Scope* outer_ = nullptr;
  // Worked out on first use. An empty entry is being worked out.
  mutable std::map<std::string, std::optional<Variable>> known_;
  mutable int depth_ = 0;
};

// Adds the names of the variables that any value in the tree uses.
void collect_variables(const Tree& tree, std::set<std::string>& names);
// The text that a Scope reads back as `text`.
std::string escape_variables(const std::string& text);

}  // namespace weft::deck
