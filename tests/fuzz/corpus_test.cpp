#include <gtest/gtest.h>

#include "fuzz/targets.hpp"
#include "support/command.hpp"

namespace weft::fuzz {
namespace {

// A file's name says whether its target accepts it or refuses it.
TEST(Corpus, SeedsAndFindingsAreAcceptedOrRefused) {
  namespace fs = std::filesystem;
  int files = 0;
  for (const auto& entry : fs::recursive_directory_iterator(WEFT_SOURCE_DIR "/tests/fuzz/corpus")) {
    if (entry.is_directory()) continue;
    const fs::path& path = entry.path();
    SCOPED_TRACE(path.string());
    bool accepted = false;
    EXPECT_NO_THROW(accepted = feed(path.parent_path().filename().string(), test::read_file(path)));
    EXPECT_EQ(accepted, path.filename().string().starts_with("good-"));
    ++files;
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace weft::fuzz
