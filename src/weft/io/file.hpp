#pragma once

#include <limits>
#include <memory>
#include <string>
#include <vector>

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

  // From here on, serves the decompressed contents of a gzip file, from memory. They are
  // decompressed as far as they are asked for, so that a bad header is refused at once.
  void inflate();
  // Closes the file until the next read, which fails if it has changed meanwhile.
  void release() const;

  const std::string& path() const { return path_; }
  Index size() const { return size_up_to(std::numeric_limits<Index>::max()); }
  // The size, or `end` if that is less.
  Index size_up_to(Index end) const;
  // No less than the size, and known without decompressing.
  Index size_bound() const;
  void read(Index offset, Index bytes, void* out) const;
  // Fewer bytes if the file ends before.
  std::string text(Index offset, Index bytes) const;

 private:
  struct Version {
    Index size = 0;
    Index modified = 0;  // in seconds

    bool operator==(const Version&) const = default;
  };
  struct Inflated;

  Version open() const;

  std::string path_;
  mutable int descriptor_ = -1;
  Version version_;
  std::unique_ptr<Inflated> inflated_;
};

// Throws InputError unless a new file can go there without replacing one of `inputs`.
void check_destination(const std::string& path, const std::vector<std::string>& inputs);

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
