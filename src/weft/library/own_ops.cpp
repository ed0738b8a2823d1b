#include "weft/library/own_ops.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "weft/base/names.hpp"
#include "weft/base/text.hpp"
#include "weft/kernels/kernel.hpp"
#include "weft/kernels/stream.hpp"
#include "weft/library/emitter.hpp"
#include "weft/library/factor_rule.hpp"
#include "weft/library/types.hpp"
#include "weft/nn/sequences.hpp"
#include "weft/ops/define.hpp"
#include "weft/ops/table.hpp"

namespace weft::library {
namespace {

// The passes know some ops, kernels and attributes by name, and must never take an application's
// for one of those. In a graph, its names therefore have a prefix that no built-in one has.
std::string in_graph(const std::string& name) { return "app." + name; }

api::Attributes attributes_of(const api::Op& op, const Attrs& attrs) {
  api::Attributes attributes = op.attributes;
  for (auto& [key, value] : attributes) {
    const auto found = std::ranges::find(attrs.entries(), in_graph(key), &Attrs::Entry::first);
    require(found != attrs.entries().end(), "a node has all attributes of its op");
    value = found->second;
  }
  return attributes;
}

api::Signature signature_of(const api::Op& op, const Signature& node) {
  api::Signature signature{.attributes = attributes_of(op, node.attrs)};
  for (const Type& type : node.inputs) signature.operands.push_back(type.shape);
  return signature;
}

// Whatever an application's function throws at compile time is about what it was given.
template <class Function>
auto refusing(const std::string& prefix, const Function& function) {
  try {
    return function();
  } catch (const std::exception& error) {
    throw InputError(prefix + error.what());
  }
}

Rule rule_of(const api::Op& op, const Signature& node) {
  Rule rule = parse_rule(refusing("", [&] { return op.rule(signature_of(op, node)); }), node);
  // The kernel is told where its shards lie, so an `if` must not pack their rows together.
  rule.placed_rows = true;
  return rule;
}

Type infer(const api::Op& op, const Signature& node) {
  const auto real = std::ranges::find_if(node.inputs, is_float, &Type::dtype);
  if (real == node.inputs.end()) throw InputError("it needs an operand that is a float");
  Type result{refusing("", [&] { return op.shape(signature_of(op, node)); }), real->dtype};
  // A wrong rule is reported now, with the layer's position.
  rule_of(op, {node.inputs, {result}, node.attrs});
  return result;
}

std::vector<Val> gradients_of(const api::Op& op, const nn::LayerTable& layers, Derivative& d) {
  if (!op.derivative) throw NoGradient(fmt::format("op '{}' has no derivative", op.name));
  const std::string owner = fmt::format("the derivative of op '{}'", op.name);
  Emitter emitter(*d.grad.builder, d.outputs[0].dtype(), layers);
  api::Backward backward{
      {}, emitter.wrap(d.outputs[0]), emitter.wrap(d.grad), attributes_of(op, d.attrs)};
  for (const Val operand : d.inputs) backward.operands.push_back(emitter.wrap(operand));
  const std::vector<api::Value> given =
      refusing(owner + ": ", [&] { return op.derivative(backward); });
  if (given.size() != d.inputs.size()) {
    throw InputError(fmt::format("{} gives {} gradient{} for {} operand{}", owner, given.size(),
                                 plural(length(given)), op.operands, plural(op.operands)));
  }
  std::vector<Val> gradients(given.size());
  for (int i = 0; i < length(given); ++i) {
    if (!d.wanted[i]) continue;
    if (!given[i]) throw NoGradient(fmt::format("{} gives no gradient for operand {}", owner, i));
    gradients[i] = emitter.unwrap(given[i]);
    if (gradients[i].shape() != d.inputs[i].shape() || gradients[i].dtype() != d.grad.dtype()) {
      throw InputError(fmt::format("{} gives {} for operand {}, which is {}", owner,
                                   to_string(gradients[i].type()), i,
                                   to_string(d.inputs[i].type())));
    }
  }
  return gradients;
}

class OwnKernel final : public kernels::Kernel {
 public:
  OwnKernel(std::shared_ptr<const api::Op> op, const Call& call, std::exception_ptr* failure)
      : op_(std::move(op)),
        launch_{{}, shard_of(call.outputs[0]), attributes_of(*op_, call.attrs)},
        result_bytes_(call.outputs[0].bytes()),
        failure_(failure) {
    for (const TensorSpec& input : call.inputs) launch_.operands.push_back(shard_of(input));
  }

  void run(const kernels::Launch& launch) override {
    for (std::size_t i = 0; i < launch.inputs.size(); ++i)
      launch_.operands[i].data = launch.inputs[i];
    launch_.result.data = launch.outputs[0];
    // The application's code could turn an earlier failure's NaN back into numbers.
    if (failure_ != nullptr && *failure_) return spoil_result();
    try {
      op_->kernel(launch_);
    } catch (const std::exception& error) {
      fail(error.what());
    } catch (...) {
      fail("it threw something other than a std::exception");
    }
  }

 private:
  void fail(const char* reason) {
    const std::string message = fmt::format("the kernel of op '{}' failed: {}", op_->name, reason);
    if (failure_ == nullptr) throw Error(message);
    *failure_ = std::make_exception_ptr(Error(message));
    spoil_result();
  }

  void spoil_result() const {
    kernels::Stream::compute().fill(launch_.result.data, 0xff, result_bytes_);
  }

  static api::Shard shard_of(const TensorSpec& spec) {
    return {nullptr, external(spec.dtype), spec.shape, spec.offset, spec.global_shape};
  }

  std::shared_ptr<const api::Op> op_;
  api::Launch launch_;
  std::size_t result_bytes_;
  std::exception_ptr* failure_;
};

bool is_name(const std::string& text) {
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_';
  });
}

void check_definition(const api::Op& op) {
  const auto refuse = [&](const std::string& problem) {
    throw InputError(fmt::format("the application's op '{}' {}", op.name, problem));
  };
  if (!is_name(op.name)) refuse("needs a name of letters, digits and '_'");
  if (op.name == "if" || op.name == "while" ||
      std::ranges::count(nn::layer_table(), op.name, &nn::LayerDef::op) > 0) {
    refuse("has the name of a built-in layer");
  }
  if (op.operands < 1) refuse("needs at least one operand");
  if (!op.shape || !op.rule || !op.kernel) refuse("needs a shape, a rule and a kernel");
  constexpr std::array<std::string_view, 9> kKeysOfLayers{"op",  "block", "name", "in",   "init",
                                                          "tie", "to",    "of",   "shape"};
  for (const auto& [key, value] : op.attributes) {
    if (!is_name(key) || contains(kKeysOfLayers, key))
      refuse(fmt::format("cannot have an attribute named '{}'", key));
  }
  for (const std::string& key : op.required) {
    if (!op.attributes.contains(key))
      refuse(fmt::format("requires '{}', which is not among its attributes", key));
  }
}

// Whatever the op makes of padding must reach neither a later layer nor a gradient.
Val with_padding(Val x, Val ragged_like, double padding) {
  const std::optional<Ragged> ragged = nn::ragged_of(ragged_like);
  return ragged && is_float(x.dtype()) ? nn::pad_with(x, *ragged, padding) : x;
}

Val build_own_layer(const std::string& op, const nn::LayerCall& call) {
  const NodeId first = length(call.builder.graph().nodes);
  std::vector<Val> operands(call.operands.size());
  for (int i = 0; i < length(operands); ++i)
    operands[i] = with_padding(call.movable(i), call.operands[i], 1);
  Attrs attrs;
  for (const auto& [key, value] : call.attrs.entries()) attrs.set(in_graph(key), value);
  const Val result = call.builder.emit(in_graph(op), operands, attrs);
  nn::trace_lengths(call, first);
  return with_padding(result, result, 0);
}

OpDef define(const std::shared_ptr<const api::Op>& op,
             const std::shared_ptr<const nn::LayerTable>& layers, std::exception_ptr* failure) {
  OpDef def{.name = in_graph(op->name), .orders = {Order::row_major}};
  def.infer = [op](const Signature& node) { return std::vector{infer(*op, node)}; };
  def.rule = [op](const Signature& node) { return rule_of(*op, node); };
  // Present even if the op has none, since an absent one would count as zero.
  def.derivative = [op, layers](Derivative& d) { d.results = gradients_of(*op, *layers, d); };
  if (op->flops)
    def.flops = [op](const Signature& node) { return op->flops(signature_of(*op, node)); };
  def.layer = {layers, &*std::ranges::find(*layers, op->name, &nn::LayerDef::op)};
  def.make_kernel = [op, failure](const Call& call) {
    return std::make_shared<OwnKernel>(op, call, failure);
  };
  return def;
}

}  // namespace

nn::LayerTable layers_of(const api::Ops& own) {
  nn::LayerTable layers;
  for (const api::Op& op : own) {
    check_definition(op);
    if (std::ranges::count(own, op.name, &api::Op::name) > 1)
      throw InputError(fmt::format("the application's op '{}' is defined twice", op.name));
    nn::Fields fields;
    for (const auto& [key, value] : op.attributes) {
      nn::Field field{key, kind_of(value)};
      fields.push_back(contains(op.required, key) ? std::move(field).required()
                                                  : std::move(field).or_else(value));
    }
    const auto build = [name = op.name](nn::LayerCall& call) {
      return build_own_layer(name, call);
    };
    layers.push_back({op.name, build, fields, op.operands, op.operands});
  }
  return layers;
}

OpTable table_with(const api::Ops& own, std::exception_ptr* failure) {
  const auto layers = std::make_shared<const nn::LayerTable>(layers_of(own));
  OpTable table = ops::builtin_table();
  for (const api::Op& op : own)
    table.add(define(std::make_shared<const api::Op>(op), layers, failure));
  return table;
}

}  // namespace weft::library

weft::api::Index weft::api::Shard::size() const { return volume(shape); }
