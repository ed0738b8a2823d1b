// Comparisons, selection and tensor arrays. A truth value is 1 or 0, and any number but 0 is true.

#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/nn/logits.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {
namespace {

Val is_less(Val a, Val b) { return ops::apply(Fn::less, {a, b}); }
Val is_greater(Val a, Val b) { return is_less(b, a); }
Val is_equal(Val a, Val b) { return ops::apply(Fn::equal, {a, b}); }
Val is_unequal(Val a, Val b) { return 1.0 - is_equal(a, b); }
Val is_false(Val a) { return is_equal(a, ops::scalar(a, 0)); }

// Not the opposite of the strict order, since nothing holds of NaN.
template <Val (*strict)(Val, Val)>
Val or_equal(Val a, Val b) {
  const Val same = is_equal(a, b);
  return strict(a, b) + same;
}

Val both(Val a, Val b) { return ops::where(a, 1.0 - is_false(b), 0); }
Val either(Val a, Val b) { return ops::where(is_false(a), 1.0 - is_false(b), 1); }

template <Val (*test)(Val, Val)>
Val compare(LayerCall& call) {
  const Val a = call.real(0);
  return test(a, call.real(1));
}

Val logical_not(LayerCall& call) { return is_false(call.real()); }

Val where(LayerCall& call) {
  return ops::apply(Fn::where, {call.real(0), call.real(1), call.real(2)});
}

// 1 at the entry of the array that operand 1 names. Broadcasts over the array.
Val entry_mask(const LayerCall& call, Val array) {
  expect_dims(array, 2, kMaxDims, "an array of the form [batch, entries, ...]");
  Val index = call.real(1);
  if (index.ndim() > 0) {
    if (index.shape() != Shape{array.extent(0)} && index.shape() != Shape{array.extent(0), 1}) {
      throw InputError(
          fmt::format("the index must be one number or one for each sample, but has shape {}",
                      to_string(index.shape())));
    }
    index = along(index, 0, array.ndim());
  }
  check_classes(array, array.extent(1));
  const Val places = ops::iota(call.builder, array.extent(1), array.dtype());
  return is_equal(along(places, 1, array.ndim()), index);
}

Val array_read(LayerCall& call) {
  const std::optional<Ragged> ragged = heed_lengths_in(call, {1});
  const Val array = ragged ? pad_with(call.real(), *ragged, 0) : call.real();
  return ops::sum(ops::where(entry_mask(call, array), array, 0), {1});
}

Val array_write(LayerCall& call) {
  const Val array = call.real(0);
  const Val hit = entry_mask(call, array);
  Shape entry = array.shape();
  entry.erase(entry.begin() + 1);
  Val value = call.real(2);
  if (value.ndim() > 0) {
    if (value.shape() != entry) {
      throw InputError(fmt::format("an entry of {} has shape {}, but the value has {}",
                                   to_string(array.shape()), to_string(entry),
                                   to_string(value.shape())));
    }
    entry.insert(entry.begin() + 1, 1);
    value = ops::reshape(value, entry);
  }
  return ops::apply(Fn::where, {hit, value, array});
}

}  // namespace

LayerTable logic_layers() {
  return {
      {"less", compare<is_less>, {}, 2, 2, true},
      {"less_equal", compare<or_equal<is_less>>, {}, 2, 2, true},
      {"greater", compare<is_greater>, {}, 2, 2, true},
      {"greater_equal", compare<or_equal<is_greater>>, {}, 2, 2, true},
      {"equal", compare<is_equal>, {}, 2, 2, true},
      {"not_equal", compare<is_unequal>, {}, 2, 2, true},
      {"logical_and", compare<both>, {}, 2, 2},
      {"logical_or", compare<either>, {}, 2, 2},
      {"logical_not", logical_not},
      {"where", where, {}, 3, 3, true},
      {"array_read", array_read, {}, 2, 2, true},
      {"array_write", array_write, {}, 3, 3, true},
  };
}

}  // namespace weft::nn
