#include "weft/deck/tree.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <utility>

#include "weft/base/error.hpp"
#include "weft/base/text.hpp"

namespace weft::deck {
namespace {

bool is_plain(const std::string& text) {
  constexpr std::string_view kInside = " *+-()";
  constexpr std::string_view kAnywhere = "_./$";
  const auto ordinary = [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) ||
           kAnywhere.find(c) != std::string_view::npos;
  };
  if (text.empty() || text == "null" || text == "Null" || text == "NULL") return false;
  const bool negative = text.size() > 1 && text[0] == '-' && ordinary(text[1]);
  return (ordinary(text[0]) || negative) && text.back() != ' ' && !text.starts_with("...") &&
         std::all_of(text.begin(), text.end(),
                     [&](char c) { return ordinary(c) || kInside.find(c) != std::string::npos; });
}

std::string quote(const std::string& text) {
  if (is_plain(text)) return text;
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    const auto byte = static_cast<unsigned char>(c);
    out += byte < 0x20 ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return out + '"';
}

std::string one_line(const Tree& tree) {
  if (tree.is_null()) return "null";
  if (tree.is_scalar()) return quote(tree.text);
  std::string out;
  for (const Tree& item : tree.items) {
    if (tree.is_map() && item.is_null()) continue;
    if (!out.empty()) out += ", ";
    if (tree.is_map()) out += quote(item.key) + ": ";
    out += one_line(item);
  }
  return tree.is_map() ? "{" + out + "}" : "[" + out + "]";
}

void write_items(const Tree& tree, std::size_t indent, std::string& out) {
  constexpr std::size_t kWidth = 80;
  for (const Tree& item : tree.items) {
    if (tree.is_map() && item.is_null()) continue;
    const std::string line = one_line(item);
    const bool filled = !item.is_scalar() && line.size() > 2;
    const bool of_maps = !item.items.empty() && item.items[0].is_map();
    const bool spread = tree.is_map() && filled && (indent == 0 || of_maps || line.size() > kWidth);
    out.append(indent, ' ').append(tree.is_map() ? quote(item.key) + ":" : "-");
    out += spread ? "\n" : " " + line + "\n";
    if (spread) write_items(item, indent + 2, out);
  }
}

}  // namespace

std::string Position::str() const {
  if (!source) return "";
  return source->is_override ? source->name : fmt::format("{}:{}:{}", source->name, line, column);
}

void fail(const Position& at, const std::string& message) { throw InputError(at.str(), message); }

Tree Tree::of(Kind kind, const Position& at) {
  Tree tree;
  tree.kind = kind;
  tree.at = at;
  tree.key_at = at;
  return tree;
}

Tree Tree::scalar(std::string text, const Position& at) {
  Tree tree = of(Kind::scalar, at);
  tree.text = std::move(text);
  return tree;
}

const Tree* Tree::find(std::string_view name) const {
  const auto found =
      std::find_if(items.begin(), items.end(), [&](const Tree& item) { return item.key == name; });
  return is_map() && found != items.end() ? &*found : nullptr;
}

Tree* Tree::find(std::string_view name) {
  return const_cast<Tree*>(std::as_const(*this).find(name));
}

Tree& Tree::set(const std::string& name, Tree value) {
  value.key = name;
  Tree* old = find(value.key);
  return (old != nullptr ? *old : items.emplace_back()) = std::move(value);
}

std::vector<std::string> Tree::keys() const {
  std::vector<std::string> names(items.size());
  std::transform(items.begin(), items.end(), names.begin(), [](const Tree& t) { return t.key; });
  return names;
}

std::string Tree::describe() const {
  if (is_null()) return "nothing";
  if (is_list()) return items.empty() ? "an empty list" : "a list";
  if (is_map()) return items.empty() ? "an empty map" : "a map";
  return excerpt(text);
}

// Reads one byte past the limit at most, which is enough for the parser to refuse it.
std::string read_text(const std::string& file, const std::string& what) {
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored)) {
    throw InputError(file, "this is a directory, not a " + what);
  }
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMaxDeckBytes + 1, '\0');
  if (stream) stream.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!stream && !stream.eof()) {
    throw InputError(file,
                     "cannot read the " + what + ": " + std::generic_category().message(errno));
  }
  text.resize(stream.gcount());
  return text;
}

std::string write_yaml(const Tree& root) {
  std::string out;
  write_items(root, 0, out);
  return out;
}

}  // namespace weft::deck
