#include "library/arrays.hpp"

#include <cmath>
#include <numeric>
#include <optional>

#include "weft/api/program.hpp"

namespace weft::api::test {
namespace {

// The tests' `main` owns MPI, which leaves Kokkos to Weft.
class Running : public testing::Environment {
  void SetUp() override { environment_.emplace(); }
  void TearDown() override { environment_.reset(); }

  std::optional<api::Environment> environment_;
};

const testing::Environment* const kRunning = testing::AddGlobalTestEnvironment(new Running);

std::size_t size_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies<>());
}

}  // namespace

int rank() {
  int own = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &own);
  return own;
}

Whole<double> numbers(const Shape& shape, int seed) {
  Whole<double> whole{shape, std::vector<double>(size_of(shape))};
  double phase = seed;
  for (double& value : whole.values) value = std::round(1024 * std::sin(phase += 1.7)) / 1024;
  return whole;
}

Whole<Index> integers(const Shape& shape, Index limit) {
  Whole<Index> whole{shape, std::vector<Index>(size_of(shape))};
  Index counter = 0;
  for (Index& value : whole.values) value = (counter += 7) % limit;
  return whole;
}

void expect_near(const Whole<double>& actual, const Whole<double>& expected, double tolerance) {
  EXPECT_EQ(actual.shape, expected.shape);
  EXPECT_THAT(actual.values, testing::Pointwise(testing::DoubleNear(tolerance), expected.values));
}

void expect_near(const Metrics& actual, const Metrics& expected, double tolerance) {
  EXPECT_EQ(actual.size(), expected.size());
  for (const auto& [name, value] : expected) EXPECT_NEAR(actual.at(name), value, tolerance) << name;
}

std::string refusal(const std::function<void()>& call) {
  try {
    call();
  } catch (const comm::AgreedInputError& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace weft::api::test
