// Reads the `parallel` section. What needs the model or the number of ranks is checked
// by the compiler.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "weft/deck/form.hpp"
#include "weft/deck/parallel_modes.hpp"
#include "weft/deck/sections.hpp"

namespace weft::deck {
namespace {

using namespace nn::field;

// Each is a copy of the graph.
constexpr double kMostMicroBatches = 16'384;

Mention mention(const Record& record, const char* key) {
  const Tree* value = record.given(key);
  return value == nullptr ? Mention{} : Mention{record.text(key), value->at.str()};
}

std::vector<Mention> mentions(const Record& record, const char* key) {
  std::vector<Mention> result;
  for (const Tree& item : record.items_of(key)) {
    result.push_back({record.scope().text(item, "an entry of " + record.what(key)), item.at.str()});
  }
  return result;
}

DimAxes read_layout(const Tree& tree, const Scope& scope, const std::string& what) {
  if (!tree.is_list()) {
    fail(tree.at, fmt::format("{} must be a layout, a list such as [dp, _], but is {}", what,
                              tree.describe()));
  }
  DimAxes dims;
  std::vector<std::string> used;
  for (const Tree& dim : tree.items) {
    std::vector<std::string>& axes = dims.emplace_back();
    for (const Tree& item : dim.is_list() ? std::span(dim.items) : std::span(&dim, 1)) {
      const std::string axis = scope.text(item, "an axis of " + what);
      if (axis == "_") continue;
      if (contains(used, axis)) fail(item.at, fmt::format("{} uses axis '{}' twice", what, axis));
      used.push_back(axis);
      axes.push_back(axis);
    }
  }
  return dims;
}

std::vector<MeshSpec::Axis> read_axes(const Tree& map, const Scope& scope,
                                      const std::string& owner) {
  std::vector<MeshSpec::Axis> axes;
  bool has_rest = false;
  double ranks = 1;
  for (const Tree& entry : map_entries(map, owner)) {
    check_name(entry.key, entry.key_at);
    const std::string what = fmt::format("axis '{}' in {}", entry.key, owner);
    const bool rest = scope.text(entry, what) == "rest";
    if (rest && has_rest) fail(entry.at, fmt::format("only one axis of {} can be 'rest'", owner));
    has_rest = has_rest || rest;
    const int size =
        rest ? MeshSpec::kRest : static_cast<int>(scope.integer(entry, what, nn::kCount));
    ranks *= std::abs(size);
    if (ranks > kRanks.hi)
      fail(entry.at, fmt::format("{} has more than {:.0f} ranks", owner, kRanks.hi));
    axes.push_back({entry.key, size});
  }
  return axes;
}

const nn::Fields& mesh_fields() {
  static const nn::Fields fields{integers("ranks", {.lo = 0, .hi = kRanks.hi - 1}), nested("axes")};
  return fields;
}

MeshSpec read_named_mesh(const Tree& entry, const Scope& scope) {
  check_name(entry.key, entry.key_at);
  const std::string owner = fmt::format("mesh '{}'", entry.key);
  const Record record(entry, mesh_fields(), scope, owner);
  MeshSpec mesh{entry.key, {}, {}, entry.key_at.str()};
  for (const Index rank : record.has("ranks") ? record.list("ranks") : Shape{}) {
    if (contains(mesh.ranks, rank)) record.refuse("ranks", fmt::format("has rank {} twice", rank));
    mesh.ranks.push_back(static_cast<int>(rank));
  }
  if (const Tree* axes = record.given("axes")) mesh.axes = read_axes(*axes, scope, owner);
  if (mesh.axes.empty() && mesh.ranks.size() != 1) {
    fail(entry.at, owner + " needs 'axes', unless it is a single rank");
  }
  return mesh;
}

OperandsSpec read_operands(const Tree& entry, const Scope& scope) {
  const std::string what = fmt::format("'{}' in parallel.operands", entry.key);
  if (!entry.is_list() || entry.items.empty()) {
    fail(entry.at, what + " must be a list of layouts, one for each input");
  }
  OperandsSpec spec{{entry.key, entry.key_at.str()}, {}};
  for (const Tree& item : entry.items) {
    spec.layouts.push_back(read_layout(item, scope, "an entry of " + what));
  }
  return spec;
}

const nn::Fields& zero_fields() {
  static const nn::Fields fields{text("axis"), integer("stage", {.lo = 0, .hi = 3}).required()};
  return fields;
}

ZeroSpec read_zero(const Tree& tree, const Scope& scope) {
  const Tree map = long_form(tree, "stage");
  const Record record(map, zero_fields(), scope, "parallel.zero");
  ZeroSpec zero{mention(record, "axis"), static_cast<int>(record.integer("stage"))};
  if (zero.axis.where.empty()) zero.axis.where = tree.at.str();
  return zero;
}

const nn::Fields& pipeline_fields() {
  static const nn::Fields fields{text("axis"), nested("meshes"), nested("schedule"), nested("cuts"),
                                 integer("chunks", nn::kCount).or_else(Index{0})};
  return fields;
}

PipelineSpec read_pipeline(const Tree& tree, const Scope& scope, const ParallelSettings& parallel) {
  const Record record(tree, pipeline_fields(), scope, "parallel.pipeline");
  PipelineSpec pipeline;
  pipeline.axis = mention(record, "axis");
  pipeline.meshes = mentions(record, "meshes");
  pipeline.cuts = mentions(record, "cuts");
  pipeline.chunks = static_cast<int>(record.integer("chunks"));
  pipeline.where = tree.key_at.str();
  if (const Tree* schedule = record.given("schedule")) {
    pipeline.schedule = static_cast<PipelineSchedule>(choose(
        *schedule, {kScheduleNames.begin(), kScheduleNames.end()}, scope, record.what("schedule")));
  }
  const std::string& axis = pipeline.axis.text;
  if (pipeline.chunks > 0 && pipeline.schedule != PipelineSchedule::interleaved) {
    record.refuse("chunks", "needs 'schedule: interleaved'");
  }
  if (!axis.empty() && !pipeline.meshes.empty()) record.refuse("meshes", "does not go with 'axis'");
  if (axis.empty() && pipeline.meshes.empty()) {
    if (!pipeline.cuts.empty()) record.refuse("cuts", "needs 'axis' or 'meshes'");
    if (pipeline.chunks > 0) record.refuse("chunks", "needs 'axis' or 'meshes'");
    if (parallel.place.empty()) {
      fail(tree.key_at, "parallel.pipeline needs 'axis', 'meshes' or parallel.place");
    }
  }
  if (!axis.empty() && axis == parallel.data.text) record.refuse("axis", "is also the data axis");
  if (!axis.empty() && axis == parallel.zero.axis.text) {
    record.refuse("axis", "is also the axis of parallel.zero");
  }
  return pipeline;
}

void read_gradient_scale(const Record& record, ParallelSettings& parallel) {
  const Tree* value = record.given("gradient_scale");
  if (value == nullptr) return;
  const Scope& scope = record.scope();
  const std::string what = record.what("gradient_scale");
  const std::string text = scope.text(*value, what);
  if (scope.try_number(*value, what)) {
    parallel.gradient_scale = scope.number(*value, what, nn::kPositive);
  } else if (text == "sum") {
    if (parallel.data.text.empty()) {
      record.refuse("gradient_scale", "is 'sum', which needs a stated 'data' axis");
    }
    parallel.sum_gradients = true;
  } else if (text != "mean") {
    record.refuse("gradient_scale",
                  fmt::format("must be mean, sum or a number, but is '{}'", text));
  }
}

const nn::Fields& gradients_fields() {
  static const nn::Fields fields{nested("bucket"), flag("overlap", true),
                                 flag("hierarchical", false),
                                 integer("communicators", {.lo = 1, .hi = 64}).or_else(Index{1})};
  return fields;
}

void read_gradients(const Tree& tree, const Scope& scope, ParallelSettings& parallel) {
  const Record record(tree, gradients_fields(), scope, "parallel.gradients");
  parallel.overlap = record.flag("overlap");
  parallel.traffic.hierarchical = record.flag("hierarchical");
  parallel.traffic.communicators = static_cast<int>(record.integer("communicators"));
  if (parallel.traffic.communicators > 1 && !parallel.overlap) {
    record.refuse("communicators",
                  "conflicts with 'overlap: false', which has one reduction in "
                  "flight at a time");
  }
  parallel.bucket_bytes = record.bytes("bucket").value_or(parallel.bucket_bytes);
}

// A section that says nothing about the layout leaves it to the search.
SearchSpec read_search(const Record& record) {
  const auto states = [&](const char* key) { return record.given(key) != nullptr; };
  constexpr std::array kLayoutKeys{"mesh",          "meshes",    "data",    "shard",
                                   "operands",      "place",     "zero",    "pipeline",
                                   "micro_batches", "recompute", "servers", "compression"};
  SearchSpec search{
      .on = states("search") ? record.flag("search") : std::ranges::none_of(kLayoutKeys, states),
      .keeps_zero = states("zero"),
      .keeps_micro_batches = states("micro_batches"),
      .keeps_recompute = states("recompute"),
      .memory = record.bytes("memory").value_or(0)};
  if (states("memory")) {
    if (search.memory == 0) record.refuse("memory", "must be more than 0");
    search.memory_where = record.given("memory")->key_at.str();
  }
  return search;
}

nn::Fields passes_fields() {
  nn::Fields fields;
  for (const PassSwitch& entry : kPassSwitches) fields.push_back(flag(entry.key, true));
  return fields;
}

PassSwitches read_passes(const Tree& tree, const Scope& scope) {
  const Record record(tree, passes_fields(), scope, "parallel.passes");
  PassSwitches passes;
  for (const PassSwitch& entry : kPassSwitches) passes.*entry.member = record.flag(entry.key);
  return passes;
}

const nn::Fields& pin_fields() {
  static const nn::Fields fields{text("mesh").required(), nested("layout")};
  return fields;
}

const nn::Fields& parallel_fields() {
  static const nn::Fields fields{
      nested("mesh"),
      text("data"),
      nested("shard"),
      nested("operands"),
      nested("meshes"),
      nested("place"),
      nested("zero"),
      nested("pipeline"),
      integer("micro_batches", {.lo = 1, .hi = kMostMicroBatches}).or_else(Index{1}),
      nested("recompute"),
      nested("gradient_scale"),
      nested("gradients"),
      integer("ranks_per_node", nn::kCount).or_else(Index{0}),
      choice("stream", {"own", "compute"}),
      nested("passes"),
      flag("search", false),
      nested("memory"),
      nested("servers"),
      nested("compression")};
  return fields;
}

Form layout_form() { return form::list_of(form::one_or_list(form::word())); }

}  // namespace

Pin read_pin(const Tree& tree, const Scope& scope, const std::string& what) {
  Pin pin;
  pin.where = tree.key_at.str();
  if (!tree.is_map()) {
    pin.dims = read_layout(tree, scope, what);
    return pin;
  }
  const Record record(tree, pin_fields(), scope, what);
  pin.mesh = record.text("mesh");
  if (const Tree* layout = record.given("layout")) pin.dims = read_layout(*layout, scope, what);
  return pin;
}

ParallelSettings read_parallel(const Tree* section, const Scope& scope) {
  ParallelSettings parallel{.search = {.on = true}};
  if (section == nullptr) return parallel;
  parallel.where = section->key_at.str();
  if (section->is_scalar()) {
    if (scope.text(*section, "parallel") == "auto") return parallel;
    fail(section->at, "parallel must be 'auto' or a map, but is " + section->describe());
  }
  const Record record(*section, parallel_fields(), scope, "parallel");
  parallel.search = read_search(record);
  if (const Tree* mesh = record.given("mesh")) {
    parallel.mesh = {"", {}, read_axes(*mesh, scope, "parallel.mesh"), mesh->key_at.str()};
    if (parallel.mesh->axes.empty()) record.refuse("mesh", "needs at least one axis");
  }
  for (const Tree& entry : record.entries_of("meshes")) {
    parallel.meshes.push_back(read_named_mesh(entry, scope));
  }
  parallel.data = mention(record, "data");
  for (const Tree& entry : record.entries_of("shard")) {
    parallel.shard.push_back(
        {entry.key, read_pin(entry, scope, fmt::format("'{}' in parallel.shard", entry.key))});
  }
  for (const Tree& entry : record.entries_of("operands")) {
    parallel.operands.push_back(read_operands(entry, scope));
  }
  for (const Tree& entry : record.entries_of("place")) {
    parallel.place.push_back({{entry.key, entry.key_at.str()},
                              scope.text(entry, fmt::format("'{}' in parallel.place", entry.key))});
  }
  if (const Tree* zero = record.given("zero")) parallel.zero = read_zero(*zero, scope);
  if (const Tree* pipeline = record.given("pipeline")) {
    parallel.pipeline = read_pipeline(*pipeline, scope, parallel);
  }
  parallel.micro_batches = static_cast<int>(record.integer("micro_batches"));
  parallel.recompute = mentions(record, "recompute");
  read_gradient_scale(record, parallel);
  if (const Tree* gradients = record.given("gradients"))
    read_gradients(*gradients, scope, parallel);
  parallel.traffic.ranks_per_node = static_cast<int>(record.integer("ranks_per_node"));
  parallel.traffic.compute_stream = record.text("stream") == "compute";
  if (const Tree* passes = record.given("passes")) parallel.passes = read_passes(*passes, scope);
  read_servers_and_compression(record, parallel);
  return parallel;
}

Form pin_form() {
  return form::either({layout_form(), form::record(pin_fields(), {{"layout", layout_form()}})});
}

Form parallel_form() {
  using namespace form;
  const Form names = one_or_list(word());
  const Form axes = map_of(either({integer("", nn::kCount), one_of({"rest"})}));
  const Form schedule = one_of({kScheduleNames.begin(), kScheduleNames.end()});
  const Named inside{
      {"mesh", axes},
      {"shard", map_of(pin_form())},
      {"operands", map_of(list_of(layout_form(), 1))},
      {"meshes", map_of(record(mesh_fields(), {{"axes", axes}}))},
      {"place", map_of(word())},
      {"zero", long_or_short(record(zero_fields()), "stage")},
      {"pipeline",
       record(pipeline_fields(), {{"meshes", names}, {"schedule", schedule}, {"cuts", names}})},
      {"recompute", names},
      {"gradient_scale", either({one_of({"mean", "sum"}), number("", nn::kPositive)})},
      {"gradients", record(gradients_fields(), {{"bucket", Form::Kind::quantity}})},
      {"passes", record(passes_fields())},
      {"search", nn::Field{.kind = nn::Field::Kind::flag}},  // its default depends on the rest
      {"memory", Form::Kind::quantity},
      {"servers", servers_form()},
      {"compression", compression_form()}};
  return either({one_of({"auto"}), record(parallel_fields(), inside)});
}

}  // namespace weft::deck
