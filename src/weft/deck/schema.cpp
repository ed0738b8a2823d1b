#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/deck/form.hpp"
#include "weft/deck/reference.hpp"

namespace weft {
namespace {

using deck::Form;
using Json = nlohmann::ordered_json;

Json ref(const std::string& name) { return {{"$ref", "#/definitions/" + name}}; }

Json any_of(const std::vector<Json>& choices) { return {{"anyOf", choices}}; }

Json matching(const char* pattern) { return {{"type", "string"}, {"pattern", pattern}}; }

Json list_of(const Json& item, int least, int most = Form::kMany) {
  Json list{{"type", "array"}, {"items", item}};
  if (least > 0) list["minItems"] = least;
  if (most < Form::kMany) list["maxItems"] = most;
  return list;
}

Json plain(double x) { return x == std::floor(x) ? Json(static_cast<Index>(x)) : Json(x); }

// Keywords for numbers pass over strings, and the other way round. Text that YAML does not take
// for a number, such as 1e-3 or 4 * $d, is checked only for its characters.
Json numeric(const char* type, const nn::Bounds& bounds) {
  Json json{{"type", Json::array({type, "string"})},
            {"pattern", R"(\$|^([-+*/() \t0-9._]|[0-9.][eE]|\.inf)+$)"}};
  if (bounds.lo > nn::kFinite.lo)
    json[bounds.open_lo ? "exclusiveMinimum" : "minimum"] = plain(bounds.lo);
  if (bounds.hi < nn::kFinite.hi)
    json[bounds.open_hi ? "exclusiveMaximum" : "maximum"] = plain(bounds.hi);
  return json;
}

Json value_schema(const nn::Field& field) {
  using Kind = nn::Field::Kind;
  if (field.kind == Kind::flag) return any_of({{{"type", "boolean"}}, ref("flag")});
  if (field.kind == Kind::number) return numeric("number", field.bounds);
  if (field.kind == Kind::text) {
    if (field.choices.empty()) return {{"type", {"string", "number", "boolean"}}};
    return any_of({{{"enum", field.choices}}, ref("variable")});
  }
  Json integer = numeric("integer", field.bounds);
  if (field.kind == Kind::integer) return integer;
  if (field.kind == Kind::integers) return any_of({integer, list_of(integer, 1)});
  return list_of(any_of({integer, matching(R"(\bbatch\b)")}), 0);
}

// Some tables mark "not given" by a default that a deck could not state.
bool has_default(const nn::Field& field) {
  if (!field.fallback) return false;
  const Index* whole = std::get_if<Index>(&*field.fallback);
  return whole == nullptr || static_cast<double>(*whole) >= field.bounds.lo;
}

Json schema_of(const Form& form);

Json record_schema(const Form& form) {
  Json json{{"type", "object"}, {"additionalProperties", false}};
  for (const Form& part : form.parts) {
    const nn::Field& field = part.field;
    Json value = schema_of(part);
    if (has_default(field))
      std::visit([&](const auto& fallback) { value["default"] = fallback; }, *field.fallback);
    json["properties"][field.key] = value;
    if (field.needed) json["required"].push_back(field.key);
  }
  return json;
}

// Conditions, and not a choice among the records, so that an error names the key that is wrong.
Json variants_schema(const Form& form) {
  std::vector<std::string> names;
  Json cases = Json::array();
  for (const Form& part : form.parts) {
    Json test;
    test["properties"][form.selector]["const"] = part.field.key;
    if (!names.empty()) test["required"].push_back(form.selector);
    cases.push_back({{"if", test}, {"then", schema_of(part)}});
    names.push_back(part.field.key);
  }
  Json json{{"type", "object"}};
  json["properties"][form.selector] = schema_of(deck::form::one_of(names));
  json["allOf"] = cases;
  return json;
}

Json schema_of(const Form& form) {
  switch (form.kind) {
    case Form::Kind::value:
      return value_schema(form.field);
    case Form::Kind::quantity:
      return {{"type", Json::array({"number", "string"})},
              {"pattern", R"(\$|^[0-9.(])"},
              {"minimum", 0}};
    case Form::Kind::record:
      return record_schema(form);
    case Form::Kind::map:
      return {{"type", "object"}, {"additionalProperties", schema_of(form.parts[0])}};
    case Form::Kind::list:
      return list_of(schema_of(form.parts[0]), form.least, form.most);
    case Form::Kind::variants:
      return variants_schema(form);
    case Form::Kind::layers:
      return list_of(ref("item"), 1);
    case Form::Kind::either:
      break;
  }
  std::vector<Json> choices;
  choices.reserve(form.parts.size());
  for (const Form& part : form.parts) choices.push_back(schema_of(part));
  return any_of(choices);
}

}  // namespace

std::string deck_schema(const OpTable& ops) {
  Json schema{{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "Weft deck"}};
  schema.update(schema_of(deck::deck_form()));
  // A section whose lines are all commented out.
  for (Json& section : schema["properties"])
    section = {{"if", {{"type", "null"}}}, {"else", section}};

  Json& definitions = schema["definitions"];
  definitions["variable"] = matching(R"(\$)");
  definitions["flag"] = matching(
      R"(\$|^([tT][rR][uU][eE]|[yY][eE][sS]|[oO][nN]|[fF][aA][lL][sS][eE]|[nN][oO]|[oO][fF]{2})$)");
  definitions["item"] = {
      {"if", {{"required", {"block"}}}}, {"then", ref("block")}, {"else", ref("layer")}};
  definitions["block"] = schema_of(deck::block_use_form());
  Json layer = schema_of(deck::layer_form(ops));
  // Unlike other variants, ops have no default.
  layer["required"] = layer["allOf"][0]["if"]["required"] = Json::array({"op"});
  definitions["layer"] = layer;
  return schema.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace weft
