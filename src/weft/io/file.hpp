#pragma once

#include <memory>
#include <string>

#include "weft/base/shape.hpp"

namespace weft::io {

// A file to read at any offset. Reads go through no mapping, so they leave nothing resident.
// Errors are InputErrors that start with the path.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // From here on, serves the decompressed contents of a gzip file, from memory.
  void inflate();

  const std::string& path() const { return path_; }
  Index size() const { return size_; }
  void read(Index offset, Index bytes, void* out) const;
  // Fewer bytes if the file ends before.
  std::string text(Index offset, Index bytes) const;

 private:
  std::string path_;
  int descriptor_ = -1;
  Index size_ = 0;
  bool in_memory_ = false;
  std::string memory_;
};

// A file that appears under its name only once it is complete and on disk. Errors are Errors.
class PartialFile {
 public:
  // The creator makes the file, and removes it again unless it was published. Other ranks join it.
  PartialFile(std::string path, bool creator);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  const std::string& temporary_path() const { return temporary_; }
  // Fails if the disk, or this process's limit on file sizes, would not allow so many bytes.
  void check_room(Index bytes) const;
  // Sets the size and claims the disk space, where the file system can do that.
  void reserve(Index bytes) const;
  void append(const void* data, Index bytes) const;
  // Sends what was written so far on its way to the disk, without waiting.
  void start_sync() const;
  void sync() const;
  void publish();
  // Gives the file up: whatever this process still writes to it goes to memory, and so succeeds.
  // HDF5 writes when it closes a file, and hangs or crashes at exit if that fails.
  void divert_writes() const;

 private:
  [[noreturn]] void fail(int code) const;

  std::string path_;
  std::string temporary_;
  int descriptor_ = -1;
  bool remove_ = false;
};

}  // namespace weft::io
