#include "support/trial.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <mpi.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <optional>
#include <thread>

#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/kernels/device.hpp"
#include "weft/ops/table.hpp"

namespace weft::test {
namespace {

// Kokkos starts once in a process, and must stop before MPI does.
class DeviceEnvironment : public testing::Environment {
 public:
  void SetUp() override { device_.emplace(comm::World(MPI_COMM_WORLD).core_sharers()); }
  void TearDown() override { device_.reset(); }

 private:
  std::optional<kernels::Device> device_;
};

const testing::Environment* const kDevice =
    testing::AddGlobalTestEnvironment(new DeviceEnvironment);

// The first ranks of the job. Only they construct it.
class Team {
 public:
  explicit Team(int ranks) {
    std::vector<int> members(ranks);
    std::iota(members.begin(), members.end(), 0);
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group first = MPI_GROUP_NULL;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, ranks, members.data(), &first);
    MPI_Comm_create_group(MPI_COMM_WORLD, first, 0, &communicator_);
    MPI_Group_free(&first);
    MPI_Group_free(&all);
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() { MPI_Comm_free(&communicator_); }

  MPI_Comm handle() const { return communicator_; }

 private:
  MPI_Comm communicator_ = MPI_COMM_NULL;
};

// Sleeps rather than spins, to leave the cores to the ranks that work.
void broadcast_to_job(std::string& bytes) {
  int size = length(bytes);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
  int done = 0;
  while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  bytes.resize(size);
  MPI_Bcast(bytes.data(), size, MPI_BYTE, 0, MPI_COMM_WORLD);
}

// One rank's piece of a tensor at one moment of a run.
struct Record {
  enum Moment : std::int8_t { kInitial = -3, kEvaluation = -2, kFinal = -1 };

  int moment = 0;  // or a step, from 0
  std::string name;
  Shape shape;
  Piece piece;
};

// What rank 0 tells the job.
struct Report {
  enum class Status : std::uint8_t { finished, refused, failed };

  Status status = Status::finished;
  std::string error;
  Outcome outcome;
};

// Packs or unpacks, so that each type lists its fields once.
class Archive {
 public:
  Archive() = default;
  explicit Archive(std::string packed) : bytes(std::move(packed)), reading_(true) {}

  template <class... T>
  void visit(T&... items) {
    (one(items), ...);
  }

  std::string bytes;

 private:
  void raw(void* data, std::size_t size) {
    if (size == 0) return;
    if (reading_) std::memcpy(data, bytes.data() + place_, size);
    if (!reading_) bytes.append(static_cast<const char*>(data), size);
    place_ += size;
  }

  template <class T>
  void one(T& item) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      raw(&item, sizeof item);
    } else {
      std::size_t size = item.size();
      one(size);
      item.resize(size);
      if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
        raw(item.data(), size * sizeof(typename T::value_type));
      } else {
        for (auto& element : item) one(element);
      }
    }
  }

  template <class T>
  void one(std::map<std::string, T>& map) {
    std::vector<std::string> keys;
    keys.reserve(map.size());
    for (const auto& entry : map) keys.push_back(entry.first);
    one(keys);
    for (const std::string& key : keys) one(map[key]);
  }

  void one(Array& x) { visit(x.shape, x.values); }
  void one(Piece& x) { visit(x.rank, x.box.ranges, x.replica, x.replicas, x.values); }
  void one(Record& x) { visit(x.moment, x.name, x.shape, x.piece); }
  void one(StepOutcome& x) { visit(x.loss, x.grad_norm, x.outputs); }
  void one(Outcome& x) { visit(x.initial, x.steps, x.evaluation, x.state, x.held, x.notes); }
  void one(Report& x) { visit(x.status, x.error, x.outcome); }

  bool reading_ = false;
  std::size_t place_ = 0;
};

const Array* given(const Arrays& arrays, const Shard& shard) {
  const auto found = arrays.find(shard.name);
  if (found == arrays.end()) return nullptr;
  if (found->second.shape != shard.global_shape) {
    throw Error(fmt::format("the trial gives {} the shape {}, not {}", shard.name,
                            to_string(found->second.shape), to_string(shard.global_shape)));
  }
  return &found->second;
}

// One rank's part in a trial.
class Runner {
 public:
  Runner(const Trial& trial, const comm::World& world) : trial_(trial), world_(world) {
    std::vector<std::string> overrides = trial.overrides;
    if (!trial.parallel.empty()) overrides.insert(overrides.begin(), "parallel=" + trial.parallel);
    world.together([&] {
      deck_ = parse_deck(trial.deck, "trial.yaml", overrides, ops_);
      fetched_ = trial.outputs;
      if (trial.gradients) add_gradient_names();
    });
  }

  // Only rank 0 gets the outcome.
  Outcome run() {
    Session session(deck_, ops_, world_, request(1), trial_.stress);
    for (const StateShard& shard : session.state()) initialise(shard);
    for (const StateShard& shard : session.state()) record(Record::kInitial, shard);
    for (int step = 1; step <= trial_.steps + (trial_.evaluate.empty() ? 0 : 1); ++step) {
      const bool training = step <= trial_.steps;
      Executable& program = session.program(request(step));
      for (const Shard& shard : program.inputs()) feed(shard, step);
      if (training && trial_.around_step) {
        trial_.around_step([&] { program.run(step); });
      } else {
        program.run(step);
      }
      for (const Shard& shard : program.outputs()) {
        record(training ? step - 1 : Record::kEvaluation, shard);
      }
    }
    for (const StateShard& shard : session.state()) record(Record::kFinal, shard);

    Archive mine;
    mine.visit(records_);
    const std::vector<std::string> all = world_.all_gather(mine.bytes);
    Outcome outcome;
    outcome.notes = session.notes();
    world_.together([&] {
      if (world_.is_root()) collect(all, outcome);
    });
    return outcome;
  }

 private:
  void add_gradient_names() {
    Graph graph = build_model(deck_, batch(1), true, ops_);
    Builder builder(graph, ops_);
    nn::add_training(builder.val(graph.find(deck_.train.loss)), deck_.train.optimizer, 1);
    for (const std::string& name : graph.all_names()) {
      if (name.ends_with(":grad")) fetched_.push_back(name);
    }
  }

  Index batch(int step) const {
    if (trial_.batches.empty()) return deck_.data.batch;
    return trial_.batches[(step - 1) % length(trial_.batches)];
  }

  Request request(int step) const {
    if (step > trial_.steps) return {false, batch(step), trial_.evaluate};
    Request request = training_request(deck_, batch(step));
    for (const std::string& name : fetched_) {
      if (!contains(request.outputs, name)) request.outputs.push_back(name);
    }
    return request;
  }

  void initialise(const StateShard& shard) const {
    std::vector<double> values = read_shard(shard);
    if (values.empty()) return;
    const Array* array = given(trial_.state, shard);
    const double jitter = shard.kind == ops::StateKind::parameter ? trial_.jitter : 0;
    const std::vector<Index> indices = global_indices(shard.box, shard.global_shape);
    for (int i = 0; i < length(values); ++i) {
      values[i] = array != nullptr ? array->values[indices[i]]
                                   : values[i] + jitter * noise(shard.name, 0, indices[i]);
    }
    write_shard(shard, values);
  }

  // How many different values an integer input takes.
  double choices(const std::string& name) const {
    Index count = 1 << 10;
    for (const RaggedDim& dim : deck_.data.ragged) {
      if (dim.input() == name) count = dim.buckets.back() + 1;
    }
    for (const InputSpec& input : deck_.inputs) {
      if (input.name != name) continue;
      for (const IndexLimit& limit : input.limits) count = std::min(count, limit.limit);
    }
    return static_cast<double>(count);
  }

  double scalar(const std::string& name, int step) const {
    const TrainSettings& train = deck_.train;
    const double lr = nn::learning_rate(train.optimizer, train.schedule, step, trial_.steps);
    for (const nn::StepScalar& scalar : nn::step_scalars(train.optimizer, lr, step)) {
      if (scalar.name == name) return scalar.value;
    }
    throw Error("the optimiser has no scalar " + name);
  }

  void feed(const Shard& shard, int step) const {
    if (shard.global_shape.empty()) return write_shard(shard, {scalar(shard.name, step)});
    const std::vector<Arrays>& feeds = trial_.feeds;
    const Array* array = feeds.empty() ? nullptr : given(feeds[(step - 1) % length(feeds)], shard);
    const double count = choices(shard.name);
    const std::vector<Index> indices = global_indices(shard.box, shard.global_shape);
    std::vector<double> values(indices.size());
    for (int i = 0; i < length(values); ++i) {
      const double x = noise(shard.name, step, indices[i]);
      values[i] = is_float(shard.dtype) ? x : std::floor((x + 1) / 2 * count);
      if (array != nullptr) values[i] = array->values[indices[i]];
    }
    write_shard(shard, values);
  }

  void record(int moment, const Shard& shard) {
    Piece piece{world_.rank(), shard.box, shard.replica, shard.replicas, read_shard(shard)};
    records_.push_back({moment, shard.name, shard.global_shape, std::move(piece)});
  }

  void collect(const std::vector<std::string>& all, Outcome& outcome) const {
    std::vector<std::vector<Piece>> pieces(records_.size());
    for (const std::string& bytes : all) {
      std::vector<Record> records;
      Archive(bytes).visit(records);
      require(records.size() == records_.size(), "all ranks list as many tensors");
      for (int i = 0; i < length(records); ++i) {
        require(records[i].name == records_[i].name, "all ranks list the same tensors");
        pieces[i].push_back(std::move(records[i].piece));
      }
    }
    outcome.steps.resize(trial_.steps);
    for (int i = 0; i < length(records_); ++i) {
      const Record& record = records_[i];
      Array array = assemble(record.name, record.shape, pieces[i]);
      if (record.moment == Record::kInitial) {
        outcome.initial[record.name] = std::move(array);
        for (const Piece& piece : pieces[i]) {
          outcome.held[record.name].push_back(length(piece.values));
        }
      } else if (record.moment == Record::kEvaluation) {
        outcome.evaluation[record.name] = std::move(array);
      } else if (record.moment == Record::kFinal) {
        outcome.state[record.name] = std::move(array);
      } else {
        StepOutcome& step = outcome.steps[record.moment];
        if (record.name == deck_.train.loss) step.loss = array.values.at(0);
        if (record.name == ":grad_norm") step.grad_norm = array.values.at(0);
        step.outputs[record.name] = std::move(array);
      }
    }
  }

  const Trial& trial_;
  const comm::World& world_;
  OpTable ops_ = ops::builtin_table();
  Deck deck_;
  std::vector<std::string> fetched_;
  std::vector<Record> records_;
};

std::string describe(const Trial& trial) {
  return fmt::format("on {} rank(s) with parallel={} {}", trial.ranks, trial.parallel,
                     fmt::join(trial.overrides, " "));
}

Report take_part(const Trial& trial, int rank) {
  const Team team(trial.ranks);
  const comm::World world(team.handle());
  try {
    return {.outcome = Runner(trial, world).run()};
  } catch (const comm::AgreedInputError& error) {
    return {Report::Status::refused, error.what()};
  } catch (const comm::AgreedError& error) {
    return {Report::Status::failed, error.what()};
  } catch (const std::exception& error) {
    if (trial.ranks > 1) {
      std::fprintf(stderr, "[ rank %d ] %s: %s\n%s\n", rank, describe(trial).c_str(), error.what(),
                   trial.deck.c_str());
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return {Report::Status::failed, error.what()};
  }
}

}  // namespace

Outcome run(const Trial& trial) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (trial.ranks > size) {
    throw Error(fmt::format("the trial needs {} ranks, and the job has {}", trial.ranks, size));
  }
  Report report = rank < trial.ranks ? take_part(trial, rank) : Report{};
  Archive packed;
  packed.visit(report);
  broadcast_to_job(packed.bytes);
  if (rank != 0) Archive(std::move(packed.bytes)).visit(report);
  if (report.status == Report::Status::refused) throw InputError(report.error);
  if (report.status == Report::Status::failed) throw Error(report.error);
  return std::move(report.outcome);
}

Trial serial(Trial trial) {
  trial.ranks = 1;
  trial.parallel = "auto";
  std::erase_if(trial.overrides, [](const std::string& text) {
    return text.starts_with("parallel=") || text.starts_with("parallel.");
  });
  trial.stress = {};
  trial.around_step = nullptr;
  return trial;
}

std::string difference(const Outcome& actual, const Outcome& expected, Tolerance tolerance) {
  if (actual.steps.size() != expected.steps.size()) return "the numbers of steps differ\n";
  // Only the first moment that differs is told, since the later ones follow from it.
  std::string lines = difference(actual.initial, expected.initial, kExact);
  if (!lines.empty()) return "at the start:\n" + lines;
  for (int i = 0; i < length(actual.steps); ++i) {
    lines = difference(actual.steps[i].outputs, expected.steps[i].outputs, tolerance);
    if (!lines.empty()) return fmt::format("in step {}:\n{}", i + 1, lines);
  }
  lines = difference(actual.state, expected.state, tolerance);
  if (!lines.empty()) return "at the end:\n" + lines;
  lines = difference(actual.evaluation, expected.evaluation, tolerance);
  return lines.empty() ? lines : "in the evaluation:\n" + lines;
}

testing::AssertionResult gives(const Trial& trial, const Outcome& expected, Tolerance tolerance) {
  std::string fault;
  try {
    fault = difference(run(trial), expected, tolerance);
  } catch (const Error& error) {
    fault = fmt::format("{}\n", error.what());
  }
  if (fault.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << describe(trial) << "\n" << fault;
}

testing::AssertionResult equals_serial(const Trial& trial, Tolerance tolerance) {
  return equals_serial(trial, {{trial.ranks, trial.parallel}}, tolerance);
}

testing::AssertionResult equals_serial(const Trial& trial, const std::vector<Spread>& spreads,
                                       Tolerance tolerance) {
  Outcome expected;
  try {
    expected = run(serial(trial));
  } catch (const Error& error) {
    return testing::AssertionFailure() << "the serial run failed: " << error.what();
  }
  std::string faults;
  for (const Spread& spread : spreads) {
    Trial spread_out = trial;
    spread_out.ranks = spread.ranks;
    spread_out.parallel = spread.parallel;
    faults += gives(spread_out, expected, tolerance).message();
  }
  if (faults.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "\n" << faults;
}

}  // namespace weft::test
