#include "weft/io/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "weft/base/error.hpp"
#include "weft/io/checkpoint.hpp"

namespace weft::io {
namespace {

std::string reason(int code) { return std::generic_category().message(code); }

}  // namespace

struct InputFile::Inflated {
  std::unique_ptr<gzFile_s, int (*)(gzFile)> stream{nullptr, gzclose};  // null at its end
  std::string bytes;
};

InputFile::InputFile(std::string path) : path_(std::move(path)), version_(open()) {}

InputFile::~InputFile() { release(); }

InputFile::Version InputFile::open() const {
  struct stat status{};
  if (::stat(path_.c_str(), &status) != 0) throw InputError(path_, reason(errno));
  if (!S_ISREG(status.st_mode)) {
    throw InputError(path_, S_ISDIR(status.st_mode) ? "is a directory" : "is not a regular file");
  }
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw InputError(path_, reason(errno));
  return {status.st_size, status.st_mtime};
}

void InputFile::release() const {
  if (descriptor_ >= 0) ::close(std::exchange(descriptor_, -1));
}

void InputFile::inflate() {
  release();
  inflated_ = std::make_unique<Inflated>();
  inflated_->stream.reset(gzopen(path_.c_str(), "rb"));
  if (!inflated_->stream) throw InputError(path_, reason(errno));
}

Index InputFile::size_up_to(Index end) const {
  if (!inflated_) return std::min(end, version_.size);
  constexpr unsigned kBlock = 1U << 16U;
  auto& [stream, bytes] = *inflated_;
  while (stream && std::cmp_less(bytes.size(), end)) {
    const std::size_t before = bytes.size();
    bytes.resize(before + kBlock);
    const int got = gzread(stream.get(), &bytes[before], kBlock);
    bytes.resize(before + std::max(got, 0));
    // After each read, since from zlib 1.3.2 on the next one forgets that the file was cut short.
    int code = Z_OK;
    gzerror(stream.get(), &code);
    if (code != Z_OK) {
      throw InputError(
          path_, code == Z_BUF_ERROR ? "the gzip file is truncated" : "the gzip file is damaged");
    }
    if (got > 0) continue;
    stream.reset();
    bytes.shrink_to_fit();
  }
  return std::min(end, static_cast<Index>(bytes.size()));
}

Index InputFile::size_bound() const {
  // Deflate spends at least two bits on a run of 258 bytes.
  constexpr Index kGreatestRatio = 1032;
  return inflated_ ? version_.size * kGreatestRatio : version_.size;
}

void InputFile::read(Index offset, Index bytes, void* out) const {
  const auto truncated = [&] {
    return InputError(path_, fmt::format("truncated: it ends before byte {}", offset + bytes));
  };
  if (size_up_to(offset + bytes) < offset + bytes) throw truncated();
  if (inflated_) {
    std::copy_n(inflated_->bytes.data() + offset, bytes, static_cast<char*>(out));
    return;
  }
  if (descriptor_ < 0 && open() != version_) {
    release();
    throw InputError(path_, "the file has changed since the job started");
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
  const Index available = size_up_to(offset + bytes) - offset;
  if (available <= 0) return {};
  std::string result(available, '\0');
  read(offset, available, result.data());
  return result;
}

void check_destination(const std::string& path, const std::vector<std::string>& inputs) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (!fs::is_directory(fs::absolute(path).parent_path(), absent)) {
    throw InputError(path, "its directory does not exist");
  }
  if (fs::is_directory(path, absent)) throw InputError(path, "is a directory");
  for (const std::string& input : inputs) {
    if (fs::equivalent(path, input, absent)) {
      throw InputError(path, "this command reads that file, and will not replace it");
    }
  }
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
