#pragma once

#include <exception>
#include <functional>
#include <string>

namespace weft::comm {
class World;
}

namespace weft::cli {

constexpr int kFinished = 0;
constexpr int kFailed = 1;
constexpr int kBadInput = 2;
constexpr int kStopped = 75;  // EX_TEMPFAIL

// Prints the error and returns its exit status.
int report(const std::exception& error, const std::string& prefix = "");

// Runs `work` on all ranks of the job, between the start and the end of MPI, and returns its exit
// status. An error is reported once, and one that only some ranks meet aborts the others.
int run_job(const std::function<int(const comm::World&)>& work);

}  // namespace weft::cli
