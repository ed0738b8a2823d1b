// Random models of sequences, with nested branches and loops, sparse tables and derivatives.

#include <fmt/core.h>

#include "property/random_model.hpp"

namespace weft::test {
namespace {

using Words = std::vector<std::string>;

// Every value of the main line is [batch, time, width], and ragged in its time.
class ProgramWriter {
 public:
  explicit ProgramWriter(Dice& dice)
      : dice_(dice), time_(dice.between(2, 5)), width_(2 * dice.between(1, 2)) {}

  RandomModel write() && {
    model_.batch = dice_.between(1, 9);
    derived_ = dice_.percent(25);
    sparse_ = dice_.percent(50);
    List top{"", "", "x"};
    layer(top, "linear, features: " + std::to_string(width_), 3, "x", true);
    fill(top, dice_.between(2, 4), 0);
    if (derived_) {
      const std::string field = top.newest;
      layer(top, "add", 3, field + ", " + layer(top, "grad", 3, field + ", x"));
    }
    add_loss(top);
    const std::string sequence = fmt::format("shape: [batch, {}", time_);
    const std::string ragged = dice_.percent(80) ? "true" : "false";
    model_.values.insert(model_.values.end(), {{"x", 3}, {"ids", 2}, {"key", 1}});
    model_.deck = fmt::format(
        "inputs:\n  x: {{{0}, {1}], ragged: {2}}}\n  ids: {{{0}], dtype: i32, ragged: {2}}}\n"
        "  letters: {{shape: [batch, 2], dtype: i32, ragged: letters}}\n  key: {{shape: [batch]}}\n"
        "blocks:\n  unused: [{{op: relu}}]\n{3}model:\n{4}data: {{batch: {5}}}\n"
        "train: {{steps: 9, precision: f64, clip_norm: 2, optimizer: {6}}}\n",
        sequence, width_, ragged, blocks_, top.text, model_.batch,
        dice_.pick(Words{"{kind: sgd, lr: 0.05}", "{kind: adam, lr: 0.01, eps: 0.01}"}));
    return std::move(model_);
  }

 private:
  struct List {
    std::string prefix;  // of its layers, in the first round of each loop
    std::string shared;  // of its parameters
    std::string newest;
    bool by_sample = false;
    std::string text;
  };

  std::string fresh() { return fmt::format("n{}", names_++); }

  std::string layer(List& list, const std::string& op, int ndim, const std::string& in = "",
                    bool weighted = false) {
    const std::string name = fresh();
    list.text += fmt::format("    - {{name: {}, in: [{}], op: {}}}\n", name,
                             in.empty() ? list.newest : in, op);
    model_.layers.push_back({list.prefix + name, in.empty() && ndim == 3 ? 3 : 0});
    model_.values.push_back({list.prefix + name, ndim});
    if (weighted) model_.values.push_back({list.shared + name + ".weight", 2});
    return list.newest = name;
  }

  std::string block(const List& list, const std::string& outputs = "") {
    std::string name = fresh();
    blocks_ += fmt::format("  {}:\n    outputs: [{}]\n    layers:\n{}", name,
                           outputs.empty() ? list.newest : outputs, list.text);
    return name;
  }

  // A number near 0 for each sample, or for the whole batch.
  std::string measure(List& list, const std::string& of, bool by_sample) {
    model_.mixes_samples |= !by_sample;
    return layer(list, by_sample ? "mean, dims: [1, 2]" : "mean", by_sample ? 1 : 0, of);
  }

  void add_if(List& list, int depth) {
    const std::string input = list.newest;
    const bool by_sample = list.by_sample || dice_.percent(70);
    const std::string number =
        by_sample && dice_.percent(50) ? "key" : measure(list, input, by_sample);
    const std::string condition = layer(list, "less", by_sample ? 1 : 0, number + ", 0.01");
    const std::string name = fresh();
    std::string branches;
    for (const std::string branch : {"then", "else"}) {
      if (branch == "else" && dice_.percent(30)) break;
      const std::string path = fmt::format("{}.{}.", name, branch);
      List inner{list.prefix + path, list.shared + path, "input", by_sample};
      fill(inner, dice_.between(1, 2), depth + 1);
      branches += fmt::format(", {}: {}", branch, block(inner));
    }
    list.text += fmt::format("    - {{name: {}, op: if, in: {}, condition: {}{}}}\n", name, input,
                             condition, branches);
    model_.values.push_back({list.prefix + name, 3});
    list.newest = name;
  }

  void add_while(List& list, int depth) {
    const std::string name = fresh();
    List test{list.prefix + name + ".0.condition.", "", "input"};
    // By each sample's values, by the batch's, or by the count of rounds alone.
    const int kind = dice_.pick(list.by_sample ? std::vector{0, 2} : std::vector{0, 0, 1, 2});
    const std::string limit =
        kind == 2 ? "1.5"
                  : layer(test, "add", 1 - kind, measure(test, "input", kind == 0) + ", 0.99");
    layer(test, "less", kind == 0 ? 1 : 0, "input.1, " + limit);
    List body{list.prefix + name + ".0.", list.shared + name + ".", "input",
              list.by_sample || kind == 0};
    fill(body, dice_.between(1, 2), depth + 1);
    const std::string next = body.newest;
    const std::string count = layer(body, "add", 0, "input.1, 1");
    const std::string condition = block(test);
    list.text += fmt::format(
        "    - {{name: {}, op: while, in: [{}, 0], condition: {}, body: {}, max: {}}}\n", name,
        list.newest, condition, block(body, next + ", " + count), dice_.between(1, 3));
    model_.values.push_back({list.prefix + name, 3});
    list.newest = name;
  }

  void fill(List& list, int count, int depth) {
    const std::string features = "features: " + std::to_string(width_);
    for (; count > 0; --count) {
      const std::string here = list.newest;
      const int choice = dice_.below(depth < 2 ? 12 : 8);
      if (choice < 2) {
        layer(list, "linear, " + features, 3, "", true);
        layer(list, "tanh", 3);
      } else if (choice == 2) {
        layer(list,
              dice_.pick(Words{"gelu", "dropout, p: 0.3", "softmax, dim: 1", "rms_norm, eps: 0.1"}),
              3);
      } else if (choice == 3) {
        layer(list, "attention, heads: 2, dropout: " + dice_.pick(Words{"0", "0.2"}), 3);
      } else if (choice == 4) {
        const std::string rows =
            layer(list, fmt::format("embedding, rows: 7, sparse: {}, {}", sparse_, features), 3,
                  "ids", true);
        layer(list, "mul", 3, fmt::format("{}, {}", here, rows));
      } else if (choice == 5) {
        layer(list, "transpose, order: [0, 2, 1]", 3);
        layer(list, fmt::format("conv, channels: {}, kernel: 3, padding: 1", width_), 3);
        layer(list, "transpose, order: [0, 2, 1]", 3);
      } else if (choice < 8) {
        // A recurrence has no second derivative.
        layer(list,
              derived_ ? "sin"
                       : dice_.pick(Words{"lstm, ", "gru, ", "gru, reverse: true, "}) + features,
              3);
      } else if (choice < 10) {
        add_if(list, depth);
      } else {
        add_while(list, depth);
      }
    }
  }

  void add_loss(List& list) {
    const std::string scores = layer(list, "linear, features: 4", 3, "", true);
    std::string loss = dice_.pick(Words{"cross_entropy", "crf", "mse", "ctc, zero_infinity: true"});
    std::string target = "ids";
    if (loss == "mse") target = "0.5";
    if (loss.starts_with("ctc")) target = "letters";
    if (loss == "mse")
      layer(list, "sequence_pool, mode: " + dice_.pick(Words{"max", "last", "mean"}), 2, scores);
    list.text +=
        fmt::format("    - {{name: loss, in: [{}, {}], op: {}}}\n", list.newest, target, loss);
    model_.layers.push_back({"loss", 0});
  }

  Dice& dice_;
  RandomModel model_;
  int time_;
  int width_;
  bool derived_ = false;
  bool sparse_ = false;
  std::string blocks_;
  int names_ = 0;
};

}  // namespace

RandomModel random_program(Dice& dice) { return ProgramWriter(dice).write(); }

}  // namespace weft::test
