#include "property/random_layout.hpp"

#include <fmt/core.h>

#include <functional>
#include <map>

#include "weft/base/names.hpp"
#include "weft/ir/order.hpp"

namespace weft::test {
namespace {

using Words = std::vector<std::string>;
using Entries = std::map<std::string, std::string>;

std::string list(const Words& words) { return "[" + join(words, std::identity{}) + "]"; }

std::string map(const Entries& entries) {
  return "{" + join(entries, [](const auto& entry) { return entry.first + ": " + entry.second; }) +
         "}";
}

// Deals the prime factors of `ranks` out to the axes.
std::vector<int> sizes(Dice& dice, int ranks, int axes) {
  std::vector<int> dealt(axes, 1);
  for (int prime = 2; ranks > 1;) {
    if (ranks % prime != 0) {
      ++prime;
      continue;
    }
    dealt[dice.below(axes)] *= prime;
    ranks /= prime;
  }
  return dealt;
}

std::string pin(Dice& dice, int ndim) {
  std::vector<Words> dims(ndim);
  for (const std::string& axis : dice.shuffled(Words{"a", "b"})) {
    if (ndim > 0 && dice.percent(70)) dims[dice.below(ndim)].push_back(axis);
  }
  return "[" + join(dims, [](const Words& axes) { return axes.empty() ? "_" : list(axes); }) + "]";
}

// Every mesh has the axes a and b, so that any pin fits wherever its layer lands.
std::string side_mesh(Dice& dice, int ranks) {
  std::vector<int> members = dice.shuffled(count_to(ranks));
  members.resize(dice.between(1, ranks));
  const std::vector<int> size = sizes(dice, length(members), 2);
  return fmt::format("{{ranks: {}, axes: {{a: {}, b: {}}}}}",
                     to_string(Shape(members.begin(), members.end())), size[0], size[1]);
}

// `stages` is the number of devices, each of which gets a stage or two.
Entries pipeline(Dice& dice, const RandomModel& model, int stages) {
  const int layers = length(model.layers);
  Entries entries{{"schedule", dice.pick(Words{"gpipe", "1f1b", "zero_bubble"})}};
  if (2 * stages <= layers && dice.percent(30)) {
    entries["schedule"] = "interleaved";
    stages *= 2;
  }
  if (stages > 1 && dice.percent(50)) {
    std::vector<int> starts = dice.shuffled(count_to(layers - 1));
    starts.resize(stages - 1);
    std::ranges::sort(starts);
    entries["cuts"] =
        "[" + join(starts, [&](int before) { return model.layers[before + 1].name; }) + "]";
  }
  return entries;
}

void add_meshes(Dice& dice, const RandomModel& model, int ranks, Entries& section) {
  const int kind = dice.below(10);
  std::vector<int> size = sizes(dice, ranks, 3);
  if (kind < 3 && size[2] <= length(model.layers)) {
    section["mesh"] = dice.percent(50)
                          ? fmt::format("{{p: {}, a: {}, b: {}}}", size[2], size[0], size[1])
                          : fmt::format("{{b: {}, p: {}, a: {}}}", size[1], size[2], size[0]);
    Entries stages = pipeline(dice, model, size[2]);
    stages["axis"] = "p";
    section["pipeline"] = map(stages);
    return;
  }
  size = sizes(dice, ranks, 2);
  if (kind != 3) section["mesh"] = fmt::format("{{a: {}, b: {}}}", size[0], size[1]);
  if (kind != 3 && kind != 4) return;
  section["meshes"] = map({{"s", side_mesh(dice, ranks)}, {"t", side_mesh(dice, ranks)}});
  if (kind == 3) {
    Entries stages = pipeline(dice, model, 2);
    stages["meshes"] = "[s, t]";
    section["pipeline"] = map(stages);
    return;
  }
  Entries places;
  for (int left = dice.between(1, 3); left > 0; --left)
    places[dice.pick(model.layers).name] = dice.pick(Words{"s", "t"});
  section["place"] = map(places);
}

void add_pins(Dice& dice, const RandomModel& model, Entries& section) {
  Entries pins;
  for (int left = dice.below(6); left > 0; --left) {
    const Named value = dice.pick(model.values);
    pins[value.name] = pin(dice, value.ndim);
    if (section.contains("place") && dice.percent(25)) {
      pins[value.name] = map({{"mesh", "t"}, {"layout", pins[value.name]}});
    }
  }
  if (!pins.empty()) section["shard"] = map(pins);
  if (dice.percent(20)) {
    const Named layer = dice.pick(model.layers);
    section["operands"] = map({{layer.name, list({pin(dice, layer.ndim)})}});
  }
}

void add_options(Dice& dice, const RandomModel& model, Entries& section) {
  const auto flag = [&] { return dice.percent(70) ? "true" : "false"; };
  if (dice.percent(75)) section["data"] = "a";
  if (dice.percent(35)) {
    section["zero"] = map(
        {{"axis", dice.pick(Words{"a", "a", "b"})}, {"stage", std::to_string(dice.between(1, 3))}});
  }
  if (!model.mixes_samples && dice.percent(section.contains("pipeline") ? 85 : 35)) {
    section["micro_batches"] = std::to_string(dice.between(2, 5));
  }
  if (dice.percent(25)) {
    section["recompute"] = dice.percent(50) ? "['*']" : list({dice.pick(model.layers).name});
  }
  if (dice.percent(40)) {
    Entries gradients{{"bucket", dice.pick(Words{"0", "64", "512", "1MiB"})}, {"overlap", flag()}};
    if (gradients["overlap"] == "true")
      gradients["communicators"] = std::to_string(dice.between(1, 3));
    if (dice.percent(40)) {
      gradients["hierarchical"] = "true";
      section["ranks_per_node"] = std::to_string(dice.between(2, 3));
    }
    section["gradients"] = map(gradients);
  }
  if (dice.percent(30)) {
    section["passes"] = map({{"fuse_update", flag()},
                             {"fuse_bias_activation", flag()},
                             {"fuse_batch_norm_activation", flag()},
                             {"in_place", flag()}});
  }
}

}  // namespace

std::string random_layout(Dice& dice, const RandomModel& model, int ranks) {
  Entries section;
  add_meshes(dice, model, ranks, section);
  add_pins(dice, model, section);
  add_options(dice, model, section);
  return map(section);
}

}  // namespace weft::test
