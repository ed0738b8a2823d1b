#include "weft/train/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "weft/base/error.hpp"

namespace weft::train {
namespace {

class FileError : public Error {
 public:
  FileError(const char* verb, const std::filesystem::path& path, int code = errno)
      : Error(fmt::format("cannot {} {}: {}", verb, path.string(),
                          std::generic_category().message(code))),
        code_(code) {}

  int code() const { return code_; }

 private:
  int code_;
};

}  // namespace

OpenFile::OpenFile(const std::filesystem::path& path, int flags)
    : path_(path), descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw FileError("open", path_);
}

OpenFile::~OpenFile() { close(descriptor_); }

void OpenFile::write(std::string_view text) const {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor_, text.data(), text.size());
    if (written < 0 && errno != EINTR) throw FileError("write", path_);
    if (written > 0) text.remove_prefix(written);
  }
}

void OpenFile::sync() const {
  if (fsync(descriptor_) != 0 && errno != EINVAL) throw FileError("write", path_);
}

std::optional<std::string> read_text(const std::filesystem::path& path) {
  try {
    const OpenFile file(path, O_RDONLY);
    std::string text;
    std::array<char, 65536> block{};
    while (const ssize_t count = read(file.descriptor(), block.data(), block.size())) {
      if (count < 0 && errno != EINTR) throw FileError("read", path);
      if (count > 0) text.append(block.data(), count);
    }
    return text;
  } catch (const FileError& error) {
    if (error.code() == ENOENT) return std::nullopt;
    throw;
  }
}

void replace_text(const std::filesystem::path& path, std::string_view text) {
  const std::string temporary = path.string() + ".tmp";
  const OpenFile file(temporary, O_WRONLY | O_CREAT | O_TRUNC);
  file.write(text);
  file.sync();
  if (rename(temporary.c_str(), path.c_str()) != 0) throw FileError("replace", path);
}

bool create_exclusively(const std::filesystem::path& path, std::string_view text) {
  try {
    OpenFile(path, O_WRONLY | O_CREAT | O_EXCL).write(text);
    return true;
  } catch (const FileError& error) {
    if (error.code() == EEXIST) return false;
    throw;
  }
}

}  // namespace weft::train
