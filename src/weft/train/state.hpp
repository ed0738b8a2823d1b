#pragma once

#include <string>
#include <vector>

#include "weft/io/tensor.hpp"
#include "weft/io/weights.hpp"

namespace weft {
struct Deck;
class OpTable;
class Session;
}  // namespace weft

// Between a session's state and files. Whatever takes a world is collective, with agreed errors.
namespace weft::train {

// Views of the session's own memory.
std::vector<io::TensorShard> state_tensors(const Session& session);

// Fills all of the session's state from a checkpoint or an exported model, which may hold more.
void load_state(const comm::World& world, const std::string& file, Session& session);
void save_state(const comm::World& world, const std::string& file, const io::Metadata& metadata,
                const Session& session);

// `train.init`. Returns lines for the log.
std::vector<std::string> load_initial_weights(const comm::World& world, const Deck& deck,
                                              const OpTable& ops, Session& session);
// Throws InputError if that would fail for a name or a shape.
void check_initial_weights(const Deck& deck, const OpTable& ops);

}  // namespace weft::train
