// The one file that uses yaml-cpp. It takes the parser's events, not its nodes, which have already
// lost duplicate keys and later documents and may be cyclic.
#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>

#include "weft/base/shape.hpp"
#include "weft/base/text.hpp"
#include "weft/deck/tree.hpp"

namespace weft::deck {
namespace {

constexpr std::size_t kMaxValues = 200'000;
constexpr std::size_t kMaxKeys = 10'000;  // of one map, which is searched in order
constexpr std::size_t kMaxTextBytes = 8 * kMaxDeckBytes;

// YAML takes a no-break space for a letter. In the indentation, or after a list's dash or a key's
// colon, that gives an error which looks like nonsense.
void check_spaces(std::string_view text, Position at) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    const std::string_view bare = line.substr(0, line.find_first_of("#\"'"));
    for (std::size_t i = bare.find(kNoBreakSpace); i != std::string_view::npos;
         i = bare.find(kNoBreakSpace, i + 1)) {
      if (bare.substr(0, i).find_last_not_of(" -") != std::string_view::npos && bare[i - 1] != ':')
        continue;
      fail({at.source, at.line, static_cast<int>(i) + 1},
           "this is a no-break space, as in text copied from a web page; type a plain one");
    }
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    ++at.line;
  }
}

// Gives UTF-8 in which every line ends with a line feed.
std::string normalize(const std::string& bytes, Position at) {
  if (bytes.size() > kMaxDeckBytes) fail(at, "a deck may be at most 1 MiB");
  const Decoded decoded = decode_text(bytes);
  if (!decoded.whole) fail(at, "this UTF-16 text is cut short or damaged");
  const std::string text = decoded.text + "\n";
  std::string out;
  bool in_indent = true;
  int tab_column = 0;
  int brackets = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    const char c = text[i] == '\r' ? '\n' : text[i];
    if (static_cast<unsigned char>(c) < 0x20 && c != '\n' && c != '\t') {
      fail(at, fmt::format("control character {:#04x}; is this a text file?", static_cast<int>(c)));
    }
    if (in_indent && c == '\t' && tab_column == 0) tab_column = at.column;
    if (in_indent && c != ' ' && c != '\t') {
      if (tab_column > 0 && c != '#' && c != '\n') {
        fail({at.source, at.line, tab_column}, "this line is indented with a tab; use spaces");
      }
      in_indent = false;
    }
    // yaml-cpp holds back all the tokens of open brackets before its first event. Comments and
    // quotes may have unpaired ones, so this count only stops what is far beyond the limit.
    brackets += c == '[' || c == '{' ? 1 : 0;
    brackets -= (c == ']' || c == '}') && brackets > 0 ? 1 : 0;
    if (brackets > kMaxDepth * kMaxDepth) {
      fail(at, fmt::format("values are nested more than {} deep", kMaxDepth));
    }
    out += c;
    ++at.column;
    if (c == '\n') {
      at = {at.source, at.line + 1, 1};
      in_indent = true;
      tab_column = 0;
    }
  }
  return out;
}

class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(std::string_view text, std::shared_ptr<const Source> source)
      : text_(text), source_(std::move(source)), root_(Tree::of(Tree::Kind::null, {source_})) {}

  Tree take() { return std::move(root_); }

  Position position(const YAML::Mark& mark) const {
    return {source_, std::max(mark.line, 0) + 1, std::max(mark.column, 0) + 1};
  }

  // Explains yaml-cpp's error where the likely cause is known.
  [[noreturn]] void report(const YAML::Exception& error) const {
    if (error.msg == YAML::ErrorMsg::UNKNOWN_ANCHOR || error.msg == YAML::ErrorMsg::CHAR_IN_ALIAS ||
        error.msg == YAML::ErrorMsg::ALIAS_NOT_FOUND) {
      fail(position(error.mark),
           "no anchor has this name; a pattern that starts with '*' needs quotes");
    }
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
      fail(position(error.mark), "a quote before this point is not closed");
    }
    const bool unclosed = error.msg == YAML::ErrorMsg::END_OF_MAP_FLOW ||
                          error.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW;
    if (unclosed && !open_.empty()) {
      const Tree& tree = open_.back().tree;
      fail(tree.at, fmt::format("this '{}' is not closed, or a comma is missing after it",
                                tree.is_map() ? '{' : '['));
    }
    fail(position(error.mark),
         fmt::format("invalid YAML ({}); check the indentation here and the brackets before it",
                     error.msg));
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (!std::exchange(started_, true)) return;
    fail(position(mark), from(mark).starts_with("---")
                             ? "a second YAML document starts here; a deck has only one"
                             : "this is outside the YAML document; is the first line indented "
                               "too far, or is there a stray '...' or bracket?");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    spend({1, 0, 0}, mark);
    finish(Tree::of(Tree::Kind::null, position(mark)), anchor, mark);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) fail(position(mark), "this alias is inside its own anchor");
    spend(measure(found->second), mark);
    finish(found->second, YAML::NullAnchor, mark);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    check_tag(mark, tag);
    if (tag == "!") check_quotes(mark);
    // A comment may be in any encoding, but names go into JSON and HDF5 files.
    if (invalid_utf8(value)) {
      fail(position(mark), excerpt(value) + " is not UTF-8; save the deck in that encoding");
    }
    spend({1, value.size(), 0}, mark);
    finish(Tree::scalar(value, position(mark)), anchor, mark);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Tree::Kind::list, mark, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Tree::Kind::map, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Cost {
    std::size_t values = 0;
    std::size_t bytes = 0;
    int depth = 0;
  };

  // A list or a map whose end has not come yet.
  struct Open {
    Tree tree;
    YAML::anchor_t anchor = YAML::NullAnchor;
    YAML::Mark mark;
    Tree key{};                          // a scalar while its value is awaited
    std::map<std::string, int> lines{};  // of the keys so far
  };

  static Cost measure(const Tree& tree) {
    Cost cost{1, tree.text.size() + tree.key.size(), 0};
    for (const Tree& item : tree.items) {
      const Cost inner = measure(item);
      cost = {cost.values + inner.values, cost.bytes + inner.bytes,
              std::max(cost.depth, inner.depth + 1)};
    }
    return cost;
  }

  void spend(const Cost& cost, const YAML::Mark& mark) {
    values_ += cost.values;
    bytes_ += cost.bytes;
    if (length(open_) + cost.depth > kMaxDepth) {
      fail(position(mark), fmt::format("values are nested more than {} deep", kMaxDepth));
    }
    if (values_ > kMaxValues || bytes_ > kMaxTextBytes) {
      fail(position(mark),
           fmt::format(
               "with its aliases expanded, the deck has more than {} values or 8 MiB of text",
               kMaxValues));
    }
  }

  std::string_view from(const YAML::Mark& mark) const {
    return text_.substr(std::min<std::size_t>(std::max(mark.pos, 0), text_.size()));
  }

  void check_tag(const YAML::Mark& mark, const std::string& tag) const {
    if (!tag.empty() && tag != "?" && tag != "!") {
      fail(position(mark), fmt::format("a deck takes no YAML tags, but this has '{}'", tag));
    }
  }

  // yaml-cpp lets an open quote swallow the lines up to the next quote or the end of the file.
  void check_quotes(const YAML::Mark& mark) const {
    std::string_view rest = from(mark);
    if (rest.starts_with('&')) rest.remove_prefix(rest.find_first_of("\"'|>\n"));
    if (!rest.starts_with('"') && !rest.starts_with('\'')) return;
    for (std::size_t i = 1; i < rest.size() && rest[i] != '\n'; ++i) {
      const bool escape = rest[0] == '"' ? rest[i] == '\\' : rest.substr(i, 2) == "''";
      if (!escape && rest[i] == rest[0]) return;
      i += escape ? 1 : 0;
    }
    fail(position(mark), "this quote is not closed on its line");
  }

  void open(Tree::Kind kind, const YAML::Mark& mark, const std::string& tag,
            YAML::anchor_t anchor) {
    check_tag(mark, tag);
    spend({1, 0, 1}, mark);
    open_.push_back({Tree::of(kind, position(mark)), anchor, mark});
  }

  void close() {
    Open closed = std::move(open_.back());
    open_.pop_back();
    if (closed.lines.contains("<<")) merge(closed);
    if (closed.lines.size() > kMaxKeys) {
      fail(closed.tree.at, fmt::format("this map has more than {} keys", kMaxKeys));
    }
    finish(std::move(closed.tree), closed.anchor, closed.mark);
  }

  // A map's own keys beat merged ones, and of those the first. They take the place of `<<`, since
  // the order of patterns matters.
  static void merge(Open& map) {
    for (Tree& item : std::exchange(map.tree.items, {})) {
      if (item.key != "<<") {
        map.tree.items.push_back(std::move(item));
        continue;
      }
      for (const Tree& donor : item.is_list() ? item.items : std::vector<Tree>{item}) {
        if (!donor.is_map()) fail(item.key_at, "'<<' takes a map or a list of maps");
        for (const Tree& entry : donor.items) {
          if (map.lines.emplace(entry.key, 0).second) map.tree.items.push_back(entry);
        }
      }
    }
  }

  void finish(Tree value, YAML::anchor_t anchor, const YAML::Mark& mark) {
    if (anchor != YAML::NullAnchor) {
      spend(measure(value), mark);
      anchors_[anchor] = value;
    }
    if (open_.empty()) {
      root_ = std::move(value);
      return;
    }
    Open& parent = open_.back();
    if (parent.tree.is_map() && parent.key.is_null()) {
      if (!value.is_scalar()) fail(value.at, "expected a key, but got " + value.describe());
      const auto [first, fresh] = parent.lines.emplace(value.text, value.at.line);
      if (!fresh) {
        fail(value.at, fmt::format("key '{}' is given twice; the first is on line {}", value.text,
                                   first->second));
      }
      parent.key = std::move(value);
      return;
    }
    if (parent.tree.is_map()) {
      value.key = parent.key.text;
      value.key_at = parent.key.at;
      // yaml-cpp places a missing value at the next token.
      if (value.is_null()) value.at = value.key_at;
      parent.key = {};
    }
    parent.tree.items.push_back(std::move(value));
  }

  std::string_view text_;
  std::shared_ptr<const Source> source_;
  Tree root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Tree> anchors_;
  std::size_t values_ = 0;
  std::size_t bytes_ = 0;
  bool started_ = false;
};

}  // namespace

Tree parse_yaml(const std::string& bytes, const std::shared_ptr<const Source>& source) {
  const std::string text = normalize(bytes, {source});
  check_spaces(text, {source});
  std::istringstream stream(text);
  TreeBuilder builder(text, source);
  try {
    YAML::Parser parser(stream);
    // The builder refuses a second document.
    if (parser.HandleNextDocument(builder)) parser.HandleNextDocument(builder);
  } catch (const YAML::Exception& error) {
    builder.report(error);
  }
  return builder.take();
}

}  // namespace weft::deck
