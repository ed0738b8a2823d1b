#include "weft/deck/parallel_modes.hpp"

#include <fmt/core.h>

#include "weft/deck/form.hpp"

namespace weft::deck {
namespace {

using namespace nn::field;

const nn::Fields& servers_fields() {
  static const nn::Fields fields{integer("ranks", kRanks).required(), nested("mode"),
                                 integer("max_staleness", nn::kCountOrZero),
                                 number("compensation", nn::kPositive)};
  return fields;
}

ServerSpec read_servers(const Tree& tree, const Scope& scope) {
  const Tree map = long_form(tree, "ranks");
  const Record record(map, servers_fields(), scope, "parallel.servers");
  ServerSpec servers{.ranks = static_cast<int>(record.integer("ranks")),
                     .where = tree.key_at.str()};
  if (const Tree* mode = record.given("mode")) {
    servers.mode = static_cast<ServerMode>(choose(
        *mode, {kServerModeNames.begin(), kServerModeNames.end()}, scope, record.what("mode")));
  }
  if (record.has("max_staleness")) {
    if (!servers.asynchronous())
      record.refuse("max_staleness", "needs an asynchronous mode: under 'sync' nothing is stale");
    servers.max_staleness = record.integer("max_staleness");
  }
  if (record.has("compensation")) {
    if (servers.mode != ServerMode::dc_asgd) record.refuse("compensation", "needs 'mode: dc_asgd'");
    servers.compensation = record.number("compensation");
  }
  return servers;
}

const nn::Fields& compression_fields() {
  const CompressionSpec usual;
  static const nn::Fields fields{
      number("sparsity", {.lo = 0, .hi = 1, .open_lo = true, .open_hi = true}).required(),
      integer("ramp", nn::kCountOrZero).or_else(usual.ramp),
      integer("min_elements", nn::kCount).or_else(usual.min_elements)};
  return fields;
}

CompressionSpec read_compression(const Tree& tree, const Scope& scope) {
  const Tree map = long_form(tree, "sparsity");
  const Record record(map, compression_fields(), scope, "parallel.compression");
  return {record.number("sparsity"), record.integer("ramp"), record.integer("min_elements")};
}

void require_data_parallel(const Record& section, const ParallelSettings& parallel,
                           const char* mode) {
  const auto refuse_if = [&](bool set, const char* key, const char* reason) {
    if (set) section.refuse(key, fmt::format("does not go with '{}': {}", mode, reason));
  };
  const char* const whole = "each worker runs the whole model";
  refuse_if(parallel.search.on, "search", "the layout is data parallel, so nothing is left open");
  refuse_if(!parallel.meshes.empty(), "meshes", whole);
  refuse_if(!parallel.shard.empty(), "shard", whole);
  refuse_if(!parallel.operands.empty(), "operands", whole);
  refuse_if(!parallel.place.empty(), "place", whole);
  refuse_if(parallel.pipeline.has_value(), "pipeline", whole);
  refuse_if(parallel.zero.stage > 0, "zero",
            parallel.compression ? "each worker keeps a whole residual and makes the whole update"
                                 : "the servers spread the state already");
  const auto is_data_axis = [&](const MeshSpec& mesh) {
    return mesh.axes.size() == 1 && mesh.axes[0].name == parallel.data.text;
  };
  refuse_if(parallel.mesh && !is_data_axis(*parallel.mesh), "mesh",
            "the workers lie along one axis, which 'data' must name");
}

void require_independent_workers(const Record& section, const ParallelSettings& parallel) {
  const auto refuse_if = [&](bool set, const char* key, const char* reason) {
    if (!set) return;
    section.refuse(key, fmt::format("does not go with 'mode: {}': {}",
                                    to_string(parallel.servers.mode), reason));
  };
  refuse_if(parallel.micro_batches > 1, "micro_batches", "a worker runs its batch in one pass");
  refuse_if(parallel.sum_gradients, "gradient_scale", "an update has one worker's gradient alone");
  refuse_if(section.given("gradients") != nullptr, "gradients", "no gradients are reduced");
  refuse_if(parallel.search.memory > 0, "memory", "only a synchronous step's memory is predicted");
}

}  // namespace

void read_servers_and_compression(const Record& section, ParallelSettings& parallel) {
  const Tree* servers = section.given("servers");
  const Tree* compression = section.given("compression");
  if (servers != nullptr && compression != nullptr) {
    section.refuse("compression",
                   "does not go with 'servers': workers would still fetch whole parameters");
  }
  if (servers != nullptr) {
    parallel.servers = read_servers(*servers, section.scope());
    require_data_parallel(section, parallel, "servers");
    if (parallel.servers.asynchronous()) require_independent_workers(section, parallel);
  }
  if (compression != nullptr) {
    parallel.compression = read_compression(*compression, section.scope());
    require_data_parallel(section, parallel, "compression");
  }
}

Form servers_form() {
  const Form mode = form::one_of({kServerModeNames.begin(), kServerModeNames.end()});
  return form::long_or_short(form::record(servers_fields(), {{"mode", mode}}), "ranks");
}

Form compression_form() {
  return form::long_or_short(form::record(compression_fields()), "sparsity");
}

}  // namespace weft::deck
