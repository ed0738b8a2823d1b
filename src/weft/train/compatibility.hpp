#pragma once

#include <string>
#include <vector>

#include "weft/io/checkpoint.hpp"

namespace weft {
struct Deck;
class OpTable;
}  // namespace weft

namespace weft::train {

// Throws InputError, naming the difference, unless the deck with this `state` can go on from the
// checkpoint. Returns lines for the log about settings that differ and may.
std::vector<std::string> check_continuation(const std::string& file, const io::Contents& checkpoint,
                                            const Deck& deck, const OpTable& ops,
                                            const std::vector<io::TensorShard>& state);

}  // namespace weft::train
