#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "weft/io/pieces.hpp"

namespace weft::comm {
class World;
}

namespace weft::io {

// What one rank can supply of an array: a dense box, which `replicas` ranks hold.
struct Supply {
  bool held = false;
  Box box;
  int replica = 0;
  int replicas = 1;
  std::function<void(const Piece&, void* out)> fetch;
};

// Decides which rank writes which piece of an array, so that each piece is one run in the file.
//
// MPI's collective writes would do this too, but they can hang or lose the error when one rank's
// write fails, and they are slow for narrow boxes.
class Dealer {
 public:
  using Take = std::function<void(const Box& piece, const void* data)>;

  explicit Dealer(const comm::World& world);

  // Gives this rank its part of its own box; the replicas divide that among them. Small arrays go
  // to fewer ranks, starting from a different one for each `turn`.
  void deal_locally(const Supply& supply, int element_bytes, int turn, const Take& take);
  // Collective, for boxes that are scattered over the array and together tile a box of it. Cuts
  // that into runs and sends each to one rank. Neither callback may throw.
  void deal_across_ranks(const Supply& supply, int ndim, int element_bytes, int turn,
                         const Take& take);

 private:
  std::vector<Supply> all_supplies(const Supply& own, int ndim) const;

  const comm::World& world_;
  std::vector<std::byte> piece_;
  std::vector<std::byte> received_;
};

}  // namespace weft::io
