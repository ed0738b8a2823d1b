#pragma once

#include <functional>

#include "weft/api/model.hpp"
#include "weft/ir/graph.hpp"
#include "weft/library/exchange.hpp"
#include "weft/runtime/session.hpp"

namespace weft::library {

// The way of named values into the application's arrays. All collective, with agreed errors.
class Delivery {
 public:
  // `outputs` must outlive this.
  Delivery(const api::Outputs& outputs, const comm::World& world, Exchange& exchange);

  // What any rank has asked for.
  std::vector<std::string> names() const;

  // Whether the arrays fit, before anything is run. `type_of` throws for an unknown name.
  void check(const std::function<Type(const std::string&)>& type_of) const;

  // Those of `shards` that were asked for. They come in one order on all ranks. A part of an array
  // that lies beyond its value, as when that is padded to a shorter bucket, gets zeros.
  void deliver(const std::vector<Shard>& shards);

 private:
  std::string describe(const std::string& name) const;

  const api::Outputs& outputs_;
  const comm::World& world_;
  Exchange& exchange_;
  std::map<std::string, Box> boxes_;
  Spreads wanted_;
};

Block read_shard(const Shard& shard);

}  // namespace weft::library
