#pragma once

#include <string>

#include "models.hpp"

// Jobs on further meshes, whose structure one test checks and whose numbers another.

namespace weft::test {

// ReLU, a product split by outputs, ReLU, one split by inputs, ReLU, and a move to a batch split.
inline std::string two_products_deck() {
  return make_deck(4, {{"x", "16"}, {"y", "8"}}, R"(
  - {op: relu, in: x}
  - {op: linear, name: first, features: 16}
  - {op: relu}
  - {op: linear, name: second, features: 8}
  - {op: relu, name: out}
  - {op: reshard, name: moved, to: [mp]}
  - {op: mse, name: loss, in: [moved, y]})");
}
inline const std::string kTwoProducts =
    "{mesh: {mp: 2}, shard: {x: [_, _], first.weight: [mp], second.weight: [_, mp], out: [_, _]}}";

// Three sums of 2.5 from each of two ranks, on groups that overlap.
inline std::string three_sums_deck() {
  return make_deck(1, {}, R"(
  - {op: param, name: a, shape: [2], init: {constant: 2.5}}
  - {op: sum, name: sum_a}
  - {op: relu, name: total_a}
  - {op: param, name: b, shape: [2], init: {constant: 2.5}}
  - {op: sum, name: sum_b}
  - {op: relu, name: total_b}
  - {op: param, name: c, shape: [2], init: {constant: 2.5}}
  - {op: sum, name: sum_c}
  - {op: relu, name: total_c})");
}
inline const std::string kOverlappingGroups =
    "{meshes: {one: {ranks: [0, 1], axes: {x: 2}}, two: {ranks: [2, 3], axes: {x: 2}}, "
    "three: {ranks: [0, 2], axes: {x: 2}}}, place: {'*a': one, '*b': two, '*c': three}, "
    "shard: {a: {mesh: one, layout: [x]}, b: {mesh: two, layout: [x]}, "
    "c: {mesh: three, layout: [x]}}}";

// A product that must read whole operands, on the first and the last of 4 ranks.
inline std::string one_product_deck() {
  return make_deck(4, {{"x", "6"}}, R"(
  - {op: param, name: w, shape: [6, 5], init: {normal: 1}}
  - {op: matmul, name: y, in: [x, w]})");
}
inline const std::string kOuterRanks =
    "{meshes: {side: {ranks: [0, 3], axes: {x: 2}}}, place: {'**': side}, "
    "shard: {x: {mesh: side, layout: [x]}}, operands: {y: [[_, _], [_, _]]}}";

// For the mlp model: the layers up to the GELU on one mesh, and the others on a second.
inline std::string two_meshes(const std::string& early, const std::string& late,
                              const std::string& axes, const std::string& more = "") {
  return "{meshes: {early: {ranks: " + early + ", axes: {" + axes + "}}, late: {ranks: " + late +
         ", axes: {" + axes + "}}}, place: {'**': late, norm: early, up: early, act: early}" +
         (more.empty() ? "" : ", " + more) + "}";
}
inline const std::string kLinearPins =
    "up.weight: {mesh: early, layout: [mp]}, down.weight: {mesh: late, layout: [_, mp]}";
inline const std::string kTwoRanks = two_meshes("[0]", "[1]", "mp: 1");
inline const std::string kTwoPairs =
    two_meshes("[0, 1]", "[2, 3]", "mp: 2", "shard: {" + kLinearPins + "}");
inline const std::string kTwoSquares = two_meshes("[0, 1, 4, 5]", "[2, 3, 6, 7]", "dp: 2, mp: 2",
                                                  "data: dp, shard: {" + kLinearPins + "}");
inline const std::string kGeluPinnedLate =
    two_meshes("[0, 1]", "[2, 3]", "mp: 2",
               "shard: {" + kLinearPins + ", act: {mesh: late, layout: [_, mp]}}");

}  // namespace weft::test
