#include "property/random_model.hpp"

#include <fmt/core.h>

#include "weft/ir/order.hpp"

namespace weft::test {
namespace {

using Words = std::vector<std::string>;

class ModelWriter {
 public:
  explicit ModelWriter(Dice& dice) : dice_(dice) {}

  RandomModel write() && {
    model_.batch = dice_.between(1, 7);
    may_mix_ = dice_.percent(40);
    is_field_ = dice_.percent(45);
    start();
    for (int left = dice_.between(2, 8); left > 0; --left) {
      if (dice_.percent(50)) {
        add_general();
      } else if (is_field_) {
        add_windowed();
      } else {
        add_sequential();
      }
    }
    add_loss();
    const std::string optimizer = dice_.pick(
        Words{"{kind: sgd, lr: 0.05}", "{kind: sgd, lr: 0.05, momentum: 0.9, weight_decay: 0.1}",
              "{kind: adamw, lr: 0.01, eps: 0.01}"});
    model_.deck = fmt::format(
        "inputs:\n{}model:\n{}data:\n  batch: {}\n  train:\n{}"
        "train: {{steps: 9, precision: f64, clip_norm: 2, optimizer: {}}}\n",
        inputs_, layers_, model_.batch, sources_, optimizer);
    return std::move(model_);
  }

 private:
  struct Known {
    std::string name;
    Shape shape;
  };

  const Shape& shape() const { return known_.back().shape; }
  int ndim() const { return length(shape()); }
  Shape with(int dim, Index extent) const {
    Shape changed = shape();
    changed[dim] = extent;
    return changed;
  }
  static std::string batch_shape(const Shape& extents) {
    const std::string rest = to_string(Shape(extents.begin() + 1, extents.end()));
    return extents.size() == 1 ? "[batch]" : "[batch, " + rest.substr(1);
  }
  const char* flag() { return dice_.percent(50) ? "true" : "false"; }
  // Any dim, or if samples must stay apart any but the batch.
  int some_dim() {
    const int dim = dice_.between(may_mix_ ? 0 : 1, ndim() - 1);
    model_.mixes_samples |= dim == 0;
    return dim;
  }

  void input(const std::string& name, const Shape& extents, Index classes = 0) {
    inputs_ += fmt::format("  {}: {{shape: {}, dtype: {}}}\n", name, batch_shape(extents),
                           classes > 0 ? "i32" : "f32");
    sources_ += fmt::format("    {}: {{random: {}}}\n", name,
                            classes > 0 ? std::to_string(classes) : "normal");
    model_.values.push_back({name, length(extents)});
  }

  // `in` defaults to the newest value. The result's shape is taken by value, as it is often that
  // one's.
  std::string layer(const std::string& text, Shape result, const std::string& in = "",
                    int weight_ndim = 0) {
    std::string name = fmt::format("l{}", model_.layers.size());
    layers_ += fmt::format("  - {{name: {}, in: [{}], op: {}}}\n", name,
                           in.empty() ? known_.back().name : in, text);
    model_.layers.push_back({name, in.empty() ? ndim() : 0});
    model_.values.push_back({name, length(result)});
    if (weight_ndim > 0) model_.values.push_back({name + ".weight", weight_ndim});
    known_.push_back({name, std::move(result)});
    return name;
  }

  void start() {
    Shape extents{model_.batch, dice_.between(1, 6)};
    if (!is_field_ && dice_.percent(50)) {
      rows_ = dice_.between(2, 11);
      width_ = dice_.between(2, 8);
      input("x", extents, rows_);
      known_.push_back({"x", extents});
      extents.push_back(width_);
      layer(fmt::format("embedding, rows: {}, features: {}", rows_, width_), extents, "", 2);
      return;
    }
    const int more = is_field_ ? dice_.between(1, 3) : 1;
    for (int d = 0; d < more; ++d) extents.push_back(dice_.between(2, more == 3 ? 5 : 10));
    input("x", extents);
    known_.push_back({"x", extents});
    is_field_ ? add_convolution() : add_linear(dice_.between(2, 8));
  }

  void add_linear(Index features) {
    layer(fmt::format("linear, features: {}, bias: {}", features, flag()),
          with(ndim() - 1, features), "", 2);
  }

  void add_general() {
    const Known here = known_.back();
    const int choice = dice_.below(10);
    if (choice < 2) {
      layer(dice_.pick(Words{"relu", "gelu", "tanh", "silu", "elu", "sin", "leaky_relu"}), shape());
    } else if (choice == 2) {
      layer("dropout, p: 0.3", shape());
    } else if (choice == 3) {
      layer(fmt::format("softmax, dim: {}", some_dim()), shape());
    } else if (choice == 4) {
      const int dim = some_dim();
      const std::string total = layer(
          fmt::format("{}, dims: [{}], keep: true", dice_.pick(Words{"sum", "mean", "max"}), dim),
          with(dim, 1));
      layer(dice_.pick(Words{"add", "mul"}), here.shape, here.name + ", " + total);
    } else if (choice == 5) {
      const int dim = dice_.between(1, ndim() - 1);
      const int first = dice_.below(shape()[dim]);
      const int stop = dice_.between(first + 1, static_cast<int>(shape()[dim]));
      const Shape joined = with(dim, shape()[dim] + stop - first);
      const std::string part =
          layer(fmt::format("slice, dim: {}, start: {}, stop: {}", dim, first, stop),
                with(dim, stop - first));
      layer(fmt::format("concat, dim: {}", dim), joined, part + ", " + here.name);
    } else if (choice == 6) {
      add_rearrangement();
    } else {
      std::vector<Known> alike = known_;
      std::erase_if(alike, [&](const Known& other) { return other.shape != here.shape; });
      layer(dice_.pick(Words{"add", "add", "mul"}), here.shape,
            dice_.pick(alike).name + ", " + here.name);
    }
  }

  void add_rearrangement() {
    const Shape before = shape();
    const int choice = dice_.below(3);
    if (choice == 0) {
      std::vector<int> rest = dice_.shuffled(count_to(ndim() - 1));
      Shape order{0};
      Shape result{before[0]};
      for (const int d : rest) {
        order.push_back(d + 1);
        result.push_back(before[d + 1]);
      }
      layer("transpose, order: " + to_string(order), result);
    } else if (choice == 1) {
      Shape result = before;
      std::swap(result[1], result.back());
      layer("reshape, shape: " + batch_shape(result), result);
    } else {
      // The batch disappears into a product of dims for one layer.
      const Shape rows{volume(before) / before.back(), before.back()};
      layer(fmt::format("reshape, shape: [-1, {}]", before.back()), rows);
      add_linear(before.back());
      layer("reshape, shape: " + batch_shape(before), before);
    }
  }

  void add_sequential() {
    const int choice = dice_.below(7);
    if (choice < 2) {
      add_linear(dice_.between(1, 9));
    } else if (choice == 2 && shape().back() > 2) {
      layer(dice_.pick(Words{"layer_norm", "rms_norm"}) + ", eps: 0.01", shape(), "", 1);
    } else if (choice == 3) {
      layer("position_embedding", shape(), "", 2);
    } else if (choice == 4) {
      const Known here = known_.back();
      const std::string scores =
          layer("matmul, transpose_b: true", with(2, shape()[1]), here.name + ", " + here.name);
      layer("tanh", shape(), scores);
    } else {
      const int groups = dice_.between(1, 3);
      const int heads = groups * dice_.between(1, 2);
      add_linear(Index{2} * heads);
      const std::string name =
          layer(fmt::format("attention, heads: {}, kv_heads: {}, causal: {}, dropout: {}{}", heads,
                            groups, flag(), dice_.pick(Words{"0", "0.2"}),
                            dice_.pick(Words{"", ", rope: 100"})),
                shape());
      for (const char* inner : {".q", ".k", ".context"}) model_.values.push_back({name + inner, 3});
      for (const char* inner : {".q", ".v", ".out"})
        model_.values.push_back({name + inner + ".weight", 2});
    }
  }

  // Draws windows that fit the field, and works out the shape of their result.
  std::string windows(Shape& result, bool dilated, bool transposed) {
    Shape kernel;
    Shape stride;
    Shape padding;
    Shape dilation;
    for (int d = 2; d < ndim(); ++d) {
      for (Index extent = 0; extent < 1 || extent > std::max<Index>(12, shape()[d]);
           result[d] = extent) {
        for (Shape* list : {&kernel, &stride, &padding, &dilation}) list->resize(d - 1);
        const Index k = kernel.back() = dice_.between(1, ndim() == 3 ? 5 : 3);
        const Index s = stride.back() = dice_.pick(Shape{1, 1, 2, 3});
        const Index p = padding.back() = dice_.below(dilated ? 4 : k / 2 + 1);
        dilation.back() = dilated ? dice_.pick(Shape{1, 1, 2, 3}) : 1;
        const Index span = (k - 1) * dilation.back() + 1;
        extent = transposed ? (shape()[d] - 1) * s - 2 * p + span
                            : floor_div(shape()[d] + 2 * p - span, s) + 1;
      }
    }
    return fmt::format("kernel: {}, stride: {}, padding: {}{}", to_string(kernel),
                       to_string(stride), to_string(padding),
                       dilated ? ", dilation: " + to_string(dilation) : "");
  }

  void add_convolution() {
    Index groups = dice_.percent(30) ? dice_.between(2, 4) : 1;
    if (shape()[1] % groups != 0) groups = 1;
    const bool transposed = dice_.percent(30);
    Shape result = with(1, groups * dice_.between(1, groups == 1 ? 5 : 2));
    const std::string geometry = windows(result, true, transposed);
    layer(fmt::format("{}, channels: {}, groups: {}, {}", transposed ? "conv_transpose" : "conv",
                      result[1], groups, geometry),
          result, "", ndim());
  }

  void add_windowed() {
    const int choice = dice_.below(6);
    Shape result = shape();
    if (choice < 2) {
      const std::string geometry = windows(result, false, false);
      layer(std::string(choice == 0 ? "max_pool, " : "avg_pool, ") + geometry, result);
    } else if (choice == 2 && volume(result) < 400) {
      for (int d = 2; d < ndim(); ++d) result[d] *= 2;
      layer("upsample, scale: 2", result);
    } else if (choice == 3 && may_mix_) {
      model_.mixes_samples = true;
      layer("batch_norm, eps: 0.01", result, "", 1);
    } else {
      add_convolution();
    }
  }

  void add_loss() {
    if (rows_ > 0 && dice_.percent(60)) {
      add_linear(width_);
      layer(fmt::format("linear, features: {}, tie: l0.weight", rows_), with(ndim() - 1, rows_));
    } else if (dice_.percent(30)) {
      layer("flatten", {shape()[0], volume(shape()) / shape()[0]});
      add_linear(dice_.between(2, 5));
    }
    std::string op = dice_.pick(Words{"mse", "bce_with_logits"});
    if (shape().back() > 1 && dice_.percent(50)) {
      op = fmt::format("cross_entropy, ignore_index: {}, label_smoothing: {}",
                       dice_.pick(Words{"-100", "0"}), dice_.pick(Words{"0", "0.1"}));
      input("y", Shape(shape().begin(), shape().end() - 1), shape().back());
    } else {
      input("y", shape());
    }
    layers_ += fmt::format("  - {{name: loss, in: [{}, y], op: {}}}\n", known_.back().name, op);
    model_.layers.push_back({"loss", ndim()});
  }

  Dice& dice_;
  RandomModel model_;
  std::vector<Known> known_;
  std::string inputs_;
  std::string layers_;
  std::string sources_;
  bool may_mix_ = false;
  bool is_field_ = false;
  Index rows_ = 0;  // of the embedding, if there is one
  Index width_ = 0;
};

}  // namespace

RandomModel random_model(Dice& dice) { return ModelWriter(dice).write(); }

}  // namespace weft::test
