#include "weft/sharding/topology.hpp"

#include <fmt/core.h>

#include <set>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/ir/order.hpp"
#include "weft/sharding/servers.hpp"

namespace weft {
namespace {

std::string title(const std::string& name) {
  return name.empty() ? "the mesh" : fmt::format("mesh '{}'", name);
}

std::vector<int> ranks_of(const MeshSpec& spec, int job_size) {
  if (spec.ranks.empty()) return count_to(job_size);
  std::vector<bool> seen(job_size, false);
  for (const int rank : spec.ranks) {
    if (rank < 0 || rank >= job_size) {
      throw InputError(spec.where, fmt::format("{} lists rank {}, but the job has {} rank{}",
                                               title(spec.name), rank, job_size, plural(job_size)));
    }
    if (seen[rank]) {
      throw InputError(spec.where, fmt::format("{} lists rank {} twice", title(spec.name), rank));
    }
    seen[rank] = true;
  }
  return spec.ranks;
}

Mesh make_mesh(const MeshSpec& spec, int job_size) {
  std::vector<int> ranks = ranks_of(spec, job_size);
  const int count = length(ranks);
  double fixed = 1;  // not an integer, which absurd sizes would overflow
  int open = 0;
  for (const MeshSpec::Axis& axis : spec.axes) {
    open += axis.size == MeshSpec::kRest ? 1 : 0;
    fixed *= axis.size == MeshSpec::kRest ? 1 : axis.size;
  }
  if (open > 1) throw InputError(spec.where, "only one axis of a mesh can be 'rest'");
  const bool divides = fixed >= 1 && fixed <= count && count % static_cast<int>(fixed) == 0;
  if (!divides || (open == 0 && fixed != count)) {
    const std::string shape = join(spec.axes, [](const MeshSpec::Axis& axis) {
      return axis.name + ": " + (axis.size == MeshSpec::kRest ? "rest" : std::to_string(axis.size));
    });
    throw InputError(
        spec.where,
        fmt::format("{} {{{}}} needs {}{:.0f} rank{}, but {} {}", title(spec.name), shape,
                    open == 1 ? "a multiple of " : "", fixed, fixed == 1 ? "" : "s",
                    spec.ranks.empty() ? "the job has" : "it lists", count));
  }
  std::vector<Mesh::Axis> axes;
  axes.reserve(spec.axes.size());
  for (const auto& [name, size] : spec.axes) {
    axes.push_back({name, size == MeshSpec::kRest ? count / static_cast<int>(fixed) : size});
  }
  return {spec.name, std::move(ranks), std::move(axes)};
}

// The main mesh has the ranks that the servers leave.
void add_workers_and_servers(Topology& topology, const MeshSpec& workers, const ServerSpec& spec) {
  const int ranks = topology.ranks();
  const int first = ranks - spec.ranks;
  if (first < 1) {
    throw InputError(spec.where,
                     fmt::format("{} server{} and a worker need {} ranks, but the job has {}",
                                 spec.ranks, plural(spec.ranks), Index{spec.ranks} + 1, ranks));
  }
  const MeshSpec::Axis& axis = workers.axes.at(0);
  if (axis.size != MeshSpec::kRest && axis.size != first) {
    throw InputError(workers.where,
                     fmt::format("the mesh needs {} worker{}, but the servers leave {} of {} ranks",
                                 axis.size, plural(axis.size), first, ranks));
  }
  std::vector<int> last = count_to(ranks);
  last.erase(last.begin(), last.begin() + first);
  const auto add = [&](Mesh mesh) {
    topology.meshes.push_back(std::move(mesh));
    return length(topology.meshes) - 1;
  };
  topology.main = add(make_mesh(workers, first));
  topology.servers = add({"servers", last, {{kServerAxis, spec.ranks}}});
  topology.first_server = spec.ranks == 1 ? topology.servers : add({"first server", {first}, {}});
}

void add_devices(Topology& topology, const PipelineSpec& pipeline) {
  for (const Mention& name : pipeline.meshes) {
    topology.devices.push_back(topology.find(name.text, name.where));
  }
  if (pipeline.axis.text.empty()) return;
  if (topology.main == kNone)
    throw InputError(pipeline.axis.where, "a pipeline's axis needs `mesh`");
  const Mesh main = topology.meshes[topology.main];
  const int axis = main.find_axis(pipeline.axis.text);
  if (axis < 0) throw_unknown_axis(main, pipeline.axis);
  for (int index = 0; index < main.axes()[axis].size; ++index) {
    topology.devices.push_back(length(topology.meshes));
    topology.meshes.push_back(
        main.slice(axis, index, fmt::format("{}={}", pipeline.axis.text, index)));
  }
}

void check_axis(const Topology& topology, const ParallelSettings& settings, const Mention& axis) {
  if (axis.text.empty()) return;
  if (settings.pipeline && settings.pipeline->axis.text == axis.text) {
    throw InputError(axis.where, fmt::format("axis '{}' is already the pipeline's", axis.text));
  }
  const auto has_it = [&](const Mesh& mesh) { return mesh.find_axis(axis.text) >= 0; };
  if (std::ranges::none_of(topology.meshes, has_it))
    throw_unknown_axis(topology.meshes.at(1), axis);
}

void check_summed_axis(const Topology& topology, const Mention& axis) {
  std::set<int> sizes;
  for (const Mesh& mesh : topology.meshes) {
    if (const int at = mesh.find_axis(axis.text); at >= 0) sizes.insert(mesh.axes()[at].size);
  }
  if (sizes.size() < 2) return;
  throw InputError(
      axis.where, fmt::format("'gradient_scale: sum' multiplies by the size of axis '{}', but that "
                              "is {} in one mesh and {} in another; give the factor as a number",
                              axis.text, *sizes.begin(), *sizes.rbegin()));
}

}  // namespace

int Topology::find(const std::string& name, const std::string& where) const {
  std::vector<std::string> known;
  for (int m = kWorld + 1; m < length(meshes); ++m) {
    if (meshes[m].name() == name) return m;
    if (m != main) known.push_back(meshes[m].name());
  }
  throw InputError(where, fmt::format("unknown mesh '{}'{}", name, suggestion(name, known)));
}

Topology make_topology(const ParallelSettings& settings, int ranks) {
  Topology topology{.meshes = {Mesh("all ranks", count_to(ranks), {{":rank", ranks}})}};
  if (settings.mesh && settings.servers.ranks > 0) {
    add_workers_and_servers(topology, *settings.mesh, settings.servers);
  } else if (settings.mesh) {
    topology.main = length(topology.meshes);
    topology.meshes.push_back(make_mesh(*settings.mesh, ranks));
  }
  for (const MeshSpec& spec : settings.meshes) topology.meshes.push_back(make_mesh(spec, ranks));
  if (settings.pipeline) add_devices(topology, *settings.pipeline);
  check_axis(topology, settings, settings.data);
  if (settings.sum_gradients) check_summed_axis(topology, settings.data);
  check_axis(topology, settings, settings.zero.axis);
  return topology;
}

int active_axis(const Mesh& mesh, const std::string& name) {
  const int axis = mesh.find_axis(name);
  return axis >= 0 && mesh.axes()[axis].size > 1 ? axis : -1;
}

void throw_unknown_axis(const Mesh& mesh, const Mention& axis) {
  std::vector<std::string> known;
  for (const Mesh::Axis& each : mesh.axes()) known.push_back(each.name);
  throw InputError(axis.where,
                   fmt::format("{} ({}) has no axis '{}'{}", title(mesh.name()), to_string(mesh),
                               axis.text, suggestion(axis.text, known)));
}

}  // namespace weft
