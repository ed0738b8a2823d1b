#pragma once

#include <optional>
#include <string>

#include "weft/nn/layer.hpp"

// Sequences of different lengths are padded to one extent. Padding holds any finite values and gets
// a gradient of zero. The ragged dim of a value follows from the factor rules of its ops. A layer
// that would mix padding into other entries is refused, unless it heeds the lengths: it then masks
// what it reads, and marks its results where the rules lose track.

namespace weft::nn {

std::optional<Ragged> ragged_of(Val x);

// Returns x. Does nothing without `ragged`.
Val mark(Val x, const std::optional<Ragged>& ragged);

// Lengths that are known only from the data, of up to `longest`. Returns their place in the
// graph's.
int add_lengths(Val lengths, const std::string& origin, Index longest);

// Finds the ragged dims of the layer's nodes from `first` on. Throws InputError.
void trace_lengths(const LayerCall& call, NodeId first);

// These tell that the layer heeds the lengths that they return.
// Of the first operand, if its ragged dim is one of `dims`.
std::optional<Ragged> heed_lengths_in(LayerCall& call, const Shape& dims);
// Of the first operand that has any.
std::optional<Ragged> heed_lengths_of_any(LayerCall& call);
// Of an operand [batch, time, ...]. Throws InputError if another dim is ragged.
std::optional<Ragged> heed_time(LayerCall& call, int operand = 0);

// [batch], in the model's dtype.
Val lengths_of(const LayerCall& call, const Ragged& ragged);
// The same for an operand [batch, time, ...], whose sequences may also all be whole.
Val time_lengths(LayerCall& call, int operand = 0);

// The extent of a dim for the longest sequences that the inputs allow, whatever the padding is now.
Index longest_extent(Val x, int dim);

// 1 where the index in `dim` is below the sample's length, and else 0. Broadcasts over x.
Val within(Val x, int dim, Val lengths);
Val pad_with(Val x, const Ragged& ragged, double padding);

// How many entries that are not padding a sum of x over `dims` has. They include the ragged one.
// The result has no dims if they include the batch, and otherwise broadcasts over x.
Val count_within(Val x, const Ragged& ragged, const Shape& dims);

// A length n becomes (n * times + plus) / over, rounded down and kept within [0, most]. 0 stays 0.
struct LengthRule {
  static constexpr Index kAny = Index{1} << 48;
  Index times = 1;
  Index plus = 0;
  Index over = 1;
  Index most = kAny;
};
// `extent` is that of the new ragged dim.
Ragged derive_lengths(const LayerCall& call, const Ragged& from, const LengthRule& rule,
                      Index extent);

// The first or the last entry of each sequence of x, which is [batch, time, ...]; 0 if it is empty.
Val end_of(Val x, Val lengths, bool last);

// Reduces the layer's first operand without its padding. An empty sequence gives 0.
enum class Reduction : std::uint8_t { sum, mean, max };
Val reduce_within(LayerCall& call, Reduction kind, const Shape& dims, bool keep);

// For a caller that fetches the ragged value `name`, names a copy with zeros for padding
// `<name>:padded`, and its lengths `<name>:lengths`.
void expose_lengths(Builder& builder, const std::string& name);

}  // namespace weft::nn
