#include "weft/report/chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "weft/report/markup.hpp"

namespace weft::chart {
namespace {

using namespace markup;

constexpr double kWidth = 490;
constexpr double kHeight = 230;
constexpr double kLeft = 64;
constexpr double kRight = kWidth - 26;
constexpr double kTop = 12;
constexpr double kBottom = kHeight - 22;
constexpr double kColumns = 200;
constexpr std::size_t kMostDots = 40;
// Values are clamped to this, so that sums and ranges stay finite.
constexpr double kHuge = 1e290;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Range {
  double lo = kInfinity;
  double hi = -kInfinity;

  void add(double x) {
    lo = std::min(lo, x);
    hi = std::max(hi, x);
  }
  bool empty() const { return lo > hi; }
  double share(double x) const { return (x - lo) / (hi - lo); }
};

struct Column {
  double step = 0;
  double mean = 0;
  Range range{};  // empty if no value is finite
  bool broken = false;
};

Column column_of(std::span<const Point> points, Scale scale) {
  Column column{(points.front().step + points.back().step) / 2};
  const auto shown = [&](double x) { return scale == Scale::rate ? std::min(1 / x, kHuge) : x; };
  double sum = 0;
  double count = 0;
  for (const Point& point : points) {
    if (!std::isfinite(point.value) || (scale == Scale::rate && point.value <= 0)) {
      column.broken = true;
      continue;
    }
    const double value = std::clamp(point.value, -kHuge, kHuge);
    column.range.add(shown(value));
    sum += value;
    ++count;
  }
  if (count > 0) column.mean = shown(sum / count);
  return column;
}

std::vector<Column> columns_of(std::span<const Point> points, const Range& steps, Scale scale) {
  const auto place = [&](const Point& point) {
    return std::floor(kColumns * steps.share(point.step));
  };
  std::vector<Column> columns;
  while (!points.empty()) {
    std::size_t count = 1;
    while (count < points.size() && place(points[count]) == place(points[0])) ++count;
    columns.push_back(column_of(points.first(count), scale));
    points = points.subspan(count);
  }
  return columns;
}

// 1, 2 or 5 times a power of ten, which cuts `span` into at most five parts.
double tick_spacing(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 5)));
  for (const double factor : {1, 2, 5}) {
    if (5 * factor * power >= span) return factor * power;
  }
  return 10 * power;
}

class Axes {
 public:
  Axes(const Range& steps, Range values, Scale scale) : steps_(steps) {
    if (values.empty()) values = {0, 1};
    logarithmic_ = scale == Scale::fitted && values.lo > 0 && values.hi > 100 * values.lo;
    if (scale != Scale::fitted) values.add(0);
    if (logarithmic_) values = {std::log10(values.lo), std::log10(values.hi)};
    // The labels have too few digits for a narrower range.
    const double least = std::max(1e-3 * std::abs(values.hi), 1 / kHuge);
    if (values.lo == 0 && values.hi == 0) values.hi = 1;
    if (values.hi - values.lo < least) values = {values.lo - least, values.hi + least};
    spacing_ = tick_spacing(values.hi - values.lo);
    if (logarithmic_) spacing_ = std::max(spacing_, 1.0);
    values_ = {std::floor(values.lo / spacing_), std::ceil(values.hi / spacing_)};
  }

  bool logarithmic() const { return logarithmic_; }
  double x(double step) const { return std::lerp(kLeft, kRight, steps_.share(step)); }
  double y(double value) const {
    return y_of_tick((logarithmic_ ? std::log10(value) : value) / spacing_);
  }
  std::string at(double step, double value) const {
    return fmt::format("{:.1f},{:.1f} ", x(step), y(value));
  }

  std::string grid() const {
    std::string svg;
    for (auto tick = static_cast<int>(values_.lo); tick <= values_.hi; ++tick) {
      const double value = logarithmic_ ? std::pow(10, tick * spacing_) : tick * spacing_;
      svg += box(kLeft, y_of_tick(tick), kRight - kLeft, 1, "var(--line)") +
             label(kLeft - 6, y_of_tick(tick) + 4, fmt::format("{:.5g}", value), "end");
    }
    const double spacing = std::max(tick_spacing(steps_.hi), 1.0);
    for (int tick = 0; tick * spacing <= steps_.hi; ++tick) {
      svg +=
          box(x(tick * spacing), kBottom, 1, 5, "var(--line)") +
          label(x(tick * spacing), kBottom + 18, fmt::format("{:.8g}", tick * spacing), "middle");
    }
    return svg;
  }

 private:
  double y_of_tick(double tick) const { return std::lerp(kBottom, kTop, values_.share(tick)); }

  Range steps_;   // from 0
  Range values_;  // in ticks
  double spacing_ = 1;
  bool logarithmic_ = false;
};

// Of columns that each have a finite value.
std::string draw_stretch(std::span<const Column> columns, const Curve& curve, const Axes& axes,
                         bool dots) {
  std::string line;
  std::string upper;
  std::string lower;
  std::string marks;
  for (const Column& column : columns) {
    line += axes.at(column.step, column.mean);
    upper += axes.at(column.step, column.range.hi);
    lower.insert(0, axes.at(column.step, column.range.lo));
    if (!dots && columns.size() > 1) continue;
    marks += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}: {:.6g} {} step {:.0f}</title></circle>)",
        axes.x(column.step), axes.y(column.mean), curve.dashed ? 3.5 : 2, escape(curve.name),
        column.mean, column.range.lo < column.range.hi ? "around" : "at", column.step);
  }
  return fmt::format(
      R"(<g fill="{0}"><polygon points="{1}{2}" opacity=".18"/>)"
      R"(<polyline points="{3}" fill="none" stroke="{0}" stroke-width="1.6" stroke-linejoin="round"{4}>)"
      R"(<title>{5}</title></polyline>{6}</g>)",
      curve.colour, upper, lower, line, curve.dashed ? R"( stroke-dasharray="5 4")" : "",
      escape(curve.name), marks);
}

std::string draw_curve(std::span<const Column> columns, const Curve& curve, const Axes& axes) {
  std::string svg;
  std::size_t begin = 0;
  for (std::size_t i = 0; i <= columns.size(); ++i) {
    if (i < columns.size() && columns[i].broken) {
      svg += fmt::format(
          R"(<path d="M{:.1f} {}l8 8m0-8l-8 8" stroke="{}" stroke-width="2"><title>{}: not finite</title></path>)",
          axes.x(columns[i].step) - 4, kTop - 10, curve.colour, escape(curve.name));
    }
    if (i < columns.size() && !columns[i].range.empty()) continue;
    if (i > begin)
      svg +=
          draw_stretch(columns.subspan(begin, i - begin), curve, axes, columns.size() <= kMostDots);
    begin = i + 1;
  }
  return svg;
}

}  // namespace

std::string draw(const std::string& title, const std::vector<Curve>& curves, Scale scale) {
  Range steps;
  for (const Curve& curve : curves) {
    if (!curve.points.empty()) steps.add(curve.points.back().step);
  }
  if (steps.empty()) return "";
  steps = {0, std::max(steps.hi, 1.0)};
  Range values;
  std::vector<std::vector<Column>> columns;
  for (const Curve& curve : curves) {
    for (const Column& column : columns.emplace_back(columns_of(curve.points, steps, scale))) {
      if (column.range.empty()) continue;
      values.add(column.range.lo);
      values.add(column.range.hi);
    }
  }
  const Axes axes(steps, values, scale);
  std::string svg = axes.grid();
  for (std::size_t i = 0; i < curves.size(); ++i) svg += draw_curve(columns[i], curves[i], axes);
  return fmt::format("<figure><figcaption>{}{}</figcaption>{}</figure>\n", escape(title),
                     axes.logarithmic() ? R"( <span class="faint">(log scale)</span>)" : "",
                     figure(kWidth, kHeight, svg, title + " by step"));
}

}  // namespace weft::chart
