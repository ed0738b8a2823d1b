#include "weft/nn/layer.hpp"

#include <fmt/core.h>

#include <cmath>

#include "weft/base/error.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {

Val LayerCall::real(int operand) const { return ops::cast(operands[operand], mode.dtype); }

Val LayerCall::movable(int operand) const {
  return is_float(operands[operand].dtype()) ? real(operand) : operands[operand];
}

Val LayerCall::indices(int operand, Index limit, std::optional<Index> ignored) {
  const Val ids = operands[operand];
  if (is_float(ids.dtype())) {
    throw InputError(
        fmt::format("its indices must have dtype i32 or i64, but are {}", to_string(ids.type())));
  }
  index_uses.push_back({ids.id, limit, ignored, builder.context.layer});
  return ids;
}

Val LayerCall::parameter(const std::string& part, const Shape& shape, ops::Init initial) const {
  check_size(shape);
  const std::string full_name = (shared != nullptr ? shared_name : name) + part;
  Val own;
  Val& value = shared != nullptr ? (*shared)[full_name] : own;
  if (!value)
    value = ops::state(builder, full_name, ops::StateKind::parameter, shape, mode.dtype, initial);
  require(value.shape() == shape, "a parameter has one shape in all rounds of a loop");
  builder.graph().layers.back().inputs.push_back(value.id);
  return value;
}

Val LayerCall::weight(const std::string& part, const Shape& shape, ops::Init initial) const {
  if (!tied) return parameter(part, shape, init.value_or(initial));
  if (tied.shape() != shape) {
    throw InputError(fmt::format("its weight has shape {}, but is tied to one of shape {}",
                                 to_string(shape), to_string(tied.shape())));
  }
  builder.graph().layers.back().inputs.push_back(tied.id);
  return tied;
}

Val LayerCall::buffer(const std::string& part, const Shape& shape, double initial) const {
  if (builder.context.region != kNone || shared != nullptr) {
    throw InputError(
        "it keeps statistics of whole steps, and so cannot be in an 'if' or a 'while'");
  }
  return ops::state(builder, name + part, ops::StateKind::buffer, shape, mode.dtype,
                    {.value = initial});
}

Val LayerCall::name_count(Val count) const { return builder.name(count, name + ":count"); }

const LayerTable& layer_table() {
  static const LayerTable table = [] {
    LayerTable all;
    for (const LayerTable& family :
         {dense_layers(), window_layers(), norm_layers(), arithmetic_layers(), movement_layers(),
          loss_layers(), logic_layers(), sequence_layers(), recurrent_layers(), labelling_layers(),
          derivative_layers()}) {
      all.insert(all.end(), family.begin(), family.end());
    }
    return all;
  }();
  return table;
}

Val build_layer(const LayerDef& def, LayerCall& call) {
  const Graph& graph = call.builder.graph();
  const NodeId first = length(graph.nodes);
  Val output = def.build(call);
  check_size(output.shape());
  // A pin on this layer's name must not reach back to its operand.
  if (graph.producer(output.id).layer != call.builder.context.layer) {
    output = ops::reshape(output, output.shape());
  }
  trace_lengths(call, first);
  const bool named = !graph.names.empty() && graph.names.back().value == output.id &&
                     graph.names.back().name == call.name;
  return named ? output : call.builder.name(output, call.name);
}

void check_size(const Shape& shape) {
  if (length(shape) > kMaxDims) {
    throw InputError(fmt::format("shape {} has more than {} dims", to_string(shape), kMaxDims));
  }
  double elements = 1;
  for (const Index extent : shape) elements *= static_cast<double>(extent);
  if (elements > kExtent.hi) {
    throw InputError(fmt::format("shape {} has more than 2^48 elements", to_string(shape)));
  }
}

int dim_of(Val x, Index dim) {
  if (dim < -x.ndim() || dim >= x.ndim()) {
    throw InputError(fmt::format("shape {} has no dim {}", to_string(x.shape()), dim));
  }
  return static_cast<int>(dim < 0 ? dim + x.ndim() : dim);
}

void expect_dims(Val x, int least, int most, const char* form) {
  if (x.ndim() < least || x.ndim() > most) {
    throw InputError(fmt::format("it needs {}, but got shape {}", form, to_string(x.shape())));
  }
}

std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() < b.size() ? b : a;
  const Shape& shorter = a.size() < b.size() ? a : b;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    Index& extent = result[result.size() - shorter.size() + i];
    if (extent == 1) extent = shorter[i];
    if (shorter[i] != 1 && shorter[i] != extent) return std::nullopt;
  }
  return result;
}

ops::Init fan_in_uniform(const Shape& weight) {
  check_size(weight);
  const Index fan_in = volume(weight) / weight[0];
  return {ops::Init::Kind::uniform, 1 / std::sqrt(static_cast<double>(fan_in))};
}

Val along(Val numbers, int dim, int ndim) {
  Shape shape(ndim, 1);
  shape[dim] = numbers.extent(0);
  return ops::reshape(numbers, shape);
}

Val total(Val x) { return x.ndim() == 0 ? x : ops::sum(x, ops::all_dims(x)); }

}  // namespace weft::nn
