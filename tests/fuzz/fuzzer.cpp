#include <cstdint>
#include <cstdlib>

#include "fuzz/targets.hpp"

// libFuzzer's entry. scripts/fuzz names the target.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const target = std::getenv("WEFT_FUZZ_TARGET");
  weft::fuzz::feed(target == nullptr ? "deck" : target,
                   {reinterpret_cast<const char*>(data), size});
  return 0;
}
