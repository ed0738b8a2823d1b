#include "weft/library/emitter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "weft/base/names.hpp"
#include "weft/ops/emit.hpp"

namespace weft::library {
namespace {

using Kind = nn::Field::Kind;

// The built-in layers that are functions of their operands alone.
const nn::LayerTable& stateless_layers() {
  static const nn::LayerTable table = [] {
    nn::LayerTable all = nn::arithmetic_layers();
    for (const nn::LayerTable& family : {nn::movement_layers(), nn::logic_layers()})
      all.insert(all.end(), family.begin(), family.end());
    std::ranges::copy_if(nn::layer_table(), std::back_inserter(all),
                         [](const nn::LayerDef& def) { return def.op == "matmul"; });
    std::erase_if(all, [](const nn::LayerDef& def) {
      return def.min_operands == 0 || def.op == "dropout" || def.op == "reshard";
    });
    return all;
  }();
  return table;
}

Attrs::Item conformed(const api::Attribute& value, const nn::Field& field, const std::string& op) {
  const Kind wanted = field.kind == Kind::shape ? Kind::integers : field.kind;
  if (const Index* integer = std::get_if<Index>(&value)) {
    if (wanted == Kind::number) return static_cast<double>(*integer);
    if (wanted == Kind::integers) return Shape{*integer};
  }
  const std::string* text = std::get_if<std::string>(&value);
  if (kind_of(value) != wanted ||
      (text != nullptr && !field.choices.empty() && !contains(field.choices, *text))) {
    throw InputError(fmt::format("'{}' of '{}' does not take such a value", field.key, op));
  }
  return value;
}

Attrs attrs_for(const nn::LayerDef& def, const api::Attributes& given) {
  std::vector<std::string> keys;
  Attrs attrs;
  for (const nn::Field& field : def.fields) {
    keys.push_back(field.key);
    if (const auto found = given.find(field.key); found != given.end()) {
      attrs.set(field.key, conformed(found->second, field, def.op));
    } else if (field.needed) {
      throw InputError(fmt::format("'{}' needs '{}'", def.op, field.key));
    } else if (field.fallback) {
      attrs.set(field.key, *field.fallback);
    }
  }
  for (const auto& [key, value] : given) {
    if (contains(keys, key)) continue;
    throw InputError(
        fmt::format("'{}' has no attribute '{}'{}", def.op, key, suggestion(key, keys)));
  }
  return attrs;
}

}  // namespace

nn::Field::Kind kind_of(const api::Attribute& value) {
  constexpr std::array kKinds{Kind::flag, Kind::integer, Kind::number, Kind::text, Kind::integers};
  return kKinds.at(value.index());
}

Emitter& Emitter::of(const api::Value& value) {
  if (!value) throw InputError("a null Value is used");
  return *value.emitter_;
}

Val Emitter::unwrap(const api::Value& value) const {
  if (&of(value) != this) throw InputError("a Value of another derivative is used");
  return builder_.val(value.id_);
}

api::Value Emitter::wrap(Val value) {
  api::Value wrapped;
  wrapped.emitter_ = this;
  wrapped.id_ = value.id;
  return wrapped;
}

const nn::LayerDef& Emitter::find(const std::string& op) const {
  std::vector<std::string> known;
  for (const nn::LayerTable* table : {&own_, &stateless_layers()}) {
    for (const nn::LayerDef& def : *table) {
      if (def.op == op) return def;
      known.push_back(def.op);
    }
  }
  throw InputError(
      fmt::format("'{}' is neither an op of the application nor a layer without state{}", op,
                  suggestion(op, known)));
}

api::Value Emitter::apply(const std::string& op, const std::vector<api::Value>& operands,
                          const api::Attributes& attributes) {
  const nn::LayerDef& def = find(op);
  if (length(operands) < def.min_operands || length(operands) > def.max_operands) {
    throw InputError(fmt::format("'{}' does not take {} operand{}", op, operands.size(),
                                 plural(length(operands))));
  }
  nn::LayerCall call{builder_, {.dtype = dtype_}, op};
  for (const api::Value& operand : operands) call.operands.push_back(unwrap(operand));
  call.attrs = attrs_for(def, attributes);
  try {
    return wrap(def.build(call));
  } catch (const InputError& error) {
    throw InputError(fmt::format("'{}': {}", op, error.what()));
  }
}

api::Value Emitter::constant(double number) {
  return wrap(ops::constant(builder_, number, dtype_));
}

}  // namespace weft::library

namespace weft::api {

Shape Value::shape() const { return library::Emitter::of(*this).unwrap(*this).shape(); }

Value apply(const std::string& op, const std::vector<Value>& operands,
            const Attributes& attributes) {
  if (operands.empty()) throw InputError(fmt::format("'{}' is applied to nothing", op));
  return library::Emitter::of(operands[0]).apply(op, operands, attributes);
}

Value constant(Value beside, double number) {
  return library::Emitter::of(beside).constant(number);
}

}  // namespace weft::api
