#include "support/command.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>
#include <thread>

namespace weft::test {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr double kSlowdown = 10;
#else
constexpr double kSlowdown = 1;
#endif

namespace fs = std::filesystem;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void nap() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

std::vector<std::string> command_line(const Command& command, const fs::path& scratch) {
  std::vector<std::string> words{"env"};
  std::istringstream settings(WEFT_TEST_ENVIRONMENT);
  for (std::string setting; settings >> setting;) words.push_back(setting);
  // Open MPI's own files go where they are cleaned up after a kill and no other job races for them.
  words.push_back("OMPI_MCA_orte_tmpdir_base=" + scratch.string());
  words.push_back("OMPI_MCA_btl_vader_backing_directory=" + scratch.string());
  // It would otherwise sleep for seconds after every exit status but 0.
  words.emplace_back("OMPI_MCA_odls_base_sigkill_timeout=0");
  // Probing for networks is most of the time that a short job takes.
  words.emplace_back("OMPI_MCA_pml=ob1");
  if (command.ranks > 1) {
    words.insert(words.end(),
                 {WEFT_MPIEXEC, WEFT_RANKS_FLAG, std::to_string(command.ranks), "env"});
  }
  words.insert(words.end(), command.environment.begin(), command.environment.end());
  words.push_back(command.program.empty() ? WEFT_PROGRAM : command.program);
  words.insert(words.end(), command.arguments.begin(), command.arguments.end());
  return words;
}

// Empty for a process that has gone.
std::string process_file(const fs::path& process, const char* name) {
  std::ostringstream text;
  text << std::ifstream(process / name).rdbuf();
  return text.str();
}

// The launcher gives each rank its own process group, so the session is what holds a job together.
std::vector<pid_t> live_members(pid_t session) {
  std::vector<pid_t> members;
  for (const auto& entry : fs::directory_iterator("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (pid <= 0 || getsid(pid) != session) continue;
    const std::string stat = process_file(entry.path(), "stat");
    const std::size_t name_end = stat.rfind(") ");
    if (name_end != std::string::npos && stat[name_end + 2] != 'Z') members.push_back(pid);
  }
  return members;
}

void redirect(int stream, const char* file, int flags) {
  const int descriptor = open(file, flags, 0600);
  dup2(descriptor, stream);
  close(descriptor);
}

}  // namespace

TemporaryDirectory::TemporaryDirectory() {
  std::string name = (fs::temp_directory_path() / "weft-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  path_ = fs::canonical(name);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string TemporaryDirectory::write(const std::string& name, const std::string& bytes) const {
  const fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream stream(file, std::ios::binary);
  if (!(stream << bytes).flush()) throw std::runtime_error("cannot write " + file.string());
  return file.string();
}

std::string TemporaryDirectory::read(const std::string& name) const {
  return read_file(path_ / name);
}

std::string read_file(const fs::path& file) {
  const std::ifstream stream(file, std::ios::binary);
  if (!stream) throw std::runtime_error("cannot read " + file.string());
  std::ostringstream text;
  text << stream.rdbuf();
  return text.str();
}

Process::Process(const Command& command)
    : ranks_(command.ranks), deadline_(now() + kSlowdown * command.timeout_seconds) {
  std::vector<std::string> words = command_line(command, scratch_.path());
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  const std::string out = scratch_.write("out", "");
  const std::string err = scratch_.write("err", "");

  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("cannot start a process");
  if (pid_ > 0) return;
  setsid();
  redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
  redirect(STDOUT_FILENO, out.c_str(), O_WRONLY | O_APPEND);
  redirect(STDERR_FILENO, err.c_str(), O_WRONLY | O_APPEND);
  if (command.directory.empty() || chdir(command.directory.c_str()) == 0) {
    execvp(argv[0], argv.data());
  }
  _exit(127);
}

Process::~Process() { kill(); }

bool Process::running() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return !status_;
}

void Process::pause_or_time_out() {
  if (now() > deadline_) throw std::runtime_error("the command timed out\n" + out() + err());
  nap();
}

CommandResult Process::wait() {
  while (running()) pause_or_time_out();
  kill();
  return {*status_, out(), err()};
}

void Process::wait_until(const std::function<bool()>& condition) {
  for (bool alive = running(); !condition(); alive = running()) {
    if (!alive) throw std::runtime_error("the command ended too early\n" + out() + err());
    pause_or_time_out();
  }
}

std::string Process::out() const { return scratch_.read("out"); }
std::string Process::err() const { return scratch_.read("err"); }

void Process::signal(int number) const {
  if (!status_) ::kill(pid_, number);
}

void Process::signal_rank(int rank, int number) const {
  if (ranks_ == 1) return signal(number);
  for (const pid_t pid : live_members(pid_)) {
    const std::string variables = process_file("/proc/" + std::to_string(pid), "environ");
    for (const char* name : {"PMIX_RANK=", "PMI_RANK="}) {
      if (variables.find(name + std::to_string(rank) + '\0') == std::string::npos) continue;
      ::kill(pid, number);
      return;
    }
  }
  throw std::runtime_error("rank " + std::to_string(rank) + " is not running");
}

void Process::kill() {
  signal(SIGKILL);
  for (auto members = live_members(pid_); running() || !members.empty();
       members = live_members(pid_)) {
    for (const pid_t pid : members) ::kill(pid, SIGKILL);
    nap();
  }
}

CommandResult run(const Command& command) { return Process(command).wait(); }

CommandResult run_weft(const TemporaryDirectory& directory, int ranks,
                       const std::vector<std::string>& arguments) {
  return run({.arguments = arguments, .ranks = ranks, .directory = directory.path()});
}

double MetricsLine::operator[](const std::string& name) const {
  const auto found = values.find(name);
  if (found == values.end()) {
    throw std::runtime_error("no '" + name + "' in the metrics of step " + std::to_string(step));
  }
  return found->second;
}

std::vector<MetricsLine> read_metrics(const fs::path& run_directory, const std::string& split) {
  std::vector<MetricsLine> lines;
  std::istringstream text(read_file(run_directory / "metrics.jsonl"));
  for (std::string row; std::getline(text, row);) {
    const auto object = nlohmann::json::parse(row);
    if (object.at("split") != split) continue;
    MetricsLine& line = lines.emplace_back(MetricsLine{object.at("step"), split, {}});
    for (const auto& item : object.items()) {
      if (item.key() == "step" || item.key() == "split") continue;
      line.values[item.key()] = item.value().is_null() ? std::nan("") : item.value().get<double>();
    }
  }
  return lines;
}

}  // namespace weft::test
