#include "weft/train/stored_model.hpp"

#include "weft/comm/agreed_error.hpp"
#include "weft/deck/deck.hpp"
#include "weft/runtime/session.hpp"
#include "weft/train/state.hpp"

namespace weft::train {

bool gives_layout(const std::vector<std::string>& later_decks,
                  const std::vector<std::string>& overrides) {
  return !later_decks.empty() || std::ranges::any_of(overrides, [](const std::string& assignment) {
    return assignment.starts_with("parallel.") || assignment.starts_with("parallel=");
  });
}

std::unique_ptr<Session> load_stored_model(const comm::World& world, const std::string& file,
                                           Deck& deck, const OpTable& ops, const Request& request,
                                           bool layout_given, std::vector<std::string>& notes) {
  std::unique_ptr<Session> session;
  try {
    session = std::make_unique<Session>(deck, ops, world, request);
  } catch (const comm::AgreedInputError& error) {
    if (layout_given) throw;
    deck.parallel = {};
    session = std::make_unique<Session>(deck, ops, world, request);
    notes.push_back(std::string("running data parallel, since the stored layout does not fit: ") +
                    error.what());
  }
  load_state(world, file, *session);
  return session;
}

}  // namespace weft::train
