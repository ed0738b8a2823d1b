// Plays the moves of the resharder on all ranks in one process.

#include "weft/partition/reshard.hpp"

#include <gtest/gtest.h>

#include <map>

#include "weft/ir/order.hpp"

namespace weft {
namespace {

using Kind = Move::Kind;
using Held = std::map<Index, Index>;  // one rank's values, by global element
using Job = std::map<int, Held>;

constexpr Index kRow = 100;

std::vector<Index> elements(const Box& box) {
  std::vector<Index> all;
  for (Index i = box.ranges[0].lo; i < box.ranges[0].hi; ++i) {
    for (Index j = box.ranges[1].lo; j < box.ranges[1].hi; ++j) all.push_back(i * kRow + j);
  }
  return all;
}

// Element e is e + 1. As a partial sum, later parts are 7 and the first is the rest.
Job filled(const Layout& layout, const Mesh& mesh) {
  Job job;
  const Index others = mesh.shard_count(layout.partial) - 1;
  for (int p = 0; p < mesh.size(); ++p) {
    for (const Index e : elements(layout.box(mesh, p))) {
      job[mesh.ranks()[p]][e] = mesh.shard(p, layout.partial) == 0 ? e + 1 - 7 * others : 7;
    }
  }
  return job;
}

Job play(const Job& before, const Layout& from, const Move& move, const std::vector<Mesh>& meshes) {
  const Mesh& mesh = meshes[move.result.mesh];
  Job after;
  for (int p = 0; p < mesh.size(); ++p) {
    const int rank = mesh.ranks()[p];
    const Box wanted = move.result.box(mesh, p);
    std::vector<Piece> pieces;
    if (move.kind == Kind::slice || move.kind == Kind::all_reduce) {
      for (const int member : mesh.group(p, move.axes)) pieces.push_back({member, wanted});
    } else {
      pieces = pieces_of(from, move, meshes, rank).receives;
    }
    for (const auto& [peer, box] : pieces) {
      for (const Index e : elements(box)) after[rank][e] += before.at(peer).at(e);
    }
  }
  return after;
}

// Every way of using each axis of a mesh on a dim, as a partial axis, or not at all.
std::vector<Layout> all_layouts(const std::vector<Mesh>& meshes, int index, const Shape& shape,
                                bool partial) {
  const Mesh& mesh = meshes[index];
  std::vector<Layout> layouts;
  std::vector<int> axes = count_to(length(mesh.axes()));
  do {
    std::vector<Layout> grown{Layout::whole(index, shape)};
    for (const int axis : axes) {
      for (const Layout& layout : std::vector(grown)) {
        for (int d = 0; d < 2; ++d)
          grown.emplace_back(layout).dims[d] = layout.dims[d].nested(axis, mesh);
        if (!partial) continue;
        grown.emplace_back(layout).partial.push_back(axis);
        std::ranges::sort(grown.back().partial);
      }
    }
    for (const Layout& layout : grown) {
      if (!contains(layouts, layout)) layouts.push_back(layout);
    }
  } while (std::ranges::next_permutation(axes).found);
  return layouts;
}

void expect_arrival(const Layout& from, const Layout& to, const std::vector<Mesh>& meshes) {
  Job job = filled(from, meshes[from.mesh]);
  Layout reached = from;
  for (const Move& move : plan_reshard(from, to, meshes)) {
    ASSERT_LE(move.result.largest_shard(), std::max(from.largest_shard(), to.largest_shard()));
    job = play(job, reached, move, meshes);
    reached = move.result;
  }
  ASSERT_TRUE(reached == to && job == filled(to, meshes[to.mesh]))
      << to_string(from, meshes[from.mesh]) << " -> " << to_string(to, meshes[to.mesh]);
}

std::vector<Mesh> test_meshes() {
  return {Mesh("3", count_to(3), {{"x", 3}}), Mesh("4", count_to(4), {{"x", 4}}),
          Mesh("2x2", count_to(4), {{"x", 2}, {"y", 2}}),
          Mesh("2x3", count_to(6), {{"x", 2}, {"y", 3}}),
          Mesh("scattered", {7, 2, 5, 0}, {{"y", 2}, {"z", 2}})};
}

TEST(Reshard, ValuesSurviveBetweenAllLayoutsOfAMesh) {
  const std::vector<Mesh> meshes = test_meshes();
  for (int m = 0; m < length(meshes); ++m) {
    for (const Index rows : {1, 2, 5, 7}) {
      for (const Index columns : {1, 2, 5, 7}) {
        const std::vector<Layout> targets = all_layouts(meshes, m, {rows, columns}, false);
        for (const Layout& from : all_layouts(meshes, m, {rows, columns}, true)) {
          for (const Layout& to : targets)
            ASSERT_NO_FATAL_FAILURE(expect_arrival(from, to, meshes));
        }
      }
    }
  }
}

TEST(Reshard, ValuesSurviveBetweenMeshes) {
  const std::vector<Mesh> meshes = test_meshes();
  for (int a = 0; a < length(meshes); ++a) {
    for (int b = 0; b < length(meshes); ++b) {
      for (const Layout& from : all_layouts(meshes, a, {5, 2}, true)) {
        for (const Layout& to : all_layouts(meshes, b, {5, 2}, false)) {
          ASSERT_NO_FATAL_FAILURE(expect_arrival(from, to, meshes));
        }
      }
    }
  }
}

TEST(Reshard, ShardsTileExactlyOnce) {
  const std::vector<Mesh> meshes = test_meshes();
  for (int m = 0; m < length(meshes); ++m) {
    for (const Layout& layout : all_layouts(meshes, m, {7, 2}, false)) {
      std::vector<Index> covered;
      for (int p = 0; p < meshes[m].size(); ++p) {
        if (meshes[m].shard(p, layout.replicated_axes(meshes[m])) != 0) continue;
        for (const Index e : elements(layout.box(meshes[m], p))) covered.push_back(e);
      }
      std::ranges::sort(covered);
      EXPECT_EQ(covered, elements(Box::whole({7, 2})));
    }
  }
}

TEST(Reshard, TakesTheCheapestCollective) {
  const std::vector<Mesh> meshes{Mesh("", count_to(4), {{"x", 4}})};
  const Layout whole = Layout::whole(0, {8, 6});
  Layout rows = whole;
  Layout columns = whole;
  Layout partial = whole;
  rows.dims[0] = whole.dims[0].nested(0, meshes[0]);
  columns.dims[1] = whole.dims[1].nested(0, meshes[0]);
  partial.partial = {0};
  const auto only_move = [&](const Layout& from, const Layout& to) {
    const std::vector<Move> moves = plan_reshard(from, to, meshes);
    return moves.size() == 1 ? to_string(moves[0].kind) : "a chain";
  };
  EXPECT_EQ(only_move(whole, rows), "slice");
  EXPECT_EQ(only_move(rows, whole), "all_gather");
  EXPECT_EQ(only_move(rows, columns), "all_to_all");
  EXPECT_EQ(only_move(partial, columns), "reduce_scatter");
  EXPECT_EQ(only_move(partial, whole), "all_reduce");
  EXPECT_EQ(only_move(whole, partial), "mask");
}

}  // namespace
}  // namespace weft
