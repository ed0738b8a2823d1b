#include <fmt/core.h>

#include <ostream>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/comm/world.hpp"
#include "weft/inference/commands.hpp"
#include "weft/inference/model.hpp"
#include "weft/io/file.hpp"
#include "weft/io/weights.hpp"

namespace weft::inference {
namespace {

void check_inputs(const Model& model, const Names& named) {
  if (named.empty()) return;
  Names declared;
  declared.reserve(model.deck.inputs.size());
  for (const InputSpec& input : model.deck.inputs) declared.push_back(input.name);
  for (const std::string& name : named) {
    if (contains(declared, name)) continue;
    throw InputError(fmt::format("'{}' is not one of the model's inputs ({}){}", name,
                                 listed(declared), suggestion(name, declared)));
  }
  for (const std::string& name : model.inputs) {
    if (contains(named, name)) continue;
    throw InputError(
        fmt::format("{} cannot be computed without the input '{}'", listed(model.outputs), name));
  }
}

}  // namespace

void export_model(const ExportOptions& options, const OpTable& ops, const comm::World& world,
                  std::ostream& out) {
  const bool safetensors = options.to.ends_with(".safetensors");
  const Model model = open_model(world, options.source, {.outputs = options.outputs}, ops);
  world.together([&] {
    if (!safetensors && !has_hdf5_extension(options.to)) {
      throw InputError(options.to, "the name must end in .h5 or .safetensors");
    }
    io::check_destination(options.to, {model.file});
    check_inputs(model, options.inputs);
  });

  // A state dictionary is whole unless its user says otherwise.
  const bool pruned = !safetensors || !options.outputs.empty();
  std::vector<io::StoredTensor> tensors;
  Index bytes = 0;
  for (const io::StoredTensor& tensor : model.contents.tensors) {
    if (tensor.section == io::Section::optimizer) continue;
    if (pruned && !contains(model.state, tensor.name)) continue;
    tensors.push_back(tensor);
    bytes += volume(tensor.shape) * static_cast<Index>(size_of(tensor.dtype));
  }

  const io::Metadata& from = model.contents.metadata;
  if (safetensors) {
    world.together([&] {
      if (world.is_root()) io::write_safetensors(model.file, options.to, tensors);
    });
  } else {
    const io::Metadata metadata{.kind = io::Metadata::Kind::model,
                                .step = from.step,
                                .deck = from.deck,
                                .identity = from.identity,
                                .inputs = model.inputs,
                                .outputs = model.outputs};
    io::copy_checkpoint(world, model.file, options.to, metadata, tensors);
  }

  if (!world.is_root()) return;
  out << fmt::format("wrote {}: {} tensors of step {}, {}\n", options.to, tensors.size(), from.step,
                     format_bytes(bytes));
  if (!pruned) return;
  out << fmt::format("inputs: {}\noutputs: {}\n", listed(model.inputs), listed(model.outputs));
  for (const std::string& name : options.inputs) {
    if (!contains(model.inputs, name)) out << fmt::format("no output needs '{}'\n", name);
  }
}

}  // namespace weft::inference
