#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/base/collective.hpp"

namespace weft::comm {

class World;

// A collective with everything prepared, so that running it allocates nothing. It is started once
// in each step, and its buffers are not touched until `wait` returns.
class Transfer {
 public:
  Transfer() = default;
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  virtual ~Transfer() = default;

  virtual void start(const void* input, void* output) = 0;
  // Keeps every other transfer in flight moving while it waits.
  virtual void wait() = 0;
};

// Carries the collectives of a rank's programs. Members of a group get the same bits from a
// reduction, and the same bits in every run on the same ranks.
class Network {
 public:
  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  // Prepares one program's collectives, given in their order, and creates the groups that are
  // new. Only its members take part in creating a group.
  virtual std::vector<std::unique_ptr<Transfer>> prepare(
      const std::vector<Collective>& collectives) = 0;
  // Moves the transfers in flight along without blocking. Cheap when there are none.
  virtual void progress() = 0;
  // One line for each setting that cannot apply here, such as a hierarchy on one node.
  virtual std::vector<std::string> notes() const = 0;
  // Whether transfers only queue work on a GPU, so that a kernels::Recording can hold them.
  virtual bool can_be_recorded() const { return false; }
  // A failure that no call has thrown, after which transfers give no results. Any thread may ask.
  virtual std::optional<std::string> fault() { return std::nullopt; }
};

// For host memory. Collective over the world, which must outlive the network, as that must its
// transfers.
std::unique_ptr<Network> make_network(const World& world, const Traffic& traffic);

}  // namespace weft::comm
