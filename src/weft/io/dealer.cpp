#include "weft/io/dealer.hpp"

#include <cstring>
#include <optional>

#include "weft/base/error.hpp"
#include "weft/comm/communicator.hpp"
#include "weft/comm/world.hpp"

namespace weft::io {
namespace {

using comm::check;

// No rank is given less than this to write, if it can be helped.
constexpr Index kLeastBytes = Index{64} << 10;
constexpr int kTag = 0x10;

// The pieces of `box` for one of `members` ranks.
std::vector<Piece> pieces_of(const Box& box, int element_bytes, int members, int member, int turn) {
  const Index writers = std::clamp<Index>(box.volume() * element_bytes / kLeastBytes, 1, members);
  const Index writer = (member + turn) % members;
  if (writer >= writers) return {};
  return cut_into_pieces(box, even_part({0, box.volume()}, writers, writer),
                         kPieceBytes / element_bytes);
}

Box bounding_box(const std::vector<Supply>& supplies) {
  Box bounds;
  for (const Supply& supply : supplies) {
    if (!supply.held) continue;
    if (bounds.ranges.empty()) bounds = supply.box;
    for (int d = 0; d < length(bounds.ranges); ++d) {
      bounds.ranges[d] = {std::min(bounds.ranges[d].lo, supply.box.ranges[d].lo),
                          std::max(bounds.ranges[d].hi, supply.box.ranges[d].hi)};
    }
  }
  return bounds;
}

// What a rank sends of the piece that `writer` gets; one replica serves each writer. A piece is a
// run of the array, so its part in any box is a run of that box.
std::optional<Piece> contribution(const Supply& supply, const Box& piece, int writer) {
  if (!supply.held || writer % supply.replicas != supply.replica) return std::nullopt;
  Piece part{intersect(supply.box, piece)};
  if (part.box.empty()) return std::nullopt;
  const Shape corner = relative_to(part.box, supply.box).offset();
  const Shape strides = dense_strides(supply.box.shape());
  for (int d = 0; d < length(strides); ++d) part.first += corner[d] * strides[d];
  return part;
}

}  // namespace

Dealer::Dealer(const comm::World& world) : world_(world), piece_(kPieceBytes) {}

void Dealer::deal_locally(const Supply& supply, int element_bytes, int turn, const Take& take) {
  if (!supply.held) return;
  for (const Piece& piece :
       pieces_of(supply.box, element_bytes, supply.replicas, supply.replica, turn)) {
    supply.fetch(piece, piece_.data());
    take(piece.box, piece_.data());
  }
}

std::vector<Supply> Dealer::all_supplies(const Supply& own, int ndim) const {
  const bool held = own.held && !own.box.empty();
  Shape mine{own.replica, held ? own.replicas : 0};
  for (int d = 0; d < ndim; ++d) {
    const Range range = held ? own.box.ranges[d] : Range{};
    mine.insert(mine.end(), {range.lo, range.hi});
  }
  Shape all(mine.size() * world_.size());
  check(MPI_Allgather(mine.data(), length(mine), MPI_INT64_T, all.data(), length(mine), MPI_INT64_T,
                      world_.handle()),
        "MPI_Allgather");
  std::vector<Supply> supplies(world_.size());
  auto next = all.begin();
  for (Supply& supply : supplies) {
    supply.replica = static_cast<int>(*next++);
    supply.replicas = static_cast<int>(*next++);
    supply.held = supply.replicas > 0;
    for (int d = 0; d < ndim; ++d, next += 2) supply.box.ranges.push_back({next[0], next[1]});
  }
  return supplies;
}

void Dealer::deal_across_ranks(const Supply& supply, int ndim, int element_bytes, int turn,
                               const Take& take) {
  const int ranks = world_.size();
  const int me = world_.rank();
  const std::vector<Supply> supplies = all_supplies(supply, ndim);
  const Box region = bounding_box(supplies);
  std::vector<std::vector<Piece>> pieces;
  std::size_t rounds = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    pieces.push_back(pieces_of(region, element_bytes, ranks, rank, turn));
    rounds = std::max(rounds, pieces.back().size());
  }
  const auto bytes_of = [&](const Box& box) {
    return static_cast<int>(box.volume() * element_bytes);
  };
  received_.resize(kPieceBytes);

  // Every rank posts its receives before it sends, so the blocking sends cannot deadlock.
  for (std::size_t round = 0; round < rounds; ++round) {
    const Box* own = round < pieces[me].size() ? &pieces[me][round].box : nullptr;
    std::vector<Box> parts;
    std::vector<MPI_Request> requests;
    Index expected = 0;
    for (int rank = 0; own != nullptr && rank < ranks; ++rank) {
      const std::optional<Piece> part = contribution(supplies[rank], *own, me);
      if (!part) continue;
      require(expected + bytes_of(part->box) <= bytes_of(*own), "shards do not overlap");
      check(MPI_Irecv(received_.data() + expected, bytes_of(part->box), MPI_BYTE, rank, kTag,
                      world_.handle(), &requests.emplace_back()),
            "MPI_Irecv");
      expected += bytes_of(part->box);
      parts.push_back(relative_to(part->box, *own));
    }
    for (int step = 0; step < ranks; ++step) {
      const int rank = (me + step) % ranks;
      if (round >= pieces[rank].size()) continue;
      const std::optional<Piece> part = contribution(supplies[me], pieces[rank][round].box, rank);
      if (!part) continue;
      supply.fetch(*part, piece_.data());
      check(MPI_Send(piece_.data(), bytes_of(part->box), MPI_BYTE, rank, kTag, world_.handle()),
            "MPI_Send");
    }
    check(MPI_Waitall(length(requests), requests.data(), MPI_STATUSES_IGNORE), "MPI_Waitall");
    if (own == nullptr) continue;
    require(expected == bytes_of(*own), "shards leave no gap");
    const std::byte* from = received_.data();
    for (const Box& part : parts) {
      for_each_run(part, own->shape(), [&](Index to, Index, Index count) {
        std::memcpy(piece_.data() + to * element_bytes, from, count * element_bytes);
        from += count * element_bytes;
      });
    }
    take(*own, piece_.data());
  }
}

}  // namespace weft::io
