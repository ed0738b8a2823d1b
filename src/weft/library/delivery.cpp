#include "weft/library/delivery.hpp"

#include <fmt/core.h>

#include "weft/kernels/device.hpp"
#include "weft/library/types.hpp"

namespace weft::library {

Delivery::Delivery(const api::Outputs& outputs, const comm::World& world, Exchange& exchange)
    : outputs_(outputs), world_(world), exchange_(exchange) {
  std::vector<NamedBox> own;
  world.together([&] {
    for (const auto& [name, array] : outputs)
      own.push_back({name, boxes_[name] = box_of(array, describe(name))});
  });
  wanted_ = exchange.gather(own);
}

std::string Delivery::describe(const std::string& name) const {
  return fmt::format("output '{}' on rank {}", name, world_.rank());
}

std::vector<std::string> Delivery::names() const {
  std::vector<std::string> all;
  all.reserve(wanted_.size());
  for (const auto& entry : wanted_) all.push_back(entry.first);
  return all;
}

void Delivery::check(const std::function<Type(const std::string&)>& type_of) const {
  if (wanted_.empty()) return;
  world_.together([&] {
    for (const auto& [name, box] : boxes_) {
      const Type type = type_of(name);
      if (length(box.ranges) != type.ndim() ||
          (!box.empty() && !Box::whole(type.shape).covers(box))) {
        throw InputError(fmt::format("{} is the box {}, which is no part of shape {}",
                                     describe(name), to_string(box), to_string(type.shape)));
      }
      check_kind(internal(outputs_.at(name).dtype), type.dtype, describe(name));
    }
  });
}

void Delivery::deliver(const std::vector<Shard>& shards) {
  if (wanted_.empty()) return;
  std::vector<NamedBox> own;
  for (const Shard& shard : shards) {
    if (wanted_.contains(shard.name) && shard.is_source()) own.push_back({shard.name, shard.box});
  }
  Spreads held = exchange_.gather(own);
  for (const Shard& shard : shards) {
    const std::string& name = shard.name;
    if (!wanted_.contains(name)) continue;
    std::vector<Block> blocks;
    world_.together([&] {
      if (shard.is_source()) blocks.push_back(read_shard(shard));
    });
    blocks = exchange_.move(shard.dtype, held[name], blocks, wanted_.at(name));
    // The step has been taken by now, so this is no InputError.
    world_.together([&] {
      try {
        for (Block& block : blocks) {
          const api::Output& array = outputs_.at(name);
          write_array(converted(std::move(block), internal(array.dtype), describe(name)), array);
        }
      } catch (const InputError& error) {
        throw Error(error.what());
      }
    });
  }
}

Block read_shard(const Shard& shard) {
  Block block(shard.box, shard.dtype);
  kernels::copy_to_host(block.bytes.data(), shard.data, shard.bytes());
  return block;
}

}  // namespace weft::library
