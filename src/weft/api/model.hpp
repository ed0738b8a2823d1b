#pragma once

#include <mpi.h>

#include <memory>

#include "weft/api/deck.hpp"

namespace weft::api {

// This rank's boxes of the inputs. Those of all ranks must cover each input exactly once. A rank
// may leave out an input of which it has nothing.
struct Batch {
  std::map<std::string, Input> inputs{};
  Index rows = 0;  // of the global batch; 0 for the deck's data.batch
};

// The boxes that this rank wants of named values. They may overlap other ranks', or leave gaps.
using Outputs = std::map<std::string, Output>;

// The same on all ranks: "loss", the deck's metrics, and after a step "grad_norm" and "lr".
using Metrics = std::map<std::string, double>;

// A model's state on the ranks of a communicator. MPI and Kokkos must outlive it.
//
// What is not const is collective, as is `save`. After an InputError, which all ranks throw, the
// state is as it was.
class Model {
 public:
  // Finds a layout if the deck has none, compiles, and gives the state its initial values.
  Model(const Deck& deck, MPI_Comm communicator);
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  // Trains on a batch. The outputs are from before the update, and may be `<parameter>:grad`.
  Metrics step(const Batch& batch, const Outputs& outputs = {});
  // These two run without dropout, and with the stored statistics of batch norm.
  Metrics evaluate(const Batch& batch, const Outputs& outputs = {});
  void predict(const Batch& batch, const Outputs& outputs);
  // Parameters, buffers and the optimiser's state, as they are now.
  void fetch(const Outputs& outputs);

  // A checkpoint like those of `weft run`, which any layout can restore.
  void save(const std::string& file) const;
  void restore(const std::string& file);

  Index steps() const;  // that have been taken
  // The global shape of a named value, for a batch of `rows`.
  Shape shape(const std::string& name, Index rows = 0) const;
  // Lines for a log: the layout, and settings that cannot apply.
  std::vector<std::string> notes() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace weft::api
