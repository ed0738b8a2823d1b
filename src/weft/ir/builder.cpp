#include "weft/ir/builder.hpp"

#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"

namespace weft {
namespace {

// Keeps element counts, and byte counts eight times as large, well within an Index.
constexpr double kMaxElements = 0x1p56;

void check_size(const Type& type) {
  if (type.ndim() > kMaxDims) {
    throw InputError(
        fmt::format("shape {} has more than {} dims", to_string(type.shape), kMaxDims));
  }
  double elements = 1;
  for (const Index extent : type.shape) {
    if (extent < 1) throw InputError(fmt::format("shape {} is empty", to_string(type.shape)));
    elements *= static_cast<double>(extent);
  }
  if (elements > kMaxElements) {
    throw InputError(fmt::format("shape {} has too many elements", to_string(type.shape)));
  }
}

}  // namespace

Type Val::type() const { return builder->graph().type(id); }

Index Val::extent(int dim) const {
  const Shape& extents = builder->graph().type(id).shape;
  return extents.at(dim < 0 ? dim + length(extents) : dim);
}

std::vector<Val> Builder::emit_all(std::string_view op, const std::vector<Val>& inputs,
                                   Attrs attrs) {
  Node node{.op = &ops_->at(op),
            .attrs = std::move(attrs),
            .role = context.role,
            .layer = context.layer,
            .origin = context.origin,
            .region = inputs.empty() ? kNone : context.region};
  const std::vector<Order>& orders = node.op->orders;
  for (int i = 0; i < length(inputs); ++i) {
    const Order order = orders.empty() ? Order::any : orders[std::min(i, length(orders) - 1)];
    const bool last = order == Order::channels_last;
    const Type type = inputs[i].type();
    const bool fits = order == Order::any || type.ndim() < 3 || type.channels_last == last;
    node.inputs.push_back(fits ? inputs[i].id
                               : emit("reorder", {inputs[i]}, {{"channels_last", last}}).id);
  }
  std::vector<Type> types = node.op->infer(signature(*graph_, node));
  std::vector<Val> results;
  for (Type& type : types) {
    check_size(type);
    results.push_back(val(length(graph_->values)));
    node.outputs.push_back(results.back().id);
    graph_->values.push_back({.type = std::move(type), .producer = length(graph_->nodes)});
  }
  graph_->nodes.push_back(std::move(node));
  return results;
}

Val Builder::emit(std::string_view op, const std::vector<Val>& inputs, Attrs attrs) {
  return emit_all(op, inputs, std::move(attrs)).front();
}

Val Builder::name(Val value, std::string name) {
  graph_->names.push_back({std::move(name), value.id});
  return value;
}

}  // namespace weft
