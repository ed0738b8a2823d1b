#include "fuzz/targets.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "weft/base/error.hpp"

namespace weft::fuzz {
namespace {

struct Scratch {
  std::string path = std::filesystem::temp_directory_path() / "weft-fuzz-XXXXXX";

  Scratch() { ::close(::mkstemp(path.data())); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { ::unlink(path.c_str()); }
};

}  // namespace

std::string scratch_file(std::string_view bytes) {
  static const Scratch scratch;
  std::ofstream(scratch.path, std::ios::binary) << bytes;
  return scratch.path;
}

bool feed(std::string_view target, std::string_view bytes) {
  static const std::map<std::string_view, void (*)(std::string_view)> targets{
      {"expression", expression},
      {"deck", deck},
      {"npy", npy},
      {"idx", idx},
      {"csv", csv},
      {"safetensors", safetensors},
      {"checkpoint", checkpoint}};
  try {
    targets.at(target)(bytes);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace weft::fuzz
