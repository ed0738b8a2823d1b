#include "weft/compile/request.hpp"

#include "weft/deck/deck.hpp"

namespace weft {
namespace {

std::vector<std::string> loss_and_metrics(const Deck& deck) {
  std::vector<std::string> names{deck.train.loss};
  for (const std::string& metric : deck.train.metrics) {
    if (!contains(names, metric)) names.push_back(metric);
  }
  return names;
}

}  // namespace

Request training_request(const Deck& deck, Index batch) {
  Request request{true, batch, loss_and_metrics(deck)};
  request.outputs.insert(request.outputs.begin() + 1, ":grad_norm");
  return request;
}

int ramp_at(const Deck& deck, Index step) {
  const Index steps = deck.parallel.compression ? deck.parallel.compression->ramp : 0;
  if (step < 1 || step > steps) return 0;
  return kRampStages - static_cast<int>((step - 1) * kRampStages / steps);
}

Request evaluation_request(const Deck& deck, Index batch, const OpTable& ops) {
  const Graph graph = build_model(deck, batch, false, ops);
  Request request{false, batch};
  for (const std::string& name : loss_and_metrics(deck)) {
    request.outputs.push_back(name);
    if (graph.find(name + ":count") != kNone) request.outputs.push_back(name + ":count");
  }
  return request;
}

}  // namespace weft
