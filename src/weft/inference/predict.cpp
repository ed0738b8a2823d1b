#include <fmt/core.h>

#include <array>
#include <filesystem>
#include <map>
#include <ostream>
#include <string_view>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/comm/world.hpp"
#include "weft/inference/commands.hpp"
#include "weft/inference/model.hpp"
#include "weft/io/data_file.hpp"
#include "weft/io/file.hpp"
#include "weft/io/file_pattern.hpp"
#include "weft/io/loader.hpp"
#include "weft/io/shared_file.hpp"
#include "weft/kernels/device.hpp"
#include "weft/runtime/session.hpp"
#include "weft/train/feed.hpp"
#include "weft/train/same_input.hpp"

namespace weft::inference {
namespace {

using Files = std::map<std::string, std::string>;

// An override has a path into a section of the deck, or replaces `parallel`.
bool is_override(const std::string& key) {
  constexpr std::array<std::string_view, 8> kSections{"vars", "inputs", "blocks",   "model",
                                                      "data", "train",  "parallel", "output"};
  const std::size_t dot = key.find('.');
  return key == "parallel" || (dot != std::string::npos && contains(kSections, key.substr(0, dot)));
}

Files sort_arguments(const Names& arguments, ModelChoices& choices) {
  Files files;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    const std::string key = argument.substr(0, equals);
    if (equals == std::string::npos) {
      if (!argument.ends_with(".yaml") && !argument.ends_with(".yml")) {
        throw InputError(
            fmt::format("'{0}' is neither a .yaml deck nor an input, as NAME={0} is", argument));
      }
      choices.layout_decks.push_back(argument);
    } else if (is_override(key)) {
      choices.overrides.push_back(argument);
    } else if (!files.emplace(key, argument.substr(equals + 1)).second) {
      throw InputError(fmt::format("input '{}' is given twice", key));
    }
  }
  return files;
}

// Reads FILE, FILE:/dataset or FILE:columns, all of it, with the preparation that the deck gives
// this input.
SourceSpec source_for(const Deck& deck, const std::string& input, const std::string& place) {
  SourceSpec source{.input = input};
  if (const SourceSpec* known = file_source(deck, input)) {
    source.dataset = known->dataset;
    source.table = known->table;
    source.offsets = known->offsets;
    source.truncate = known->truncate;
    source.window = known->window;
    source.offset = known->offset;
    source.element_bytes = known->element_bytes;
    source.scale = known->scale;
    source.shift = known->shift;
  }
  std::error_code absent;
  const std::size_t colon =
      std::filesystem::exists(place, absent) ? std::string::npos : place.rfind(':');
  return io::for_another_file(source, place.substr(0, colon),
                              colon == std::string::npos ? "" : place.substr(colon + 1));
}

std::vector<SourceSpec> sources_for(const Model& model, const Files& files) {
  for (const auto& [name, place] : files) {
    if (std::ranges::count(model.deck.inputs, name, &InputSpec::name) > 0) continue;
    throw InputError(fmt::format("'{}' is not an input of {}, whose inputs are: {}{}", name,
                                 listed(model.outputs), listed(model.inputs),
                                 suggestion(name, model.inputs)));
  }
  if (model.inputs.empty()) {
    throw InputError(listed(model.outputs) +
                     " depends on no input, so there is nothing to predict");
  }
  std::vector<SourceSpec> sources;
  for (const std::string& name : model.inputs) {
    if (!files.contains(name)) {
      throw InputError(fmt::format("the input '{0}' is missing; give it as {0}=FILE", name));
    }
    sources.push_back(source_for(model.deck, name, files.at(name)));
  }
  return sources;
}

// The results of all batches, end to end. Each output's dim 0 must be a multiple of the batch.
std::vector<io::DatasetSpec> result_datasets(const Model& model, Index samples,
                                             const OpTable& ops) {
  const Index batch = model.deck.data.batch;
  const Graph doubled = build_model(model.deck, 2 * batch, false, ops);
  std::vector<io::DatasetSpec> datasets;
  for (const std::string& name : model.outputs) {
    const Type& type = model.graph.type(model.graph.find(name));
    Shape shape = type.shape;
    if (!shape.empty()) shape[0] *= 2;
    if (shape.empty() || type.shape[0] % batch != 0 ||
        shape != doubled.type(doubled.find(name)).shape) {
      throw InputError(
          fmt::format("'{}' has shape {} for a batch of {}, and so no row for each "
                      "sample; `weft eval` gives losses and metrics",
                      name, to_string(type.shape), batch));
    }
    shape[0] = type.shape[0] / batch * samples;
    datasets.push_back({"/" + name, type.dtype, shape});
    if (model.graph.ragged.contains(model.graph.find(name)))
      datasets.push_back({"/" + lengths_name(name), DType::i64, {samples}});
  }
  return datasets;
}

void write_outputs(const Executable& program, const io::Batch& batch,
                   const std::vector<io::DatasetSpec>& datasets, io::SharedFile& file) {
  std::vector<io::Supply> supplies;
  for (const Shard& output : program.outputs()) {
    require(output.dtype == datasets[supplies.size()].dtype, "an output has its layer's dtype");
    io::TensorShard shard{.dtype = output.dtype,
                          .held = output.held,
                          .box = output.box,
                          .replica = output.replica,
                          .replicas = output.replicas,
                          .data = output.data};
    if (shard.held) {
      const Index before = output.global_shape[0] / batch.rows * batch.start.sample;
      shard.box.ranges[0].lo += before;
      shard.box.ranges[0].hi += before;
    }
    supplies.push_back(io::supply_of(shard, kernels::copy_to_host));
  }
  file.write(supplies);
}

}  // namespace

void predict(const PredictOptions& options, const OpTable& ops, const comm::World& world,
             std::ostream& out) {
  ModelChoices choices{.outputs = options.outputs};
  Files files;
  world.together([&] {
    if (options.batch < 0) throw InputError("--batch must be positive");
    if (!has_hdf5_extension(options.to)) throw InputError(options.to, "the name must end in .h5");
    files = sort_arguments(options.arguments, choices);
  });
  Model model = open_model(world, options.model, choices, ops);

  std::vector<SourceSpec> sources;
  std::optional<io::Dataset> dataset;
  std::vector<io::DatasetSpec> results;
  world.together([&] {
    sources = sources_for(model, files);
    Names read{model.file};
    for (const SourceSpec& source : sources) {
      for (const io::MatchedFile& file : io::expand_pattern(source.file)) read.push_back(file.path);
    }
    io::check_destination(options.to, read);
    // The results have one shape, so every batch is padded to the longest extents.
    io::Order order{.ragged = model.deck.data.ragged};
    for (RaggedDim& dim : order.ragged) dim.buckets = {dim.buckets.back()};
    dataset.emplace(model.deck.inputs, sources, "input", order);
    results = result_datasets(model, *dataset->samples(), ops);
  });
  train::require_same_data(world, &*dataset);

  const Index rows = options.batch > 0 ? options.batch : model.deck.data.batch;
  train::require_same(world, "batch sizes", std::to_string(rows));
  io::Batch batch = dataset->batch_at({}, rows, 0);
  Names notes;
  const std::unique_ptr<Session> session = start_session(world, model, batch.rows, ops, notes);
  io::Loader loader(*dataset);
  io::SharedFile::create(world, options.to, results, [&](io::SharedFile& file) {
    while (batch.start.epoch == 0) {
      Executable& program = session->program(request_for(model, batch.rows));
      const io::Batch next = dataset->batch_at(dataset->after(batch), rows, 0);
      world.together([&] {
        const std::vector<io::InputBox> boxes = train::input_boxes(program);
        const io::Loader::Buffers& buffers = loader.fetch(batch, boxes);
        if (next.start.epoch == 0 && next.rows == batch.rows) loader.prefetch(next, boxes);
        train::feed_batch(program, model.deck.inputs, buffers);
      });
      program.run(0);
      write_outputs(program, batch, results, file);
      batch = next;
    }
  });

  if (!world.is_root()) return;
  for (const std::string& note : notes) out << note << '\n';
  for (const auto& [name, place] : files) {
    if (!contains(model.inputs, name)) out << fmt::format("no output needs '{}'\n", name);
  }
  for (const SourceSpec& source : sources) {
    out << fmt::format("read {} samples of {} from {}{}", *dataset->samples(), source.input,
                       source.file, source.dataset.empty() ? "" : ":" + source.dataset);
    if (source.scale != 1 || source.shift != 0) {
      out << fmt::format(", with scale {} and shift {}", source.scale, source.shift);
    }
    out << '\n';
  }
  for (const io::DatasetSpec& result : results) {
    out << fmt::format("wrote {}:{} {}{}\n", options.to, result.path, to_string(result.dtype),
                       to_string(result.shape));
  }
}

}  // namespace weft::inference
