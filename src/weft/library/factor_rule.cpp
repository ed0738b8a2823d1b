#include "weft/library/factor_rule.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <sstream>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"

namespace weft::library {
namespace {

using Words = std::vector<std::string>;

Words words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

class RuleParser {
 public:
  explicit RuleParser(const std::string& text) : text_(text) {}

  Rule parse(const Signature& op) && {
    const std::size_t arrow = text_.find("->");
    if (arrow == std::string::npos) refuse("it has no '->'");
    std::istringstream operands(text_.substr(0, arrow) + ",");
    std::vector<Words> terms;
    for (std::string term; std::getline(operands, term, ',');) terms.push_back(words_of(term));
    if (terms.size() != op.inputs.size()) {
      refuse(fmt::format("it describes {} operand{}, but the op has {}", terms.size(),
                         plural(length(terms)), op.inputs.size()));
    }
    for (int i = 0; i < length(terms); ++i)
      rule_.inputs.push_back(dims_of(terms[i], op.inputs[i].shape, true));
    rule_.outputs.push_back(dims_of(words_of(text_.substr(arrow + 2)), op.outputs[0].shape, false));
    for (const auto& entry : factors_) {
      if (!plain_.contains(entry.first))
        refuse(fmt::format("'{}' never appears without a halo", entry.first));
    }
    return std::move(rule_);
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    throw InputError(fmt::format("its rule '{}' is wrong: {}", text_, problem));
  }

  Words expanded(Words words, const Shape& shape) {
    const auto dots = std::ranges::find(words, "...");
    const int count = length(shape) - length(words) + 1;
    if (dots != words.end() && count >= 0) {
      if (dots_.value_or(count) != count)
        refuse(fmt::format("'...' stands for {} dims and for {}", *dots_, count));
      dots_ = count;
      Words names(count);
      for (int d = 0; d < count; ++d) names[d] = fmt::format("dim_{}_of_the_dots", d);
      words.insert(words.erase(dots), names.begin(), names.end());
    }
    if (words.size() != shape.size()) {
      refuse(fmt::format("'{}' does not fit shape {}", join(words, std::identity{}, " "),
                         to_string(shape)));
    }
    return words;
  }

  std::vector<DimRule> dims_of(const Words& term, const Shape& shape, bool operand) {
    std::vector<DimRule> dims;
    for (const std::string& word : expanded(term, shape)) {
      const DimRule dim = word == "_" ? DimRule{} : dim_named(word, shape[dims.size()]);
      if (dim.window && !operand) refuse("the result has a halo");
      if (dim.factor >= 0 && dim_of(dims, dim.factor) >= 0)
        refuse(fmt::format("'{}' names two dims of one tensor", word));
      dims.push_back(dim);
    }
    return dims;
  }

  DimRule dim_named(const std::string& word, Index extent) {
    const std::size_t tilde = word.find('~');
    const std::string name = word.substr(0, tilde);
    const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    if (name.empty() || name == "_" || !std::ranges::all_of(name, fits))
      refuse(fmt::format("'{}' is not the name of a factor", word));
    if (!factors_.contains(name)) factors_[name] = rule_.add_factor(extent);
    DimRule dim = factors_.at(name);
    if (const Index size = rule_.factors[dim.factor]; size != extent)
      refuse(fmt::format("'{}' has the extents {} and {}", name, size, extent));
    if (tilde == std::string::npos) {
      plain_.insert(name);
      return dim;
    }
    int halo = 0;
    const char* const end = word.data() + word.size();
    if (std::from_chars(word.data() + tilde + 1, end, halo).ptr != end || halo < 1)
      refuse(fmt::format("the halo of '{}' is not a positive integer", word));
    dim.window = Window{.padding = halo, .span = 2 * Index{halo} + 1};
    return dim;
  }

  const std::string& text_;
  Rule rule_;
  std::map<std::string, DimRule> factors_;
  std::set<std::string> plain_;  // the factors that some dim has without a halo
  std::optional<int> dots_;
};

}  // namespace

Rule parse_rule(const std::string& text, const Signature& op) { return RuleParser(text).parse(op); }

}  // namespace weft::library
