// Puts the GPU's network under the tests of tests/comm. The copies to and from the GPU are only
// queued, as kernels would be, so the network has to order itself against them.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <optional>

#include "comm/subject.hpp"
#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/fabric/fabric.hpp"
#include "weft/kernels/stream.hpp"

namespace weft::comm {
namespace {

using Kind = Collective::Kind;

class DeviceEnvironment : public testing::Environment {
 public:
  void SetUp() override {
    const World world(MPI_COMM_WORLD);
    try {
      world.together([&] { device_.emplace(world.core_sharers(), world.local_rank()); });
    } catch (const AgreedError& error) {
      if (world.is_root()) std::printf("Skipped for want of a GPU: %s\n", error.what());
      GTEST_SKIP();
    }
  }
  void TearDown() override { device_.reset(); }

 private:
  std::optional<kernels::Device> device_;
};

const testing::Environment* const kDevice =
    testing::AddGlobalTestEnvironment(new DeviceEnvironment);

Index extent(const std::vector<Segment>& segments) {
  Index end = 0;
  for (const Segment& segment : segments) end = std::max(end, segment.offset + segment.count);
  return end;
}

Index output_count(const Collective& collective, int rank) {
  if (collective.kind == Kind::all_reduce) return collective.count;
  if (collective.kind != Kind::reduce_scatter) return extent(collective.receives);
  return std::ranges::find(collective.sends, rank, &Segment::peer)->count;
}

struct Mirror {
  explicit Mirror(std::size_t bytes) : device(bytes), pinned(bytes) {}

  void upload(const void* host) const {
    if (pinned.size() > 0) std::memcpy(pinned.data(), host, pinned.size());
    kernels::Stream::compute().copy(device.data(), pinned.data(), pinned.size());
  }

  kernels::Buffer device;
  kernels::PinnedBuffer pinned;
};

class MirroredTransfer final : public Transfer {
 public:
  MirroredTransfer(const Collective& collective, int rank, std::unique_ptr<Transfer> on_device)
      : input_(std::max(collective.count, extent(collective.sends)) * size_of(collective.dtype)),
        output_(output_count(collective, rank) * size_of(collective.dtype)),
        on_device_(std::move(on_device)) {}

  void start(const void* input, void* output) override {
    result_ = output;
    input_.upload(input);
    output_.upload(output);
    on_device_->start((input == output ? output_ : input_).device.data(), output_.device.data());
  }

  void wait() override {
    on_device_->wait();
    const kernels::Stream stream = kernels::Stream::compute();
    const std::size_t bytes = output_.device.size();
    stream.fill(input_.device.data(), 0xff, input_.device.size());
    stream.copy(output_.pinned.data(), output_.device.data(), bytes);
    stream.record(arrived_);
    arrived_.wait();
    if (bytes > 0) std::memcpy(result_, output_.pinned.data(), bytes);
  }

 private:
  Mirror input_;
  Mirror output_;
  std::unique_ptr<Transfer> on_device_;
  kernels::Event arrived_;
  void* result_ = nullptr;
};

class MirroredNetwork final : public Network {
 public:
  MirroredNetwork(const World& world, const Traffic& traffic)
      : rank_(world.rank()), on_device_(fabric::connect(world, traffic)) {}

  std::vector<std::unique_ptr<Transfer>> prepare(
      const std::vector<Collective>& collectives) override {
    std::vector<std::unique_ptr<Transfer>> transfers = on_device_->prepare(collectives);
    for (int i = 0; i < length(transfers); ++i) {
      transfers[i] =
          std::make_unique<MirroredTransfer>(collectives[i], rank_, std::move(transfers[i]));
    }
    return transfers;
  }

  void progress() override { on_device_->progress(); }

  // Only those about the settings, since the others depend on the machine.
  std::vector<std::string> notes() const override {
    std::vector<std::string> lines = on_device_->notes();
    std::erase_if(lines, [](auto& line) { return line.find("not apply") == std::string::npos; });
    return lines;
  }

 private:
  int rank_;
  std::unique_ptr<Network> on_device_;
};

}  // namespace

std::unique_ptr<Network> network_under_test(const World& world, const Traffic& traffic) {
  return std::make_unique<MirroredNetwork>(world, traffic);
}

bool tests_mpi() { return false; }

}  // namespace weft::comm
