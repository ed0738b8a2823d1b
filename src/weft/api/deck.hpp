#pragma once

#include <optional>

#include "weft/api/op.hpp"

namespace weft::library {
struct ResolvedDeck;
}

namespace weft::api {

// The description of a model and its training. It is read and checked when it is used, by all
// ranks together. Text in a value is YAML, as in an override on the command line.
class Deck {
 public:
  // One with no layers yet.
  explicit Deck(Ops ops = {}) : ops_(std::move(ops)) {}
  // A later file's sections replace an earlier one's.
  static Deck read(std::vector<std::string> files, Ops ops = {});
  static Deck parse(std::string yaml, Ops ops = {});

  // `sample` is the input's shape without the batch.
  Deck& input(const std::string& name, const Shape& sample, DType dtype = DType::f32);
  // Appends a layer. Without `in` it reads the one before.
  Deck& layer(const std::string& op, const std::string& name,
              const std::vector<std::string>& in = {}, const Attributes& attributes = {});
  // For each dim an axis of the mesh, or "_" to keep it whole.
  Deck& pin(const std::string& pattern, const std::vector<std::string>& dims);
  Deck& set(const std::string& path, const Attribute& value);
  Deck& set(const std::string& assignment);  // "key.path=value"

 private:
  friend struct library::ResolvedDeck;

  Ops ops_;
  std::optional<std::vector<std::string>> files_;
  std::string yaml_ = "model: []";
  std::vector<std::string> overrides_;
};

}  // namespace weft::api
