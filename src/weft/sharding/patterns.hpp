#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/sharding/settings.hpp"

// The patterns by which the `parallel` section names layers and blocks.
namespace weft {

// For each layer, the name of the layer or block that the pattern matches, or nothing. Throws
// InputError if there is no match at all.
std::vector<std::string> match_layers(const Graph& graph, const Mention& pattern);

// The same for several patterns, of which the last that matches a layer counts.
std::vector<std::string> match_layers(const Graph& graph, const std::vector<Mention>& patterns);

// `what` is as "layer", and `known` has the names that could be suggested.
[[noreturn]] void throw_no_match(const Mention& pattern, std::string_view what,
                                 const std::vector<std::string>& known);

}  // namespace weft
