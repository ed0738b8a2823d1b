// The sections `inputs` and `data`.
#include <fmt/core.h>

#include <set>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/form.hpp"
#include "weft/deck/sections.hpp"
#include "weft/nn/layer.hpp"

namespace weft::deck {
namespace {

using namespace nn::field;

// Lengths are exact in f32 up to here.
constexpr Index kLongestSequence = Index{1} << 24;

// A flag or a name. Empty for false.
std::string ragged_name(const Tree& tree, const Record& record) {
  std::string name = record.scope().text(tree, record.what("ragged"));
  try {
    return record.scope().flag(tree, record.what("ragged")) ? "time" : "";
  } catch (const InputError&) {
    check_name(name, tree.at);
    return name;
  }
}

const nn::Fields& input_fields() {
  static const nn::Fields fields{nested("shape").required(),
                                 choice("dtype", {"f32", "f64", "bf16", "i32", "i64"}),
                                 nested("ragged")};
  return fields;
}

InputSpec read_input(const Tree& entry, const Scope& scope) {
  check_name(entry.key, entry.key_at);
  const Record record(entry, input_fields(), scope, fmt::format("input '{}'", entry.key));
  const Tree& shape = *record.given("shape");
  if (!shape.is_list() || shape.items.empty() || shape.items[0].text != "batch") {
    record.refuse("shape", "must be a list that starts with 'batch'");
  }
  InputSpec input{entry.key, {}, *parse_dtype(record.text("dtype")), {}, entry.key_at.str()};
  for (const Tree& extent : std::span(shape.items).subspan(1)) {
    input.sample_shape.push_back(
        scope.integer(extent, "an entry of " + record.what("shape"), nn::kExtent));
  }
  if (const Tree* ragged = record.given("ragged")) input.ragged = ragged_name(*ragged, record);
  if (!input.ragged.empty() &&
      (input.sample_shape.empty() || input.sample_shape[0] > kLongestSequence)) {
    record.refuse("ragged", "needs a dim after 'batch' with the greatest length, of at most 2^24");
  }
  return input;
}

// One for each name, with the longest extent as its only bucket.
std::vector<RaggedDim> ragged_dims(const std::vector<InputSpec>& inputs) {
  std::vector<RaggedDim> dims;
  for (const InputSpec& input : inputs) {
    if (input.ragged.empty()) continue;
    const auto known = std::ranges::find(dims, input.ragged, &RaggedDim::name);
    if (known == dims.end()) {
      dims.push_back({input.ragged, {input.sample_shape[0]}});
    } else if (known->buckets[0] != input.sample_shape[0]) {
      throw InputError(
          input.where,
          fmt::format(
              "input '{}' is up to {} long, but an earlier one that is ragged in '{}' is up to {}; "
              "give lengths of its own a name, as in 'ragged: labels'",
              input.name, input.sample_shape[0], input.ragged, known->buckets[0]));
    }
  }
  return dims;
}

// A number of evenly spaced extents, or a list of them.
void read_buckets(const Tree& tree, const Scope& scope, const std::string& what, RaggedDim& dim) {
  constexpr Index kMost = 64;
  const Index longest = dim.buckets.back();
  if (tree.is_list()) {
    for (const Tree& item : tree.items) {
      dim.buckets.push_back(scope.integer(item, "an entry of " + what,
                                          {.lo = 1, .hi = static_cast<double>(longest)}));
    }
  } else {
    const Index count = scope.integer(tree, what, {.lo = 1, .hi = kMost});
    for (Index i = 1; i < count; ++i) dim.buckets.push_back(ceil_div(longest * i, count));
  }
  std::ranges::sort(dim.buckets);
  dim.buckets.erase(std::unique(dim.buckets.begin(), dim.buckets.end()), dim.buckets.end());
  if (length(dim.buckets) > kMost)
    fail(tree.at, fmt::format("{} has more than {} lengths", what, kMost));
}

// Those of the first ragged dim, or a map with those of any.
void read_buckets(const Record& record, std::vector<RaggedDim>& dims) {
  const Tree* tree = record.given("buckets");
  if (tree == nullptr) return;
  if (dims.empty()) record.refuse("buckets", "needs an input that is ragged");
  if (!tree->is_map()) return read_buckets(*tree, record.scope(), record.what("buckets"), dims[0]);
  for (const Tree& entry : tree->items) {
    const auto dim = std::ranges::find(dims, entry.key, &RaggedDim::name);
    if (dim == dims.end()) {
      fail(entry.key_at,
           fmt::format("no input is ragged in '{}'; the names are {}", entry.key,
                       join(dims, [](const RaggedDim& known) { return known.name; })));
    }
    read_buckets(entry, record.scope(), record.what("buckets"), *dim);
  }
}

void refuse_table_keys(const Record& record, const std::string& other) {
  for (const char* key : {"columns", "except", "classes", "header", "delimiter", "decimal"}) {
    if (record.given(key) != nullptr) record.refuse(key, "does not go with " + other);
  }
}

std::vector<std::string> distinct_words(const Record& record, const char* key) {
  std::vector<std::string> words;
  std::set<std::string> seen;
  for (const Tree& item : record.items_of(key)) {
    words.push_back(record.scope().text(item, "an entry of " + record.what(key)));
    if (words.back().empty()) record.refuse(key, "has an empty entry");
    if (!seen.insert(words.back()).second) record.refuse(key, "has " + item.describe() + " twice");
  }
  if (words.empty() && record.given(key) != nullptr) record.refuse(key, "is empty");
  return words;
}

TableSpec read_table(const Record& record) {
  TableSpec table{distinct_words(record, "columns"), distinct_words(record, "except"),
                  distinct_words(record, "classes")};
  if (record.has("header")) table.header = record.flag("header");
  if (record.text("decimal") != "auto") {
    if (!table.classes.empty()) record.refuse("decimal", "does not go with 'classes'");
    table.decimal = record.text("decimal") == "point" ? '.' : ',';
  }
  if (record.has("delimiter")) {
    const std::string& delimiter = record.text("delimiter");
    if (delimiter.size() != 1 || contains(std::string_view("\"\r\n\0", 4), delimiter[0])) {
      record.refuse("delimiter", R"(must be one character, such as ";" or "\t")");
    }
    table.delimiter = delimiter[0];
  }
  return table;
}

void read_random(const Record& record, SourceSpec& source) {
  for (const char* key : {"file", "dataset", "window", "stride", "offset", "element", "range",
                          "offsets", "truncate"}) {
    if (record.given(key) != nullptr) record.refuse(key, "does not go with 'random'");
  }
  refuse_table_keys(record, "'random'");
  const Tree& random = *record.given("random");
  const Scope& scope = record.scope();
  const std::string what = record.what("random");
  if (scope.try_number(random, what)) {
    source.kind = SourceSpec::Kind::random_integer;
    source.random_limit = scope.integer(random, what, nn::kExtent);
  } else if (scope.text(random, what) == "normal") {
    source.kind = SourceSpec::Kind::random_normal;
  } else if (scope.text(random, what) == "uniform") {
    source.kind = SourceSpec::Kind::random_uniform;
  } else {
    record.refuse("random",
                  "must be 'normal', 'uniform' or an integer, but is " + random.describe());
  }
}

void read_file(const Record& record, SourceSpec& source) {
  source.file = record.scope().path(*record.given("file"), record.what("file"));
  if (record.has("dataset")) source.dataset = record.text("dataset");
  if (record.has("offsets")) source.offsets = record.text("offsets");
  source.truncate = record.flag("truncate");
  if (record.has("dataset")) refuse_table_keys(record, "'dataset'");
  if (record.has("window")) refuse_table_keys(record, "'window'");
  source.table = read_table(record);
  if (record.has("window")) {
    if (record.has("dataset") && record.given("element") != nullptr) {
      record.refuse("element", "does not go with 'dataset', which has a type of its own");
    }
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

const nn::Fields& source_fields() {
  static const nn::Fields fields{
      nested("file"),
      nested("random"),
      text("dataset"),
      nested("columns"),
      nested("except"),
      nested("classes"),
      {"header", nn::Field::Kind::flag},
      text("delimiter"),
      choice("decimal", {"auto", "point", "comma"}),
      text("offsets"),
      flag("truncate", false),
      integer("window", nn::kExtent),
      integer("stride", nn::kExtent),
      integer("offset", {.lo = 0, .hi = nn::kExtent.hi}).or_else(Index{0}),
      choice("element", {"u8", "u16", "u32"}),
      number("scale").or_else(1.0),
      number("shift").or_else(0.0),
      nested("range")};
  return fields;
}

SourceSpec read_source(const Tree& entry, const Scope& scope, const std::string& split,
                       bool ragged) {
  const std::string owner = fmt::format("{}.{}", split, entry.key);
  const Record record(entry, source_fields(), scope, owner);
  for (const char* key : {"offsets", "truncate"}) {
    if (!ragged && record.given(key) != nullptr)
      record.refuse(key, "needs an input that is 'ragged'");
  }
  if (ragged && record.has("window")) record.refuse("window", "does not go with a ragged input");
  if (ragged) refuse_table_keys(record, "a ragged input");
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
  for (const InputSpec& input : inputs) {
    const std::string& name = input.name;
    const Tree* entry = split->find(name);
    if (entry == nullptr) {
      fail(split->key_at, fmt::format("{} has no source for input '{}'", owner, name));
    }
    sources.push_back(read_source(*entry, data.scope(), owner, !input.ragged.empty()));
  }
  return sources;
}

const nn::Fields& data_fields() {
  static const nn::Fields fields{integer("batch", nn::kCount).required(), flag("shuffle", true),
                                 nested("train"), nested("test"), nested("buckets")};
  return fields;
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
  DataSettings data{.ragged = ragged_dims(inputs)};
  if (section != nullptr) {
    const Record record(*section, data_fields(), scope, "data");
    data = {record.integer("batch"),
            record.flag("shuffle"),
            read_split(record, "train", inputs),
            read_split(record, "test", inputs),
            section->key_at.str(),
            data.ragged};
    read_buckets(record, data.ragged);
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

Form inputs_form() {
  using namespace form;
  const Form extent = either({one_of({"batch"}), integer("", nn::kExtent)});
  return map_of(record(input_fields(), {{"shape", list_of(extent, 1)}, {"ragged", word()}}));
}

Form data_form() {
  using namespace form;
  const Form random = either({one_of({"normal", "uniform"}), integer("", nn::kExtent)});
  const Form split =
      map_of(record(source_fields(), {{"file", word()},
                                      {"random", random},
                                      {"columns", one_or_list(word())},
                                      {"except", one_or_list(word())},
                                      {"classes", one_or_list(word())},
                                      {"range", list_of(number("", nn::kFraction), 2, 2)}}));
  const Form buckets = one_or_list(integer("", nn::kCount));
  return record(
      data_fields(),
      {{"train", split}, {"test", split}, {"buckets", either({buckets, map_of(buckets)})}});
}

}  // namespace weft::deck
