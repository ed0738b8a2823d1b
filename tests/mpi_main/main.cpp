#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <mpi.h>

#include <chrono>
#include <cstdio>
#include <thread>

namespace {

// Prints this rank's failures and holds the ranks together from one test to the next.
class RankListener : public testing::EmptyTestEventListener {
 public:
  RankListener(MPI_Comm ranks, int rank) : ranks_(ranks), rank_(rank) {}

  void OnTestStart(const testing::TestInfo& test) override { test_ = &test; }

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    std::fprintf(stderr, "[ rank %d ] %s.%s\n%s:%d: Failure\n%s\n", rank_,
                 test_ != nullptr ? test_->test_suite_name() : "",
                 test_ != nullptr ? test_->name() : "",
                 result.file_name() != nullptr ? result.file_name() : "?", result.line_number(),
                 result.message());
  }

  // A rank that leaves a test early can strand the others in a collective, so after a failure it
  // waits only so long for them.
  void OnTestEnd(const testing::TestInfo& test) override {
    test_ = nullptr;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    MPI_Request barrier = MPI_REQUEST_NULL;
    MPI_Ibarrier(ranks_, &barrier);
    if (!test.result()->Failed()) {
      MPI_Wait(&barrier, MPI_STATUS_IGNORE);
      return;
    }
    for (int done = 0; done == 0; MPI_Test(&barrier, &done, MPI_STATUS_IGNORE)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (std::chrono::steady_clock::now() < deadline) continue;
      std::fprintf(stderr, "[ rank %d ] the other ranks did not finish %s\n", rank_, test.name());
      MPI_Abort(ranks_, 1);
    }
  }

 private:
  MPI_Comm ranks_;
  int rank_;
  const testing::TestInfo* test_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  testing::InitGoogleMock(&argc, argv);
  MPI_Comm ranks = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &ranks);
  int rank = 0;
  MPI_Comm_rank(ranks, &rank);

  // Rank 0 keeps GoogleTest's own report.
  auto& listeners = testing::UnitTest::GetInstance()->listeners();
  if (rank != 0) delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new RankListener(ranks, rank));

  int failed = RUN_ALL_TESTS() != 0 ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_SUM, ranks);
  if (rank == 0 && failed != 0) std::printf("[  FAILED  ] on %d rank(s)\n", failed);
  MPI_Comm_free(&ranks);
  MPI_Finalize();
  return failed != 0 ? 1 : 0;
}
