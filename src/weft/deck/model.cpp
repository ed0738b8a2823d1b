#include "weft/deck/model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/sections.hpp"
#include "weft/ir/op.hpp"

namespace weft::deck {
namespace {

constexpr int kMaxItems = 20'000;

nn::Fields layer_fields(const nn::LayerDef& def) {
  using namespace nn::field;
  return nn::Fields{nested("op"), nested("name"), nested("in")} + def.fields;
}

const nn::Fields& block_fields() {
  using namespace nn::field;
  static const nn::Fields fields{nested("block"), nested("name"), nested("in"),
                                 integer("repeat", {.lo = 0, .hi = kMaxItems}), nested("with")};
  return fields;
}

const nn::LayerDef& find_layer(const std::string& op, const Position& at) {
  std::vector<std::string> known;
  for (const nn::LayerDef& def : nn::layer_table()) {
    if (def.op == op) return def;
    known.push_back(def.op);
  }
  fail(at, fmt::format("unknown op '{}'{}", op, suggestion(op, known)));
}

void check_list(const Tree& list, const std::string& what) {
  if (!list.is_list() || list.items.empty()) {
    fail(list.at, fmt::format("{} must be a list of layers, but is {}", what, list.describe()));
  }
}

// The item's `op` or `block`.
const Tree& kind_of(const Tree& item) {
  const std::span<const Tree> entries = map_entries(item, "a layer");
  if (const Tree* op = item.find("op")) return *op;
  if (const Tree* block = item.find("block")) return *block;
  for (const Tree& entry : entries) {
    const std::string hint = suggestion(entry.key, {"op", "block"});
    if (!hint.empty() && entry.key != "p") {
      fail(entry.key_at, fmt::format("unknown key '{}' in a layer{}", entry.key, hint));
    }
  }
  fail(item.at, "a layer needs 'op' or 'block'");
}

ops::Init read_init(const Tree& tree, const Scope& scope, const std::string& what) {
  using namespace nn::field;
  using Kind = ops::Init::Kind;
  const Record init(
      tree,
      {number("normal", nn::kNonNegative), number("uniform", nn::kNonNegative), number("constant")},
      scope, what);
  if (init.entries().size() != 1) {
    fail(tree.at, what + " needs exactly one of normal, uniform and constant");
  }
  if (init.has("normal")) return {Kind::normal, init.number("normal")};
  if (init.has("uniform")) return {Kind::uniform, init.number("uniform")};
  return {Kind::constant, init.number("constant")};
}

std::string operand_range(const nn::LayerDef& def) {
  if (def.max_operands == 0) return "no input";
  return fmt::format("{}{} input{}", def.max_operands > def.min_operands ? "at least " : "",
                     def.min_operands, def.min_operands == 1 ? "" : "s");
}

// The model, or one copy of a block.
struct Frame {
  const Frame* outer;
  const Scope& scope;
  std::string prefix;  // "h.0."
  std::string block;
  std::vector<Val> arguments;
};

class Assembler {
 public:
  Assembler(const Deck& deck, Index batch, bool training, const OpTable& ops)
      : deck_(deck),
        root_(deck.model->root),
        batch_(batch),
        mode_{deck.train.precision == DType::f64 ? DType::f64 : DType::f32, training,
              deck.parallel.micro_batches > 1},
        builder_(model_.graph, ops) {}

  Model run() && {
    std::vector<Val> inputs;
    inputs.reserve(deck_.inputs.size());
    for (const InputSpec& input : deck_.inputs) inputs.push_back(add_input(input));
    if (inputs.size() > 1) inputs.clear();
    const Scope scope(root_.find("vars"));
    check_list(*root_.find("model"), "model");
    add_list(*root_.find("model"), {nullptr, scope, "", "", inputs});
    check_blocks();
    return std::move(model_);
  }

 private:
  Val add_input(const InputSpec& input) {
    Shape shape = input.sample_shape;
    shape.insert(shape.begin(), batch_);
    const Val value = ops::input(builder_, input.name, shape, input.dtype);
    enter_names(input.where);
    model_.identity.push_back(fmt::format("{}: input {} with samples of shape {}", input.name,
                                          to_string(input.dtype), to_string(input.sample_shape)));
    return value;
  }

  // Covers the blocks that the model does not use, as far as that is possible without variables.
  void check_blocks() const {
    const Tree* blocks = root_.find("blocks");
    if (blocks == nullptr) return;
    for (const Tree& block : map_entries(*blocks, "blocks")) {
      const std::string owner = fmt::format("block '{}'", block.key);
      check_list(block, owner);
      for (const Tree& item : block.items) {
        const Tree& kind = kind_of(item);
        if (kind.text.find('$') != std::string::npos) continue;
        check_keys(item,
                   kind.key == "op" ? layer_fields(find_layer(kind.text, kind.at)) : block_fields(),
                   "a layer of " + owner);
      }
    }
  }

  // Makes the graph's newest names known to later layers.
  void enter_names(const std::string& where) {
    for (const std::vector<NamedValue>& names = model_.graph.names; entered_ < names.size();) {
      const NamedValue& named = names[entered_++];
      define(named.name, named.value, where);
      first_names_.emplace(named.value, named.name);
    }
  }

  void define(const std::string& name, ValueId value, const std::string& where) {
    check_unused(name, where);
    values_[name] = {value, where};
  }

  void check_unused(const std::string& name, const std::string& where) const {
    if (const auto found = values_.find(name); found != values_.end()) {
      throw InputError(
          where, fmt::format("the name '{}' is already taken, at {}", name, found->second.where));
    }
  }

  void count_item(const Position& at) {
    if (++items_ > kMaxItems) {
      fail(at, fmt::format("the model has more than {} layers and blocks", kMaxItems));
    }
  }

  Val look_up(const Tree& mention, const Frame& frame, const std::string& owner) {
    const std::string name = frame.scope.text(mention, "an input of " + owner);
    for (const Frame* f = &frame; f != nullptr; f = f->outer) {
      if (const auto found = values_.find(f->prefix + name); found != values_.end()) {
        return builder_.val(found->second.value);
      }
      for (int i = 0; f == &frame && f->outer != nullptr && i < length(f->arguments); ++i) {
        if (name == (i == 0 ? "input" : fmt::format("input.{}", i))) return f->arguments[i];
      }
    }
    std::vector<std::string> visible;
    if (frame.outer != nullptr && !frame.arguments.empty()) visible.emplace_back("input");
    for (const Frame* f = &frame; f != nullptr; f = f->outer) {
      for (const NamedValue& named : model_.graph.names) {
        if (named.name.starts_with(f->prefix))
          visible.push_back(named.name.substr(f->prefix.size()));
      }
    }
    fail(mention.at, fmt::format("{} reads '{}', but no earlier value has that name{}", owner, name,
                                 suggestion(name, visible)));
  }

  // Returns the output of the last item.
  Val add_list(const Tree& list, const Frame& frame) {
    Val previous = frame.arguments.empty() ? Val{} : frame.arguments[0];
    std::map<std::string, int> unnamed;
    for (const Tree& item : list.items) {
      count_item(item.at);
      const Tree& kind_tree = kind_of(item);
      const std::string kind = frame.scope.text(kind_tree, fmt::format("'{}'", kind_tree.key));
      const Tree* given = item.find("name");
      if (given != nullptr && given->is_null()) given = nullptr;
      const std::string name = given != nullptr ? frame.scope.text(*given, "'name'")
                                                : fmt::format("{}_{}", kind, unnamed[kind]++);
      const Position& name_at = given != nullptr ? given->at : item.at;
      if (frame.outer != nullptr && name == "input") {
        fail(name_at, "in a block, the name 'input' is taken by its argument");
      }
      const nn::LayerDef* def = kind_tree.key == "op" ? &find_layer(kind, kind_tree.at) : nullptr;
      check_name(name, name_at);
      check_unused(frame.prefix + name, name_at.str());
      previous = def != nullptr ? add_layer(item, *def, frame.prefix + name, previous, frame)
                                : add_block(item, kind, frame.prefix + name, previous, frame);
    }
    return previous;
  }

  const Tree& find_block(const std::string& block, const Position& at, const Frame& frame) const {
    const Tree* blocks = root_.find("blocks");
    if (blocks != nullptr) map_entries(*blocks, "blocks");
    const Tree* list = blocks != nullptr ? blocks->find(block) : nullptr;
    if (list == nullptr) {
      fail(at, fmt::format("unknown block '{}'{}", block,
                           blocks != nullptr ? suggestion(block, blocks->keys()) : ""));
    }
    int depth = 0;
    for (const Frame* f = &frame; f->outer != nullptr; f = f->outer) {
      if (f->block == block) fail(at, fmt::format("block '{}' uses itself", block));
      if (++depth == kMaxDepth) fail(at, fmt::format("blocks nest more than {} deep", kMaxDepth));
    }
    check_list(*list, fmt::format("block '{}'", block));
    return *list;
  }

  // Nothing else would notice a mistyped key of `with` that has a namesake in `vars`.
  void check_used(std::span<const Tree> with, const Tree& list, const std::string& owner) const {
    if (with.empty()) return;
    const Tree& blocks = *root_.find("blocks");
    std::set<std::string> used;
    std::vector<const Tree*> reached{&list};
    for (std::size_t i = 0; i < reached.size(); ++i) {
      collect_variables(*reached[i], used);
      for (const Tree& item : reached[i]->items) {
        const Tree* inner = item.find("block");
        if (inner == nullptr) continue;
        if (inner->text.find('$') != std::string::npos) return;
        const Tree* next = blocks.find(inner->text);
        if (next != nullptr && !contains(reached, next)) reached.push_back(next);
      }
    }
    for (const Tree& entry : with) {
      if (used.contains(entry.key)) continue;
      fail(entry.key_at, fmt::format("{} uses no variable '{}'{}", owner, entry.key,
                                     suggestion(entry.key, {used.begin(), used.end()})));
    }
  }

  Val add_block(const Tree& item, const std::string& block, const std::string& name, Val previous,
                const Frame& frame) {
    const std::string owner = fmt::format("'{}' (block {})", name, block);
    const std::string where = item.at.str();
    const Record use(item, block_fields(), frame.scope, owner);
    const Tree& list = find_block(block, use.given("block")->at, frame);
    const Scope scope(use.given("with"), frame.scope);
    check_used(use.entries_of("with"), list, owner);
    std::vector<Val> arguments;
    for (const Tree& mention : use.items_of("in"))
      arguments.push_back(look_up(mention, frame, owner));
    if (arguments.empty() && previous) arguments.push_back(previous);

    const bool repeated = use.has("repeat");
    const Index copies = repeated ? use.integer("repeat") : 1;
    if (copies == 0) {
      if (arguments.empty()) use.refuse("repeat", "is 0, so the block needs an input to pass on");
      define(name, arguments[0].id, where);
      return arguments[0];
    }
    for (Index i = 0; i < copies; ++i) {
      count_item(item.at);
      const std::string copy = repeated ? fmt::format("{}.{}", name, i) : name;
      const Val output = add_list(list, {&frame, scope, copy + ".", block, arguments});
      if (arguments.empty()) arguments.emplace_back();
      arguments[0] = builder_.name(output, copy);
      enter_names(where);
    }
    if (repeated) builder_.name(arguments[0], name);
    enter_names(where);
    return arguments[0];
  }

  // Fills in the call's operands, and describes them for the model's identity.
  std::string add_operands(const nn::LayerDef& def, const Record& record, Val previous,
                           const Frame& frame, const std::string& owner, nn::LayerCall& call) {
    const std::span<const Tree> mentions = record.items_of("in");
    const bool implied = record.given("in") == nullptr && def.min_operands == 1;
    const int count = implied ? 1 : length(mentions);
    if (implied && !previous) record.refuse("in", "is needed, since no layer comes before it");
    if (count < def.min_operands || count > def.max_operands) {
      record.refuse("in", fmt::format("must give {}, but gives {}", operand_range(def), count));
    }
    std::string described;
    for (int i = 0; i < count; ++i) {
      if (i > 0) described += ", ";
      const std::string what = "an input of " + owner;
      if (!implied && def.takes_numbers && frame.scope.try_number(mentions[i], what)) {
        const double value = frame.scope.number(mentions[i], what, nn::kFiniteOrNot);
        call.operands.push_back(ops::constant(builder_, value, mode_.dtype));
        described += fmt::format("{}", value);
      } else {
        call.operands.push_back(implied ? previous : look_up(mentions[i], frame, owner));
        model_.graph.layers.back().inputs.push_back(call.operands.back().id);
        described += first_names_.at(call.operands.back().id);
      }
    }
    return described;
  }

  // The attributes, in a form that does not depend on the batch.
  Attrs defining_attrs(const Record& record, const nn::LayerCall& call) const {
    Attrs attrs = call.attrs;
    if (call.tied) attrs.set("tie", first_names_.at(call.tied.id));
    std::string shape;
    for (const Tree& entry : record.items_of("shape")) {
      const std::optional<Number> fixed = record.scope().try_number(entry, "shape");
      std::string text =
          fixed ? fmt::format("{}", fixed->value) : record.scope().text(entry, "shape");
      std::erase(text, ' ');
      shape += (shape.empty() ? "" : ", ") + text;
    }
    if (attrs.has("shape")) attrs.set("shape", "[" + shape + "]");
    return attrs;
  }

  Val add_layer(const Tree& item, const nn::LayerDef& def, const std::string& name, Val previous,
                const Frame& frame) {
    const std::string owner = fmt::format("layer '{}' ({})", name, def.op);
    const std::string where = item.at.str();
    // State is shared by the programs of all batch sizes.
    const std::optional<Index> batch = def.op == "param" ? std::nullopt : std::optional(batch_);
    const Record record(item, layer_fields(def), frame.scope, owner, batch);
    builder_.context.layer = length(model_.graph.layers);
    model_.graph.layers.push_back({name, def.op, {}, where});

    nn::LayerCall call{builder_, mode_, name};
    call.attrs = static_cast<const Attrs&>(record);
    const std::string operands = add_operands(def, record, previous, frame, owner, call);
    if (const Tree* init = record.given("init")) {
      call.init = read_init(*init, frame.scope, record.what("init"));
    }
    if (const Tree* to = record.given("to"))
      call.pin = read_pin(*to, frame.scope, record.what("to"));
    if (const Tree* tie = record.given("tie")) {
      call.tied = look_up(*tie, frame, owner);
      const Node& node = model_.graph.producer(call.tied.id);
      if (!is_state(node) || ops::state_kind(node) != ops::StateKind::parameter) {
        record.refuse("tie", "must name a parameter, such as 'embed.weight'");
      }
      if (call.init) record.refuse("init", "has no effect, since the weight is tied to another");
    }

    Val output;
    try {
      output = nn::build_layer(def, call);
    } catch (const InputError& error) {
      throw InputError(where, fmt::format("{}: {}", owner, error.what()));
    }
    enter_names(where);
    model_.index_uses.insert(model_.index_uses.end(), call.index_uses.begin(),
                             call.index_uses.end());
    if (def.op == "reshard") {
      first_names_[output.id] = first_names_.at(call.operands[0].id);
    } else {
      first_names_[output.id] = name;
      const std::string attrs = to_string(defining_attrs(record, call));
      model_.identity.push_back(
          fmt::format("{}: {}({}){}{}", name, def.op, operands, attrs.empty() ? "" : " ", attrs));
    }
    return output;
  }

  struct Definition {
    ValueId value = kNone;
    std::string where;
  };

  const Deck& deck_;
  const Tree& root_;
  Index batch_;
  nn::Mode mode_;
  Model model_;
  Builder builder_;
  std::unordered_map<std::string, Definition> values_;
  // What the identity calls each value. It sees through `reshard` layers and block outputs.
  std::unordered_map<ValueId, std::string> first_names_;
  std::size_t entered_ = 0;  // of the graph's names
  int items_ = 0;
};

}  // namespace

Model assemble(const Deck& deck, Index batch, bool training, const OpTable& ops) {
  return Assembler(deck, batch, training, ops).run();
}

}  // namespace weft::deck
