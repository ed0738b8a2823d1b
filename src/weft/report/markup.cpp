#include "weft/report/markup.hpp"

#include <fmt/core.h>

#include <array>

namespace weft::markup {
namespace {

constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --ink: #1d232b; --faint: #66707c; --line: #d9dee4; --paper: #fff; --well: #f3f5f7 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ec; --faint: #98a2ad; --line: #39424c; --paper: #14181d; --well: #1e242b }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 1000px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; margin-bottom: .2em }
h2 { font-size: 1.15em; margin: 1.8em 0 .4em }
h3 { font-size: 1em; margin: 1.4em 0 .3em }
h1, h3, figcaption, .note { overflow-wrap: anywhere }
p { margin: .3em 0 }
.note { border-left: 3px solid #d9802b; padding-left: .6em }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); gap: 0 20px }
figure { margin: .8em 0 0 }
.faint { color: var(--faint) }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100% }
th { text-align: left; color: var(--faint); font-weight: 500 }
th, td { padding: .3em .8em .3em 0; border-bottom: 1px solid var(--line); vertical-align: middle }
td.number { white-space: nowrap; font-variant-numeric: tabular-nums }
td svg { vertical-align: middle; max-width: none }
code, pre { font: 13px ui-monospace, monospace }
pre { background: var(--well); padding: .8em; overflow-x: auto }
svg { max-width: 100%; height: auto }
svg text { font: 12px system-ui, sans-serif; fill: var(--faint) }
svg text.on { fill: #fff; pointer-events: none }
.key { white-space: nowrap; margin-right: 1.1em; font-size: 13px }
.key i { display: inline-block; width: .8em; height: .8em; margin-right: .35em }
.piece { display: inline-block; white-space: nowrap; margin: .1em 1em .1em 0 }
)";

}  // namespace

std::string escape(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    if (c == '&' || c == '<' || c == '>' || c == '"' || c == '\'') {
      safe += fmt::format("&#{};", static_cast<int>(c));
    } else {
      safe += c;
    }
  }
  return safe;
}

const char* colour(int index) {
  constexpr std::array kColours{"#3a76c4", "#d9802b", "#3c9a6b", "#9863c2",
                                "#c4524d", "#7d8894", "#2d9bb0", "#a39128"};
  return kColours.at(index % kColours.size());
}

std::string key(const char* colour, std::string_view label) {
  return fmt::format(R"(<span class="key"><i style="background:{}"></i>{}</span> )", colour,
                     escape(label));
}

std::string box(double x, double y, double width, double height, std::string_view fill,
                std::string_view tip) {
  return fmt::format(
      R"(<rect x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}" fill="{}">{}</rect>)", x, y,
      width, height, fill, tip.empty() ? "" : "<title>" + escape(tip) + "</title>");
}

std::string label(double x, double y, std::string_view text, const char* anchor,
                  const char* style) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" class="{}">{}</text>)", x, y,
                     anchor, style, escape(text));
}

std::string figure(double width, double height, std::string_view content,
                   std::string_view description) {
  return fmt::format(
      R"(<svg width="{0:.0f}" height="{1:.0f}" viewBox="0 0 {0:.0f} {1:.0f}" role="img" )"
      R"(aria-label="{2}">{3}</svg>)",
      width, height, escape(description), content);
}

std::string bar(const std::vector<Part>& parts, const char* description, double longest) {
  std::string svg;
  double x = 0;
  for (const Part& part : parts) {
    svg += box(x, 0, longest * part.share, 14, part.colour, part.tip);
    x += longest * part.share;
  }
  return figure(longest, 14, svg, description);
}

std::string table(std::string_view heads, std::string_view rows) {
  return fmt::format(R"(<div class="scroll"><table><tr>{}</tr>{}</table></div>)", heads, rows);
}

std::string page(std::string_view title, std::string_view body) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1>
{2}</body></html>
)",
                     escape(title), kStyle, body);
}

}  // namespace weft::markup
