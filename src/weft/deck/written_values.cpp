#include <algorithm>
#include <set>

#include "weft/deck/deck.hpp"
#include "weft/deck/model.hpp"
#include "weft/deck/sections.hpp"

namespace weft {
namespace {

using deck::Tree;

void blank_paths(Tree& root, const Deck& deck) {
  for (const deck::PathValue& path : deck::input_paths(root, deck)) path.value->text = "a file";
  if (Tree* output = root.find("output"))
    std::erase_if(output->items, [](const Tree& item) { return item.key == "dir"; });
}

// Variables may use each other.
void drop_unused_variables(Tree& root) {
  const Tree* given = root.find("vars");
  if (given == nullptr) return;
  std::vector<Tree> left = given->items;
  root.find("vars")->items.clear();
  std::set<std::string> used;
  deck::collect_variables(root, used);
  const auto is_used = [&](const Tree& variable) { return used.contains(variable.key); };
  for (auto next = std::ranges::find_if(left, is_used); next != left.end();
       next = std::ranges::find_if(left, is_used)) {
    deck::collect_variables(*next, used);
    root.find("vars")->items.push_back(std::move(*next));
    left.erase(next);
  }
}

// The order of a map's keys is kept, since that of inputs, axes and patterns has a meaning.
void add_lines(const Tree& tree, const std::string& path, std::vector<std::string>& lines) {
  for (std::size_t i = 0; i < tree.items.size(); ++i) {
    const Tree& item = tree.items[i];
    const std::string name = path + "." + (tree.is_map() ? item.key : std::to_string(i));
    if (item.is_scalar()) {
      lines.push_back(name + ": " + item.text);
    } else if (!item.is_null() && item.items.empty()) {
      lines.push_back(name + ": empty");
    }
    add_lines(item, name, lines);
  }
}

}  // namespace

std::vector<std::string> written_values(const Deck& deck) {
  Tree root = deck.model->root;
  blank_paths(root, deck);
  drop_unused_variables(root);
  std::vector<std::string> lines;
  for (const Tree& section : root.items) add_lines(section, section.key, lines);
  return lines;
}

}  // namespace weft
