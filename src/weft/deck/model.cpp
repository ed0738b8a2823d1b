#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/assembler.hpp"
#include "weft/deck/form.hpp"
#include "weft/deck/sections.hpp"
#include "weft/ir/op.hpp"
#include "weft/ir/regions.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::deck {
namespace {

constexpr std::array kControlOps{"if", "while"};

nn::Fields layer_fields(const nn::LayerDef& def) {
  using namespace nn::field;
  return nn::Fields{nested("op"), nested("name"), nested("in")} + def.fields;
}

// The built-in layers, and then the application's.
std::vector<const nn::LayerDef*> all_layers(const OpTable& ops) {
  std::vector<const nn::LayerDef*> all;
  for (const nn::LayerDef& def : nn::layer_table()) all.push_back(&def);
  for (const std::string& name : ops.names()) {
    if (const nn::LayerDef* def = ops.at(name).layer.get()) all.push_back(def);
  }
  return all;
}

const nn::LayerDef& find_layer(const std::string& op, const Position& at, const OpTable& ops) {
  const auto built_in = std::ranges::find(nn::layer_table(), op, &nn::LayerDef::op);
  if (built_in != nn::layer_table().end()) return *built_in;
  std::vector<std::string> known(kControlOps.begin(), kControlOps.end());
  for (const nn::LayerDef* def : all_layers(ops)) {
    if (def->op == op) return *def;
    known.push_back(def->op);
  }
  fail(at, fmt::format("unknown op '{}'{}", op, suggestion(op, known)));
}

nn::Fields init_fields() {
  using namespace nn::field;
  return {number("normal", nn::kNonNegative), number("uniform", nn::kNonNegative),
          number("constant")};
}

ops::Init read_init(const Tree& tree, const Scope& scope, const std::string& what) {
  using Kind = ops::Init::Kind;
  const Record init(tree, init_fields(), scope, what);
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

// An argument of the frame's block by that name, or null. Only the block itself knows `input`.
Val argument_named(const Frame& frame, const std::string& name, bool own) {
  if (frame.block == nullptr) return {};
  const std::span<const Tree> declared = frame.block->inputs;
  for (int i = 0; i < length(frame.arguments); ++i) {
    if (i < length(declared) && declared[i].text == name) return frame.arguments[i];
    if (own && name == (i == 0 ? "input" : fmt::format("input.{}", i))) return frame.arguments[i];
  }
  return {};
}

std::vector<std::string> visible_names(const Graph& graph, const Frame& frame) {
  std::vector<std::string> visible;
  if (frame.outer != nullptr && !frame.arguments.empty()) visible.emplace_back("input");
  for (const Frame* f = &frame; f != nullptr; f = f->outer) {
    for (const NamedValue& named : graph.names) {
      if (named.name.starts_with(f->prefix)) visible.push_back(named.name.substr(f->prefix.size()));
    }
    if (f->block == nullptr) continue;
    for (const Tree& input : f->block->inputs) visible.push_back(input.text);
  }
  return visible;
}

Val weighted_sum(nn::LayerCall& call) {
  Val sum;
  for (int i = 0; i < length(call.operands); ++i) {
    const Val term = call.real(i) * call.attrs.number(std::to_string(i));
    sum = sum ? sum + term : term;
  }
  return sum;
}

}  // namespace

nn::Fields item_fields(const Tree& kind, const OpTable& ops) {
  if (kind.key == "block") return block_fields();
  const nn::Fields* control = control_fields(kind.text);
  return control != nullptr ? *control : layer_fields(find_layer(kind.text, kind.at, ops));
}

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

void check_list(const Tree& list, const std::string& what) {
  if (!list.is_list() || list.items.empty()) {
    fail(list.at, fmt::format("{} must be a list of layers, but is {}", what, list.describe()));
  }
}

Assembler::Assembler(const Deck& deck, const Extents& extents, bool training, const OpTable& ops)
    : deck_(deck),
      ops_(ops),
      root_(deck.model->root),
      extents_(extents),
      mode_{deck.train.precision == DType::f64 ? DType::f64 : DType::f32, training,
            deck.parallel.micro_batches > 1},
      builder_(model_.graph, ops) {}

Model Assembler::run() && {
  std::vector<Val> inputs;
  inputs.reserve(deck_.inputs.size());
  for (const InputSpec& input : deck_.inputs) inputs.push_back(add_input(input));
  if (inputs.size() > 1) inputs.clear();
  const Scope scope(root_.find("vars"));
  check_list(*root_.find("model"), "model");
  add_list(*root_.find("model"), {nullptr, scope, "", "", nullptr, inputs});
  check_blocks();
  if (!deck_.train.terms.empty()) add_total_loss();
  return std::move(model_);
}

Val Assembler::add_input(const InputSpec& input) {
  Shape shape = input.sample_shape;
  shape.insert(shape.begin(), extents_.batch);
  const std::vector<RaggedDim>& dims = deck_.data.ragged;
  const auto dim = std::ranges::find(dims, input.ragged, &RaggedDim::name);
  if (dim != dims.end() && !extents_.padded.empty())
    shape[1] = extents_.padded.at(dim - dims.begin());
  const Val value = ops::input(builder_, input.name, shape, input.dtype);
  if (dim != dims.end()) {
    if (!lengths_.contains(dim->name)) {
      const Val lengths = ops::input(builder_, dim->input(), {extents_.batch}, DType::i32);
      lengths_[dim->name] = nn::add_lengths(lengths, dim->name, dim->buckets.back());
    }
    nn::mark(value, Ragged{1, lengths_.at(dim->name)});
  }
  enter_names(input.where);
  identify(fmt::format("{}: input {} with samples of shape {}{}", input.name,
                       to_string(input.dtype), to_string(input.sample_shape),
                       dim == dims.end() ? "" : ", ragged in " + dim->name));
  return value;
}

// Its weights are settings of the training, and no part of the model's identity.
void Assembler::add_total_loss() {
  const TrainSettings& train = deck_.train;
  std::vector<Val> terms;
  Attrs weights;
  for (const LossTerm& term : train.terms) {
    weights.set(std::to_string(terms.size()), term.weight);
    terms.push_back(builder_.val(scalar_named(model_.graph, term.name, term.where, "a loss")));
  }
  if (values_.contains(train.loss)) {
    throw InputError(values_.at(train.loss).where,
                     "the name 'loss' is that of the sum in train.loss");
  }
  add_implied({"weighted_sum", weighted_sum}, train.loss, terms, weights, train.terms[0].where,
              "train.loss");
}

void Assembler::enter_names(const std::string& where) {
  for (const std::vector<NamedValue>& names = model_.graph.names; entered_ < names.size();) {
    const NamedValue& named = names[entered_++];
    define(named.name, named.value, where);
    first_names_.emplace(named.value, named.name);
  }
}

void Assembler::define(const std::string& name, ValueId value, const std::string& where) {
  check_unused(name, where);
  values_[name] = {value, where};
}

void Assembler::check_unused(const std::string& name, const std::string& where) const {
  if (const auto found = values_.find(name); found != values_.end()) {
    throw InputError(
        where, fmt::format("the name '{}' is already taken, at {}", name, found->second.where));
  }
}

void Assembler::count_item(const Position& at) {
  if (++items_ > kMaxItems) {
    fail(at, fmt::format("the model has more than {} layers and blocks", kMaxItems));
  }
  constexpr int kMaxNodes = 100'000;
  if (length(model_.graph.nodes) > kMaxNodes) {
    fail(at, fmt::format("the model's layers make more than {} operations", kMaxNodes));
  }
}

void Assembler::identify(const std::string& line) {
  if (!repeating_) model_.identity.push_back(line);
}

Val Assembler::look_up(const Tree& mention, const Frame& frame, const std::string& owner) {
  const std::string name = frame.scope.text(mention, "an input of " + owner);
  const Graph& graph = model_.graph;
  for (const Frame* f = &frame; f != nullptr; f = f->outer) {
    if (const auto found = values_.find(f->prefix + name); found != values_.end()) {
      if (is_within(graph, builder_.context.region, graph.producer(found->second.value).region))
        return builder_.val(found->second.value);
      fail(mention.at, fmt::format("{} reads '{}' from outside its 'if' or 'while'; make that an "
                                   "output of its block",
                                   owner, name));
    }
    if (const Val argument = argument_named(*f, name, f == &frame)) return argument;
  }
  fail(mention.at, fmt::format("{} reads '{}', but no earlier value has that name{}", owner, name,
                               suggestion(name, visible_names(graph, frame))));
}

Val Assembler::add_list(const Tree& list, const Frame& frame) {
  Val previous = frame.arguments.empty() ? Val{} : frame.arguments[0];
  std::map<std::string, int> unnamed;
  for (const Tree& tree : list.items) {
    count_item(tree.at);
    const Tree& kind_tree = kind_of(tree);
    const std::string kind = frame.scope.text(kind_tree, fmt::format("'{}'", kind_tree.key));
    const Tree* given = tree.find("name");
    if (given != nullptr && given->is_null()) given = nullptr;
    const std::string name = given != nullptr ? frame.scope.text(*given, "'name'")
                                              : fmt::format("{}_{}", kind, unnamed[kind]++);
    const Position& name_at = given != nullptr ? given->at : tree.at;
    if (frame.block != nullptr &&
        (name == "input" || std::ranges::count(frame.block->inputs, name, &Tree::text) > 0)) {
      fail(name_at, fmt::format("in a block, the name '{}' is taken by its argument", name));
    }
    const bool is_layer = kind_tree.key == "op" && control_fields(kind) == nullptr;
    const nn::LayerDef* def = is_layer ? &find_layer(kind, kind_tree.at, ops_) : nullptr;
    check_name(name, name_at);
    check_unused(frame.prefix + name, name_at.str());
    const Item item{tree, frame, name, previous};
    if (is_layer) {
      previous = add_layer(item, *def);
    } else if (kind_tree.key == "block") {
      previous = add_block(item);
    } else {
      previous = kind == "if" ? add_if(item) : add_while(item);
    }
  }
  return previous;
}

std::string Assembler::add_operands(const nn::LayerDef& def, const Record& record, Val previous,
                                    const Frame& frame, const std::string& owner,
                                    nn::LayerCall& call) {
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

Attrs Assembler::defining_attrs(const Record& record, const nn::LayerCall& call) const {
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

Val Assembler::add_layer(const Item& item, const nn::LayerDef& def) {
  const Frame& frame = item.frame;
  const std::string name = item.name();
  const std::string owner = fmt::format("layer '{}' ({})", name, def.op);
  // State is shared by the programs of all batch sizes.
  const std::optional<Index> batch =
      def.op == "param" ? std::nullopt : std::optional(extents_.batch);
  const Record record(item.tree, layer_fields(def), frame.scope, owner, batch);
  builder_.context.layer = length(model_.graph.layers);
  model_.graph.layers.push_back({name, def.op, {}, item.where()});

  nn::LayerCall call{builder_, mode_, name};
  call.attrs = static_cast<const Attrs&>(record);
  call.shared_name = item.shared_name();
  if (call.shared_name != name) call.shared = &loop_parameters_;
  const std::string operands = add_operands(def, record, item.previous, frame, owner, call);
  if (const Tree* init = record.given("init")) {
    call.init = read_init(*init, frame.scope, record.what("init"));
  }
  if (const Tree* to = record.given("to")) call.pin = read_pin(*to, frame.scope, record.what("to"));
  if (const Tree* tie = record.given("tie")) {
    call.tied = look_up(*tie, frame, owner);
    const Node& node = model_.graph.producer(call.tied.id);
    if (!is_state(node) || ops::state_kind(node) != ops::StateKind::parameter) {
      record.refuse("tie", "must name a parameter, such as 'embed.weight'");
    }
    if (call.init) record.refuse("init", "has no effect, since the weight is tied to another");
  }
  if (const Tree* of = record.given("of")) call.of = look_up(*of, frame, owner);

  const Val output = finish_layer(def, call, owner);
  // From here on, this round knows the layer's parameters too.
  for (auto entry = loop_parameters_.lower_bound(call.shared_name + ".");
       call.shared != nullptr && entry != loop_parameters_.end() &&
       entry->first.starts_with(call.shared_name + ".");
       ++entry) {
    if (contains(model_.graph.layers.back().inputs, entry->second.id))
      define(name + entry->first.substr(call.shared_name.size()), entry->second.id, item.where());
  }
  if (def.op == "reshard") {
    first_names_[output.id] = first_names_.at(call.operands[0].id);
  } else {
    const std::string attrs = to_string(defining_attrs(record, call));
    identify(
        fmt::format("{}: {}({}){}{}", name, def.op, operands, attrs.empty() ? "" : " ", attrs));
  }
  return output;
}

Val Assembler::add_implied(const nn::LayerDef& def, const std::string& name,
                           const std::vector<Val>& operands, const Attrs& attrs,
                           const std::string& where, const std::string& owner) {
  builder_.context.layer = length(model_.graph.layers);
  Layer& layer = model_.graph.layers.emplace_back(Layer{name, def.op, {}, where});
  for (const Val operand : operands) layer.inputs.push_back(operand.id);
  nn::LayerCall call{builder_, mode_, name, operands, attrs};
  return finish_layer(def, call, owner);
}

Val Assembler::finish_layer(const nn::LayerDef& def, nn::LayerCall& call,
                            const std::string& owner) {
  const std::string where = model_.graph.layers.back().where;
  Val output;
  try {
    output = nn::build_layer(def, call);
  } catch (const InputError& error) {
    throw InputError(where, fmt::format("{}: {}", owner, error.what()));
  }
  enter_names(where);
  model_.index_uses.insert(model_.index_uses.end(), call.index_uses.begin(), call.index_uses.end());
  first_names_[output.id] = call.name;
  return output;
}

Model assemble(const Deck& deck, const Extents& extents, bool training, const OpTable& ops) {
  return Assembler(deck, extents, training, ops).run();
}

Form layer_form(const OpTable& ops) {
  using namespace form;
  Form init(Form::Kind::either);
  for (nn::Field& field : init_fields())
    init.parts.push_back(record({std::move(field).required()}));
  Named inside{{"in", one_or_list(word())},
               {"op", word()},
               {"name", word()},
               {"init", init},
               {"to", pin_form()}};
  Named control = inside;
  control.emplace_back("with", map_of(word()));
  for (const char* key : {"condition", "then", "else", "body"}) control.emplace_back(key, word());

  Named records;
  for (const char* op : kControlOps) records.emplace_back(op, record(*control_fields(op), control));
  for (const nn::LayerDef* def : all_layers(ops)) {
    const Form operand = def->takes_numbers ? either({word(), nn::field::number("")}) : word();
    const Form list = list_of(operand, def->min_operands, def->max_operands);
    inside[0].second = def->min_operands == 1 ? either({operand, list}) : list;
    nn::Fields fields = layer_fields(*def);
    std::ranges::find(fields, "in", &nn::Field::key)->needed = def->min_operands > 1;
    records.emplace_back(def->op, record(fields, inside));
  }
  return variants("op", records);
}

}  // namespace weft::deck
