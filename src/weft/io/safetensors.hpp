#pragma once

#include <map>
#include <memory>
#include <string>

#include "weft/io/array.hpp"

namespace weft::io {

// The index of a safetensors file. Errors are InputErrors that name the file.
class SafetensorsReader {
 public:
  struct Entry {
    std::string dtype;
    Shape shape;
    Range bytes;  // in the file
  };

  explicit SafetensorsReader(std::shared_ptr<const InputFile> file);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  std::unique_ptr<Array> open(const std::string& name) const;

 private:
  std::shared_ptr<const InputFile> file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace weft::io
