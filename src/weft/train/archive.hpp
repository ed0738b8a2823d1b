#pragma once

#include <functional>
#include <optional>
#include <string>

#include "weft/io/checkpoint.hpp"
#include "weft/train/claim.hpp"
#include "weft/train/console.hpp"
#include "weft/train/run_directory.hpp"
#include "weft/train/watchdog.hpp"

namespace weft {
struct Deck;
class OpTable;
class Session;
}  // namespace weft

namespace weft::train {

// A job's use of its run directory: the claim, the checkpoint to resume from, and new checkpoints.
// All collective, with agreed errors.
class Archive {
 public:
  Archive(const Deck& deck, const OpTable& ops, const comm::World& world, Watchdog& watchdog,
          Console& console);

  // Creates the directory and claims it, unless that is done already. If there are to be
  // checkpoints, all ranks must see it.
  void claim();
  // Only if it exists: a run that fails to start should not leave one behind.
  void claim_if_present();
  // Not collective. Throws if another job has taken the directory over.
  void check_claim() const;

  // Loads the newest sound checkpoint, if there are any, and then tidies the directory. After an
  // error the directory is as it was.
  std::optional<io::Metadata> resume(Session& session);
  // Returns the file.
  std::string save(const Session& session, io::Metadata metadata);
  // Writes best.h5 if the evaluation is the best so far by `output.keep_best`.
  void save_if_best(const Session& session, io::Metadata metadata, const Record& evaluation);

  const RunDirectory& directory() const { return directory_; }

 private:
  void on_root(const std::function<void()>& work) const;
  void check_shared() const;
  std::vector<std::string> candidates() const;
  io::Metadata load(const std::string& file, Session& session);
  void tidy(const std::vector<std::string>& damaged, bool resumed);
  void recall_best();

  const Deck& deck_;
  const OpTable& ops_;
  const comm::World& world_;
  Watchdog& watchdog_;
  Console& console_;
  RunDirectory directory_;
  std::optional<Claim> claim_;  // on the root
  std::optional<io::BestMetric> best_;
};

}  // namespace weft::train
