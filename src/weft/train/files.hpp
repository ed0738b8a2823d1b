#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// The small files of a run directory. Failures throw Error, with the path and the system's reason.
namespace weft::train {

class OpenFile {
 public:
  // With the flags of open(2).
  OpenFile(const std::filesystem::path& path, int flags);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  void write(std::string_view text) const;
  void sync() const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

// Nothing if the file does not exist.
std::optional<std::string> read_text(const std::filesystem::path& path);
// A kill leaves the old text or the new.
void replace_text(const std::filesystem::path& path, std::string_view text);
// Of several processes, on any nodes, one creates the file. The others get false.
bool create_exclusively(const std::filesystem::path& path, std::string_view text);

}  // namespace weft::train
