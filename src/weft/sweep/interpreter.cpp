#include "weft/sweep/interpreter.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "weft/base/error.hpp"
#include "weft/kernels/device.hpp"
#include "weft/kernels/kernel.hpp"
#include "weft/ops/lower.hpp"

namespace weft::sweep {
namespace {

using Bytes = std::vector<unsigned char>;

constexpr unsigned char kPoison = 0xff;  // NaN in every float type
constexpr std::size_t kGuardBytes = 256;

// Calls `visit(logical place, place in memory)`.
template <class Visit>
void for_each_place(const TensorSpec& spec, const Visit& visit) {
  const Shape strides = spec.strides();
  Index place = 0;
  for_each_index(spec.shape, [&](const Shape& at) {
    visit(place++, std::inner_product(at.begin(), at.end(), strides.begin(), Index{0}));
  });
}

Bytes pack(const Tensor& tensor) {
  Bytes bytes(tensor.spec.bytes());
  for_each_place(tensor.spec, [&](Index place, Index at) {
    store_element(tensor.spec.dtype, bytes.data(), at, tensor.values[place]);
  });
  return bytes;
}

Tensor unpack(const TensorSpec& spec, const Bytes& bytes) {
  require(static_cast<Index>(bytes.size()) == spec.bytes(), "the bytes fill the tensor");
  Tensor tensor = filled(spec, 0);
  for_each_place(spec, [&](Index place, Index at) {
    tensor.values[place] = load_element(spec.dtype, bytes.data(), at);
  });
  return tensor;
}

class GuardedMemory {
 public:
  void* allocate(std::size_t bytes) {
    const kernels::Buffer& buffer = buffers_.emplace_back(bytes + kGuardBytes);
    kernels::fill_bytes(buffer.data(), kPoison, buffer.size());
    return buffer.data();
  }

  void check() const {
    for (const kernels::Buffer& buffer : buffers_) {
      Bytes guard(kGuardBytes);
      kernels::copy_to_host(guard.data(), buffer.data() + buffer.size() - kGuardBytes, kGuardBytes);
      if (guard != Bytes(kGuardBytes, kPoison))
        throw Error("a kernel writes past the end of a tensor");
    }
  }

 private:
  std::vector<kernels::Buffer> buffers_;
};

Box box_of(const std::vector<DimRule>& dims, const Shape& shape,
           const std::vector<Range>& factors) {
  Box box;
  for (int d = 0; d < length(dims); ++d) {
    const int factor = dims[d].factor;
    box.ranges.push_back(dims[d].range(factor < 0 ? Range{} : factors[factor], shape[d]));
  }
  return box;
}

void join(Tensor& whole, const Tensor& part, Combiner combiner) {
  Index place = 0;
  for_each_index(part.spec.shape, [&](Shape at) {
    for (int d = 0; d < length(at); ++d) at[d] += part.spec.offset[d];
    double& total = whole.values[whole.place(at)];
    const double value = part.values[place++];
    total = combiner == Combiner::sum ? total + value : std::max(value, total);
  });
}

Tensors run_kernel(kernels::Kernel& kernel, const Call& call, const Tensors& inputs,
                   const std::map<int, int>& shared) {
  GuardedMemory memory;
  std::vector<void*> in;
  for (const Tensor& input : inputs) {
    const Bytes bytes = pack(input);
    in.push_back(memory.allocate(bytes.size()));
    kernels::copy_to_device(in.back(), bytes.data(), bytes.size());
  }
  std::vector<void*> out(call.outputs.size());
  for (int o = 0; o < length(out); ++o) {
    out[o] = shared.contains(o) ? in[shared.at(o)] : memory.allocate(call.outputs[o].bytes());
  }
  kernel.run({in, out, memory.allocate(kernel.workspace_bytes()), kSeed, kStep});
  memory.check();

  Tensors results;
  for (int o = 0; o < length(out); ++o) {
    Bytes bytes(call.outputs[o].bytes());
    kernels::copy_to_host(bytes.data(), out[o], bytes.size());
    results.push_back(unpack(call.outputs[o], bytes));
  }
  return results;
}

}  // namespace

Tensors run_call(const Call& call, const Tensors& inputs, const std::map<int, int>& shared) {
  return run_kernel(*kernels::make_kernel(call), call, inputs, shared);
}

Tensors run_node(const Node& node, const Tensors& inputs, const std::vector<TensorSpec>& outputs) {
  Call call{.attrs = node.attrs, .outputs = outputs};
  for (const Tensor& input : inputs) call.inputs.push_back(input.spec);
  call = lower(*node.op, call);
  if (call.kernel == "view") return {unpack(outputs[0], pack(inputs[0]))};
  if (!call.kernel.empty() && call.kernel != "zero") {
    return node.op->make_kernel ? run_kernel(*node.op->make_kernel(call), call, inputs, {})
                                : run_call(call, inputs);
  }
  Tensors zeros;
  for (const TensorSpec& output : outputs) zeros.push_back(filled(output, 0));
  return zeros;
}

Tensors operands_of(const Node& node, const Tensors& values) {
  Tensors operands;
  for (const ValueId input : node.inputs) operands.push_back(values[input]);
  return operands;
}

Tensors run_whole(const Graph& graph, const Node& node, const Tensors& inputs) {
  std::vector<TensorSpec> outputs(node.outputs.size());
  std::ranges::transform(node.outputs, outputs.begin(),
                         [&](ValueId value) { return spec_of(graph.type(value)); });
  return run_node(node, inputs, outputs);
}

Tensors evaluate(const Graph& graph, const Tensors& fed, ValueId last) {
  Tensors values(graph.values.size());
  auto next = fed.begin();
  for (const Node& node : graph.nodes) {
    const Tensors results =
        is_input(node) ? Tensors{*next++} : run_whole(graph, node, operands_of(node, values));
    for (int o = 0; o < length(results); ++o) values[node.outputs[o]] = results[o];
    if (contains(node.outputs, last)) break;
  }
  return values;
}

Tensors run_split(const Graph& graph, const Node& node, const Tensors& inputs,
                  const std::vector<std::vector<Range>>& ranges) {
  const Rule rule = rule_of(graph, node);
  const double identity =
      rule.combiner == Combiner::sum ? 0 : -std::numeric_limits<double>::infinity();
  Tensors wholes;
  for (const ValueId output : node.outputs) {
    wholes.push_back(filled(spec_of(graph.type(output)), identity));
  }

  Shape counts(ranges.size());
  for (int f = 0; f < length(ranges); ++f) counts[f] = length(ranges[f]);
  for_each_index(counts, [&](const Shape& choice) {
    std::vector<Range> factors(ranges.size());
    for (int f = 0; f < length(ranges); ++f) factors[f] = ranges[f][choice[f]];
    Tensors shards(inputs.size());
    for (int i = 0; i < length(inputs); ++i) {
      shards[i] = part_of(inputs[i], box_of(rule.inputs[i], inputs[i].spec.shape, factors));
    }
    std::vector<TensorSpec> outputs(wholes.size());
    for (int o = 0; o < length(wholes); ++o) {
      outputs[o] = part_of(wholes[o].spec, box_of(rule.outputs[o], wholes[o].spec.shape, factors));
    }
    const Tensors parts = run_node(node, shards, outputs);
    for (int o = 0; o < length(wholes); ++o) join(wholes[o], parts[o], rule.combiner);
  });
  return wholes;
}

}  // namespace weft::sweep
