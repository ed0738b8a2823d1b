#include "weft/train/check.hpp"

#include <fmt/core.h>

#include <ostream>

#include "weft/base/names.hpp"
#include "weft/deck/deck.hpp"
#include "weft/report/report.hpp"
#include "weft/train/data.hpp"
#include "weft/train/planning.hpp"
#include "weft/train/servers/graphs.hpp"
#include "weft/train/state.hpp"

namespace weft::train {
namespace {

int fewest_ranks(const ParallelSettings& parallel) {
  std::vector<MeshSpec> meshes = parallel.meshes;
  if (parallel.mesh) meshes.push_back(*parallel.mesh);
  int named = 1;
  int multiple = 1;
  // With no mesh, the search needs a rank for each device that the cuts imply.
  if (const auto& pipeline = parallel.pipeline; pipeline && meshes.empty())
    multiple = std::max((length(pipeline->cuts) + 1) / std::max(pipeline->chunks, 1), 1);
  for (const MeshSpec& mesh : meshes) {
    int size = 1;
    for (const MeshSpec::Axis& axis : mesh.axes) size *= std::max(axis.size, 1);
    if (mesh.ranks.empty()) multiple = std::max(multiple, size);
    for (const int rank : mesh.ranks) named = std::max(named, rank + 1);
  }
  return static_cast<int>(ceil_div(named, multiple)) * multiple + parallel.servers.ranks;
}

std::string check_split(const char* split, const io::Dataset& dataset) {
  dataset.check_values();
  const auto samples = dataset.samples();
  return fmt::format("{}: {} samples\n", split, samples ? std::to_string(*samples) : "random");
}

}  // namespace

void check(const Deck& deck, const OpTable& ops, std::optional<int> ranks, std::ostream& out) {
  const int count = ranks.value_or(fewest_ranks(deck.parallel));
  Deck planned = deck;
  // Whether a plan fits depends on the number of ranks.
  if (!ranks) planned.parallel.search.memory = Index{1} << 50U;
  plan_report(planned, ops, {.ranks = count, .json = true, .cluster = usual_cluster_file()});
  out << fmt::format("layout: compiles for {} rank{}\n", count, plural(count));
  std::unique_ptr<io::Dataset> training;
  if (deck.train.present) {
    if (deck.parallel.servers.asynchronous()) served_state(deck, ops);
    training = open_training_set(deck);
    out << check_split("train", *training);
    out << fmt::format("run: {} steps\n", final_step(deck, *training, 0, {}));
  } else {
    out << "run: none, since a deck without 'train' is forward only\n";
  }
  if (const auto dataset = open_test_set(deck)) {
    if (training) dataset->compare_columns(*training);
    out << check_split("test", *dataset);
  }
  if (!deck.train.init.file.empty()) {
    check_initial_weights(deck, ops);
    out << fmt::format("init: {} fits the model\n", deck.train.init.file);
  }
  out << "ok\n";
}

}  // namespace weft::train
