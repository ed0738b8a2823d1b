#include "weft/partition/project.hpp"

#include <map>

#include "weft/ir/op.hpp"
#include "weft/ops/lower.hpp"
#include "weft/partition/transport.hpp"

namespace weft {
namespace {

class Projector {
 public:
  Projector(const Plan& plan, int rank)
      : plan_(plan),
        graph_(plan.graph),
        program_{rank},
        local_(plan.placed.size(), kNone),
        reads_(plan.placed.size(), 0) {
    for (const Step& step : plan.steps) {
      if (step.kind == Step::Kind::wait) continue;
      for (const int input : step.inputs) ++reads_[input];
      if (step.rows != kNone) ++reads_[step.rows];
    }
    for (const int output : plan.outputs) ++reads_[output];
    for (const auto& update : plan.updates) ++reads_[update.second];
  }

  Program run(bool only_moves) && {
    for (int s = 0; s < length(plan_.steps); ++s) {
      const Step& step = plan_.steps[s];
      const std::size_t first = program_.main.size();
      if (step.kind == Step::Kind::compute && !only_moves) compute(step);
      if (step.kind == Step::Kind::move) move(step, s);
      if (step.kind == Step::Kind::decide && !only_moves) {
        program_.refresh(program_.main.emplace_back(
            Instruction{.inputs = tensors(step.inputs), .call = {"decide"}}));
      }
      if (step.kind == Step::Kind::wait) {
        append(std::move(after_wait_[step.inputs[0]]));
        continue;
      }
      for (std::size_t i = first; i < program_.main.size(); ++i) mark(program_.main[i], step);
    }
    if (only_moves) return std::move(program_);
    for (int i = 0; i < length(plan_.outputs); ++i)
      add_output(graph_.outputs[i].name, plan_.outputs[i]);
    for (const auto& [state, value] : plan_.updates) {
      if (tensor(state) != kNone) program_.updates.emplace_back(tensor(state), tensor(value));
    }
    return std::move(program_);
  }

 private:
  const Mesh& mesh_of(int placed) const {
    return plan_.topology.meshes[plan_.placed[placed].layout.mesh];
  }
  int position(int placed) const { return mesh_of(placed).position(program_.rank); }
  bool is_empty(int t) const { return t == kNone || volume(program_.tensors[t].spec.shape) == 0; }

  // This rank's shard of a placed value, or kNone. Offsets count in the whole batch.
  int tensor(int placed) {
    if (local_[placed] != kNone || position(placed) < 0) return local_[placed];
    const auto& [id, layout] = plan_.placed[placed];
    const Value& value = graph_.values[id];
    const Box box = in_whole_batch(layout.box(mesh_of(placed), position(placed)), id);
    const int copies = copies_[id]++;
    return local_[placed] =
               program_.add({{box.shape(), value.type.dtype, value.type.channels_last, box.offset(),
                              global_shape(id)},
                             plan_.labels[id] + (copies == 0 ? "" : "'" + std::to_string(copies)),
                             reads_[placed] == 1});
  }

  const Shape& global_shape(ValueId id) const {
    const Value& value = graph_.values[id];
    return value.whole_shape.empty() ? value.type.shape : value.whole_shape;
  }

  Box in_whole_batch(Box box, ValueId id) const {
    const Shape& offset = graph_.values[id].offset;
    for (std::size_t d = 0; d < offset.size(); ++d) {
      box.ranges[d] = {box.ranges[d].lo + offset[d], box.ranges[d].hi + offset[d]};
    }
    return box;
  }

  std::vector<int> tensors(const std::vector<int>& placed) {
    std::vector<int> all;
    all.reserve(placed.size());
    for (const int p : placed) all.push_back(tensor(p));
    return all;
  }

  void append(std::vector<Instruction> instructions) {
    for (Instruction& instruction : instructions) program_.main.push_back(std::move(instruction));
  }

  double share_under(int guard) const {
    const Node& condition = graph_.producer(plan_.placed[guard].value);
    return condition.share * condition.attrs.number("share");
  }

  void mark(Instruction& instruction, const Step& step) {
    instruction.role = step.role;
    if (step.guard != kNone) {
      instruction.when = {.guard = tensor(step.guard), .share = share_under(step.guard)};
    }
    if (step.node == kNone) return;
    const Node& node = graph_.nodes[step.node];
    instruction.micro_batch = node.micro_batch;
    if (instruction.selection != kNone) instruction.when.share = node.share;
    if (step.role == Role::update) {
      instruction.chain = Chain::update;
    } else if (node.layer != kNone && graph_.layers[node.layer].op == "batch_norm") {
      instruction.chain = Chain::batch_norm;
    }
  }

  Port port(const std::string& name, int placed) {
    const auto& [id, layout] = plan_.placed[placed];
    const std::vector<int> replicated = layout.replicated_axes(mesh_of(placed));
    Port result{name, graph_.type(id).dtype, global_shape(id), tensor(placed)};
    result.replicas = mesh_of(placed).shard_count(replicated);
    if (result.tensor != kNone)
      result.replica = mesh_of(placed).shard(position(placed), replicated);
    return result;
  }

  // An output is a row-major copy, which no update or reuse of memory can touch.
  void add_output(const std::string& name, int placed) {
    Port output = port(name, placed);
    if (const int made = output.tensor; made != kNone) {
      Tensor copy{program_.tensors[made].spec, name + "'out"};
      copy.spec.channels_last = false;
      output.tensor = program_.add(std::move(copy));
      if (!is_empty(made)) {
        program_.main.push_back(program_.copy(made, output.tensor));
        program_.main.back().role = graph_.producer(plan_.placed[placed].value).role;
      }
    }
    program_.outputs.push_back(std::move(output));
  }

  void compute(const Step& step) {
    const Node& node = graph_.nodes[step.node];
    const int result = step.outputs[0];
    if (is_state(node)) program_.state.push_back(port(node.attrs.text("name"), result));
    if (position(result) < 0) return;
    if (is_input(node)) {
      if (!is_empty(tensor(result)))
        program_.inputs.push_back(port(node.attrs.text("name"), result));
      return;
    }
    Instruction instruction{.inputs = tensors(step.inputs),
                            .outputs = tensors(step.outputs),
                            .call = {.attrs = node.attrs}};
    program_.refresh(instruction);
    instruction.call = lower(*node.op, std::move(instruction.call));
    if (instruction.call.kernel.empty()) return;
    if (instruction.call.kernel == node.op->name)
      instruction.bf16_operands = node.op->bf16_operands;
    if (step.rows != kNone && !instruction.is("zero") && !is_empty(tensor(step.rows))) {
      instruction.selection = tensor(step.rows);
      const Rule rule = rule_of(graph_, node);
      for (int slot = 0; slot < length(node.inputs) + length(node.outputs); ++slot)
        instruction.has_rows.push_back(dim_of(rule.slot(slot), node.row_factor) == 0);
    }
    const std::vector<int> copies = plan_.placed[result].layout.replicated_axes(mesh_of(result));
    instruction.replicated = mesh_of(result).shard_count(copies) > 1;
    (is_state(node) ? program_.startup : program_.main).push_back(std::move(instruction));
  }

  void move(const Step& step, int sequence) {
    const std::vector<int> sources = tensors(step.inputs);
    const std::vector<int> results = tensors(step.outputs);
    if (sources[0] == kNone && results[0] == kNone) return;
    if (!step.move.communicates()) {
      if (!is_empty(results[0])) move_locally(step, sources[0], results[0]);
      return;
    }
    const Placed& from = plan_.placed[step.inputs[0]];
    Collective base{.dtype = graph_.type(from.value).dtype,
                    .combiner = from.layout.combiner,
                    .sequence = sequence,
                    .gradient = step.gradient};
    Transport transport;
    if (step.move.kind == Move::Kind::all_reduce) {
      const Mesh& mesh = mesh_of(step.inputs[0]);
      const int own = position(step.inputs[0]);
      const Group group = mesh.group(own, step.move.axes);
      if (plan_.hierarchical && step.gradient) {
        for (const int replica : mesh.group(own, from.layout.replicated_axes(mesh))) {
          base.twins.push_back(mesh.group(mesh.position(replica), step.move.axes));
        }
      }
      transport = reduce_tensors(program_, base, group, sources, results);
    } else {
      const std::vector<Pieces> pieces = pieces_in(step);
      transport =
          pieces.size() == 1
              ? move_pieces(program_, base, step.move.kind, pieces[0], sources[0], results[0])
              : move_bucket(program_, base, step.move.kind, pieces, sources, results);
    }
    append(std::move(transport.before));
    for (Instruction& instruction : transport.after) mark(instruction, step);
    after_wait_[step.outputs[0]] = std::move(transport.after);
  }

  std::vector<Pieces> pieces_in(const Step& step) const {
    std::vector<Pieces> all;
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const Placed& from = plan_.placed[step.inputs[i]];
      const Move move{step.move.kind, step.move.axes, plan_.placed[step.outputs[i]].layout};
      Pieces& pieces =
          all.emplace_back(pieces_of(from.layout, move, plan_.topology.meshes, program_.rank));
      for (auto* side : {&pieces.sends, &pieces.receives}) {
        for (Piece& piece : *side) piece.box = in_whole_batch(piece.box, from.value);
      }
    }
    return all;
  }

  void move_locally(const Step& step, int source, int result) {
    const int placed = step.outputs[0];
    Instruction instruction = program_.copy(source, result);
    if (step.move.kind == Move::Kind::mask &&
        mesh_of(placed).shard(position(placed), step.move.axes) != 0) {
      instruction = {.outputs = {result}, .call = {.kernel = "zero"}};
      program_.refresh(instruction);
    } else if (instruction.call.inputs[0].shape == instruction.call.outputs[0].shape) {
      instruction.call.kernel = "view";
    }
    program_.main.push_back(std::move(instruction));
  }

  const Plan& plan_;
  const Graph& graph_;
  Program program_;
  std::vector<int> local_;         // by placed value
  std::vector<int> reads_;         // by placed value
  std::map<ValueId, int> copies_;  // how many tensors hold each value
  std::map<int, std::vector<Instruction>> after_wait_;
};

}  // namespace

Program project(const Plan& plan, int rank) { return Projector(plan, rank).run(false); }

Program project_moves(const Plan& plan, int rank) { return Projector(plan, rank).run(true); }

}  // namespace weft
