#pragma once

#include <span>
#include <string>
#include <vector>

namespace weft::chart {

struct Point {
  double step = 0;
  double value = 0;
};

struct Curve {
  std::string name;
  const char* colour = "";
  bool dashed = false;
  std::span<const Point> points;  // by rising step
};

enum class Scale : unsigned char {
  fitted,  // logarithmic if the values are positive and span more than a factor of 100
  from_zero,
  rate,  // from zero; the values are durations, and their reciprocals are drawn
};

// An HTML figure whose size does not grow with the number of points: those that share a column
// are drawn as their mean, within a band of their range. A cross marks what is not finite.
// Empty if there is no point.
std::string draw(const std::string& title, const std::vector<Curve>& curves, Scale scale);

}  // namespace weft::chart
