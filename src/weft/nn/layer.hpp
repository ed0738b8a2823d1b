#pragma once

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/base/data_spec.hpp"
#include "weft/nn/field.hpp"
#include "weft/ops/emit.hpp"

namespace weft::nn {

// What all layers of one graph share.
struct Mode {
  DType dtype = DType::f32;
  bool training = false;
  bool micro_batched = false;
};

// A layer reads `ids` as indices below `limit`.
struct IndexUse {
  ValueId ids = kNone;
  Index limit = 0;
  std::optional<Index> ignored;
  int layer = kNone;
  std::optional<Index> reserved;
};

// What a layer is built from. A layer throws InputError for what does not fit, and its caller adds
// the name and position.
struct LayerCall {
  Builder& builder;
  Mode mode;
  std::string name;
  std::vector<Val> operands{};
  Attrs attrs{};
  std::optional<ops::Init> init{};  // the field `init`
  Val tied{};                       // the field `tie`
  Pin pin{};                        // the field `to`
  Val of{};                         // the field `of`
  std::vector<IndexUse> index_uses{};
  // In a loop, the name that its parameters have in every round, and those made so far.
  std::string shared_name{};
  std::map<std::string, Val>* shared = nullptr;
  // What the layer does about padding; see nn/sequences.hpp. Settled lengths are not traced.
  enum class Lengths : std::uint8_t { ignored, heeded, settled };
  Lengths lengths = Lengths::ignored;

  // An operand in the model's dtype.
  Val real(int operand = 0) const;
  // An operand for a layer that only moves it: integers stay what they are.
  Val movable(int operand = 0) const;
  // An integer operand whose elements must lie in [0, limit).
  Val indices(int operand, Index limit, std::optional<Index> ignored = {});

  // `part` is appended to the layer's name, as in ".bias".
  Val parameter(const std::string& part, const Shape& shape, ops::Init initial) const;
  // A parameter to which `init` and `tie` apply.
  Val weight(const std::string& part, const Shape& shape, ops::Init initial) const;
  Val buffer(const std::string& part, const Shape& shape, double initial) const;
  // Tells that the output is a mean over `count` terms, by which an evaluation weights its batches.
  Val name_count(Val count) const;
};

struct LayerDef {
  static constexpr int kMany = std::numeric_limits<int>::max();

  std::string op;
  std::function<Val(LayerCall&)> build;
  Fields fields{};
  int min_operands = 1;
  int max_operands = 1;
  bool takes_numbers = false;  // as operands
};

using LayerTable = std::vector<LayerDef>;

// Every layer that Weft ships, and the families that make them up.
const LayerTable& layer_table();
LayerTable dense_layers();
LayerTable window_layers();
LayerTable norm_layers();
LayerTable arithmetic_layers();
LayerTable movement_layers();
LayerTable loss_layers();
LayerTable logic_layers();
LayerTable sequence_layers();
LayerTable recurrent_layers();
LayerTable labelling_layers();
LayerTable derivative_layers();

// Builds the last of the graph's layers, and names its output.
Val build_layer(const LayerDef& def, LayerCall& call);

// Enters in `inputs` the limits of the parts of them that reach `use`.
void add_index_limits(const Graph& graph, const IndexUse& use, std::vector<InputSpec>& inputs);

// ---- For the layers themselves

constexpr Bounds kExtent{.lo = 1, .hi = 0x1p48};

// Throws InputError for too many dims or elements.
void check_size(const Shape& shape);
// A dim of x, where a negative one counts from the end.
int dim_of(Val x, Index dim);
// Throws InputError unless x has from `least` to `most` dims. `form` is as "[batch, features]".
void expect_dims(Val x, int least, int most, const char* form);
// Of two shapes, as in NumPy.
std::optional<Shape> broadcast(const Shape& a, const Shape& b);
// PyTorch's initial values for a weight [out, in, kernel...] and for its bias.
ops::Init fan_in_uniform(const Shape& weight);
// Reshapes a vector so that it lies along one of `ndim` dims, and broadcasts over the others.
Val along(Val numbers, int dim, int ndim);

// Reshapes one number for each channel so that it broadcasts over [batch, channels, ...].
inline Val per_channel(Val numbers, int ndim) { return along(numbers, 1, ndim); }

// Sums all elements.
Val total(Val x);

}  // namespace weft::nn
