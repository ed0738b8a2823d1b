#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/base/collective.hpp"

namespace weft {

// Any list of ranks, arranged in row-major order along named axes. A rank's place in the list is
// its position.
class Mesh {
 public:
  struct Axis {
    std::string name;
    int size = 1;
  };

  Mesh(std::string name, std::vector<int> ranks, std::vector<Axis> axes);

  const std::string& name() const { return name_; }
  const std::vector<int>& ranks() const { return ranks_; }
  const std::vector<Axis>& axes() const { return axes_; }
  int size() const { return length(ranks_); }

  int find_axis(std::string_view name) const;  // or -1
  int position(int rank) const;                // or -1
  int coordinate(int position, int axis) const {
    return position / strides_[axis] % axes_[axis].size;
  }
  // The position that differs from the given one only in its coordinate on `axis`.
  int moved(int position, int axis, int coordinate) const;
  // Which of the shards along `axes` a position has; the first axis counts most.
  int shard(int position, const std::vector<int>& axes) const;
  int shard_count(const std::vector<int>& axes) const;
  // The ranks that differ from a position only along `axes`, in the order of the mesh.
  Group group(int position, const std::vector<int>& axes) const;
  // The mesh at one coordinate of an axis, without that axis.
  Mesh slice(int axis, int coordinate, std::string name) const;

 private:
  std::string name_;
  std::vector<int> ranks_;
  std::vector<Axis> axes_;
  std::vector<int> strides_;
  std::vector<int> positions_;  // by rank
};

std::string to_string(const Mesh& mesh);                  // "dp 2 x mp 4"
std::string format_ranks(const std::vector<int>& ranks);  // "{0-3, 7}"

}  // namespace weft
