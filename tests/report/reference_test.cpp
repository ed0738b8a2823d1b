// `weft schema` and `weft help`.
#include "weft/deck/reference.hpp"

#include <nlohmann/json.hpp>

#include "cli/expect.hpp"
#include "weft/ir/op.hpp"
#include "weft/nn/layer.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;

// What the schema asks of a layer with that op.
Json rule_for(const Json& schema, const std::string& op) {
  for (const Json& each : schema.at("definitions").at("layer").at("allOf")) {
    if (each.at("if").at("properties").at("op").at("const") == op) return each.at("then");
  }
  return {};
}

TEST(Schema, HasEveryOpWithItsKeysAndNoOthers) {
  const CommandResult result = Workspace().weft({"schema"});
  ASSERT_TRUE(ends(result, 0));
  const Json schema = Json::parse(result.out);
  for (const nn::LayerDef& def : nn::layer_table()) {
    const Json rule = rule_for(schema, def.op);
    EXPECT_EQ(rule.at("additionalProperties"), false) << def.op;
    EXPECT_EQ(rule.at("properties").size(), def.fields.size() + 3) << def.op;
    for (const nn::Field& field : def.fields)
      EXPECT_TRUE(rule.at("properties").contains(field.key)) << def.op << " " << field.key;
  }
  EXPECT_EQ(rule_for(schema, "while")["required"], Json({"condition", "body", "max"}));
  EXPECT_EQ(rule_for(schema, "mse")["properties"]["in"]["minItems"], 2);
  EXPECT_EQ(rule_for(schema, "dropout")["properties"]["p"]["maximum"], 1);

  const Json& train = schema.at("properties").at("train").at("else").at("properties");
  EXPECT_EQ(train.at("precision").at("default"), "f32");
  EXPECT_EQ(train.at("steps").at("minimum"), 1);
  EXPECT_FALSE(train.at("steps").contains("default"));
}

TEST(Schema, AndHelpKnowAnApplicationsOps) {
  OpDef op{.name = "own.blend"};
  op.infer = [](const Signature&) { return std::vector<Type>{}; };
  op.rule = [](const Signature&) { return Rule{}; };
  op.layer = std::make_shared<const nn::LayerDef>(
      nn::LayerDef{"blend", {}, {nn::field::number("share", nn::kFraction).or_else(0.25)}, 2, 2});
  OpTable ops;
  ops.add(op);
  EXPECT_EQ(rule_for(Json::parse(deck_schema(ops)), "blend")["properties"]["share"]["default"],
            0.25);
  EXPECT_EQ(occurrences(list_ops(ops), " blend"), 1);
  EXPECT_EQ(describe_op("blend", ops), R"(op: blend

  key    default   value
  name   optional  text
  in     required  [text, text]
  share  0.25      number >= 0 and <= 1
)");
}

TEST(Help, ExplainsOpsAndCommands) {
  const Workspace space;
  EXPECT_TRUE(ends(space.weft({"help"}), 0, {"Draw runs", " conv_transpose", "  while"}));
  EXPECT_TRUE(ends(space.weft({"help", "linear"}), 0,
                   {"features  required  integer >= 1", "{uniform: number >= 0}"}));
  EXPECT_TRUE(ends(space.weft({"help", "if"}), 0, {"then       required", "else       optional"}));
  EXPECT_TRUE(ends(space.weft({"help", "report"}), 0, {"weft report [OPTIONS] RUN_DIR"}));
  EXPECT_TRUE(
      ends(space.weft({"help", "liner"}), 2, {"unknown op 'liner'; did you mean 'linear'?"}));
}

}  // namespace
}  // namespace weft::test
