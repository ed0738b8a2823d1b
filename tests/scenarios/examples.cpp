// The files of inputs/ that need no run.

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "models.hpp"
#include "plan.hpp"

namespace weft::test {
namespace {

TEST(ExampleLayouts, PlanForTheirDecks) {
  ASSERT_FALSE(example_layouts().empty());
  for (const ExampleLayout& layout : example_layouts()) {
    SCOPED_TRACE(layout.path);
    const std::string deck = source_file("inputs/" + layout.deck + ".yaml");
    const Plan made = plan({deck + source_file(layout.path), 4}, 3);
    EXPECT_GT(made.count({}), 0);
    EXPECT_LT(made.peak_bytes, plan({deck}).peak_bytes);
  }
}

constexpr int kSide = 32;

std::vector<float> last_field(const std::string& name) {
  const std::string bytes = source_file("inputs/darcy/" + name + ".npy");
  std::vector<float> field(std::size_t{kSide} * kSide);
  const std::size_t size = field.size() * sizeof(float);
  std::memcpy(field.data(), &bytes.at(bytes.size() - size), size);
  return field;
}

TEST(DarcyFields, LetOutOfEachCellWhatItsSourcePutsIn) {
  const std::vector<float> log_k = last_field("log_permeability");
  const std::vector<float> p = last_field("pressure");
  for (int cell = 0; cell < kSide * kSide; ++cell) {
    const int row = cell / kSide;
    const int column = cell % kSide;
    double outflow = 0;
    for (const auto& [y, x] :
         {std::pair(row - 1, column), {row + 1, column}, {row, column - 1}, {row, column + 1}}) {
      const bool inside = y >= 0 && y < kSide && x >= 0 && x < kSide;
      double resistance = std::exp(-log_k[cell]) / 2;
      if (inside) resistance += std::exp(-log_k[y * kSide + x]) / 2;
      outflow += (p[cell] - (inside ? p[y * kSide + x] : 0)) / resistance;
    }
    ASSERT_NEAR(outflow * kSide * kSide, 1, 1e-3) << "cell " << cell;
  }
}

}  // namespace
}  // namespace weft::test
