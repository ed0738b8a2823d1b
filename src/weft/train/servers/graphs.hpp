#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/compile/request.hpp"
#include "weft/ir/graph.hpp"

// The serial training step, cut at the gradients into what a worker and a server each run alone.

namespace weft::train {

// Suffixes to the name of a tensor.
inline constexpr const char* kPushed = ":pushed";         // its gradient, or a buffer's new value
inline constexpr const char* kPushedIds = ":pushed_ids";  // a table's rows in that, or -1
inline constexpr const char* kAsRead = ":as_read";        // its values that the gradient is of
inline constexpr const char* kSlots = ":slots";  // for each id, its place among the fetched rows

// A parameter or a buffer that a step reads.
struct Served {
  std::string name;
  Shape shape;
  DType dtype = DType::f32;
  Index most_ids = 0;  // of a sparse table, that a step looks up; otherwise 0
  bool buffer = false;
  bool changes = false;

  bool sparse() const { return most_ids > 0; }
  // What a worker holds of it, at most.
  Shape fetched_shape() const { return sparse() ? Shape{most_ids, shape[1]} : shape; }
  // What a server holds of it, if anything.
  std::optional<Box> box(int servers, int server) const;
};

// Throws InputError for a deck that the asynchronous modes cannot run.
std::vector<Served> served_state(const Deck& deck, const OpTable& ops);

struct WorkerGraphs {
  // Has an output for each look-up in a sparse table, with the table's name.
  Graph ids;
  // Has the outputs of the request, and then what is pushed. Its state is what was fetched, and the
  // slots of each table, which are those of the look-ups one after the other.
  Graph gradients;
};

WorkerGraphs worker_graphs(const Deck& deck, const OpTable& ops, const Request& request,
                           const std::vector<Served>& served);

// One server's update, at the shapes of its shards. Its inputs are what is pushed, under `dc_asgd`
// what was read, the optimiser's scalars, `:loss` and `:grad_norm`.
Graph update_graph(const Deck& deck, const OpTable& ops, const std::vector<Served>& served,
                   int server);

}  // namespace weft::train
