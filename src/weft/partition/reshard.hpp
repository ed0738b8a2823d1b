#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "weft/sharding/layout.hpp"

namespace weft {

// One link in the chain from one layout of a value to another.
struct Move {
  enum class Kind : std::uint8_t {
    slice,  // every rank already holds what it needs
    mask,   // a value becomes a partial sum: ranks off the first place along `axes` hold zeros
    all_reduce,
    reduce_scatter,
    all_gather,
    all_to_all,
    exchange,  // the general case: each piece is sent once, from the nearest rank that has it
  };

  Kind kind = Kind::slice;
  std::vector<int> axes;  // of the groups
  Layout result;

  bool communicates() const { return kind != Kind::slice && kind != Kind::mask; }
};

std::string_view to_string(Move::Kind kind);

// From any layout to any other, on any meshes. No intermediate shard is larger than the source's.
std::vector<Move> plan_reshard(const Layout& from, const Layout& to,
                               const std::vector<Mesh>& meshes);

struct Piece {
  int peer = 0;
  Box box;
};

// What one rank sends and receives in a move that is not an all-reduce. In a collective there is a
// piece for each member of the group; in an exchange none is empty. A piece that the rank keeps is
// in both lists.
struct Pieces {
  Group group;
  std::vector<Piece> sends;
  std::vector<Piece> receives;
};

Pieces pieces_of(const Layout& from, const Move& move, const std::vector<Mesh>& meshes, int rank);

}  // namespace weft
