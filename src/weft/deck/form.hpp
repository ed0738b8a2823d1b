#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "weft/nn/field.hpp"

namespace weft {
class OpTable;
}

namespace weft::deck {

// What may be written at one place in a deck, for the schema and for `weft help`. A form is built
// on the table of fields that validates that place, and adds what the table leaves to its reader:
// the inside of nested fields.
struct Form {
  enum class Kind : std::uint8_t {
    value,     // of `field`
    quantity,  // a time or a size
    record,    // a map with the keys of `parts`
    map,       // with the user's keys, and values of the one part
    list,      // of `least` to `most` of the one part
    either,    // any of the parts
    variants,  // the part that is named by the map's entry `selector`, or else the first
    layers,    // a list of layers and uses of blocks
  };
  static constexpr int kMany = std::numeric_limits<int>::max();

  Kind kind = Kind::value;
  // In a record this has the key, the default and whether it is required. A variant has its name.
  nn::Field field{};
  std::vector<Form> parts{};
  int least = 0;
  int most = kMany;
  std::string selector{};

  Form(Kind of, std::vector<Form> inner = {}) : kind(of), parts(std::move(inner)) {}
  Form(nn::Field of) : field(std::move(of)) {}

  // Null if it has no part with that key.
  const Form* find(const std::string& key) const;
};

namespace form {

using Named = std::vector<std::pair<std::string, Form>>;

Form word();  // any single value
Form one_of(const std::vector<std::string>& words);
// `inside` must cover the nested fields. For any other field it replaces the kind and the default.
Form record(const nn::Fields& fields, const Named& inside = {});
Form map_of(const Form& value);
Form list_of(const Form& item, int least = 0, int most = Form::kMany);
Form either(std::vector<Form> forms);
Form one_or_list(const Form& item);
Form variants(const std::string& selector, const Named& records);
// The record, or the bare value of its `key`, as long_form() reads it.
Form long_or_short(const Form& record, const std::string& key);

}  // namespace form

// Each of these is defined beside the code that reads it.
Form deck_form();
Form inputs_form();
Form blocks_form();
Form data_form();
Form train_form();
Form parallel_form();
Form servers_form();
Form compression_form();
Form pin_form();
Form output_form();
Form block_use_form();
// A variant for each op: the built-in layers, `if`, `while` and the application's own.
Form layer_form(const OpTable& ops);

}  // namespace weft::deck
