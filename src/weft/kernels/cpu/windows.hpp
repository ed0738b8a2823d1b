#pragma once

#include <array>
#include <vector>

#include "weft/kernels/problems.hpp"

namespace weft::kernels::cpu {

// For each position of one shard, the positions of the other that a window links it to. Kernels
// that gather through it write each output once, so they need no atomics and are deterministic.
// Positions are row-major indices over the batch and the windowed dims.
class Taps {
 public:
  using Point = std::array<Index, 4>;  // the sample, then the windowed dims

  static Taps of_results(const WindowGeometry& geometry);
  static Taps of_field(const WindowGeometry& geometry);

  Index positions() const { return batch_ * dims_[0].size() * dims_[1].size() * dims_[2].size(); }

  // Calls body(position, point).
  template <class Body>
  void for_each_position(Range range, const Body& body) const {
    Point point{};
    Index rest = range.lo;
    for (int dim = 3; dim > 0; --dim) {
      point[dim] = rest % dims_[dim - 1].size();
      rest /= dims_[dim - 1].size();
    }
    point[0] = rest;
    for (Index position = range.lo; position < range.hi; ++position) {
      body(position, point);
      int dim = 3;
      while (++point[dim] == (dim > 0 ? dims_[dim - 1].size() : -1)) point[dim--] = 0;
    }
  }

  // Calls body(the other position, the row-major place in the window), in order of place.
  template <class Body>
  void for_each_tap(const Point& point, const Body& body) const {
    const auto along_last = [&](Index other, Index place) {
      dims_[2].walk(point[3], other, place, body);
    };
    const auto along_middle = [&](Index other, Index place) {
      dims_[1].walk(point[2], other, place, along_last);
    };
    dims_[0].walk(point[1], point[0], 0, along_middle);
  }

 private:
  // Along one dim, the taps of a position are evenly spaced.
  struct Run {
    Index other = 0;
    int place = 0;
    int count = 0;
  };

  struct Dim {
    std::vector<Run> runs;
    Index other_extent = 1;
    Index kernel = 1;
    Index other_step = 1;
    Index place_step = 1;

    Index size() const { return static_cast<Index>(runs.size()); }

    template <class Body>
    void walk(Index at, Index outer_other, Index outer_place, const Body& body) const {
      const Run run = runs[at];
      const Index other = outer_other * other_extent + run.other;
      const Index place = outer_place * kernel + run.place;
      for (Index i = 0; i < run.count; ++i) body(other + i * other_step, place + i * place_step);
    }
  };

  Index batch_ = 1;
  std::array<Dim, 3> dims_;
};

}  // namespace weft::kernels::cpu
