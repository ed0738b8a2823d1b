#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "weft/io/checkpoint.hpp"
#include "weft/io/hdf5.hpp"

// Where checkpoints and exported models keep what, as docs/formats.md describes it.
namespace weft::io {

struct DamagedFile : InputError, Damaged {
  DamagedFile(const std::string& path, const std::string& cause)
      : InputError(path + " is damaged: " + cause) {}
};

std::string group_of(Section section);  // "/params"
std::string path_of(Section section, const std::string& name);

// Adds all but the tensors' datasets, which must exist. The caller holds the HDF5 lock.
void store_contents(hid_t file, const Contents& contents);
Index text_bytes(const Metadata& metadata);

// Throws InputError if it is one of a newer version.
bool is_weft_file(const h5::Reader& reader);
std::optional<std::uint64_t> stored_checksum(const h5::Reader& reader, const std::string& dataset);

// A checkpoint or model, open on this rank alone, with its metadata verified.
class StoredFile {
 public:
  // Throws DamagedFile, or InputError for a file that is missing or not in this format.
  explicit StoredFile(const std::string& path);

  const Contents& contents() const { return contents_; }
  const StoredTensor& find(Section section, const std::string& name) const;
  std::unique_ptr<Array> open(const StoredTensor& tensor) const;
  // Throws DamagedFile unless this is the tensor's checksum.
  void verify(const StoredTensor& tensor, std::uint64_t sum) const;

 private:
  h5::Reader reader_;
  Contents contents_;
};

}  // namespace weft::io
