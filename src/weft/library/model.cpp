#include "weft/api/model.hpp"

#include <fmt/core.h>

#include <cmath>

#include "weft/base/names.hpp"
#include "weft/compile/compiler.hpp"
#include "weft/io/checkpoint.hpp"
#include "weft/kernels/space.hpp"
#include "weft/library/deck.hpp"
#include "weft/library/delivery.hpp"
#include "weft/library/device.hpp"
#include "weft/library/given_batch.hpp"
#include "weft/train/compatibility.hpp"
#include "weft/train/feed.hpp"
#include "weft/train/planning.hpp"
#include "weft/train/residuals.hpp"
#include "weft/train/run_directory.hpp"
#include "weft/train/runner.hpp"
#include "weft/train/state.hpp"

namespace weft::library {
namespace {

class LiveModel {
 public:
  LiveModel(const api::Deck& given, MPI_Comm communicator)
      : world_(usable(communicator)),
        resolved_(given, world_, &kernel_failure_),
        exchange_(world_) {
    Request first;
    world_.together([&] {
      // Kokkos can be started only once, so it cannot belong to one of several models.
      if (!kernels::kokkos_is_running())
        throw Error("a model needs Kokkos to be running; see weft::api::Environment");
      if (deck_.parallel.servers.asynchronous() || deck_.parallel.compression) {
        throw InputError(deck_.parallel.where,
                         "asynchronous servers and compression need a run on the deck's own data; "
                         "a Model takes only 'mode: sync'");
      }
      start_progress();
      first = main_request(deck_, ops_);
    });
    device_ = open_device(world_);
    // Its report is a part of the run directory, and it would only slow the steps.
    deck_.output.profile.on = false;
    notes_ = train::search_if_needed(deck_, ops_, world_, first);
    session_.emplace(deck_, ops_, world_, first);
    std::ranges::move(session_->notes(), std::back_inserter(notes_));
    if (!deck_.train.init.file.empty()) {
      std::ranges::move(train::load_initial_weights(world_, deck_, ops_, *session_),
                        std::back_inserter(notes_));
    }
  }

  api::Metrics step(const api::Batch& batch, const api::Outputs& outputs) {
    const TrainSettings& train = deck_.train;
    const Request request = training_request(deck_, begin_with_loss("step", batch));
    const Index step = progress_.step + 1;
    const double rate =
        nn::learning_rate(train.optimizer, train.schedule, step, progress_.schedule_length);
    Delivery delivery(outputs, world_, exchange_);
    const Executable& program =
        run(request, batch, delivery, step, nn::step_scalars(train.optimizer, rate, step));
    const train::Outputs numbers = share(program, request);
    api::Metrics metrics = metrics_of(numbers);
    const double loss = metrics.at("loss");
    const double norm = metrics["grad_norm"] = numbers.at(":grad_norm");
    metrics["lr"] = rate;
    // Otherwise the program has left out the update.
    const bool finite = std::isfinite(loss) && std::isfinite(norm);
    if (finite) progress_.step = step;
    finish(program, delivery);
    if (!finite) {
      throw comm::AgreedError(
          fmt::format("step {} is not finite (loss {}, gradient norm {}), and has changed nothing",
                      step, loss, norm));
    }
    return metrics;
  }

  api::Metrics evaluate(const api::Batch& batch, const api::Outputs& outputs) {
    Request request = training_request(deck_, begin_with_loss("evaluate", batch));
    request.training = false;
    std::erase(request.outputs, ":grad_norm");
    Delivery delivery(outputs, world_, exchange_);
    const Executable& program = run(request, batch, delivery);
    api::Metrics metrics = metrics_of(share(program, request));
    finish(program, delivery);
    return metrics;
  }

  void predict(const api::Batch& batch, const api::Outputs& outputs) {
    const Request request{false, begin_with_rows("predict", batch)};
    Delivery delivery(outputs, world_, exchange_);
    if (delivery.names().empty()) throw comm::AgreedInputError("no rank asks for a prediction");
    finish(run(request, batch, delivery), delivery);
  }

  void fetch(const api::Outputs& outputs) {
    begin("fetch");
    Delivery delivery(outputs, world_, exchange_);
    const std::vector<StateShard>& state = session_->state();
    delivery.check([&](const std::string& name) {
      if (const StateShard* shard = find_state(name))
        return Type{shard->global_shape, shard->dtype};
      std::vector<std::string> names(state.size());
      std::ranges::transform(state, names.begin(), &Shard::name);
      throw InputError(
          fmt::format("the model's state has no '{}'{}", name, suggestion(name, names)));
    });
    delivery.deliver({state.begin(), state.end()});
  }

  void save(const std::string& file) const {
    begin("save to " + file);
    train::save_state(world_, file, progress_, *session_);
  }

  void restore(const std::string& source) {
    begin("restore " + source);
    const std::string file = train::agree_on_checkpoint(world_, source);
    const io::Contents contents = io::read_contents(world_, file);
    world_.together([&] {
      if (deck_.train.present)
        train::check_continuation(file, contents, deck_, ops_, train::state_tensors(*session_));
    });
    // Loading would find that out only after it has overwritten some of the state.
    if (const auto damaged = io::damaged_tensors(world_, file); !damaged.empty())
      throw comm::AgreedInputError(file, fmt::format("'{}' is damaged", damaged.front()));
    std::ranges::move(
        train::load_for_workers(world_, file, contents, train::state_tensors(*session_)),
        std::back_inserter(notes_));
    const io::Metadata& stored = contents.metadata;
    progress_.step = stored.step;
    progress_.position = stored.position;
    if (deck_.train.schedule.length == 0 && stored.schedule_length > 0)
      progress_.schedule_length = stored.schedule_length;
  }

  Index steps() const { return progress_.step; }
  const std::vector<std::string>& notes() const { return notes_; }

  Shape shape(const std::string& name, Index rows) const {
    if (const StateShard* shard = find_state(name)) return shard->global_shape;
    return type_of(name, deck_.train.present, checked_rows(rows)).shape;
  }

 private:
  void start_progress() {
    const TrainSettings& train = deck_.train;
    progress_.deck = deck_.yaml;
    progress_.identity = model_identity(deck_, ops_);
    progress_.schedule_length = train.schedule.length > 0 ? train.schedule.length : train.steps;
    if (train.schedule.kind == nn::ScheduleSettings::Kind::cosine &&
        progress_.schedule_length == 0) {
      throw InputError(train.where,
                       "the schedule needs train.steps or its own 'steps', since the batches of an "
                       "application come in no epochs");
    }
  }

  // Ranks that went on with different calls would wait for each other for ever.
  void begin(const std::string& call) const {
    if (broken_) throw comm::AgreedError("the model cannot be used after a failure to compile");
    const std::string roots = world_.broadcast(call);
    world_.together([&] {
      if (call == roots) return;
      throw InputError(fmt::format("the ranks disagree: rank 0 calls {}, and rank {} {}", roots,
                                   world_.rank(), call));
    });
  }

  Index checked_rows(Index rows) const {
    if (rows < 0 || rows > std::numeric_limits<int>::max())
      throw comm::AgreedInputError(fmt::format("a batch cannot have {} rows", rows));
    return rows == 0 ? deck_.data.batch : rows;
  }

  Index begin_with_rows(const char* call, const api::Batch& batch) const {
    begin(fmt::format("{} on {} rows", call, batch.rows == 0 ? deck_.data.batch : batch.rows));
    return checked_rows(batch.rows);
  }

  Index begin_with_loss(const char* call, const api::Batch& batch) const {
    const Index rows = begin_with_rows(call, batch);
    if (!deck_.train.present)
      throw comm::AgreedInputError(fmt::format("{} needs a deck with a 'train' section", call));
    return rows;
  }

  const StateShard* find_state(const std::string& name) const {
    const auto found = std::ranges::find(session_->state(), name, &Shard::name);
    return found == session_->state().end() ? nullptr : &*found;
  }

  // A ragged value's lengths exist only in a program that fetches the value.
  void add_output(Request& request, const std::string& name) const {
    if (is_lengths_name(name) &&
        std::ranges::count(deck_.data.ragged, name, &RaggedDim::input) == 0) {
      add_output(request, name.substr(0, name.size() - kLengthsSuffix.size()));
    }
    if (!contains(request.outputs, name)) request.outputs.push_back(name);
  }

  // With the longest sequences.
  const Type& type_of(const std::string& name, bool training, Index rows) const {
    const std::tuple key(name, training, rows);
    if (const auto found = types_.find(key); found != types_.end()) return found->second;
    Request request{training, rows};
    add_output(request, name);
    const Graph graph = serial_graph(deck_, ops_, {}, request);
    return types_[key] = graph.type(graph.outputs.back().value);
  }

  Executable& compiled(const Request& request) {
    try {
      return session_->program(request);
    } catch (const comm::AgreedError&) {
      // Some ranks may have the program, and others no memory for any.
      broken_ = true;
      throw;
    }
  }

  const Spreads& inputs_of(const Executable& program) {
    const auto [entry, is_new] = inputs_.try_emplace(&program);
    if (!is_new) return entry->second;
    std::vector<NamedBox> own;
    for (const auto& [name, box] : train::input_boxes(program)) own.push_back({name, box});
    return entry->second = exchange_.gather(own);
  }

  Executable& run(Request request, const api::Batch& batch, const Delivery& delivery,
                  Index step = 0, const std::vector<nn::StepScalar>& scalars = {}) {
    GivenBatch given(deck_, batch, request.batch, world_, exchange_);
    delivery.check(
        [&](const std::string& name) { return type_of(name, request.training, request.batch); });
    request.padded = given.padded();
    for (const std::string& name : delivery.names()) add_output(request, name);
    Executable& program = compiled(request);
    given.feed(program, inputs_of(program));
    train::feed_scalars(program, scalars, train::upload_now);
    program.run(step);
    return program;
  }

  // The program's first outputs, which the request names and which are one number each.
  train::Outputs share(const Executable& program, const Request& request) const {
    std::vector<double> values(request.outputs.size());
    for (int i = 0; i < length(values); ++i) {
      const Shard& shard = program.outputs()[i];
      if (shard.is_source())
        values[i] = load_element(shard.dtype, read_shard(shard).bytes.data(), 0);
    }
    world_.all_reduce(values, Combiner::sum);
    train::Outputs numbers;
    for (int i = 0; i < length(values); ++i) numbers[request.outputs[i]] = values[i];
    return numbers;
  }

  api::Metrics metrics_of(const train::Outputs& numbers) const {
    api::Metrics metrics;
    for (const auto& [name, value] : train::measures(deck_, numbers)) metrics[name] = value;
    return metrics;
  }

  void finish(const Executable& program, Delivery& delivery) {
    world_.together([&] {
      if (kernel_failure_) std::rethrow_exception(std::exchange(kernel_failure_, nullptr));
    });
    delivery.deliver(program.outputs());
  }

  comm::World world_;
  std::exception_ptr kernel_failure_;
  ResolvedDeck resolved_;
  Deck& deck_ = resolved_.deck;
  const OpTable& ops_ = resolved_.ops;
  Exchange exchange_;
  std::unique_ptr<kernels::Device> device_;
  std::optional<Session> session_;
  std::vector<std::string> notes_;
  io::Metadata progress_;  // what a checkpoint would record now
  std::map<const Executable*, Spreads> inputs_;
  mutable std::map<std::tuple<std::string, bool, Index>, Type> types_;
  bool broken_ = false;
};

}  // namespace
}  // namespace weft::library

namespace weft::api {

class Model::Parts : public library::LiveModel {
 public:
  using LiveModel::LiveModel;
};

Model::Model(const Deck& deck, MPI_Comm communicator)
    : parts_(std::make_unique<Parts>(deck, communicator)) {}
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Metrics Model::step(const Batch& batch, const Outputs& outputs) {
  return parts_->step(batch, outputs);
}

Metrics Model::evaluate(const Batch& batch, const Outputs& outputs) {
  return parts_->evaluate(batch, outputs);
}

void Model::predict(const Batch& batch, const Outputs& outputs) { parts_->predict(batch, outputs); }
void Model::fetch(const Outputs& outputs) { parts_->fetch(outputs); }
void Model::save(const std::string& file) const { parts_->save(file); }
void Model::restore(const std::string& file) { parts_->restore(file); }
Index Model::steps() const { return parts_->steps(); }
Shape Model::shape(const std::string& name, Index rows) const { return parts_->shape(name, rows); }
std::vector<std::string> Model::notes() const { return parts_->notes(); }

}  // namespace weft::api
