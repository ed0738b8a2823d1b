#pragma once

#include "weft/comm/mailbox.hpp"
#include "weft/io/loader.hpp"
#include "weft/kernels/device.hpp"
#include "weft/runtime/local_programs.hpp"
#include "weft/train/servers/graphs.hpp"

namespace weft::train {

// A worker's copy of the model: the dense state, and the rows of sparse tables that one batch
// reads. A step calls these in their order, those with a server once for each. Messages are those
// of protocol.hpp, from after their kind and header. Nothing here communicates.
class Replica {
 public:
  Replica(const Deck& deck, const OpTable& ops, const io::Dataset& dataset);

  // Throws InputError for bad data.
  void load(const io::Batch& batch);
  void write_pull(int server, comm::Message& pull) const;
  void take_state(int server, comm::Message& answer);
  // Returns the outputs of the training request.
  std::vector<double> run();
  void write_push(int server, comm::Message& push) const;

 private:
  struct Copy {
    Served tensor;
    kernels::Buffer values;

    // Of a sparse table.
    kernels::Buffer slots;
    std::vector<Index> rows;          // that the batch reads, ascending
    std::vector<bool> has_gradient;   // for each of those; padding has none
    std::vector<std::byte> gradient;  // for each of those
  };

  struct Programs {
    Executable* ids = nullptr;  // null without sparse tables
    Executable* gradients = nullptr;
  };

  const Programs& programs_for(const io::Batch& batch);
  void feed(Executable& program, const io::Batch& batch);
  void find_rows(Copy& copy, const Executable& ids) const;
  void sort_gradient(Copy& copy) const;
  const Shard& output(const std::string& name) const;
  // A server's part of what the copy holds now.
  std::optional<Box> part_of(const Copy& copy, int server) const;
  // The rows of that part, counted within the server's shard.
  std::vector<Index> rows_in(const Copy& copy, const Box& part, int server) const;

  const Deck& deck_;
  const OpTable& ops_;
  std::vector<Served> served_;
  std::vector<Copy> copies_;
  std::optional<LocalPrograms> local_;
  std::map<std::pair<Index, Shape>, Programs> programs_;  // by rows and padded extents
  io::Loader loader_;
  Executable* current_ = nullptr;
  Index step_ = 0;
};

}  // namespace weft::train
