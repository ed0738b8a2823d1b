#include "weft/sharding/patterns.hpp"

#include <fmt/core.h>

#include <set>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"

namespace weft {
namespace {

std::vector<std::string> layers_and_blocks(const Graph& graph) {
  std::set<std::string_view> known;
  for (const Layer& layer : graph.layers) {
    const std::string_view name = layer.name;
    for (std::size_t end = 0; end != std::string_view::npos;) {
      end = name.find('.', end + 1);
      known.insert(name.substr(0, end));
    }
  }
  return {known.begin(), known.end()};
}

}  // namespace

std::vector<std::string> match_layers(const Graph& graph, const Mention& pattern) {
  std::vector<std::string> found;
  found.reserve(graph.layers.size());
  for (const Layer& layer : graph.layers)
    found.emplace_back(enclosing_match(pattern.text, layer.name));
  if (std::ranges::all_of(found, &std::string::empty)) {
    throw_no_match(pattern, "layer or block", layers_and_blocks(graph));
  }
  return found;
}

std::vector<std::string> match_layers(const Graph& graph, const std::vector<Mention>& patterns) {
  std::vector<std::string> names(graph.layers.size());
  for (const Mention& pattern : patterns) {
    const std::vector<std::string> found = match_layers(graph, pattern);
    for (std::size_t layer = 0; layer < found.size(); ++layer) {
      if (!found[layer].empty()) names[layer] = found[layer];
    }
  }
  return names;
}

void throw_no_match(const Mention& pattern, std::string_view what,
                    const std::vector<std::string>& known) {
  throw InputError(pattern.where, fmt::format("'{}' matches no {}{}", pattern.text, what,
                                              suggestion(pattern.text, known)));
}

}  // namespace weft
