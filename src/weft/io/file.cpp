#include "weft/io/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <utility>

#include "weft/base/error.hpp"
#include "weft/io/checkpoint.hpp"

namespace weft::io {
namespace {

std::string reason(int code) { return std::generic_category().message(code); }

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  struct stat status{};
  if (::stat(path_.c_str(), &status) != 0) throw InputError(path_, reason(errno));
  if (!S_ISREG(status.st_mode)) {
    throw InputError(path_, S_ISDIR(status.st_mode) ? "is a directory" : "is not a regular file");
  }
  size_ = status.st_size;
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw InputError(path_, reason(errno));
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::inflate() {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> stream(gzopen(path_.c_str(), "rb"), gzclose);
  if (!stream) throw InputError(path_, reason(errno));
  std::string block(std::size_t{1} << 20, '\0');
  int code = Z_OK;
  // After each read, since from zlib 1.3.2 on the next one forgets that the file was cut short.
  for (int got = 1; got > 0 && code == Z_OK; gzerror(stream.get(), &code)) {
    got = gzread(stream.get(), block.data(), static_cast<unsigned>(block.size()));
    if (got > 0) memory_.append(block, 0, got);
  }
  if (code != Z_OK) {
    throw InputError(
        path_, code == Z_BUF_ERROR ? "the gzip file is truncated" : "the gzip file is damaged");
  }
  in_memory_ = true;
  size_ = static_cast<Index>(memory_.size());
}

void InputFile::read(Index offset, Index bytes, void* out) const {
  const auto truncated = [&] {
    return InputError(path_, fmt::format("truncated: it ends before byte {}", offset + bytes));
  };
  if (bytes > size_ - offset) throw truncated();
  if (in_memory_) {
    std::memcpy(out, memory_.data() + offset, bytes);
    return;
  }
  for (Index done = 0; done < bytes;) {
    const Index got =
        ::pread(descriptor_, static_cast<char*>(out) + done, bytes - done, offset + done);
    if (got == 0) throw truncated();
    if (got < 0 && errno != EINTR) throw InputError(path_, reason(errno));
    done += std::max<Index>(got, 0);
  }
}

std::string InputFile::text(Index offset, Index bytes) const {
  const Index available = std::min(bytes, size_ - offset);
  if (available <= 0) return {};
  std::string result(available, '\0');
  read(offset, available, result.data());
  return result;
}

PartialFile::PartialFile(std::string path, bool creator)
    : path_(std::move(path)), temporary_(path_ + kPartialSuffix), remove_(creator) {
  // A rank of a killed job may still be writing to a file of this name.
  if (creator) ::unlink(temporary_.c_str());
  const int flags = O_WRONLY | O_CLOEXEC | (creator ? O_CREAT | O_EXCL : 0);
  descriptor_ = ::open(temporary_.c_str(), flags, 0666);
  if (descriptor_ >= 0) return;
  if (!creator && errno == ENOENT) {
    throw Error("cannot write " + path_ + ": its directory is not shared by all ranks");
  }
  fail(errno);
}

PartialFile::~PartialFile() {
  ::close(descriptor_);
  if (remove_) ::unlink(temporary_.c_str());
}

void PartialFile::fail(int code) const {
  throw Error(fmt::format("cannot write {}: {}", path_, reason(code)));
}

void PartialFile::check_room(Index bytes) const {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_greater(bytes, limit.rlim_cur)) {
    fail(EFBIG);
  }
  // Some file systems report no size at all.
  struct statvfs disk{};
  if (::fstatvfs(descriptor_, &disk) == 0 && disk.f_blocks > 0 &&
      std::cmp_less(disk.f_bfree * disk.f_frsize, bytes)) {
    fail(ENOSPC);
  }
}

void PartialFile::reserve(Index bytes) const {
  do {
    if (::fallocate(descriptor_, 0, 0, bytes) == 0) return;
  } while (errno == EINTR);
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO) fail(errno);
}

void PartialFile::append(const void* data, Index bytes) const {
  for (Index done = 0; done < bytes;) {
    const Index put = ::write(descriptor_, static_cast<const char*>(data) + done, bytes - done);
    if (put < 0 && errno != EINTR) fail(errno);
    done += std::max<Index>(put, 0);
  }
}

void PartialFile::start_sync() const {
  ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void PartialFile::sync() const {
  if (::fsync(descriptor_) != 0) fail(errno);
}

void PartialFile::divert_writes() const {
  struct stat own{};
  ::fstat(descriptor_, &own);
  const int sink = ::memfd_create("given up", MFD_CLOEXEC);
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", unreadable)) {
    const int descriptor = std::stoi(entry.path().filename());
    struct stat other{};
    if (descriptor == descriptor_ || ::fstat(descriptor, &other) != 0) continue;
    if (other.st_dev == own.st_dev && other.st_ino == own.st_ino) ::dup2(sink, descriptor);
  }
  ::close(sink);
}

void PartialFile::publish() {
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail(errno);
  remove_ = false;
  // Makes the new name durable. Some file systems refuse to sync a directory, and need not.
  const auto parent = std::filesystem::absolute(path_).parent_path();
  const int directory = ::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return;
  ::fsync(directory);
  ::close(directory);
}

}  // namespace weft::io
