#include "weft/train/stored_model.hpp"

#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/runtime/session.hpp"
#include "weft/train/planning.hpp"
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
  const auto start = [&] {
    search_if_needed(deck, ops, world, request);
    return std::make_unique<Session>(deck, ops, world, request);
  };
  std::unique_ptr<Session> session;
  try {
    session = start();
  } catch (const comm::AgreedInputError& error) {
    if (layout_given) throw;
    deck.parallel = {.search = {.on = true}};
    session = start();
    notes.push_back(std::string("searched for a layout, since the stored one does not fit: ") +
                    error.what());
  }
  load_state(world, file, *session);
  return session;
}

}  // namespace weft::train
