#pragma once

#include <cstdint>

#include "weft/io/dataset.hpp"

// What workers and servers say to each other. Every message starts with its kind. A worker waits
// for the answer to each of its messages, and a server never waits for a worker.
//
//   ask    to the first server: whether to halt, and a list with the worker's last report
//   ticket the answer, which also ends a stretch on the other servers: a Ticket, a list of the
//          reports that the root has yet to log, and a list with the first that is not finite
//   pull   for each sparse table, a list of rows of the server's shard
//   state  the answer: the shard of each tensor, or those rows of it
//   push   a Push; for each tensor that changes its gradient or new value, after a table's ids
//   done   the answer: a Receipt

namespace weft::train {

enum class MessageKind : std::uint8_t { ask, ticket, pull, state, push, done };

struct Ticket {
  bool go = false;
  Index step = 0;         // to take, or else the last that was taken
  io::Position position;  // of its batch, or else of the next
};

struct Push {
  Index step = 0;
  double rate = 0;
  double loss = 0;
  double grad_norm = 0;
};

struct Receipt {
  Index staleness = 0;  // the updates that were completed between the worker's pull and this one
  Index overlaps = 0;   // the updates that were under way when this one began
  bool halt = false;
};

// A step's report has these numbers, and then the outputs of the training request, the first two of
// which are the loss and the gradient norm.
enum ReportField : std::uint8_t {
  kStep,
  kWorker,
  kSeconds,
  kStaleness,
  kOverlaps,
  kLoss,
  kGradNorm
};

}  // namespace weft::train
