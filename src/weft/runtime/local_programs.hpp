#pragma once

#include <map>
#include <memory>
#include <string>

#include "weft/runtime/session.hpp"

namespace weft {

struct Graph;
struct ParallelSettings;

// Programs that one rank runs by itself, on state that the caller owns. As those of a session, they
// share their memory. Nothing here communicates.
class LocalPrograms {
 public:
  using Memory = std::map<std::string, void*>;  // of each state, by name

  // `settings` take the place of the deck's, and must suit one rank.
  LocalPrograms(const Deck& deck, const ParallelSettings& settings, const OpTable& ops,
                Memory state);
  LocalPrograms(const LocalPrograms&) = delete;
  LocalPrograms& operator=(const LocalPrograms&) = delete;
  ~LocalPrograms();

  // The reference stays valid, but the `data` of every program's inputs and outputs may move.
  Executable& add(Graph graph);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace weft
