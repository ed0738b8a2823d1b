#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "weft/base/error.hpp"
#include "weft/deck/deck.hpp"
#include "weft/ops/table.hpp"

namespace weft::test {

using Strings = std::vector<std::string>;

inline const OpTable& table() {
  static const OpTable ops = ops::builtin_table();
  return ops;
}

inline Deck parse(const std::string& yaml, const Strings& overrides = {}) {
  return parse_deck(yaml, "d.yaml", overrides, table());
}

inline Graph graph_of(const Deck& deck, bool training = false) {
  return build_model(deck, deck.data.batch, training, table());
}

inline Shape shape_of(const Graph& graph, const std::string& name) {
  return graph.values.at(graph.find(name)).type.shape;
}

// The message with which a deck is refused.
inline std::string refusal(const std::string& yaml, const Strings& overrides = {}) {
  try {
    parse(yaml, overrides);
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

// A text, and part of the message that refuses it.
struct Refused {
  std::string text;
  std::string message;
};

constexpr const char* kClassifier = R"(vars: {width: 8}
inputs:
  x: {shape: [batch, 5]}
  y: {shape: [batch], dtype: i64}
model:
  - {op: linear, name: up, in: x, features: $width}
  - {op: relu}
  - {op: linear, name: head, features: 3}
  - {op: cross_entropy, name: loss, in: [head, y]}
  - {op: accuracy, name: hits, in: [head, y]}
data:
  batch: 4
  train: {x: {random: normal}, y: {random: 3}}
  test: {x: {file: x.npy}, y: {file: y.npy}}
train:
  steps: 10
  metrics: [hits]
)";

inline void expect_overrides_refused(const std::vector<Refused>& cases) {
  for (const auto& [assignment, message] : cases) {
    EXPECT_THAT(refusal(kClassifier, {assignment}), testing::HasSubstr(message)) << assignment;
  }
}

}  // namespace weft::test
