#include "weft/library/exchange.hpp"

#include <cstring>
#include <iomanip>
#include <sstream>

#include "weft/io/pieces.hpp"

namespace weft::library {
namespace {

// The part that one of this rank's blocks shares with a box of some rank.
struct Overlap {
  int block = 0;
  Box box;
};

// By peer. Both ends list them by the sender's box and then the receiver's.
using Overlaps = std::map<int, std::vector<Overlap>>;

std::vector<Box> boxes_of(const Spread& spread, int rank) {
  std::vector<Box> boxes;
  for (const Piece& piece : spread) {
    if (piece.peer == rank) boxes.push_back(piece.box);
  }
  return boxes;
}

void add(Overlaps& overlaps, const Piece& theirs, const std::vector<Box>& own, int block) {
  Box shared = intersect(own[block], theirs.box);
  if (!shared.empty()) overlaps[theirs.peer].push_back({block, std::move(shared)});
}

// Gives each peer its place in a buffer, and returns the buffer's elements.
Index lay_out(const Overlaps& overlaps, std::vector<Segment>& segments) {
  Index end = 0;
  for (const auto& [peer, parts] : overlaps) {
    Segment& segment = segments.emplace_back(Segment{peer, end, 0});
    for (const Overlap& part : parts) segment.count += part.box.volume();
    end += segment.count;
  }
  return end;
}

// Calls `copy(memory in a block, byte in the buffer, bytes)` for each run.
template <class Blocks, class Copy>
void for_each_run(const Overlaps& overlaps, Blocks& blocks, Index element, const Copy& copy) {
  Index start = 0;
  for (const auto& [peer, parts] : overlaps) {
    for (const Overlap& part : parts) {
      auto& block = blocks[part.block];
      io::for_each_run(io::relative_to(part.box, block.box), block.box.shape(),
                       [&](Index in_block, Index in_part, Index count) {
                         copy(block.bytes.data() + in_block * element, (start + in_part) * element,
                              count * element);
                       });
      start += part.box.volume();
    }
  }
}

Segment take_own(std::vector<Segment>& segments, int rank) {
  const auto found = std::ranges::find(segments, rank, &Segment::peer);
  if (found == segments.end()) return {};
  const Segment own = *found;
  segments.erase(found);
  return own;
}

}  // namespace

Spreads Exchange::gather(const std::vector<NamedBox>& own) const {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  for (const auto& [name, box] : own) {
    out << std::quoted(name) << ' ' << box.ranges.size() << ' ';
    for (const Range& range : box.ranges) out << range.lo << ' ' << range.hi << ' ';
  }
  const std::vector<std::string> texts = world_.all_gather(out.str());
  Spreads spreads;
  std::istringstream in;
  in.imbue(std::locale::classic());
  for (int rank = 0; rank < world_.size(); ++rank) {
    in.clear();
    in.str(texts[rank]);
    std::size_t ndim = 0;
    for (std::string name; in >> std::quoted(name) >> ndim;) {
      Box box{std::vector<Range>(ndim)};
      for (Range& range : box.ranges) in >> range.lo >> range.hi;
      Spread& spread = spreads[name];
      if (!box.empty()) spread.push_back({rank, std::move(box)});
    }
  }
  return spreads;
}

std::vector<Block> Exchange::move(DType dtype, const Spread& from, const std::vector<Block>& own,
                                  const Spread& to) {
  const auto element = static_cast<Index>(size_of(dtype));
  Collective collective{.kind = Collective::Kind::exchange, .dtype = dtype};
  Overlaps receives;
  std::vector<std::byte> sent;
  std::vector<std::byte> received;
  std::vector<Block> blocks;
  // One rank may be alone in running out of memory.
  world_.together([&] {
    const std::vector<Box> held = boxes_of(from, world_.rank());
    const std::vector<Box> wanted = boxes_of(to, world_.rank());
    require(held.size() == own.size(), "a rank has a block for each of its boxes");
    Overlaps sends;
    for (int block = 0; block < length(held); ++block) {
      for (const Piece& theirs : to) add(sends, theirs, held, block);
    }
    for (const Piece& theirs : from) {
      for (int block = 0; block < length(wanted); ++block) add(receives, theirs, wanted, block);
    }
    collective.count = lay_out(sends, collective.sends);
    sent.resize(collective.count * element);
    received.resize(lay_out(receives, collective.receives) * element);
    for (const Box& box : wanted) blocks.emplace_back(box, dtype);
    for_each_run(sends, own, element, [&](const std::byte* block, Index at, Index bytes) {
      std::memcpy(sent.data() + at, block, bytes);
    });
  });

  const Segment kept = take_own(collective.sends, world_.rank());
  std::copy_n(sent.begin() + kept.offset * element, kept.count * element,
              received.begin() + take_own(collective.receives, world_.rank()).offset * element);
  const auto transfers = network_->prepare({collective});
  transfers[0]->start(sent.data(), received.data());
  transfers[0]->wait();
  for_each_run(receives, blocks, element, [&](std::byte* block, Index at, Index bytes) {
    std::memcpy(block, received.data() + at, bytes);
  });
  return blocks;
}

}  // namespace weft::library
