#include "weft/train/archive.hpp"

#include <fmt/core.h>

#include <cmath>

#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/io/file.hpp"
#include "weft/train/compatibility.hpp"
#include "weft/train/lockstep.hpp"
#include "weft/train/residuals.hpp"
#include "weft/train/state.hpp"

namespace weft::train {

namespace fs = std::filesystem;

Archive::Archive(const Deck& deck, const OpTable& ops, const comm::World& world, Watchdog& watchdog,
                 Console& console)
    : deck_(deck),
      ops_(ops),
      world_(world),
      watchdog_(watchdog),
      console_(console),
      directory_(deck.output.dir) {}

void Archive::on_root(const std::function<void()>& work) const {
  world_.together([&] {
    if (world_.is_root()) work();
  });
}

void Archive::claim() {
  on_root([&] {
    if (claim_) return;
    std::error_code failed;
    fs::create_directories(directory_.path(), failed);
    if (failed) {
      throw InputError(fmt::format("cannot create the run directory {}: {}",
                                   directory_.path().string(), failed.message()));
    }
    claim_.emplace(directory_.path());
  });
  if (deck_.output.checkpoints && world_.size() > 1) check_shared();
}

// A directory on a node's own disk would otherwise come to light at the first checkpoint.
void Archive::check_shared() const {
  const std::string name = directory_.path() / "probe";
  std::optional<io::PartialFile> probe;
  on_root([&] { probe.emplace(name, true); });
  read_together(world_, [&] {
    if (fs::exists(name + io::kPartialSuffix)) return;
    throw InputError(
        fmt::format("the run directory {} is not shared by all ranks; set output.dir to one that "
                    "every node sees",
                    fs::absolute(directory_.path()).string()));
  });
}

void Archive::claim_if_present() {
  on_root([&] {
    if (fs::is_directory(directory_.path())) claim_.emplace(directory_.path());
  });
}

void Archive::check_claim() const {
  if (claim_) claim_->check();
}

// The root's view counts: other nodes may see a shared file system with some delay.
std::vector<std::string> Archive::candidates() const {
  std::string joined;
  on_root([&] {
    std::vector<fs::path> files = directory_.checkpoints();
    // All that is left of a run that was copied without its checkpoints folder.
    if (files.empty() && fs::exists(directory_.latest())) files.push_back(directory_.latest());
    for (const fs::path& file : files) joined += file.string() + '\0';
  });
  joined = world_.broadcast(joined);
  std::vector<std::string> files;
  for (std::size_t at = 0; at < joined.size(); at += files.back().size() + 1) {
    files.emplace_back(joined.c_str() + at);
  }
  return files;
}

io::Metadata Archive::load(const std::string& file, Session& session) {
  watchdog_.enter("loading a checkpoint", Watchdog::Work::start_up);
  const io::Contents contents = io::read_contents(world_, file);
  std::vector<std::string> changes;
  const std::vector<io::TensorShard> state = state_tensors(session);
  world_.together([&] { changes = check_continuation(file, contents, deck_, ops_, state); });
  for (std::string& line : load_for_workers(world_, file, contents, state))
    changes.push_back(std::move(line));
  console_.say(fmt::format("resuming from {} at step {}", file, contents.metadata.step));
  for (const std::string& change : changes) console_.say(change);
  return contents.metadata;
}

std::optional<io::Metadata> Archive::resume(Session& session) {
  std::optional<io::Metadata> metadata;
  std::vector<std::string> damaged;
  for (const std::string& file : candidates()) {
    try {
      metadata = load(file, session);
      break;
    } catch (const Error& error) {
      if (dynamic_cast<const io::Damaged*>(&error) == nullptr) throw;
      console_.warn(fmt::format("skipping a damaged checkpoint: {}", error.what()));
      damaged.push_back(file);
    }
  }
  if (!metadata && !damaged.empty()) {
    throw comm::AgreedInputError(
        fmt::format("every checkpoint in {} is damaged. To start again from nothing, remove them "
                    "or set another output.dir",
                    directory_.path().string()));
  }
  tidy(damaged, metadata.has_value());
  if (metadata) recall_best();
  return metadata;
}

void Archive::tidy(const std::vector<std::string>& damaged, bool resumed) {
  const auto set_aside = [&](const std::string& file, const char* suffix) {
    fs::rename(file, file + suffix);
    console_.warn(fmt::format("{0} is now {0}{1}", file, suffix));
  };
  on_root([&] {
    for (const fs::path& file : directory_.remove_leftovers()) {
      console_.warn(fmt::format("removed {}, which an interrupted save left", file.string()));
    }
    // Under their own names they would count as the newest, and push sound ones out.
    for (const std::string& file : damaged) set_aside(file, ".damaged");
    if (!resumed && fs::exists(directory_.metrics())) {
      console_.warn("an earlier job left no checkpoint here, so the run starts from the beginning");
    }
    if (!resumed && fs::exists(directory_.best())) set_aside(directory_.best(), ".old");
    directory_.publish(deck_.output.keep);
  });
}

// The file itself is the record, since it may be newer than the checkpoint that the run resumes.
void Archive::recall_best() {
  if (deck_.output.keep_best.empty()) return;
  bool present = false;
  on_root([&] { present = fs::exists(directory_.best()); });
  if (world_.broadcast(present ? "present" : "").empty()) return;
  try {
    const auto best = io::read_contents(world_, directory_.best()).metadata.best;
    if (best && best->name == deck_.output.keep_best) best_ = best;
  } catch (const comm::AgreedInputError& error) {
    console_.warn(fmt::format("the next evaluation will replace best.h5: {}", error.what()));
  }
}

std::string Archive::save(const Session& session, io::Metadata metadata) {
  watchdog_.enter("saving a checkpoint", Watchdog::Work::collective);
  const std::string file = directory_.checkpoint(metadata.step);
  metadata.best = best_;
  on_root([&] {
    claim_->confirm();
    fs::create_directories(directory_.checkpoint_folder());
  });
  save_state(world_, file, metadata, session);
  on_root([&] { directory_.publish(deck_.output.keep); });
  return file;
}

void Archive::save_if_best(const Session& session, io::Metadata metadata,
                           const Record& evaluation) {
  const std::string& layer = deck_.output.keep_best;
  if (layer.empty()) return;
  const double value = evaluation.at(layer == deck_.train.loss ? "loss" : layer);
  if (!std::isfinite(value)) return;
  if (best_ && (deck_.output.best_is_largest ? value <= best_->value : value >= best_->value)) {
    return;
  }
  watchdog_.enter("saving the best checkpoint", Watchdog::Work::collective);
  metadata.best = best_ = {layer, value, metadata.step};
  on_root([&] { claim_->confirm(); });
  save_state(world_, directory_.best(), metadata, session);
  console_.say(fmt::format("saved {}, the best {} so far", directory_.best().string(), layer));
}

}  // namespace weft::train
