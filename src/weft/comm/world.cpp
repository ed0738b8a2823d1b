#include "weft/comm/world.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <limits>
#include <new>
#include <optional>

#include "weft/base/shape.hpp"
#include "weft/comm/agreed_error.hpp"
#include "weft/comm/combine.hpp"

namespace weft::comm {
namespace {

// Every rank knows the count by the time that this is asked.
int message_count(std::uint64_t count) {
  if (count > static_cast<std::uint64_t>(std::numeric_limits<int>::max())) {
    throw AgreedError("a control message between the ranks has 2^31 or more elements");
  }
  return static_cast<int>(count);
}

template <class T>
std::vector<T> gather_from_all(const Communicator& ranks, const T& mine) {
  std::vector<T> all(ranks.size());
  check(MPI_Allgather(&mine, sizeof(T), MPI_BYTE, all.data(), sizeof(T), MPI_BYTE, ranks.handle()),
        "MPI_Allgather");
  return all;
}

std::vector<int> number_nodes(const Communicator& world, const Communicator& node) {
  const int first_on_node = gather_from_all(node, world.rank()).front();
  std::vector<int> nodes = gather_from_all(world, first_on_node);
  int next = 0;
  for (int rank = 0; rank < length(nodes); ++rank) {
    nodes[rank] = nodes[rank] == rank ? next++ : nodes[nodes[rank]];
  }
  return nodes;
}

int count_core_sharers(const Communicator& node) {
  cpu_set_t mine;
  if (sched_getaffinity(0, sizeof mine, &mine) != 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &mine);
  }
  int sharers = 0;
  for (cpu_set_t& theirs : gather_from_all(node, mine)) {
    CPU_AND(&theirs, &theirs, &mine);
    if (CPU_COUNT(&theirs) > 0) ++sharers;
  }
  return sharers;
}

// MPI_MAX may drop a NaN.
class NanKeepingMax {
 public:
  NanKeepingMax() { check(MPI_Op_create(apply, 1, &handle_), "MPI_Op_create"); }
  NanKeepingMax(const NanKeepingMax&) = delete;
  NanKeepingMax& operator=(const NanKeepingMax&) = delete;
  ~NanKeepingMax() { MPI_Op_free(&handle_); }

  MPI_Op handle() const { return handle_; }

 private:
  static void apply(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
    combine_loop(DType::f64, Combiner::max)(in_out, in, in_out, *count);
  }

  MPI_Op handle_ = MPI_OP_NULL;
};

struct Failure {
  bool of_input = false;
  std::string message;
};

std::optional<Failure> attempt(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const InputError& error) {
    return Failure{true, error.what()};
  } catch (const std::bad_alloc&) {
    return Failure{false, "out of memory"};
  } catch (const std::exception& error) {
    return Failure{false, error.what()};
  } catch (...) {
    return Failure{false, "an exception of unknown type"};
  }
}

}  // namespace

World::World(MPI_Comm communicator)
    : communicator_(Communicator::duplicate(communicator)),
      rank_(communicator_.rank()),
      size_(communicator_.size()) {
  const Communicator node = Communicator::node_of(handle());
  nodes_ = number_nodes(communicator_, node);
  core_sharers_ = count_core_sharers(node);
}

int World::local_rank() const {
  return static_cast<int>(std::count(nodes_.begin(), nodes_.begin() + rank_, nodes_[rank_]));
}

void World::barrier() const { check(MPI_Barrier(handle()), "MPI_Barrier"); }

void World::all_reduce(std::span<double> values, Combiner combiner) const {
  const NanKeepingMax max;
  check(MPI_Allreduce(MPI_IN_PLACE, values.data(), message_count(values.size()), MPI_DOUBLE,
                      combiner == Combiner::sum ? MPI_SUM : max.handle(), handle()),
        "MPI_Allreduce");
}

std::string World::broadcast(const std::string& text, int root) const {
  std::uint64_t size = text.size();
  check(MPI_Bcast(&size, 1, MPI_UINT64_T, root, handle()), "MPI_Bcast");
  const int count = message_count(size);
  std::string result = rank_ == root ? text : std::string(size, '\0');
  check(MPI_Bcast(result.data(), count, MPI_CHAR, root, handle()), "MPI_Bcast");
  return result;
}

std::vector<std::string> World::all_gather(const std::string& text) const {
  const std::vector<std::size_t> sizes = gather_from_all(communicator_, text.size());
  std::vector<int> counts(size_);
  std::vector<int> offsets(size_ + 1, 0);
  for (int rank = 0; rank < size_; ++rank) {
    counts[rank] = message_count(sizes[rank]);
    offsets[rank + 1] = message_count(offsets[rank] + sizes[rank]);
  }
  std::string joined(offsets.back(), '\0');
  check(MPI_Allgatherv(text.data(), counts[rank_], MPI_CHAR, joined.data(), counts.data(),
                       offsets.data(), MPI_CHAR, handle()),
        "MPI_Allgatherv");
  std::vector<std::string> texts(size_);
  for (int rank = 0; rank < size_; ++rank) texts[rank] = joined.substr(offsets[rank], counts[rank]);
  return texts;
}

void World::together(const std::function<void()>& work) const {
  const std::optional<Failure> failure = attempt(work);
  // The lowest rank that failed, and whether all did.
  std::array<int, 2> least{failure ? rank_ : size_, failure ? 1 : 0};
  check(MPI_Allreduce(MPI_IN_PLACE, least.data(), 2, MPI_INT, MPI_MIN, handle()), "MPI_Allreduce");
  const auto [first, all_failed] = least;
  if (first == size_) return;

  int of_input = failure && failure->of_input ? 1 : 0;
  check(MPI_Bcast(&of_input, 1, MPI_INT, first, handle()), "MPI_Bcast");
  const std::string message = broadcast(failure ? failure->message : "", first);
  if (of_input != 0) throw AgreedInputError(message);
  throw AgreedError(all_failed != 0 ? message : "rank " + std::to_string(first) + ": " + message);
}

}  // namespace weft::comm
