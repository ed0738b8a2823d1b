#include "weft/library/deck.hpp"

#include <fmt/core.h>

#include "weft/base/names.hpp"
#include "weft/library/own_ops.hpp"
#include "weft/library/types.hpp"
#include "weft/train/lockstep.hpp"
#include "weft/train/same_input.hpp"

namespace weft::library {
namespace {

std::string to_yaml(const api::Attribute& value) {
  return std::visit(
      []<class T>(const T& item) {
        if constexpr (std::is_same_v<T, Shape>) {
          return to_string(item);
        } else {
          return fmt::format("{}", item);
        }
      },
      value);
}

}  // namespace

ResolvedDeck::ResolvedDeck(const api::Deck& given, const comm::World& world,
                           std::exception_ptr* failure) {
  train::read_together(world, [&] {
    ops = table_with(given.ops_, failure);
    deck = given.files_ ? read_deck(*given.files_, given.overrides_, ops)
                        : parse_deck(given.yaml_, "model", given.overrides_, ops);
  });
  train::require_same_deck(world, deck);
}

MPI_Comm usable(MPI_Comm communicator) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0 || ended != 0) throw Error("MPI is not running; see weft::api::Environment");
  if (communicator == MPI_COMM_NULL) throw Error("the communicator is MPI_COMM_NULL");
  return communicator;
}

}  // namespace weft::library

namespace weft::api {

Deck Deck::read(std::vector<std::string> files, Ops ops) {
  Deck deck(std::move(ops));
  deck.files_ = std::move(files);
  return deck;
}

Deck Deck::parse(std::string yaml, Ops ops) {
  Deck deck(std::move(ops));
  deck.yaml_ = std::move(yaml);
  return deck;
}

Deck& Deck::input(const std::string& name, const Shape& sample, DType dtype) {
  std::string shape = "batch";
  for (const Index extent : sample) shape += fmt::format(", {}", extent);
  return set(fmt::format("inputs.{}={{shape: [{}], dtype: {}}}", name, shape,
                         to_string(library::internal(dtype))));
}

Deck& Deck::layer(const std::string& op, const std::string& name,
                  const std::vector<std::string>& in, const Attributes& attributes) {
  std::string entries = "op: " + op;
  if (!name.empty()) entries += ", name: " + name;
  if (!in.empty()) entries += fmt::format(", in: [{}]", join(in, std::identity{}));
  for (const auto& [key, value] : attributes)
    entries += fmt::format(", {}: {}", key, library::to_yaml(value));
  return set(fmt::format("model.+={{{}}}", entries));
}

Deck& Deck::pin(const std::string& pattern, const std::vector<std::string>& dims) {
  return set(fmt::format("parallel.shard.{}=[{}]", pattern, join(dims, std::identity{})));
}

Deck& Deck::set(const std::string& path, const Attribute& value) {
  return set(path + "=" + library::to_yaml(value));
}

Deck& Deck::set(const std::string& assignment) {
  overrides_.push_back(assignment);
  return *this;
}

}  // namespace weft::api
