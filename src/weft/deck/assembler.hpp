#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "weft/deck/model.hpp"
#include "weft/deck/record.hpp"

// Builds a deck's model: its layers in model.cpp, its blocks in blocks.cpp, and `if` and `while` in
// control_flow.cpp. Private to this folder.

namespace weft::deck {

constexpr int kMaxItems = 20'000;

// An entry of `blocks`.
struct Block {
  std::string name;
  const Tree* layers = nullptr;
  std::span<const Tree> inputs;   // their names; none for `input`, `input.1` and so on
  std::span<const Tree> outputs;  // none for the last layer
};

// The model, or one copy of a block.
struct Frame {
  const Frame* outer;
  const Scope& scope;
  std::string prefix;         // "h.0."
  std::string shared_prefix;  // of parameters; it lacks the rounds of the loops around it
  const Block* block = nullptr;
  std::vector<Val> arguments;
};

// An entry of a list of layers.
struct Item {
  const Tree& tree;
  const Frame& frame;
  std::string local_name;
  Val previous;

  std::string name() const { return frame.prefix + local_name; }
  std::string shared_name() const { return frame.shared_prefix + local_name; }
  std::string where() const { return tree.at.str(); }
};

// The keys of an item whose `op` or `block` is `kind`. Throws InputError for an unknown op.
nn::Fields item_fields(const Tree& kind, const OpTable& ops);
const nn::Fields& block_fields();
// Null unless the op is `if` or `while`.
const nn::Fields* control_fields(const std::string& op);

// The item's `op` or `block`.
const Tree& kind_of(const Tree& item);
void check_list(const Tree& list, const std::string& what);

class Assembler {
 public:
  Assembler(const Deck& deck, const Extents& extents, bool training, const OpTable& ops);
  Model run() &&;

 private:
  struct Definition {
    ValueId value = kNone;
    std::string where;
  };

  // A region that is being built.
  struct Condition {
    Val region;
    Val holds;  // [] or [batch]
  };

  // ---- Names and layers
  Val add_input(const InputSpec& input);
  void add_total_loss();
  // Makes the graph's newest names known to later layers.
  void enter_names(const std::string& where);
  void define(const std::string& name, ValueId value, const std::string& where);
  void check_unused(const std::string& name, const std::string& where) const;
  void count_item(const Position& at);
  Val look_up(const Tree& mention, const Frame& frame, const std::string& owner);
  // Returns the output of the last item.
  Val add_list(const Tree& list, const Frame& frame);
  // Fills in the call's operands, and describes them for the model's identity.
  std::string add_operands(const nn::LayerDef& def, const Record& record, Val previous,
                           const Frame& frame, const std::string& owner, nn::LayerCall& call);
  // The attributes, in a form that does not depend on the batch.
  Attrs defining_attrs(const Record& record, const nn::LayerCall& call) const;
  Val add_layer(const Item& item, const nn::LayerDef& def);
  // A layer that the deck implies.
  Val add_implied(const nn::LayerDef& def, const std::string& name,
                  const std::vector<Val>& operands, const Attrs& attrs, const std::string& where,
                  const std::string& owner);
  Val finish_layer(const nn::LayerDef& def, nn::LayerCall& call, const std::string& owner);
  void identify(const std::string& line);

  // ---- Blocks
  // Covers the blocks that the model does not use, as far as that is possible without variables.
  void check_blocks() const;
  Block find_block(const Tree& mention, const Frame& frame) const;
  void check_used(const Record& use, const std::vector<Block>& blocks,
                  const std::string& owner) const;
  std::vector<Val> arguments_of(const Item& item, const Record& use, const std::string& owner);
  // Builds one copy, and returns its outputs.
  std::vector<Val> add_copy(const Frame& frame, const Item& item);
  // The first is `name`, and each is also `<name>.<its name in the block>`.
  void name_outputs(const Block& block, const std::vector<Val>& outputs, const std::string& name,
                    const Scope& scope, const std::string& where);
  Val add_block(const Item& item);

  // ---- Control flow
  Condition add_condition(const std::string& name, Val holds, const Attrs& attrs, const Item& item,
                          const std::string& owner);
  std::string described(const std::vector<Val>& values) const;  // for the identity
  Val add_if(const Item& item);
  Val add_while(const Item& item);

  const Deck& deck_;
  const OpTable& ops_;
  const Tree& root_;
  Extents extents_;
  nn::Mode mode_;
  Model model_;
  Builder builder_;
  std::unordered_map<std::string, Definition> values_;
  // What the identity calls each value. It sees through `reshard` layers and block outputs.
  std::unordered_map<ValueId, std::string> first_names_;
  std::map<std::string, int> lengths_;          // of each ragged dim, in the graph's
  std::map<std::string, Val> loop_parameters_;  // by name
  Val samples_;              // the innermost condition that is one for each sample
  bool repeating_ = false;   // in a later round of a loop
  std::size_t entered_ = 0;  // of the graph's names
  int items_ = 0;
};

}  // namespace weft::deck
