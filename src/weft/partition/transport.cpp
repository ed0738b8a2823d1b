#include "weft/partition/transport.hpp"

#include <optional>

#include "weft/ops/lower.hpp"

namespace weft {
namespace {

// The copy of a box of a tensor to one run of a buffer, in the tensor's memory order.
StridedCopy packing(const Box& box, const TensorSpec& tensor, Index to) {
  StridedCopy copy =
      copy_of_box(box, tensor, {box.shape(), tensor.dtype, tensor.channels_last, box.offset()});
  copy.to = to;
  return copy;
}

// Where a box starts in a tensor, if it is one run of its memory.
std::optional<Index> run_in(const Box& box, const TensorSpec& tensor) {
  if (box.empty()) return 0;
  const StridedCopy copy = packing(box, tensor, 0);
  for (std::size_t d = 0; d < copy.shape.size(); ++d) {
    if (copy.shape[d] > 1 && copy.from_strides[d] != copy.to_strides[d]) return std::nullopt;
  }
  return copy.from;
}

int add_buffer(Program& program, int like, Index count, const char* suffix) {
  const Tensor& tensor = program.tensors[like];
  return program.add({TensorSpec::whole({count}, tensor.spec.dtype), tensor.name + suffix});
}

void add_copy(const Program& program, std::vector<Instruction>& list, std::vector<int> inputs,
              int output, std::vector<StridedCopy> copies) {
  Instruction instruction{.inputs = std::move(inputs),
                          .outputs = {output},
                          .call = {.kernel = "copy", .copies = std::move(copies)}};
  program.refresh(instruction);
  list.push_back(std::move(instruction));
}

// One direction of a collective: the buffer, its segments, and the copies from the tensor into it.
struct Side {
  int buffer = kNone;
  std::vector<Segment> segments;
  std::vector<StridedCopy> copies;
};

Side lay_out(Program& program, int tensor, const std::vector<Piece>& pieces, bool must_pack) {
  if (pieces.empty()) return {};
  const TensorSpec spec = program.tensors[tensor].spec;
  const bool direct = !must_pack && std::ranges::all_of(pieces, [&](const Piece& piece) {
    return run_in(piece.box, spec).has_value();
  });
  Side side{tensor};
  Index filled = 0;
  for (const auto& [peer, box] : pieces) {
    side.segments.push_back({peer, direct ? *run_in(box, spec) : filled, box.volume()});
    if (!direct && !box.empty()) side.copies.push_back(packing(box, spec, filled));
    filled += box.volume();
  }
  if (!direct) side.buffer = add_buffer(program, tensor, filled, "'packed");
  return side;
}

StridedCopy reversed(StridedCopy copy) {
  std::swap(copy.from, copy.to);
  std::swap(copy.from_strides, copy.to_strides);
  return copy;
}

void start_and_wait(Transport& transport, Collective collective, int input, int output) {
  Instruction start{.kind = Instruction::Kind::start};
  Instruction wait{.kind = Instruction::Kind::wait,
                   .collective = {.sequence = collective.sequence}};
  start.collective = std::move(collective);
  if (input != kNone) start.inputs = wait.inputs = {input};
  if (output != kNone) {
    start.outputs = {output};
    wait.inputs.push_back(output);
  }
  transport.before.push_back(std::move(start));
  transport.after.push_back(std::move(wait));
}

Collective::Kind kind_of(Move::Kind kind) {
  if (kind == Move::Kind::reduce_scatter) return Collective::Kind::reduce_scatter;
  if (kind == Move::Kind::all_gather) return Collective::Kind::all_gather;
  return kind == Move::Kind::all_to_all ? Collective::Kind::all_to_all : Collective::Kind::exchange;
}

}  // namespace

Transport reduce_tensors(Program& program, Collective base, const Group& group,
                         const std::vector<int>& sources, const std::vector<int>& results) {
  base.kind = Collective::Kind::all_reduce;
  base.group = group;
  std::vector<int> filled;
  std::vector<int> targets;
  std::vector<StridedCopy> copies;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const Index count = volume(program.tensors[sources[i]].spec.shape);
    if (count == 0) continue;
    copies.push_back({length(filled), {count}, 0, {1}, base.count, {1}});
    filled.push_back(sources[i]);
    targets.push_back(results[i]);
    base.count += count;
  }
  Transport transport;
  if (filled.size() == 1) start_and_wait(transport, base, filled[0], targets[0]);
  if (filled.size() <= 1) return transport;
  const int bucket = add_buffer(program, filled[0], base.count, "'bucket");
  const int total = add_buffer(program, filled[0], base.count, "'bucket_sum");
  add_copy(program, transport.before, filled, bucket, copies);
  start_and_wait(transport, base, bucket, total);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    copies[i].input = 0;
    add_copy(program, transport.after, {total}, targets[i], {reversed(copies[i])});
  }
  return transport;
}

Transport move_bucket(Program& program, Collective base, Move::Kind kind,
                      const std::vector<Pieces>& pieces, const std::vector<int>& sources,
                      const std::vector<int>& results) {
  // A member's segment is its piece of each tensor in turn. One side has only this rank's.
  const auto pack = [&](const std::vector<int>& tensors, std::vector<Piece> Pieces::* list,
                        bool only_own) {
    Side side;
    Index filled = 0;
    for (int m = 0; m < length(base.group); ++m) {
      if (only_own && base.group[m] != program.rank) continue;
      const Index start = filled;
      for (int i = 0; i < length(tensors); ++i) {
        const Box& box = (pieces[i].*list)[m].box;
        if (box.empty()) continue;
        side.copies.push_back(packing(box, program.tensors[tensors[i]].spec, filled));
        side.copies.back().input = i;
        filled += box.volume();
      }
      side.segments.push_back({base.group[m], start, filled - start});
    }
    side.buffer = add_buffer(program, tensors[0], filled, "'bucket");
    return side;
  };
  const bool gathers = kind == Move::Kind::all_gather;
  base.kind = kind_of(kind);
  base.group = pieces[0].group;
  Side out = pack(sources, &Pieces::sends, gathers);
  const Side in = pack(results, &Pieces::receives, !gathers);
  (gathers ? base.receives : base.sends) = (gathers ? in : out).segments;
  base.count = volume(program.tensors[out.buffer].spec.shape);

  Transport transport;
  std::vector<int> filled;  // a kernel takes no empty tensor
  for (StridedCopy& copy : out.copies) {
    const int source = sources[copy.input];
    if (!contains(filled, source)) filled.push_back(source);
    copy.input = static_cast<int>(std::ranges::find(filled, source) - filled.begin());
  }
  if (!filled.empty()) add_copy(program, transport.before, filled, out.buffer, out.copies);
  start_and_wait(transport, base, out.buffer, in.buffer);
  std::vector<std::vector<StridedCopy>> unpacking(results.size());
  for (const StridedCopy& copy : in.copies)
    unpacking[copy.input].emplace_back(reversed(copy)).input = 0;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!unpacking[i].empty())
      add_copy(program, transport.after, {in.buffer}, results[i], unpacking[i]);
  }
  return transport;
}

Transport move_pieces(Program& program, Collective base, Move::Kind kind, const Pieces& pieces,
                      int source, int result) {
  std::vector<Piece> sends = pieces.sends;
  std::vector<Piece> receives = pieces.receives;
  std::optional<Box> kept;
  if (kind == Move::Kind::exchange) {
    const auto own = [&](const Piece& piece) { return piece.peer == program.rank; };
    if (const auto found = std::ranges::find_if(sends, own); found != sends.end())
      kept = found->box;
    std::erase_if(sends, own);
    std::erase_if(receives, own);
  }
  const Side out = lay_out(program, source, sends, false);
  const Side in = lay_out(program, result, receives, kept.has_value());
  base.kind = kind_of(kind);
  base.group = pieces.group;
  if (kind != Move::Kind::all_gather) base.sends = out.segments;
  if (kind != Move::Kind::reduce_scatter) base.receives = in.segments;
  if (out.buffer != kNone) base.count = volume(program.tensors[out.buffer].spec.shape);

  Transport transport;
  if (!out.copies.empty()) add_copy(program, transport.before, {source}, out.buffer, out.copies);
  if (!sends.empty() || !receives.empty()) start_and_wait(transport, base, out.buffer, in.buffer);

  std::vector<int> parts;
  std::vector<StridedCopy> copies;
  if (!in.copies.empty()) parts.push_back(in.buffer);
  copies.reserve(in.copies.size() + 1);
  for (const StridedCopy& copy : in.copies) copies.push_back(reversed(copy));
  if (kept) {
    copies.push_back(
        copy_of_box(*kept, program.tensors[source].spec, program.tensors[result].spec));
    copies.back().input = length(parts);
    parts.push_back(source);
  }
  if (!copies.empty()) add_copy(program, transport.after, parts, result, copies);
  return transport;
}

}  // namespace weft
