#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "weft/base/names.hpp"
#include "weft/deck/assembler.hpp"
#include "weft/deck/form.hpp"

namespace weft::deck {
namespace {

const nn::Fields& definition_fields() {
  using namespace nn::field;
  static const nn::Fields fields{nested("inputs"), nested("outputs"), nested("layers").required()};
  return fields;
}

// A list of layers, or {inputs, outputs, layers}.
Block read_block(const Tree& entry) {
  const std::string owner = fmt::format("block '{}'", entry.key);
  Block block{entry.key, &entry};
  if (entry.is_map() && entry.find("op") == nullptr && entry.find("block") == nullptr) {
    const Scope none(nullptr);
    const Record record(entry, definition_fields(), none, owner);
    block = {entry.key, record.given("layers"), record.items_of("inputs"),
             record.items_of("outputs")};
  }
  check_list(*block.layers, owner);
  for (const Tree& input : block.inputs) {
    if (!input.is_scalar()) fail(input.at, fmt::format("an input of {} must be a name", owner));
    check_name(input.text, input.at);
    if (std::ranges::count(block.inputs, input.text, &Tree::text) > 1)
      fail(input.at, fmt::format("{} has two inputs named '{}'", owner, input.text));
  }
  return block;
}

// Where an item names blocks.
std::vector<const Tree*> blocks_in(const Tree& item) {
  std::vector<const Tree*> mentions;
  for (const char* key : {"block", "then", "else", "body", "condition"}) {
    if (const Tree* mention = item.find(key)) mentions.push_back(mention);
  }
  return mentions;
}

}  // namespace

const nn::Fields& block_fields() {
  using namespace nn::field;
  static const nn::Fields fields{nested("block"), nested("name"), nested("in"),
                                 integer("repeat", {.lo = 0, .hi = kMaxItems}), nested("with")};
  return fields;
}

void Assembler::check_blocks() const {
  const Tree* blocks = root_.find("blocks");
  if (blocks == nullptr) return;
  for (const Tree& entry : map_entries(*blocks, "blocks")) {
    for (const Tree& item : read_block(entry).layers->items) {
      const Tree& kind = kind_of(item);
      if (kind.text.find('$') != std::string::npos) continue;
      check_keys(item, item_fields(kind, ops_), fmt::format("a layer of block '{}'", entry.key));
    }
  }
}

Block Assembler::find_block(const Tree& mention, const Frame& frame) const {
  const std::string name = frame.scope.text(mention, fmt::format("'{}'", mention.key));
  const Tree* blocks = root_.find("blocks");
  if (blocks != nullptr) map_entries(*blocks, "blocks");
  const Tree* entry = blocks != nullptr ? blocks->find(name) : nullptr;
  if (entry == nullptr) {
    fail(mention.at, fmt::format("unknown block '{}'{}", name,
                                 blocks != nullptr ? suggestion(name, blocks->keys()) : ""));
  }
  int depth = 0;
  for (const Frame* f = &frame; f->outer != nullptr; f = f->outer) {
    if (f->block->name == name) fail(mention.at, fmt::format("block '{}' uses itself", name));
    if (++depth == kMaxDepth)
      fail(mention.at, fmt::format("blocks nest more than {} deep", kMaxDepth));
  }
  return read_block(*entry);
}

// Nothing else would notice a mistyped key of `with` that has a namesake in `vars`.
void Assembler::check_used(const Record& use, const std::vector<Block>& blocks,
                           const std::string& owner) const {
  const std::span<const Tree> with = use.entries_of("with");
  if (with.empty()) return;
  const Tree& all = *root_.find("blocks");
  std::set<std::string> used;
  std::vector<const Tree*> reached;
  reached.reserve(blocks.size());
  for (const Block& block : blocks) reached.push_back(all.find(block.name));
  for (std::size_t i = 0; i < reached.size(); ++i) {
    collect_variables(*reached[i], used);
    for (const Tree& item : read_block(*reached[i]).layers->items) {
      for (const Tree* inner : blocks_in(item)) {
        if (inner->text.find('$') != std::string::npos) return;
        const Tree* next = all.find(inner->text);
        if (next != nullptr && !contains(reached, next)) reached.push_back(next);
      }
    }
  }
  for (const Tree& entry : with) {
    if (used.contains(entry.key)) continue;
    fail(entry.key_at, fmt::format("{} uses no variable '{}'{}", owner, entry.key,
                                   suggestion(entry.key, {used.begin(), used.end()})));
  }
}

std::vector<Val> Assembler::arguments_of(const Item& item, const Record& use,
                                         const std::string& owner) {
  std::vector<Val> arguments;
  for (const Tree& mention : use.items_of("in")) {
    const std::string what = "an input of " + owner;
    if (!item.frame.scope.try_number(mention, what)) {
      arguments.push_back(look_up(mention, item.frame, owner));
      continue;
    }
    const double value = item.frame.scope.number(mention, what, nn::kFiniteOrNot);
    arguments.push_back(ops::constant(builder_, value, mode_.dtype));
    first_names_[arguments.back().id] = fmt::format("{}", value);
  }
  if (arguments.empty() && item.previous) arguments.push_back(item.previous);
  return arguments;
}

std::vector<Val> Assembler::add_copy(const Frame& frame, const Item& item) {
  const Block& block = *frame.block;
  count_item(item.tree.at);
  if (!block.inputs.empty() && block.inputs.size() != frame.arguments.size()) {
    fail(item.tree.at, fmt::format("block '{}' takes {} input{} ({}), but '{}' gives it {}",
                                   block.name, block.inputs.size(), plural(length(block.inputs)),
                                   join(block.inputs, [](const Tree& input) { return input.text; }),
                                   item.name(), frame.arguments.size()));
  }
  const Val last = add_list(*block.layers, frame);
  if (block.outputs.empty()) return {last};
  std::vector<Val> outputs;
  outputs.reserve(block.outputs.size());
  for (const Tree& mention : block.outputs)
    outputs.push_back(look_up(mention, frame, fmt::format("'outputs' of block '{}'", block.name)));
  return outputs;
}

void Assembler::name_outputs(const Block& block, const std::vector<Val>& outputs,
                             const std::string& name, const Scope& scope,
                             const std::string& where) {
  const auto add_name = [&](Val output, const std::string& alias) {
    builder_.name(output, alias);
    // An evaluation weights a mean by its count, under whichever name it knows the mean.
    if (const auto count = values_.find(first_names_.at(output.id) + ":count");
        count != values_.end())
      builder_.name(builder_.val(count->second.value), alias + ":count");
    enter_names(where);
  };
  add_name(outputs[0], name);
  for (int i = 0; i < length(block.outputs); ++i) {
    const std::string alias = name + "." + scope.text(block.outputs[i], "an output");
    const auto known = values_.find(alias);
    if (known == values_.end() || known->second.value != outputs[i].id) add_name(outputs[i], alias);
  }
}

Val Assembler::add_block(const Item& item) {
  const Frame& frame = item.frame;
  const Tree& mention = kind_of(item.tree);
  const std::string name = item.name();
  const std::string owner =
      fmt::format("'{}' (block {})", name, frame.scope.text(mention, "'block'"));
  const Record use(item.tree, block_fields(), frame.scope, owner);
  const Block block = find_block(mention, frame);
  const Scope scope(use.given("with"), frame.scope);
  check_used(use, {block}, owner);
  std::vector<Val> arguments = arguments_of(item, use, owner);

  const bool repeated = use.has("repeat");
  const Index copies = repeated ? use.integer("repeat") : 1;
  if (copies == 0) {
    if (length(arguments) < std::max(length(block.outputs), 1))
      use.refuse("repeat", "is 0, so the block needs an input to pass on");
    define(name, arguments[0].id, item.where());
    for (int i = 0; i < length(block.outputs); ++i)
      define(name + "." + scope.text(block.outputs[i], "an output"), arguments[i].id, item.where());
    return arguments[0];
  }
  for (Index i = 0; i < copies; ++i) {
    const std::string number = repeated ? fmt::format(".{}", i) : "";
    const std::vector<Val> outputs = add_copy(
        {&frame, scope, name + number + ".", item.shared_name() + number + ".", &block, arguments},
        item);
    name_outputs(block, outputs, name + number, scope, item.where());
    arguments.resize(std::max(arguments.size(), outputs.size()));
    std::ranges::copy(outputs, arguments.begin());
  }
  if (repeated) name_outputs(block, arguments, name, scope, item.where());
  return arguments[0];
}

Form blocks_form() {
  using namespace form;
  const Form names = one_or_list(word());
  const Form layers(Form::Kind::layers);
  return map_of(
      either({layers, record(definition_fields(),
                             {{"inputs", names}, {"outputs", names}, {"layers", layers}})}));
}

Form block_use_form() {
  using namespace form;
  return record(
      block_fields(),
      {{"block", word()}, {"name", word()}, {"in", one_or_list(word())}, {"with", map_of(word())}});
}

}  // namespace weft::deck
