#include "weft/partition/verify.hpp"

#include <fmt/core.h>

#include <map>
#include <set>

#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"

namespace weft {
namespace {

template <class... Args>
void check(bool holds, fmt::format_string<Args...> fault, Args&&... args) {
  if (holds) return;
  throw Error("internal error: the program fails verification: " +
              fmt::format(fault, std::forward<Args>(args)...));
}

void check_form(const Plan& plan, const Placed& placed, bool must_tile) {
  const auto& [value, layout] = placed;
  const std::string& name = plan.labels[value];
  const Shape& shape = plan.graph.type(value).shape;
  check(layout.dims.size() == shape.size(), "{} has no layout", name);
  std::multiset<int> axes(layout.partial.begin(), layout.partial.end());
  for (std::size_t d = 0; d < shape.size(); ++d) {
    const Split& split = layout.dims[d];
    axes.insert(split.axes.begin(), split.axes.end());
    const bool counted =
        length(split.ranges) == plan.topology.meshes[layout.mesh].shard_count(split.axes);
    check(counted && (!must_tile || split.refines(Split::whole(shape[d]))),
          "the shards of {} do not tile it", name);
  }
  check(std::ranges::adjacent_find(axes) == axes.end(), "{} uses an axis twice", name);
}

// An axis along which an operand is partial or split cannot vanish: it stays partial, or it splits
// the result.
void check_node(const Plan& plan, const Step& step) {
  const Node& node = plan.graph.nodes[step.node];
  const Layout& first = plan.placed[step.outputs[0]].layout;
  const std::string& name = plan.labels[node.outputs[0]];
  int partial_operands = 0;
  for (int i = 0; i < length(step.inputs); ++i) {
    const Layout& read = plan.placed[step.inputs[i]].layout;
    check(read.mesh == first.mesh, "{} reads from another mesh", name);
    if (node.op->name == "parts") {
      check(read.partial == first.dims[0].axes && read.combiner == Combiner::sum,
            "the rows of {} are not the parts of its operand", name);
      continue;
    }
    const Linearity linearity = node.op->linearity;
    if (linearity == Linearity::jointly) {
      check(read.partial == first.partial, "{} adds a complete value to a partial one", name);
    } else if (!read.partial.empty()) {
      const bool linear =
          linearity == Linearity::either || (linearity != Linearity::none && i == 0);
      check(linear && ++partial_operands == 1, "{} is not linear in its partial operand", name);
    }
    for (const int output : step.outputs) {
      const Layout& written = plan.placed[output].layout;
      check(std::ranges::includes(written.partial, read.partial), "{} drops a partial value", name);
      for (const Split& dim : read.dims) {
        for (const int axis : dim.axes) {
          check(written.splits(axis) || contains(written.partial, axis), "{} drops a split", name);
        }
      }
    }
  }
}

void check_move(const Plan& plan, const Step& step) {
  const bool reduces =
      step.move.kind == Move::Kind::all_reduce || step.move.kind == Move::Kind::reduce_scatter;
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    const Placed& from = plan.placed[step.inputs[i]];
    std::set<int> left(from.layout.partial.begin(), from.layout.partial.end());
    bool sound = true;
    for (const int axis : step.move.axes) {
      if (reduces) sound = left.erase(axis) == 1 && sound;
      if (step.move.kind == Move::Kind::mask) sound = left.insert(axis).second && sound;
    }
    check(sound && std::ranges::equal(left, plan.placed[step.outputs[i]].layout.partial),
          "{} is not reduced exactly once", plan.labels[from.value]);
  }
}

// The elements that one rank's collective sends to, or expects from, a peer.
Index count_for(const Collective& collective, int own, int peer, bool sent) {
  using Kind = Collective::Kind;
  if (collective.kind == Kind::all_reduce || (collective.kind == Kind::all_gather && sent)) {
    return collective.count;
  }
  const bool scattered = collective.kind == Kind::reduce_scatter && !sent;
  const std::vector<Segment>& segments = sent || scattered ? collective.sends : collective.receives;
  const auto found = std::ranges::find(segments, scattered ? own : peer, &Segment::peer);
  return found == segments.end() ? -1 : found->count;
}

std::vector<int> peers_of(const Collective& collective) {
  std::vector<int> peers = collective.group;
  if (!peers.empty()) return peers;
  for (const Segment& segment : collective.sends) peers.push_back(segment.peer);
  for (const Segment& segment : collective.receives) peers.push_back(segment.peer);
  return peers;
}

using Starts = std::vector<std::map<int, const Collective*>>;  // by rank and sequence number

// NCCL has other calls for segments that lie side by side, and all members must make the same ones.
bool lie_alike(const Collective& a, const Collective& b) {
  const auto same = [](const std::vector<Segment>& x, const std::vector<Segment>& y) {
    return std::ranges::equal(x, y, [](const Segment& s, const Segment& t) {
      return s.offset == t.offset && s.count == t.count;
    });
  };
  if (a.kind == Collective::Kind::reduce_scatter) return same(a.sends, b.sends);
  return a.kind != Collective::Kind::all_gather || same(a.receives, b.receives);
}

// Members of a group are compared with the next one round it, which chains them all together.
void check_agreement(const std::vector<Trace>& traces, const Starts& starts, int rank,
                     const Collective& mine) {
  std::vector<int> peers = peers_of(mine);
  if (!mine.group.empty()) {
    const auto own = std::ranges::find(peers, rank);
    check(own != peers.end(), "rank {} is not in the group of #{}", rank, mine.sequence);
    peers = {own + 1 == peers.end() ? peers.front() : own[1]};
  }
  for (const int peer : peers) {
    if (!traces[peer].known) continue;
    const auto found = starts[peer].find(mine.sequence);
    check(found != starts[peer].end(), "rank {} takes no part in #{} of rank {}", peer,
          mine.sequence, rank);
    const Collective& theirs = *found->second;
    check(mine.kind == theirs.kind && mine.dtype == theirs.dtype &&
              mine.combiner == theirs.combiner && mine.group == theirs.group &&
              lie_alike(mine, theirs) &&
              count_for(mine, rank, peer, true) == count_for(theirs, peer, rank, false) &&
              count_for(mine, rank, peer, false) == count_for(theirs, peer, rank, true),
          "ranks {} and {} disagree about #{}", rank, peer, mine.sequence);
  }
}

// A wait ends once all peers have started. Starts are in order, so the last one tells.
void check_progress(const std::vector<Trace>& traces, const Starts& starts) {
  std::vector<std::size_t> next(traces.size(), 0);
  std::vector<int> started(traces.size(), -1);
  for (bool moved = true; moved;) {
    moved = false;
    for (std::size_t rank = 0; rank < traces.size(); ++rank) {
      for (; next[rank] < traces[rank].events.size(); ++next[rank], moved = true) {
        const Trace::Event& event = traces[rank].events[next[rank]];
        const int sequence = event.collective.sequence;
        if (event.starts) {
          started[rank] = sequence;
        } else if (std::ranges::any_of(peers_of(*starts[rank].at(sequence)), [&](int peer) {
                     return traces[peer].known && started[peer] < sequence;
                   })) {
          break;
        }
      }
    }
  }
  for (std::size_t rank = 0; rank < traces.size(); ++rank) {
    check(next[rank] == traces[rank].events.size(), "rank {} would wait for ever", rank);
  }
}

}  // namespace

void verify_layouts(const Plan& plan) {
  for (const Step& step : plan.steps) {
    for (const int output : step.outputs)
      check_form(plan, plan.placed[output], step.kind == Step::Kind::compute);
    if (step.kind == Step::Kind::compute) check_node(plan, step);
    if (step.kind == Step::Kind::move) check_move(plan, step);
  }
  for (const int output : plan.outputs) {
    const Placed& placed = plan.placed[output];
    check(placed.layout.partial.empty(), "output {} is partial", plan.labels[placed.value]);
  }
  for (const auto& [state, value] : plan.updates) {
    check(plan.placed[state].layout == plan.placed[value].layout, "{} is stored in another layout",
          plan.labels[plan.placed[state].value]);
  }
}

void verify_program(const Program& program) {
  enum class Status : std::uint8_t { unwritten, arriving, complete };
  std::vector<Status> status(program.tensors.size(), Status::unwritten);
  for (const auto* ports : {&program.inputs, &program.state}) {
    for (const Port& port : *ports) {
      if (port.tensor != kNone) status[port.tensor] = Status::complete;
    }
  }
  const auto read = [&](int t) {
    check(status[t] == Status::complete || program.tensors[t].spec.bytes() == 0,
          "rank {} reads {} before it is complete", program.rank, program.tensors[t].name);
  };
  std::map<int, std::vector<int>> arriving;
  std::set<int> decided;
  for (const Instruction& instruction : program.main) {
    if (instruction.kind == Instruction::Kind::wait) {
      for (const int t : arriving[instruction.collective.sequence]) status[t] = Status::complete;
    }
    std::ranges::for_each(instruction.inputs, read);
    for (const int decision : {instruction.when.guard, instruction.when.rows}) {
      check(decision == kNone || decided.contains(decision),
            "rank {} acts on a decision that it has not taken", program.rank);
    }
    if (instruction.is("decide")) decided.insert(instruction.inputs[0]);
    for (const auto* side : {&instruction.inputs, &instruction.outputs}) {
      for (const int t : *side) {
        check(!program.tensors[t].packed || instruction.when.rows != kNone ||
                  instruction.is("take_rows") || instruction.is("select_rows"),
              "rank {} takes the packed rows of {} for all", program.rank, program.tensors[t].name);
      }
    }
    const bool starts = instruction.kind == Instruction::Kind::start;
    if (starts) arriving[instruction.collective.sequence] = instruction.outputs;
    for (const int t : instruction.outputs) {
      check(status[t] == Status::unwritten, "rank {} writes {} twice", program.rank,
            program.tensors[t].name);
      status[t] = starts ? Status::arriving : Status::complete;
    }
  }
  for (const auto& update : program.updates) read(update.second);
  for (const Port& output : program.outputs) {
    if (output.tensor != kNone) read(output.tensor);
  }
}

Trace trace_of(const Program& program) {
  Trace trace;
  for (const Instruction& instruction : program.main) {
    if (instruction.kind == Instruction::Kind::call) continue;
    trace.events.push_back({instruction.kind == Instruction::Kind::start, instruction.collective});
  }
  return trace;
}

void verify_communication(const std::vector<Trace>& traces) {
  Starts starts(traces.size());
  for (int rank = 0; rank < length(traces); ++rank) {
    std::set<int> open;
    for (const auto& [is_start, collective] : traces[rank].events) {
      if (!is_start) {
        check(open.erase(collective.sequence) == 1, "rank {} waits for #{} without starting it",
              rank, collective.sequence);
        continue;
      }
      check(starts[rank].empty() || starts[rank].rbegin()->first < collective.sequence,
            "rank {} starts #{} out of order", rank, collective.sequence);
      starts[rank][collective.sequence] = &collective;
      open.insert(collective.sequence);
    }
    check(open.empty(), "rank {} leaves a collective unfinished", rank);
  }
  for (int rank = 0; rank < length(traces); ++rank) {
    for (const auto& entry : starts[rank]) check_agreement(traces, starts, rank, *entry.second);
  }
  check_progress(traces, starts);
}

}  // namespace weft
