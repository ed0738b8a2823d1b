#include <fmt/core.h>

#include <cmath>
#include <ostream>

#include "weft/base/names.hpp"
#include "weft/base/philox.hpp"
#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/inference/commands.hpp"
#include "weft/inference/model.hpp"
#include "weft/inference/sampling.hpp"
#include "weft/kernels/device.hpp"
#include "weft/runtime/session.hpp"

namespace weft::inference {
namespace {

constexpr Index kByteValues = 256;

struct LanguageModel {
  Index context = 0;
  Index classes = 0;
};

void check_options(const GenerateOptions& options) {
  if (options.prompt.empty()) throw InputError("--prompt needs at least one byte");
  if (options.length < 0) throw InputError("--length must not be negative");
  if (options.top_k < 0) throw InputError("--top-k must not be negative");
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    throw InputError("--temperature must be 0 or a positive number");
  }
}

LanguageModel check_model(const Model& model, const std::string& prompt) {
  const auto refuse = [&](const std::string& reason) {
    return InputError(model.file, "not a byte-level language model: " + reason);
  };
  if (model.inputs.size() != 1 || model.outputs.size() != 1) {
    throw refuse(fmt::format("it should have one input and one output, but has [{}] and [{}]",
                             listed(model.inputs), listed(model.outputs)));
  }
  const InputSpec& input = *std::ranges::find(model.deck.inputs, model.inputs[0], &InputSpec::name);
  if (is_float(input.dtype) || input.sample_shape.size() != 1) {
    throw refuse(fmt::format("its input '{}' is not a sequence of integers", input.name));
  }
  const SourceSpec* source = file_source(model.deck, input.name);
  if (source != nullptr && (source->scale != 1 || source->shift != 0)) {
    throw refuse("its tokens are scaled or shifted");
  }
  const Index batch = model.deck.data.batch;
  const Index context = input.sample_shape[0];
  const Shape& shape = model.graph.type(model.graph.find(model.outputs[0])).shape;
  const Index classes = shape.empty() ? 0 : shape.back();
  if (shape != Shape{batch, context, classes} && shape != Shape{batch * context, classes}) {
    throw refuse(fmt::format("'{}' has shape {}, not logits for each of {} positions",
                             model.outputs[0], to_string(shape), context));
  }
  if (classes > kByteValues) throw refuse(fmt::format("it has {} classes", classes));
  for (const IndexLimit& limit : input.limits) {
    if (classes > limit.limit) {
      throw refuse(fmt::format("it has {} classes, but reads only {}", classes, limit.limit));
    }
    for (const unsigned char byte : prompt) {
      if (byte < limit.limit) continue;
      throw InputError(
          fmt::format("the prompt has the byte {}, outside the range 0 to {} of "
                      "layer '{}'",
                      byte, limit.limit - 1, limit.layer));
    }
  }
  return {context, classes};
}

// Zeros follow a short text, which a causal model does not see.
void feed(Executable& program, std::string_view text) {
  for (const Shard& shard : program.inputs()) {
    if (is_lengths_name(shard.name)) {
      const std::int32_t count = length(text);
      kernels::copy_to_device(shard.data, &count, sizeof count);
      continue;
    }
    const Range positions = shard.box.ranges[1];
    std::vector<std::byte> tokens(positions.size() * size_of(shard.dtype));
    for (Index at = positions.lo; at < std::min<Index>(positions.hi, length(text)); ++at) {
      store_element(shard.dtype, tokens.data(), at - positions.lo,
                    static_cast<unsigned char>(text[at]));
    }
    kernels::copy_to_device(shard.data, tokens.data(), tokens.size());
  }
}

// The same on all ranks.
std::vector<double> logits_at(const comm::World& world, const Shard& shard, Index position) {
  std::vector<double> logits(shard.global_shape.back(), 0);
  if (shard.is_source()) {
    const Range positions = shard.box.ranges[shard.box.ranges.size() - 2];
    const Range classes = shard.box.ranges.back();
    if (position >= positions.lo && position < positions.hi) {
      std::vector<std::byte> row(classes.size() * size_of(shard.dtype));
      const auto* data = static_cast<const std::byte*>(shard.data);
      kernels::copy_to_host(row.data(), data + (position - positions.lo) * row.size(), row.size());
      for (Index c = classes.lo; c < classes.hi; ++c) {
        logits[c] = load_element(shard.dtype, row.data(), c - classes.lo);
      }
    }
  }
  world.all_reduce(logits, Combiner::sum);
  return logits;
}

}  // namespace

void generate(const GenerateOptions& options, const OpTable& ops, const comm::World& world,
              std::ostream& out) {
  world.together([&] { check_options(options); });
  Model model = open_model(world, options.model, {}, ops);
  LanguageModel sizes;
  world.together([&] { sizes = check_model(model, options.prompt); });
  Names notes;  // the output is the text alone
  const std::unique_ptr<Session> session = start_session(world, model, 1, ops, notes);
  Executable& program = session->program(request_for(model, 1));

  const std::uint64_t key = random_key(options.seed, stable_hash(":generate"));
  std::string text = options.prompt;
  if (world.is_root()) out << text << std::flush;
  for (Index count = 0; count < options.length; ++count) {
    if (length(text) > sizes.context) text.erase(0, text.size() - sizes.context);
    feed(program, text);
    program.run(0);
    const std::vector<double> logits = logits_at(world, program.outputs()[0], length(text) - 1);
    if (!std::ranges::all_of(logits, [](double logit) { return std::isfinite(logit); })) {
      throw comm::AgreedError("the model's logits are not finite");
    }
    const double uniform = unit_interval(philox(key, count, 0).a);
    text += static_cast<char>(sample(logits, options.temperature, options.top_k, uniform));
    if (world.is_root()) out << text.back() << std::flush;
  }
  if (world.is_root()) out << '\n';
}

}  // namespace weft::inference
