// A recurrence is a product and an element-wise kernel for each time.

#include "weft/kernels/gpu/parts.hpp"
#include "weft/kernels/gpu/sequence.hpp"

namespace weft::kernels::gpu {

std::unique_ptr<Kernel> make_recurrent(const Call& call) {
  const Recurrence p(call);
  auto sequence = std::make_unique<Sequence>();
  std::vector<Place> inputs(call.inputs.size());
  std::vector<Place> outputs(call.outputs.size());
  for (int i = 0; i < length(inputs); ++i) inputs[i] = Place::input(i);
  for (int o = 0; o < length(outputs); ++o) outputs[o] = Place::output(o);
  for (const Index count : {p.gates, p.width, p.width}) {
    outputs.push_back(sequence->reserve(p.batch * count, p.dtype));
    sequence->add_clear(outputs.back(), p.batch * count * static_cast<Index>(size_of(p.dtype)));
  }
  const Place gates = outputs[call.outputs.size()];
  const Place state = outputs[call.outputs.size() + 1];
  const Index depth = p.backward ? p.gates : p.width;
  const Index columns = p.backward ? p.width : p.gates;
  const std::shared_ptr<Kernel> product =
      make_gemm({.m = p.batch,
                 .n = columns,
                 .k = depth,
                 .a = {depth, p.batch * depth},
                 .b = {p.width, p.gates * p.width, !p.backward},
                 .c = {columns, p.batch * columns},
                 .operands = p.dtype,
                 .result = p.dtype,
                 .tf32 = p.dtype == DType::f32 && call.attrs.flag("tf32")});
  for (Index done = 0; done < p.times; ++done) {
    const Index step = p.backward ? p.times - 1 - done : done;
    if (!p.backward && step > 0) sequence->add(product, {state, Place::input(1)}, {gates});
    sequence->add(make_cell(p, step), inputs, outputs);
    if (p.backward && step > 0) sequence->add(product, {gates, Place::input(1)}, {state});
  }
  return sequence;
}

}  // namespace weft::kernels::gpu
