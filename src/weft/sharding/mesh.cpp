#include "weft/sharding/mesh.hpp"

#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"

namespace weft {

Mesh::Mesh(std::string name, std::vector<int> ranks, std::vector<Axis> axes)
    : name_(std::move(name)),
      ranks_(std::move(ranks)),
      axes_(std::move(axes)),
      strides_(axes_.size()) {
  int stride = 1;
  for (int axis = length(axes_) - 1; axis >= 0; --axis) {
    strides_[axis] = stride;
    stride *= axes_[axis].size;
  }
  require(stride == size(), "a mesh's axes multiply to its ranks");
  positions_.assign(*std::ranges::max_element(ranks_) + 1, -1);
  for (int p = 0; p < size(); ++p) positions_[ranks_[p]] = p;
}

int Mesh::find_axis(std::string_view name) const {
  const auto found = std::ranges::find(axes_, name, &Axis::name);
  return found == axes_.end() ? -1 : static_cast<int>(found - axes_.begin());
}

int Mesh::position(int rank) const { return rank < length(positions_) ? positions_[rank] : -1; }

int Mesh::moved(int position, int axis, int coordinate) const {
  return position + (coordinate - this->coordinate(position, axis)) * strides_[axis];
}

int Mesh::shard(int position, const std::vector<int>& axes) const {
  int index = 0;
  for (const int axis : axes) index = index * axes_[axis].size + coordinate(position, axis);
  return index;
}

int Mesh::shard_count(const std::vector<int>& axes) const {
  int count = 1;
  for (const int axis : axes) count *= axes_[axis].size;
  return count;
}

Group Mesh::group(int position, const std::vector<int>& axes) const {
  Group members(shard_count(axes));
  for (int i = 0; i < length(members); ++i) {
    int member = position;
    int rest = i;
    for (const int axis : axes) {
      member = moved(member, axis, rest % axes_[axis].size);
      rest /= axes_[axis].size;
    }
    members[i] = member;
  }
  std::ranges::sort(members);
  for (int& member : members) member = ranks_[member];
  return members;
}

Mesh Mesh::slice(int axis, int coordinate, std::string name) const {
  std::vector<int> ranks;
  for (int p = 0; p < size(); ++p) {
    if (this->coordinate(p, axis) == coordinate) ranks.push_back(ranks_[p]);
  }
  std::vector<Axis> axes = axes_;
  axes.erase(axes.begin() + axis);
  return {std::move(name), std::move(ranks), std::move(axes)};
}

std::string to_string(const Mesh& mesh) {
  if (mesh.axes().empty()) return "no axes";
  return join(
      mesh.axes(),
      [](const Mesh::Axis& axis) { return fmt::format("{} {}", axis.name, axis.size); }, " x ");
}

std::string format_ranks(const std::vector<int>& ranks) {
  std::string text;
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last == first + 1) last = first;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
    first = last + 1;
  }
  return "{" + text + "}";
}

}  // namespace weft
