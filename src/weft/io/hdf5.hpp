#pragma once

#include <hdf5.h>

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "weft/base/error.hpp"
#include "weft/io/array.hpp"

// The layer over the HDF5 library. It is private to this folder.
namespace weft::io::h5 {

// HDF5 is not thread-safe, and the loader's thread uses it beside the main one. Whoever calls the
// library, or a free function below, holds this lock. The classes take it themselves.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock();

// A call to the library failed, for the reason that the library gives.
struct Failure : Error {
  using Error::Error;
};

[[noreturn]] void throw_failure();

template <class Status>
Status check(Status status) {
  if (status < 0) throw_failure();
  return status;
}

// Owns any kind of identifier.
class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(check(id)) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  operator hid_t() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// File access without file locks, which some cluster file systems refuse.
Handle file_access();
Handle type_of(DType dtype);
Handle space_of(const Shape& shape);
void select(hid_t space, const Box& box);

bool has_signature(const InputFile& file);

// A file open for reading on this rank alone. Errors are InputErrors that name it.
class Reader {
 public:
  explicit Reader(std::shared_ptr<const InputFile> file);

  hid_t id() const { return id_; }
  const std::shared_ptr<const InputFile>& file() const { return file_; }
  const std::string& path() const;
  bool has(const std::string& object) const;
  // The paths of the datasets at any depth under a group, relative to it and sorted.
  std::vector<std::string> datasets(const std::string& group) const;
  // Stays valid after the reader is gone.
  std::unique_ptr<Array> open(const std::string& dataset) const;

 private:
  std::shared_ptr<const InputFile> file_;
  Handle id_;
};

}  // namespace weft::io::h5
