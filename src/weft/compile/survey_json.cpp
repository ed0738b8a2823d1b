#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "weft/compile/survey.hpp"
#include "weft/deck/deck.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

Json from_yaml(const YAML::Node& node) {
  if (node.IsScalar()) {
    const Json parsed = Json::parse(node.Scalar(), nullptr, false);
    const bool plain = node.Tag() == "?";
    return plain && (parsed.is_number() || parsed.is_boolean()) ? parsed : Json(node.Scalar());
  }
  Json json = node.IsSequence() ? Json::array() : Json::object();
  for (const auto& item : node) {
    if (node.IsSequence()) {
      json.push_back(from_yaml(item));
    } else {
      json[item.first.Scalar()] = from_yaml(item.second);
    }
  }
  return json;
}

Json value_json(const Survey::NamedLayout& value, const Mesh& mesh) {
  const auto names = [&](const std::vector<int>& axes) {
    Json list = Json::array();
    for (const int axis : axes) list.push_back(mesh.axes()[axis].name);
    return list;
  };
  Json dims = Json::array();
  for (const Split& dim : value.layout.dims) dims.push_back(names(dim.axes));
  return {{"shape", value.shape},
          {"layout", dims},
          {"partial", names(value.layout.partial)},
          {"local_shape", value.local_shape},
          {"mesh", mesh.name()}};
}

}  // namespace

std::string to_json(const Survey& survey) {
  Json values = Json::object();
  for (const Survey::NamedLayout& value : survey.values) {
    values[value.name] = value_json(value, survey.topology.meshes[value.layout.mesh]);
  }
  Json collectives = Json::array();
  for (const Survey::Communication& entry : survey.communications) {
    collectives.push_back({{"kind", entry.kind},
                           {"role", to_string(entry.role)},
                           {"ranks", entry.ranks},
                           {"bytes", entry.bytes},
                           {"values", entry.values},
                           {"cause", entry.cause}});
  }
  const Json report{{"ranks", survey.topology.ranks()},
                    {"peak_bytes", survey.fullest.peak_bytes()},
                    {"model_flops", survey.flops},
                    {"parallel", from_yaml(YAML::Load(to_yaml(survey.settings))["parallel"])},
                    {"values", values},
                    {"collectives", collectives}};
  return report.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace weft
