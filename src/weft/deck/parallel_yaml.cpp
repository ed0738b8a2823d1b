// Writes the `parallel` section, leaving out what has its default value.
#include <fmt/core.h>

#include "weft/deck/sections.hpp"

namespace weft::deck {
namespace {

Tree word(const std::string& text) { return Tree::scalar(escape_variables(text)); }

template <class T>
Tree literal(T value) {
  return Tree::scalar(fmt::format("{}", value));
}

template <class Items, class Write>
Tree list_of(const Items& items, const Write& write) {
  Tree list = Tree::of(Tree::Kind::list);
  for (const auto& item : items) list.items.push_back(write(item));
  return list;
}

Tree write_mentions(const std::vector<Mention>& items) {
  return list_of(items, [](const Mention& item) { return word(item.text); });
}

Tree write_layout(const DimAxes& dims) {
  return list_of(dims, [](const std::vector<std::string>& axes) {
    return axes.size() > 1 ? list_of(axes, word) : word(axes.empty() ? "_" : axes[0]);
  });
}

Tree write_axes(const MeshSpec& mesh) {
  Tree map = Tree::of(Tree::Kind::map);
  for (const MeshSpec::Axis& axis : mesh.axes) {
    map.set(axis.name, axis.size == MeshSpec::kRest ? word("rest") : literal(axis.size));
  }
  return map;
}

// The map under `key`, which is made on first use.
Tree& submap(Tree& map, const std::string& key) {
  Tree* found = map.find(key);
  return found != nullptr ? *found : map.set(key, Tree::of(Tree::Kind::map));
}

void write_layouts(const ParallelSettings& parallel, Tree& out) {
  if (parallel.mesh) out.set("mesh", write_axes(*parallel.mesh));
  for (const MeshSpec& mesh : parallel.meshes) {
    Tree& entry = submap(submap(out, "meshes"), mesh.name);
    if (!mesh.ranks.empty()) entry.set("ranks", list_of(mesh.ranks, literal<int>));
    entry.set("axes", write_axes(mesh));
  }
  if (!parallel.data.text.empty()) out.set("data", word(parallel.data.text));
  for (const auto& [pattern, pin] : parallel.shard) {
    if (pin.mesh.empty()) {
      submap(out, "shard").set(pattern, write_layout(pin.dims));
      continue;
    }
    Tree& entry = submap(submap(out, "shard"), pattern);
    entry.set("mesh", word(pin.mesh));
    entry.set("layout", write_layout(pin.dims));
  }
  for (const OperandsSpec& spec : parallel.operands) {
    submap(out, "operands").set(spec.layers.text, list_of(spec.layouts, write_layout));
  }
  for (const PlaceSpec& spec : parallel.place) {
    submap(out, "place").set(spec.layers.text, word(spec.mesh));
  }
  if (parallel.zero.stage > 0 || (parallel.search.on && parallel.search.keeps_zero)) {
    Tree& zero = submap(out, "zero");
    if (!parallel.zero.axis.text.empty()) zero.set("axis", word(parallel.zero.axis.text));
    zero.set("stage", literal(parallel.zero.stage));
  }
}

void write_modes(const ParallelSettings& parallel, Tree& out) {
  if (const ServerSpec& spec = parallel.servers; spec.ranks > 0) {
    Tree& servers = submap(out, "servers");
    servers.set("ranks", literal(spec.ranks));
    servers.set("mode", word(to_string(spec.mode)));
    if (spec.max_staleness) servers.set("max_staleness", literal(*spec.max_staleness));
    if (spec.mode == ServerMode::dc_asgd) servers.set("compensation", literal(spec.compensation));
  }
  if (const std::optional<CompressionSpec>& spec = parallel.compression) {
    Tree& compression = submap(out, "compression");
    compression.set("sparsity", literal(spec->sparsity));
    compression.set("ramp", literal(spec->ramp));
    compression.set("min_elements", literal(spec->min_elements));
  }
}

void write_execution(const ParallelSettings& parallel, Tree& out) {
  const ParallelSettings usual;
  if (const std::optional<PipelineSpec>& spec = parallel.pipeline) {
    Tree& pipeline = submap(out, "pipeline");
    if (!spec->axis.text.empty()) pipeline.set("axis", word(spec->axis.text));
    if (!spec->meshes.empty()) pipeline.set("meshes", write_mentions(spec->meshes));
    pipeline.set("schedule", word(to_string(spec->schedule)));
    if (!spec->cuts.empty()) pipeline.set("cuts", write_mentions(spec->cuts));
    if (spec->chunks > 0) pipeline.set("chunks", literal(spec->chunks));
  }
  const auto put = [&](const char* section, const char* key, auto value, auto fallback) {
    if (value != fallback)
      (section != nullptr ? submap(out, section) : out).set(key, literal(value));
  };
  const SearchSpec& search = parallel.search;
  put(nullptr, "micro_batches", parallel.micro_batches,
      search.on && search.keeps_micro_batches ? 0 : usual.micro_batches);
  if (!parallel.recompute.empty() || (search.on && search.keeps_recompute))
    out.set("recompute", write_mentions(parallel.recompute));
  put(nullptr, "gradient_scale", parallel.gradient_scale, usual.gradient_scale);
  if (parallel.sum_gradients) out.set("gradient_scale", word("sum"));
  put("gradients", "bucket", parallel.bucket_bytes, usual.bucket_bytes);
  put("gradients", "overlap", parallel.overlap, usual.overlap);
  put("gradients", "hierarchical", parallel.traffic.hierarchical, usual.traffic.hierarchical);
  put("gradients", "communicators", parallel.traffic.communicators, usual.traffic.communicators);
  put(nullptr, "ranks_per_node", parallel.traffic.ranks_per_node, usual.traffic.ranks_per_node);
  if (parallel.traffic.compute_stream) out.set("stream", word("compute"));
  for (const PassSwitch& entry : kPassSwitches)
    put("passes", entry.key, parallel.passes.*entry.member, true);
  if (search.memory > 0) out.set("memory", Tree::scalar(write_bytes(search.memory)));
  if (search.on && !out.items.empty()) out.set("search", literal(true));
}

}  // namespace
}  // namespace weft::deck

namespace weft {

std::string to_yaml(const ParallelSettings& parallel) {
  using deck::Tree;
  Tree section = Tree::of(Tree::Kind::map);
  deck::write_layouts(parallel, section);
  deck::write_modes(parallel, section);
  deck::write_execution(parallel, section);
  Tree root = Tree::of(Tree::Kind::map);
  root.set("parallel", section.items.empty() ? Tree::scalar("auto") : section);
  return deck::write_yaml(root);
}

}  // namespace weft
