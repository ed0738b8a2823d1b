#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>

#include "weft/base/names.hpp"
#include "weft/base/shape.hpp"
#include "weft/deck/tree.hpp"

namespace weft::deck {
namespace {

// Maps for which a bare value may stand, and the key that it belongs to.
constexpr std::array<std::pair<std::string_view, const char*>, 5> kShortForms{{
    {"train.init", "file"},
    {"train.optimizer", "kind"},
    {"train.schedule", "kind"},
    {"output.keep_best", "metric"},
    {"parallel.zero", "stage"},
}};

bool begins_with_parts(std::string_view path, std::string_view name) {
  return path.starts_with(name) && (path.size() == name.size() || path[name.size()] == '.');
}

// The key with which `rest` starts, in the map at `path`. Patterns have dots of their own.
std::string_view next_key(std::string_view path, std::string_view rest) {
  const auto without = [&](std::initializer_list<std::string_view> endings) {
    for (const std::string_view ending : endings) {
      if (rest.ends_with(ending)) return rest.substr(0, rest.size() - ending.size());
    }
    return rest;
  };
  if (path == "train.params") return without({".lr_scale", ".weight_decay", ".frozen"});
  if (path == "parallel.shard") return without({".mesh", ".layout"});
  if (path == "parallel.operands" || path == "parallel.place") return rest;
  return rest.substr(0, rest.find('.'));
}

// As the model names them, or empty for items that are not layers.
std::vector<std::string> item_names(const Tree& list) {
  std::vector<std::string> names(list.items.size());
  std::map<std::string, int> counts;
  for (int i = 0; i < length(names); ++i) {
    const Tree& item = list.items[i];
    const Tree* kind = item.find(item.find("op") != nullptr ? "op" : "block");
    if (const Tree* name = item.find("name")) {
      names[i] = name->text;
    } else if (kind != nullptr) {
      names[i] = fmt::format("{}_{}", kind->text, counts[kind->text]++);
    }
  }
  return names;
}

class Override {
 public:
  Override(std::string_view path, Tree value) : path_(path), value_(std::move(value)) {}

  // `tree` is at the first `used` characters of the path, which include the dot after it.
  void apply(Tree& tree, std::size_t used) {
    const std::string_view here = path_.substr(0, used == 0 ? 0 : used - 1);
    const std::string_view rest = path_.substr(used);
    if (!tree.is_list() && !tree.is_map()) make_map(tree, here);
    const std::size_t old_size = tree.items.size();
    const auto [index, part] =
        tree.is_list() ? list_item(tree, here, rest) : map_item(tree, here, rest);
    Tree& item = tree.items[index];
    if (part < rest.size()) {
      apply(item, used + part + 1);
    } else if (value_.is_null() && tree.items.size() == old_size) {
      tree.items.erase(tree.items.begin() + index);
    } else {
      // A null for a key that was absent stays, so that a mistyped key is still reported.
      value_.key = item.key;
      value_.key_at = item.key_at;
      item = value_;
    }
  }

 private:
  // The index of an item, and how many characters of the path name it.
  using Step = std::pair<int, std::size_t>;

  void make_map(Tree& tree, std::string_view here) const {
    const auto* form = std::find_if(kShortForms.begin(), kShortForms.end(),
                                    [&](const auto& entry) { return entry.first == here; });
    if (tree.is_scalar() && form != kShortForms.end()) {
      tree.set(form->second, Tree::scalar(tree.text, tree.at));
    } else if (tree.is_scalar() && (here != "parallel" || tree.text != "auto")) {
      fail(value_.at, fmt::format("{} is {}, which has no keys", here, tree.describe()));
    }
    tree.kind = Tree::Kind::map;
    tree.text.clear();
  }

  Step map_item(Tree& map, std::string_view here, std::string_view rest) const {
    const std::string key(next_key(here, rest));
    if (map.find(key) == nullptr) map.set(key, Tree::of(Tree::Kind::null, value_.at));
    return {static_cast<int>(map.find(key) - map.items.data()), key.size()};
  }

  Step list_item(Tree& list, std::string_view here, std::string_view rest) const {
    const std::string_view part = rest.substr(0, rest.find('.'));
    const int size = length(list.items);
    int index = size;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), index);
    if (part == "+" || (error == std::errc{} && end == part.data() + part.size())) {
      if (index < -size || index > size) {
        fail(value_.at, fmt::format("{} has {} items, so it has no item {}", here, size, index));
      }
      if (index == size) list.items.push_back(Tree::of(Tree::Kind::null, value_.at));
      return {index < 0 ? index + size : index, part.size()};
    }
    const std::vector<std::string> names = item_names(list);
    Step longest{0, 0};
    for (int i = 0; i < size; ++i) {
      if (names[i].size() > longest.second && begins_with_parts(rest, names[i])) {
        longest = {i, names[i].size()};
      }
    }
    if (longest.second == 0) {
      fail(value_.at,
           fmt::format("{} has no item named '{}'{}", here, part, suggestion(part, names)));
    }
    return longest;
  }

  std::string_view path_;
  Tree value_;
};

}  // namespace

void apply_override(Tree& root, const std::string& assignment) {
  const auto source =
      std::make_shared<const Source>(Source{fmt::format("override '{}'", assignment), "", true});
  const std::size_t equals = assignment.find('=');
  const std::string path = assignment.substr(0, equals);
  if (equals == std::string::npos || ("." + path + ".").find("..") != std::string::npos) {
    fail({source}, "expected key.path=value");
  }
  if (std::count(path.begin(), path.end(), '.') > kMaxDepth) {
    fail({source}, fmt::format("values are nested more than {} deep", kMaxDepth));
  }
  Tree value = parse_yaml(assignment.substr(equals + 1), source);
  if (value.is_null() && assignment.find_first_not_of(' ', equals + 1) == std::string::npos) {
    fail({source}, "the value is missing; write null to remove a key");
  }
  Override(path, std::move(value)).apply(root, 0);
}

}  // namespace weft::deck
