#include "weft/nn/compression.hpp"

#include <cmath>

#include "weft/ops/compression.hpp"
#include "weft/ops/emit.hpp"

namespace weft::nn {

Exchange exchange_largest(Val parts, const std::string& parameter,
                          const OptimizerSettings& optimizer, const Compression& compression) {
  Builder& builder = *parts.builder;
  const auto own_state = [&](const char* suffix) {
    const Val state = ops::state(builder, parameter + suffix, ops::StateKind::optimizer,
                                 parts.shape(), parts.dtype(), {});
    Graph& graph = builder.graph();
    graph.nodes.back().pin = length(graph.pins);
    graph.pins.push_back({.dims = {{compression.axis}}});
    return state;
  };

  Val direction = parts;
  Val buffer;
  Val velocity;
  if (optimizer.kind == OptimizerSettings::Kind::sgd && optimizer.momentum != 0) {
    buffer = own_state(kMomentumBuffer);
    velocity = buffer * optimizer.momentum + parts;
    direction = optimizer.nesterov ? velocity * optimizer.momentum + parts : velocity;
  }
  const Val residual = own_state(kResidual);
  const Val owed = residual + direction;

  Shape shape = parts.shape();
  shape.erase(shape.begin());
  const Index count = std::llround(compression.density * static_cast<double>(volume(shape)));
  const ops::Largest largest = ops::take_largest(owed, std::max<Index>(count, 1));
  Exchange exchange{builder.name(largest.places, parameter + ":sent_places"),
                    builder.name(largest.values, parameter + ":sent"),
                    {{residual, owed * largest.kept}}};
  if (buffer) exchange.updates.emplace_back(buffer, velocity * largest.kept);
  return exchange;
}

}  // namespace weft::nn
