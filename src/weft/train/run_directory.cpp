#include "weft/train/run_directory.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "weft/base/error.hpp"
#include "weft/comm/world.hpp"
#include "weft/io/checkpoint.hpp"

namespace weft::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kStallPrefix = ".stall-";

std::vector<fs::path> entries(const fs::path& folder) {
  if (!fs::is_directory(folder)) return {};
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

fs::path find_checkpoint(const std::string& source) {
  if (!fs::exists(source)) throw InputError(source, "no such file or run directory");
  if (!fs::is_directory(source)) return source;
  const RunDirectory directory(source);
  if (fs::exists(directory.latest())) return directory.latest();
  const std::vector<fs::path> files = directory.checkpoints();
  if (files.empty()) throw InputError(source, "this directory holds no checkpoint");
  return files[0];
}

}  // namespace

fs::path RunDirectory::checkpoint(Index step) const {
  return checkpoint_folder() / fmt::format("{}{:08}.h5", kStepPrefix, step);
}

fs::path RunDirectory::stall_notes(const std::string& job) const {
  return path_ / (std::string(kStallPrefix) + job);
}

std::vector<fs::path> RunDirectory::checkpoints() const {
  std::map<Index, fs::path, std::greater<>> by_step;
  for (const fs::path& file : entries(checkpoint_folder())) {
    const std::string name = file.filename();
    if (!name.starts_with(kStepPrefix)) continue;
    Index step = 0;
    std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
    if (file == checkpoint(step)) by_step[step] = file;
  }
  std::vector<fs::path> files;
  files.reserve(by_step.size());
  for (const auto& [step, file] : by_step) files.push_back(file);
  return files;
}

void RunDirectory::publish(int keep) const {
  const std::vector<fs::path> files = checkpoints();
  if (files.empty()) {
    if (!fs::exists(latest())) fs::remove(latest());  // a link to a checkpoint that was deleted
    return;
  }
  const fs::path link = path_ / "latest.h5.tmp";
  fs::remove(link);
  // Relative, so that the directory can be moved. Not every file system has symbolic links.
  std::error_code failed;
  fs::create_symlink(checkpoint_folder().filename() / files[0].filename(), link, failed);
  if (failed) fs::copy_file(files[0], link);
  fs::rename(link, latest());
  for (int i = length(files) - 1; i >= std::max(keep, 1); --i) fs::remove(files[i]);
}

std::vector<fs::path> RunDirectory::remove_leftovers() const {
  for (const fs::path& entry : entries(path_)) {
    if (entry.filename().string().starts_with(kStallPrefix)) fs::remove_all(entry);
  }
  std::vector<fs::path> unfinished;
  for (const auto& [folder, prefix] :
       {std::pair{checkpoint_folder(), kStepPrefix}, {path_, "best.h5"}}) {
    for (const fs::path& file : entries(folder)) {
      // Open MPI keeps files of its own beside one that is being written.
      const std::string name = file.filename();
      if (!name.starts_with(prefix) || name.find(io::kPartialSuffix) == std::string::npos) continue;
      fs::remove(file);
      if (name.ends_with(io::kPartialSuffix)) unfinished.push_back(file);
    }
  }
  return unfinished;
}

std::string agree_on_checkpoint(const comm::World& world, const std::string& source) {
  fs::path file;
  world.together([&] {
    if (!world.is_root()) return;
    file = find_checkpoint(source);
    if (fs::is_symlink(file)) file = file.parent_path() / fs::read_symlink(file);
  });
  return world.broadcast(file);
}

}  // namespace weft::train
