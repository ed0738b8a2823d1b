// What a log or a plan says about the layout, and about settings with no effect or a surprising
// one.

#include <fmt/core.h>

#include "weft/base/names.hpp"
#include "weft/compile/compiler.hpp"
#include "weft/deck/deck.hpp"
#include "weft/ir/op.hpp"

namespace weft {
namespace {

// Whether a setting or a `reshard` layer names the axis. If none does, nothing is split on it.
bool is_used(const std::string& axis, const ParallelSettings& settings, const Graph& model) {
  const auto in_layout = [&](const DimAxes& dims) {
    return std::ranges::any_of(dims, [&](const auto& axes) { return contains(axes, axis); });
  };
  return axis == settings.data.text ||
         (settings.zero.stage > 0 && axis == settings.zero.axis.text) ||
         (settings.pipeline && axis == settings.pipeline->axis.text) ||
         std::ranges::any_of(model.pins, in_layout, &Pin::dims) ||
         std::ranges::any_of(settings.shard,
                             [&](const ShardSpec& spec) { return in_layout(spec.pin.dims); }) ||
         std::ranges::any_of(settings.operands, [&](const OperandsSpec& spec) {
           return std::ranges::any_of(spec.layouts, in_layout);
         });
}

void note_modes(const ParallelSettings& settings, const Topology& topology, const Deck& deck,
                const Graph& model, std::vector<std::string>& lines) {
  if (const ServerSpec& servers = settings.servers; servers.ranks > 0) {
    lines.push_back(fmt::format("servers: ranks {}, {}",
                                format_ranks(topology.meshes[topology.servers].ranks()),
                                to_string(servers.mode)));
  }
  if (settings.servers.asynchronous()) {
    lines.push_back(fmt::format(
        "{} changes the result: each worker takes whole batches at its own pace. A plan's figures "
        "are those of 'sync'",
        to_string(settings.servers.mode)));
  }
  if (!settings.compression || !deck.train.present) return;
  const auto is_large = [&](const nn::Trainable& parameter) {
    return !is_sparse(model.producer(parameter.value)) &&
           volume(model.type(parameter.value).shape) >= settings.compression->min_elements;
  };
  if (std::ranges::any_of(nn::trainable_parameters(model, deck.train.optimizer), is_large)) {
    lines.push_back(
        fmt::format("compression changes the result: a worker sends {:.3g}% of a large gradient",
                    100 * (1 - settings.compression->sparsity)));
  } else {
    lines.push_back(fmt::format("compression has no effect: no dense gradient has {} elements",
                                settings.compression->min_elements));
  }
}

}  // namespace

std::vector<std::string> Compiler::notes() const {
  std::vector<std::string> lines;
  if (topology_.main != kNone) {
    const std::string& data = settings_.data.text;
    lines.push_back(fmt::format("mesh: {}{}", to_string(topology_.meshes[topology_.main]),
                                data.empty() ? "" : ", batch split on " + data));
  }
  for (const MeshSpec& spec : settings_.meshes) {
    const Mesh& mesh = topology_.meshes[topology_.find(spec.name, spec.where)];
    lines.push_back(fmt::format("mesh {}: {} on ranks {}", mesh.name(), to_string(mesh),
                                format_ranks(mesh.ranks())));
  }
  if (settings_.pipeline && !settings_.pipeline->cuts.empty()) {
    const std::vector<Mention>& cuts = settings_.pipeline->cuts;
    lines.push_back(fmt::format("pipeline: {} stages, cut at {}", cuts.size() + 1,
                                join(cuts, [](const Mention& cut) { return cut.text; })));
  } else if (!topology_.devices.empty()) {
    lines.emplace_back("pipeline has no effect: it has one stage");
  }
  if (settings_.micro_batches > deck_.data.batch) {
    lines.push_back(fmt::format("micro_batches: a batch of {0} makes only {0}", deck_.data.batch));
  }
  const auto spreads = [&](const Mesh& mesh) {
    return active_axis(mesh, settings_.zero.axis.text) >= 0;
  };
  if (settings_.zero.stage > 0 && std::ranges::none_of(topology_.meshes, spreads)) {
    lines.push_back(
        fmt::format("zero has no effect: axis '{}' has one rank", settings_.zero.axis.text));
  }
  const Graph model = build_model(deck_, deck_.data.batch, deck_.train.present, ops_);
  if (topology_.main != kNone) {
    for (const Mesh::Axis& axis : topology_.meshes[topology_.main].axes()) {
      if (axis.size == 1 || is_used(axis.name, settings_, model)) continue;
      lines.push_back(fmt::format(
          "axis '{}' splits nothing, so its ranks repeat the same work; name it in `data` or a pin",
          axis.name));
    }
  }
  note_modes(settings_, topology_, deck_, model, lines);
  const auto is_batch_norm = [](const Layer& layer) { return layer.op == "batch_norm"; };
  if (deck_.train.present && std::min<Index>(settings_.micro_batches, deck_.data.batch) > 1 &&
      std::ranges::any_of(model.layers, is_batch_norm)) {
    lines.emplace_back(
        "micro_batches changes the result: batch norm takes its statistics from one micro-batch");
  }
  return lines;
}

}  // namespace weft
