#include <fmt/core.h>

#include <array>
#include <ostream>

#include "weft/base/names.hpp"
#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/inference/commands.hpp"
#include "weft/inference/model.hpp"
#include "weft/train/run_directory.hpp"

namespace weft::inference {
namespace {

void print_metadata(const std::string& file, const io::Metadata& metadata, std::ostream& out) {
  const bool model = metadata.kind == io::Metadata::Kind::model;
  out << fmt::format("{}: {}, format version {}\nstep: {}\n", file,
                     model ? "exported model" : "checkpoint", io::kFormatVersion, metadata.step);
  if (model) {
    out << fmt::format("inputs: {}\noutputs: {}\n", listed(metadata.inputs),
                       listed(metadata.outputs));
    return;
  }
  out << fmt::format("data position: epoch {}, sample {}\nschedule length: {}\n",
                     metadata.position.epoch, metadata.position.sample, metadata.schedule_length);
  if (const auto& best = metadata.best) {
    out << fmt::format("best {}: {} at step {}\n", best->name, best->value, best->step);
  }
}

void print_tensors(const std::vector<io::StoredTensor>& tensors, const Names& damaged,
                   std::ostream& out) {
  constexpr std::array kSections{std::pair{io::Section::params, "parameters"},
                                 std::pair{io::Section::buffers, "buffers"},
                                 std::pair{io::Section::optimizer, "optimizer state"}};
  std::size_t width = 0;
  for (const io::StoredTensor& tensor : tensors) width = std::max(width, tensor.name.size());
  for (const auto& [section, title] : kSections) {
    std::string lines;
    Index elements = 0;
    Index bytes = 0;
    for (const io::StoredTensor& tensor : tensors) {
      if (tensor.section != section) continue;
      elements += volume(tensor.shape);
      bytes += volume(tensor.shape) * static_cast<Index>(size_of(tensor.dtype));
      lines += fmt::format("  {:{}}  {:4} {:20} {:016x}{}\n", tensor.name, width,
                           to_string(tensor.dtype), to_string(tensor.shape), tensor.checksum,
                           contains(damaged, tensor.name) ? "  DAMAGED" : "");
    }
    if (lines.empty()) continue;
    out << fmt::format("{}: {} values, {}\n{}", title, elements, format_bytes(bytes), lines);
  }
}

}  // namespace

void inspect(const InspectOptions& options, const comm::World& world, std::ostream& out) {
  const std::string file = train::agree_on_checkpoint(world, options.file);
  const io::Contents contents = io::read_contents(world, file);
  if (options.deck) {
    if (world.is_root()) out << contents.metadata.deck;
    return;
  }
  const Names damaged = io::damaged_tensors(world, file);
  if (world.is_root()) {
    print_metadata(file, contents.metadata, out);
    print_tensors(contents.tensors, damaged, out);
    if (damaged.empty()) out << "checksums: ok\n";
    out << std::flush;
  }
  if (!damaged.empty()) {
    throw comm::AgreedInputError(
        fmt::format("{} is damaged: the checksum fails for {}", file, listed(damaged)));
  }
}

}  // namespace weft::inference
