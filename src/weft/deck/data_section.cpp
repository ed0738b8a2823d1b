// The sections `inputs` and `data`.
#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/sections.hpp"
#include "weft/nn/layer.hpp"

namespace weft::deck {
namespace {

using namespace nn::field;

InputSpec read_input(const Tree& entry, const Scope& scope) {
  static const nn::Fields fields{nested("shape").required(),
                                 choice("dtype", {"f32", "f64", "bf16", "i32", "i64"})};
  check_name(entry.key, entry.key_at);
  const Record record(entry, fields, scope, fmt::format("input '{}'", entry.key));
  const Tree& shape = *record.given("shape");
  if (!shape.is_list() || shape.items.empty() || shape.items[0].text != "batch") {
    record.refuse("shape", "must be a list that starts with 'batch'");
  }
  InputSpec input{entry.key, {}, *parse_dtype(record.text("dtype")), {}, entry.key_at.str()};
  for (const Tree& extent : std::span(shape.items).subspan(1)) {
    input.sample_shape.push_back(
        scope.integer(extent, "an entry of " + record.what("shape"), nn::kExtent));
  }
  return input;
}

void read_random(const Record& record, SourceSpec& source) {
  for (const char* key : {"file", "dataset", "window", "stride", "offset", "element", "range"}) {
    if (record.given(key) != nullptr) record.refuse(key, "does not go with 'random'");
  }
  const Tree& random = *record.given("random");
  const Scope& scope = record.scope();
  const std::string what = record.what("random");
  if (scope.try_number(random, what)) {
    source.kind = SourceSpec::Kind::random_integer;
    source.random_limit = scope.integer(random, what, nn::kExtent);
  } else if (scope.text(random, what) == "normal") {
    source.kind = SourceSpec::Kind::random_normal;
  } else {
    record.refuse("random", "must be 'normal' or an integer, but is " + random.describe());
  }
}

void read_file(const Record& record, SourceSpec& source) {
  source.file = record.scope().path(*record.given("file"), record.what("file"));
  if (record.has("dataset")) source.dataset = record.text("dataset");
  if (record.has("window")) {
    if (record.has("dataset")) record.refuse("window", "does not go with 'dataset'");
    source.window = record.integer("window");
    source.stride = record.has("stride") ? record.integer("stride") : 0;
    source.offset = record.integer("offset");
    const std::string& element = record.text("element");
    source.element_bytes = element == "u8" ? 1 : element == "u16" ? 2 : 4;
  } else {
    for (const char* key : {"stride", "offset", "element"}) {
      if (record.given(key) != nullptr) record.refuse(key, "needs 'window'");
    }
  }
  if (record.given("range") != nullptr) {
    const std::vector<double> range = record.numbers("range", nn::kFraction);
    if (range.size() != 2 || range[0] >= range[1]) {
      record.refuse("range", "must be two rising fractions, such as [0, 0.9]");
    }
    source.range_begin = range[0];
    source.range_end = range[1];
  }
}

SourceSpec read_source(const Tree& entry, const Scope& scope, const std::string& split) {
  static const nn::Fields fields{
      nested("file"),
      nested("random"),
      text("dataset"),
      integer("window", nn::kExtent),
      integer("stride", nn::kExtent),
      integer("offset", {.lo = 0, .hi = nn::kExtent.hi}).or_else(Index{0}),
      choice("element", {"u8", "u16", "u32"}),
      number("scale").or_else(1.0),
      number("shift").or_else(0.0),
      nested("range")};
  const std::string owner = fmt::format("{}.{}", split, entry.key);
  const Record record(entry, fields, scope, owner);
  SourceSpec source;
  source.input = entry.key;
  source.where = entry.at.str();
  source.scale = record.number("scale");
  source.shift = record.number("shift");
  if (record.given("random") != nullptr) {
    read_random(record, source);
  } else if (record.given("file") != nullptr) {
    read_file(record, source);
  } else {
    fail(entry.at, owner + " needs 'file' or 'random'");
  }
  return source;
}

// In the order of the inputs.
std::vector<SourceSpec> read_split(const Record& data, const char* key,
                                   const std::vector<InputSpec>& inputs) {
  const Tree* split = data.given(key);
  if (split == nullptr) return {};
  const std::string owner = fmt::format("data.{}", key);
  std::vector<std::string> names(inputs.size());
  for (int i = 0; i < length(inputs); ++i) names[i] = inputs[i].name;
  for (const Tree& entry : map_entries(*split, owner)) {
    if (!contains(names, entry.key)) {
      fail(entry.key_at, fmt::format("unknown input '{}' in {}{}", entry.key, owner,
                                     suggestion(entry.key, names)));
    }
  }
  std::vector<SourceSpec> sources;
  sources.reserve(names.size());
  for (const std::string& name : names) {
    const Tree* entry = split->find(name);
    if (entry == nullptr) {
      fail(split->key_at, fmt::format("{} has no source for input '{}'", owner, name));
    }
    sources.push_back(read_source(*entry, data.scope(), owner));
  }
  return sources;
}

}  // namespace

std::vector<InputSpec> read_inputs(const Tree* section, const Scope& scope) {
  if (section == nullptr) return {};
  std::vector<InputSpec> inputs;
  for (const Tree& entry : map_entries(*section, "inputs"))
    inputs.push_back(read_input(entry, scope));
  return inputs;
}

DataSettings read_data(const Tree* section, const Scope& scope,
                       const std::vector<InputSpec>& inputs) {
  static const nn::Fields fields{integer("batch", nn::kCount).required(), flag("shuffle", true),
                                 nested("train"), nested("test")};
  DataSettings data;
  if (section != nullptr) {
    const Record record(*section, fields, scope, "data");
    data = {record.integer("batch"), record.flag("shuffle"), read_split(record, "train", inputs),
            read_split(record, "test", inputs), section->key_at.str()};
  }
  for (const InputSpec& input : inputs) {
    Shape shape = input.sample_shape;
    shape.insert(shape.begin(), data.batch);
    try {
      nn::check_size(shape);
    } catch (const InputError& error) {
      throw InputError(input.where, fmt::format("input '{}': {}", input.name, error.what()));
    }
  }
  return data;
}

}  // namespace weft::deck
