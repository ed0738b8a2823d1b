#pragma once

#include "weft/ir/builder.hpp"

// The ops that work along each sample's sequence, in the manner of ops/emit.hpp. Lengths, labels
// and tags are whole numbers in the dtype of the floats. Kernels keep them within their ranges,
// read nothing past a length, and write zeros there.

namespace weft::ops {

enum class Cell : std::uint8_t { lstm, gru };

constexpr Index gate_count(Cell cell) { return cell == Cell::lstm ? 4 : 3; }

// The recurrent half of one layer and direction, from a state of zeros, with PyTorch's order of the
// gates. x is [batch, time, gates * width], the input's part of the gates; `weight` is
// [gates * width, width]. Only a GRU has the `bias` of the state's part apart from the input's.
// Kernel "recurrent" {gru, reverse} (x, weight, lengths[, bias]) -> (y, previous, saved).
// `previous` is the state that each time started from, and `saved` has gates + 1 widths.
// Kernel "recurrent_grad" {gru, reverse} (dy, weight, lengths, previous, saved) -> dx, and for a
// GRU also the gradient of the state's part of the gates.
Val recurrent(Cell cell, Val x, Val weight, Val lengths, Val bias, bool reverse);

// For each sample, minus the log of the probability of its labels [batch, count] under the log
// probabilities [batch, time, classes]. That is infinite, with no gradient, if no alignment exists.
// Kernel "ctc" {blank} (log_p, labels, lengths, label_lengths) -> (loss, alpha), where alpha is
// f64[batch, time, 2 * count + 1]. Kernel "ctc_grad" {blank} takes those inputs, alpha and the
// loss's gradient.
Val ctc(Val log_p, Val labels, Val lengths, Val label_lengths, Index blank);

struct Decoded {
  Val labels;  // i32[batch, time]
  Val lengths;
};

// Kernel "ctc_collapse" {blank} (path [batch, time], lengths): joins repeats, then drops blanks.
Decoded ctc_collapse(Val path, Val lengths, Index blank);

// Kernel "edit_distance" (a, b, a_lengths, b_lengths) -> [batch]: Levenshtein's.
Val edit_distance(Val a, Val b, Val a_lengths, Val b_lengths);

// A path's score is the sum of these and of its emissions.
struct Chain {
  Val transitions;  // [from, to]
  Val start;
  Val end;
};

// For each sample, minus the log of the probability of its tags [batch, time] given the emissions
// [batch, time, tags]; 0 for an empty one.
// Kernel "crf" (emissions, lengths, transitions, start, end, tags) -> (loss, alpha), where alpha is
// f64 in the shape of the emissions. Kernel "crf_grad" takes those inputs, alpha and the loss's
// gradient, and gives the gradients of the emissions and, for each sample, of the chain.
Val crf(Val emissions, Val lengths, const Chain& chain, Val tags);

// Kernel "viterbi" (emissions, lengths, transitions, start, end) -> i32[batch, time]: the best
// path. Of equal tags it takes the lowest.
Val viterbi(Val emissions, Val lengths, const Chain& chain);

}  // namespace weft::ops
