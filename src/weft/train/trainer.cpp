#include "weft/train/trainer.hpp"

#include <fmt/core.h>

#include <cmath>

#include "weft/base/names.hpp"
#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/kernels/device.hpp"
#include "weft/runtime/session.hpp"
#include "weft/train/archive.hpp"
#include "weft/train/claim.hpp"
#include "weft/train/data.hpp"
#include "weft/train/evaluation.hpp"
#include "weft/train/gauge.hpp"
#include "weft/train/profiler.hpp"
#include "weft/train/same_input.hpp"
#include "weft/train/servers/member.hpp"
#include "weft/train/state.hpp"

namespace weft::train {
namespace {

bool falls_on(Index step, Index every) { return every > 0 && step % every == 0; }

Watchdog::Settings watchdog_settings(const Deck& deck, const comm::World& world,
                                     const StallHandler& on_stall) {
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string job = world.broadcast(std::to_string(now));
  return {deck.output.stall_seconds, RunDirectory(deck.output.dir).stall_notes(job), world.rank(),
          world.size(), on_stall};
}

// Every branch here depends only on what the ranks have agreed on, so they all take the same one.
class Trainer {
 public:
  Trainer(const Deck& deck, const OpTable& ops, const comm::World& world,
          const Surroundings& surroundings)
      : deck_(deck),
        ops_(ops),
        world_(world),
        console_(surroundings.console),
        cluster_(surroundings.cluster),
        watchdog_(watchdog_settings(deck, world, surroundings.on_stall)),
        watcher_(world.is_root(), deck.output.dir, deck.output.time_limit_seconds,
                 surroundings.since_start),
        lockstep_(world, watchdog_, &watcher_),
        archive_(deck_, ops, world, watchdog_, console_) {
    if (deck.output.profile.on) profiler_.emplace(deck.output.profile, world);
  }

  Ending run() {
    start_session();
    restore();
    if (finished()) {
      console_.say(fmt::format(
          "the run is already finished at step {}; raise train.steps or train.epochs to go on",
          progress_.step));
      return Ending::finished;
    }
    prepare();

    const Stopwatch stopwatch;
    since_save_ = {};
    lockstep_.agree();
    if (evaluation_owed_) evaluate();
    member_ ? train_asynchronously() : train();
    lockstep_.agree();
    if (const std::string line = gauge_->compare(planned_, world_); !line.empty())
      console_.say(line);
    save();
    if (profiler_) {
      watchdog_.enter("writing the profile", Watchdog::Work::collective);
      console_.say(profiler_->report(archive_.directory().path()));
    }
    if (!finished()) return stop();
    console_.say(fmt::format("finished at step {} after {}", progress_.step,
                             format_duration(stopwatch.seconds())));
    return Ending::finished;
  }

 private:
  bool finished() const { return progress_.step >= final_step_ && !evaluation_owed_; }

  bool evaluation_due(Index step) const {
    return test_set_ && step > 0 && (step >= final_step_ || falls_on(step, deck_.train.eval_every));
  }

  bool save_due(Index step) const {
    return save_owed_ || falls_on(step, deck_.output.checkpoint_steps);
  }

  // With a step in flight the state is ahead of `progress_`, so a stop or a save that the ranks
  // agree on meanwhile comes after that step.
  void train() {
    try {
      while (runner_->in_flight() > 0 || (progress_.step < final_step_ && !lockstep_.stopping())) {
        step();
        save_owed_ = save_owed_ || lockstep_.save_agreed();
        if (runner_->in_flight() > 0) continue;
        if (evaluation_owed_) evaluate();
        if (save_due(progress_.step)) save();
        save_owed_ = false;
      }
    } catch (const comm::Agreed&) {
      // No rank may close its network while another's GPU still needs it.
      if (runner_->in_flight() > 0) {
        runner_->discard();
        world_.barrier();
      }
      throw;
    }
  }

  void train_asynchronously() {
    while (progress_.step < final_step_ && !lockstep_.stopping()) {
      const StretchEnd end = member_->run(next_stretch());
      lockstep_.agree();
      if (end.not_finite) require_finite(*end.not_finite);
      progress_.step = end.done;
      progress_.position = end.position;
      save_owed_ = lockstep_.save_agreed();
      evaluation_owed_ = evaluation_due(progress_.step);
      if (evaluation_owed_) evaluate();
      if (save_due(progress_.step)) save();
    }
  }

  // Up to the next step at which the state has to be seen.
  Stretch next_stretch() {
    Index last = final_step_;
    const auto stop_at_every = [&](Index steps) {
      if (steps > 0) last = std::min(last, (progress_.step / steps + 1) * steps);
    };
    if (test_set_) stop_at_every(deck_.train.eval_every);
    if (deck_.output.checkpoints) stop_at_every(deck_.output.checkpoint_steps);
    return {progress_.step,
            progress_.position,
            last,
            [this](Index step) { return rate_at(step); },
            [this](const Record& record) {
              write(record);
              show(record);
            },
            [this] { return deck_.output.checkpoints && ask_for_timely_save(); }};
  }

  // Returns whether it is time.
  bool ask_for_timely_save() {
    const double period = deck_.output.checkpoint_seconds;
    const bool due =
        world_.is_root() && period > 0 && since_save_.seconds() + last_step_seconds_ >= period;
    if (due) lockstep_.ask_to_save();
    return due;
  }

  void show(const Record& record) {
    console_.step(record, final_step_,
                  falls_on(record.step, deck_.output.log_every) || record.step == final_step_);
  }

  // Whether the next step is launched before this one's results are known: not if the state has to
  // be seen in between, nor before the time limit has had one step to go by.
  bool looks_beyond(Index step) const {
    return kernels::on_gpu() && !profiler_ && last_step_seconds_ > 0 && step < final_step_ &&
           !lockstep_.stopping() && !evaluation_due(step) && !save_due(step);
  }

  // A new best.h5 may come between the last look at the clock and the final checkpoint.
  double saves_before_stop() const { return deck_.output.keep_best.empty() ? 1 : 2; }

  void start_session() {
    watchdog_.enter("opening the data", Watchdog::Work::start_up);
    read_together(world_, [&] {
      training_set_ = open_training_set(deck_);
      test_set_ = open_test_set(deck_);
      if (test_set_) test_set_->compare_columns(*training_set_);
    });
    require_same_data(world_, training_set_.get());
    require_same_data(world_, test_set_.get());
    archive_.claim_if_present();
    const Request request = training_request(deck_, first_batch_rows(deck_, *training_set_));
    watchdog_.enter("planning", Watchdog::Work::start_up);
    std::error_code absent;
    const RunDirectory& directory = archive_.directory();
    const bool resumes = world_.is_root() &&
                         std::filesystem::exists(directory.checkpoint_folder(), absent) &&
                         !std::filesystem::is_empty(directory.checkpoint_folder(), absent);
    planned_ = plan_job(deck_, ops_, world_, request, cluster_, resumes ? directory.plan() : "");
    gauge_.emplace();
    watchdog_.enter("compiling", Watchdog::Work::start_up);
    session_.emplace(deck_, ops_, world_, request);
    following_.emplace(watchdog_, session_->activity());
    const bool asynchronous = deck_.parallel.servers.asynchronous();
    if (kernels::on_gpu() || asynchronous) watcher_.expect_look_ahead();
    if (asynchronous) {
      member_ = Member::join({deck_, ops_, world_, *session_, *training_set_, lockstep_, watcher_});
    } else {
      runner_.emplace(deck_, *session_, request, *training_set_, lockstep_);
      runner_->prepare(request.batch);
    }
    if (test_set_) evaluation_.emplace(deck_, ops_, *session_, *test_set_, lockstep_);
    announce();
  }

  void announce() {
    Index parameters = 0;
    Index bytes = 0;
    for (const StateShard& shard : session_->state()) {
      if (shard.kind == ops::StateKind::parameter) parameters += volume(shard.global_shape);
      bytes += volume(shard.global_shape) * static_cast<Index>(size_of(shard.dtype));
    }
    if (deck_.output.checkpoints)
      watcher_.expect_save_of(saves_before_stop() * static_cast<double>(bytes));
    console_.say(fmt::format("weft on {} rank{} ({}), writing to {}", world_.size(),
                             plural(world_.size()), kernels::describe_device(), deck_.output.dir));
    if (kernels::on_gpu()) list_devices();
    const auto samples = training_set_->samples();
    console_.say(fmt::format("{} parameters, {} of state, {}; batches of {} from {} samples",
                             parameters, format_bytes(bytes), to_string(deck_.train.precision),
                             deck_.data.batch, samples ? std::to_string(*samples) : "random"));
    for (const std::string& note : planned_.notes) console_.say(note);
    for (const std::string& note : session_->notes()) console_.say(note);
    if (deck_.train.precision == DType::bf16 && !kernels::has_fast_bf16()) {
      console_.warn("this processor has no bf16 arithmetic, so bf16 will be slower than f32");
    }
  }

  void list_devices() {
    const std::vector<std::string> places = world_.all_gather(fmt::format(
        "{}, {}, UUID {}", host_name(), kernels::describe_device(), kernels::device_identity()));
    for (int rank = 0; rank < world_.size(); ++rank)
      console_.say(fmt::format("rank {}: {}", rank, places[rank]));
  }

  // Brings the state, the progress and metrics.jsonl to where the run goes on.
  void restore() {
    archive_.claim();
    if (const auto resumed = archive_.resume(*session_)) {
      progress_ = *resumed;
      saved_step_ = progress_.step;
    } else if (!deck_.train.init.file.empty()) {
      watchdog_.enter("loading train.init", Watchdog::Work::start_up);
      for (const std::string& line : load_initial_weights(world_, deck_, ops_, *session_)) {
        console_.say(line);
      }
    }
    progress_.deck = deck_.yaml;
    progress_.identity = model_identity(deck_, ops_);
    final_step_ = final_step(deck_, *training_set_, progress_.step, progress_.position);
    if (deck_.train.schedule.length > 0) progress_.schedule_length = deck_.train.schedule.length;
    if (progress_.schedule_length == 0) progress_.schedule_length = final_step_;

    world_.together([&] {
      if (world_.is_root()) metrics_.emplace(archive_.directory().metrics(), saved_step_);
    });
    const bool evaluated =
        !world_.broadcast(metrics_ && metrics_->evaluated() ? "yes" : "").empty();
    evaluation_owed_ = evaluation_due(progress_.step) && !evaluated;
  }

  void prepare() {
    if (runner_ && steps_left_in_epoch(deck_, *training_set_, progress_.position) <=
                       final_step_ - progress_.step) {
      runner_->prepare(last_batch_rows(deck_, *training_set_));
    }
    world_.together([&] {
      if (!world_.is_root()) return;
      replace_text(archive_.directory().path() / "deck.yaml", deck_.yaml);
      replace_text(archive_.directory().plan(), planned_.yaml);
    });
    const nn::ScheduleSettings& schedule = deck_.train.schedule;
    if (schedule.kind == nn::ScheduleSettings::Kind::cosine && schedule.length == 0 &&
        progress_.schedule_length != final_step_) {
      console_.say(
          fmt::format("the schedule keeps its length of {} steps; train.schedule.steps "
                      "changes it",
                      progress_.schedule_length));
    }
  }

  io::Batch batch_of(Index step, const io::Position& position) const {
    return training_set_->batch_at(position, deck_.data.batch, step);
  }

  double rate_at(Index step) const {
    const TrainSettings& train = deck_.train;
    return nn::learning_rate(train.optimizer, train.schedule, step, progress_.schedule_length);
  }

  void launch(Index step, const io::Position& position) {
    const io::Batch batch = batch_of(step, position);
    runner_->start(
        batch, step < final_step_ ? batch_of(step + 1, training_set_->after(batch)) : io::Batch{},
        nn::step_scalars(deck_.train.optimizer, rate_at(step), step));
  }

  void step() {
    if (profiler_) {
      watchdog_.enter("comparing clocks", Watchdog::Work::waiting);
      profiler_->step_begins();
    }
    watcher_.step_begins();
    const Index step = progress_.step + 1;
    const io::Batch batch = batch_of(step, progress_.position);
    const io::Position after = training_set_->after(batch);
    ask_for_timely_save();
    if (runner_->in_flight() == 0) launch(step, progress_.position);
    if (looks_beyond(step)) launch(step + 1, after);
    const Outputs outputs = runner_->finish();
    last_step_seconds_ = watcher_.step_ends();
    gauge_->step_took(last_step_seconds_);
    if (profiler_) profiler_->step_ends(step, batch.rows, *runner_->timeline(batch));

    Record record{step, "train", measures(deck_, outputs)};
    record.measures.insert(record.measures.end(), {{"grad_norm", outputs.at(":grad_norm")},
                                                   {"lr", rate_at(step)},
                                                   {"seconds", last_step_seconds_}});
    write(record);
    require_finite(record);
    show(record);
    progress_.step = step;
    progress_.position = after;
    evaluation_owed_ = evaluation_due(step);
  }

  // The program has left out the update. Nothing is saved: the step before may be to blame.
  void require_finite(const Record& record) {
    if (std::isfinite(record.at("loss")) && std::isfinite(record.at("grad_norm"))) return;
    lockstep_.agree();
    throw comm::AgreedError(fmt::format(
        "step {} is not finite (loss {}, gradient norm {}); stopped before its update, and {}{}",
        record.step, record.at("loss"), record.at("grad_norm"),
        saved_step_ ? fmt::format("the last checkpoint is of step {}", *saved_step_)
                    : "there is no checkpoint",
        std::isinf(record.at("loss")) ? hint_for_infinity() : ""));
  }

  std::string hint_for_infinity() const {
    const std::vector<Layer> layers = build_model(deck_, deck_.data.batch, true, ops_).layers;
    const auto ctc = std::ranges::find(layers, "ctc", &Layer::op);
    if (ctc == layers.end()) return "";
    return fmt::format(
        ". Layer '{}' is infinite for a sample with too few times for its labels, "
        "unless it has 'zero_infinity: true'",
        ctc->name);
  }

  void write(const Record& record) {
    lockstep_.attempt("writing metrics.jsonl", [&] {
      archive_.check_claim();
      if (metrics_) metrics_->append(record);
    });
  }

  // One that a stop cuts short is still owed, and the job that resumes makes up for it.
  void evaluate() {
    const std::optional<Record> record = evaluation_->run(progress_.step);
    if (!record) return;
    console_.evaluation(*record);
    // The line comes last, because it tells a later job that all of this was done.
    archive_.save_if_best(*session_, progress_, *record);
    write(*record);
    evaluation_owed_ = false;
  }

  void save() {
    if (!deck_.output.checkpoints || saved_step_ == progress_.step) return;
    const Stopwatch stopwatch;
    lockstep_.attempt("writing metrics.jsonl", [&] {
      if (metrics_) metrics_->sync();
    });
    lockstep_.agree();
    const std::string file = archive_.save(*session_, progress_);
    saved_step_ = progress_.step;
    since_save_ = {};
    watcher_.save_took(saves_before_stop() * stopwatch.seconds());
    console_.say(fmt::format("saved {} in {}", file, format_duration(stopwatch.seconds())));
    // A signal that came during the save then costs no further step and save.
    lockstep_.agree();
  }

  Ending stop() {
    watcher_.acknowledge();
    const std::string stopped =
        fmt::format("stopped by {} at step {} of {}", to_string(lockstep_.stop_reason()),
                    progress_.step, final_step_);
    if (!deck_.output.checkpoints) {
      throw comm::AgreedError(stopped +
                              " with no checkpoint, as output.checkpoint_every is 'never'");
    }
    console_.say(stopped + "; the same command resumes");
    return Ending::stopped;
  }

  Deck deck_;  // its `parallel` section gets settled
  const OpTable& ops_;
  const comm::World& world_;
  Console& console_;
  std::string cluster_;
  Watchdog watchdog_;
  StopWatcher watcher_;
  Lockstep lockstep_;
  Archive archive_;
  std::unique_ptr<io::Dataset> training_set_;
  std::unique_ptr<io::Dataset> test_set_;
  Planned planned_;
  std::optional<Gauge> gauge_;
  std::optional<Session> session_;
  std::optional<Watchdog::Following> following_;
  std::optional<Runner> runner_;    // for synchronous steps
  std::unique_ptr<Member> member_;  // for asynchronous ones
  std::optional<Evaluation> evaluation_;
  std::optional<Profiler> profiler_;
  std::optional<MetricsFile> metrics_;  // on the root

  io::Metadata progress_;  // what a checkpoint would record now
  Index final_step_ = 0;
  std::optional<Index> saved_step_;
  bool evaluation_owed_ = false;
  bool save_owed_ = false;
  Stopwatch since_save_;
  double last_step_seconds_ = 0;
};

}  // namespace

Ending run(const Deck& deck, const OpTable& ops, const comm::World& world,
           const Surroundings& surroundings) {
  return Trainer(deck, ops, world, surroundings).run();
}

}  // namespace weft::train
