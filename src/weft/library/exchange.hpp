#pragma once

#include <map>
#include <memory>

#include "weft/comm/network.hpp"
#include "weft/comm/world.hpp"
#include "weft/library/block.hpp"
#include "weft/partition/reshard.hpp"

namespace weft::library {

// Where the boxes of an array are, in the order of the ranks. None is empty.
using Spread = std::vector<Piece>;

// The spreads of some arrays, by name.
using Spreads = std::map<std::string, Spread>;

struct NamedBox {
  std::string name;
  Box box;
};

// The resharder's general case, for boxes that follow no layout: each intersection of a box that
// one rank has with a box that another wants is sent once. All collective, and in host memory.
class Exchange {
 public:
  explicit Exchange(const comm::World& world)
      : world_(world), network_(comm::make_network(world, {})) {}

  // Tells all ranks of each other's boxes. A name is kept even if all of its boxes are empty.
  Spreads gather(const std::vector<NamedBox>& own) const;

  // `own` has this rank's blocks of `from`, and the result those of `to`, both in the spread's
  // order. Elements that no box of `from` has are zero.
  std::vector<Block> move(DType dtype, const Spread& from, const std::vector<Block>& own,
                          const Spread& to);

 private:
  const comm::World& world_;
  std::unique_ptr<comm::Network> network_;
};

}  // namespace weft::library
