#pragma once

#include <iosfwd>
#include <optional>

namespace weft {
struct Deck;
class OpTable;
}  // namespace weft

namespace weft::train {

// `weft check`: throws the InputError that a run would meet in its layout, data or starting
// weights. By default the layout is tried on the fewest ranks that it can have. Needs no MPI.
void check(const Deck& deck, const OpTable& ops, std::optional<int> ranks, std::ostream& out);

}  // namespace weft::train
