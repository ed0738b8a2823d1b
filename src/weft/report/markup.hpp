#pragma once

#include <string>
#include <string_view>
#include <vector>

// Pieces of a self-contained HTML page, which has no script and loads nothing.
namespace weft::markup {

// Text from a deck must go through this.
std::string escape(std::string_view text);

// One of eight that are told apart in light and dark themes, in turn.
const char* colour(int index);

// A square of colour and its label.
std::string key(const char* colour, std::string_view label);

// An SVG rectangle that shows `tip` under the pointer.
std::string box(double x, double y, double width, double height, std::string_view fill,
                std::string_view tip = {});
// SVG text; `anchor` is start, middle or end.
std::string label(double x, double y, std::string_view text, const char* anchor = "start",
                  const char* style = "");
// It shrinks to the page's width if need be.
std::string figure(double width, double height, std::string_view content,
                   std::string_view description);

struct Part {
  const char* colour = "";
  double share = 0;  // of the longest bar
  std::string tip;
};
std::string bar(const std::vector<Part>& parts, const char* description, double longest = 170);

// Both arguments are HTML: the cells of the first row, and the other rows.
std::string table(std::string_view heads, std::string_view rows);

std::string page(std::string_view title, std::string_view body);

}  // namespace weft::markup
