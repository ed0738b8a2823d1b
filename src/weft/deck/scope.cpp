#include "weft/deck/scope.hpp"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"

namespace weft::deck {
namespace {

constexpr std::size_t kMaxText = 4096;

void check_bounds(const Tree& value, const std::string& what, double x, const nn::Bounds& bounds) {
  const bool high_enough = bounds.open_lo ? x > bounds.lo : x >= bounds.lo;
  const bool low_enough = bounds.open_hi ? x < bounds.hi : x <= bounds.hi;
  if (high_enough && low_enough) return;
  std::string rule = "finite";
  if (std::isfinite(x)) {
    rule = high_enough ? fmt::format("{} {}", bounds.open_hi ? "less than" : "at most", bounds.hi)
                       : fmt::format("{} {}", bounds.open_lo ? "more than" : "at least", bounds.lo);
  }
  fail(value.at, fmt::format("{} must be {}, but is {}", what, rule, x));
}

}  // namespace

Scope::Scope(const Tree* vars) : definitions_(vars) {
  check_definitions("vars");
  if (vars == nullptr) return;
  for (const Tree& item : vars->items) variable(item.key, item.at);
}

Scope::Scope(const Tree* with, const Scope& outer) : definitions_(with), outer_(&outer) {
  check_definitions("'with'");
}

void Scope::check_definitions(const char* section) const {
  if (definitions_ == nullptr) return;
  if (!definitions_->is_map()) {
    fail(definitions_->at,
         fmt::format("{} must be a map, but is {}", section, definitions_->describe()));
  }
  for (const Tree& item : definitions_->items) {
    if (!is_identifier(item.key)) {
      fail(item.key_at,
           fmt::format("'{}' cannot name a variable; use letters, digits and '_'", item.key));
    }
    if (!item.is_scalar()) {
      fail(item.at, fmt::format("variable '{}' must be a number or a string, but is {}", item.key,
                                item.describe()));
    }
  }
}

const Scope::Variable& Scope::variable(const std::string& name, const Position& at) const {
  std::vector<const Tree*> searched;
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto known = scope->known_.find(name); known != scope->known_.end()) {
      if (!known->second) fail(at, fmt::format("variable '{}' is defined by itself", name));
      return *known->second;
    }
    if (scope->definitions_ == nullptr) continue;
    searched.push_back(scope->definitions_);
    if (const Tree* definition = scope->definitions_->find(name)) {
      std::optional<Variable>& entry = scope->known_[name];
      entry = (scope->outer_ != nullptr ? scope->outer_ : scope)->resolve(*definition);
      return *entry;
    }
  }
  std::vector<std::string> names;
  for (const Tree* definitions : searched) {
    for (const Tree& item : definitions->items) names.push_back("$" + item.key);
  }
  fail(at, fmt::format("unknown variable '${}'{}", name, suggestion("$" + name, names)));
}

Scope::Variable Scope::resolve(const Tree& definition) const {
  if (++depth_ > kMaxDepth) {
    fail(definition.at, fmt::format("variables are nested more than {} deep", kMaxDepth));
  }
  const std::string what = fmt::format("variable '{}'", definition.key);
  Variable result{text(definition, what), try_number(definition, what), directory(definition)};
  // In text, arithmetic on variables gives its result. A literal such as 2024-01 stays as it is.
  if (result.number && result.text != definition.text &&
      definition.text.find_first_of(" *(+") != std::string::npos) {
    result.text = result.number->exact ? std::to_string(*result.number->exact)
                                       : fmt::format("{}", result.number->value);
  }
  --depth_;
  return result;
}

std::string Scope::text(const Tree& value, const std::string& what) const {
  if (!value.is_scalar()) {
    fail(value.at, fmt::format("{} must be a single value, but is {}", what, value.describe()));
  }
  std::string out;
  for (std::string_view rest = value.text; !rest.empty();) {
    if (const std::string name = take_variable(rest); !name.empty()) {
      out += variable(name, value.at).text;
    } else {
      out += rest[0];
      rest.remove_prefix(rest.starts_with("$$") ? 2 : 1);
    }
    if (out.size() > kMaxText) {
      fail(value.at, fmt::format("{} is longer than {} characters", what, kMaxText));
    }
  }
  return out;
}

bool Scope::flag(const Tree& value, const std::string& what) const {
  std::string word = text(value, what);
  for (char& c : word) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  fail(value.at, fmt::format("{} must be true or false, but is '{}'", what, text(value, what)));
}

std::optional<Number> Scope::try_number(const Tree& value, const std::string& what,
                                        std::optional<Index> batch) const {
  if (!value.is_scalar()) return std::nullopt;
  // This reports any fault in a variable, so what is caught below is a fault of the expression.
  text(value, what);
  try {
    return evaluate(value.text, [&](const std::string& word) -> std::optional<Number> {
      if (word.starts_with('$')) return variable(word.substr(1), value.at).number;
      if (word == "batch" && batch) return Number::integer(*batch);
      return std::nullopt;
    });
  } catch (const InputError& error) {
    fail(value.at, fmt::format("{} has no value: {}", what, error.what()));
  }
}

double Scope::number(const Tree& value, const std::string& what, nn::Bounds bounds) const {
  const std::optional<Number> result = try_number(value, what);
  if (!result)
    fail(value.at, fmt::format("{} must be a number, but is {}", what, value.describe()));
  check_bounds(value, what, result->value, bounds);
  return result->value;
}

Index Scope::integer(const Tree& value, const std::string& what, nn::Bounds bounds,
                     std::optional<Index> batch) const {
  const std::optional<Number> result = try_number(value, what, batch);
  if (!result) {
    const bool bare =
        value.is_scalar() && definitions_ != nullptr && definitions_->find(value.text) != nullptr;
    fail(value.at, fmt::format("{} must be an integer, but is {}{}", what, value.describe(),
                               bare ? fmt::format("; did you mean '${}'?", value.text) : ""));
  }
  check_bounds(value, what, result->value, bounds);
  if (!result->exact) {
    const bool whole = result->value == std::floor(result->value);
    fail(value.at, fmt::format("{} must be an integer, but is {}{}", what, result->value,
                               whole ? ", which is too large to be exact" : ""));
  }
  return *result->exact;
}

std::string Scope::directory(const Tree& value) const {
  std::string_view rest = value.text;
  const std::string name = take_variable(rest);
  return name.empty() ? value.at.source->directory : variable(name, value.at).directory;
}

std::string Scope::path(const Tree& value, const std::string& what) const {
  const std::string written = text(value, what);
  if (written.empty()) fail(value.at, what + " is empty");
  const std::filesystem::path full =
      std::filesystem::absolute(std::filesystem::path(directory(value)) / written);
  // Dropping "dir/.." from the text is wrong if dir is a link.
  std::filesystem::path tidy;
  for (const std::filesystem::path& part : full) {
    std::error_code ignored;
    if (part == ".." && tidy.filename() != ".." && !std::filesystem::is_symlink(tidy, ignored)) {
      tidy = tidy.parent_path();
    } else if (part != ".") {
      tidy /= part;
    }
  }
  return tidy.string();
}

void collect_variables(const Tree& tree, std::set<std::string>& names) {
  for (std::string_view rest = tree.text; !rest.empty();) {
    if (const std::string name = take_variable(rest); !name.empty()) {
      names.insert(name);
    } else {
      rest.remove_prefix(rest.starts_with("$$") ? 2 : 1);
    }
  }
  for (const Tree& item : tree.items) collect_variables(item, names);
}

std::string escape_variables(const std::string& text) {
  std::string out;
  for (const char c : text) out.append(c == '$' ? 2 : 1, c);
  return out;
}

}  // namespace weft::deck
