#pragma once

#include "weft/api/op.hpp"
#include "weft/ir/builder.hpp"
#include "weft/nn/layer.hpp"

namespace weft::library {

// Adds the nodes that an application's code asks for to a graph.
class Emitter {
 public:
  // `own` has the layers of the application's ops.
  Emitter(Builder& builder, DType dtype, const nn::LayerTable& own)
      : builder_(builder), dtype_(dtype), own_(own) {}

  // These throw InputError for a value that is null or another emitter's.
  static Emitter& of(const api::Value& value);
  Val unwrap(const api::Value& value) const;

  api::Value wrap(Val value);
  api::Value apply(const std::string& op, const std::vector<api::Value>& operands,
                   const api::Attributes& attributes);
  api::Value constant(double number);

 private:
  const nn::LayerDef& find(const std::string& op) const;

  Builder& builder_;
  DType dtype_;
  const nn::LayerTable& own_;
};

// The field of a layer that takes values like this one.
nn::Field::Kind kind_of(const api::Attribute& value);

}  // namespace weft::library
