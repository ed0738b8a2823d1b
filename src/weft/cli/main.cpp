#include <fmt/core.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "weft/api/program.hpp"
#include "weft/base/error.hpp"
#include "weft/calibrate/calibrate.hpp"
#include "weft/cli/arguments.hpp"
#include "weft/cli/job.hpp"
#include "weft/cli/launcher.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/deck/reference.hpp"
#include "weft/io/file.hpp"
#include "weft/library/device.hpp"
#include "weft/library/own_ops.hpp"
#include "weft/report/run_page.hpp"
#include "weft/train/check.hpp"
#include "weft/train/evaluation.hpp"
#include "weft/train/stop.hpp"

namespace weft::cli {
namespace {

void finish_output() {
  if (!std::cout.flush()) throw Error("cannot write to the standard output");
}

void write_file(const std::string& file, const std::string& text) {
  if (!(std::ofstream(file) << text).flush()) throw Error("cannot write " + file);
}

// For work that needs no MPI. Under a launcher the first rank does it alone, and the others leave
// quietly: a failure of theirs could get it killed before it has said anything.
int run_alone(const std::function<void()>& work) {
  if (launcher_rank().value_or(0) != 0) return kFinished;
  try {
    work();
    finish_output();
    return kFinished;
  } catch (const std::exception& error) {
    return report(error);
  }
}

int run_on_ranks(const std::function<void(const comm::World&)>& work) {
  return run_job([&](const comm::World& world) {
    work(world);
    world.together(finish_output);
    return kFinished;
  });
}

int run_on_devices(const std::function<void(const comm::World&)>& work) {
  return run_on_ranks([&](const comm::World& world) {
    const auto device = library::open_device(world);
    work(world);
  });
}

train::Console console_of(const comm::World& world) {
  if (!world.is_root()) return {};
  return {std::cout, std::cerr, output_is_terminal()};
}

// Carries out a command and returns the exit status.
struct Dispatch {
  const api::Ops& own;
  const OpTable& ops;  // with those
  std::chrono::steady_clock::time_point start;

  Deck read(const DeckArguments& deck) const { return read_deck(deck.files, deck.overrides, ops); }

  int operator()(const Print& print) const {
    return run_alone([&] { std::cout << print.text; });
  }

  int operator()(const Run& run) const {
    return run_job([&](const comm::World& world) {
      api::Deck deck = api::Deck::read(run.deck.files, own);
      for (const std::string& assignment : run.deck.overrides) deck.set(assignment);
      const api::RunOptions options{run.cluster, world.is_root() && output_is_terminal(), start};
      return api::run(deck, world.handle(), options) ? kFinished : kStopped;
    });
  }

  int operator()(const Plan& plan) const {
    return run_alone([&] {
      const int ranks = plan.report.ranks;
      if (plan.report.rank >= ranks) {
        throw InputError(fmt::format("--rank {} is not one of {} ranks", *plan.report.rank, ranks));
      }
      const Deck deck = read(plan.deck);
      ReportOptions options = plan.report;
      options.html = !plan.html.empty();
      if (!plan.save.empty()) io::check_destination(plan.save, plan.deck.files);
      if (options.html) io::check_destination(plan.html, plan.deck.files);
      const PlanReport report = plan_report(deck, ops, options);
      if (!plan.save.empty()) write_file(plan.save, report.yaml);
      if (options.html) write_file(plan.html, report.html);
      std::cout << report.text << (report.text.ends_with('\n') ? "" : "\n");
    });
  }

  int operator()(const Calibrate& calibrate) const {
    return run_on_devices([&](const comm::World& world) {
      world.together([&] {
        if (world.is_root() && !calibrate.save.empty()) io::check_destination(calibrate.save, {});
      });
      const std::string text = to_yaml(calibrate::measure(world, ops));
      world.together([&] {
        if (!world.is_root()) return;
        if (!calibrate.save.empty()) write_file(calibrate.save, text);
        std::cout << (calibrate.save.empty() ? text : "wrote " + calibrate.save + "\n");
      });
    });
  }

  int operator()(const Check& check) const {
    return run_alone([&] { train::check(read(check.deck), ops, check.ranks, std::cout); });
  }

  int operator()(const Eval& eval) const {
    return run_on_devices([&](const comm::World& world) {
      train::Console console = console_of(world);
      console.say(to_json(train::evaluate_checkpoint(eval.source, eval.changes.files,
                                                     eval.changes.overrides, ops, world, console)));
    });
  }

  int operator()(const Report& report) const {
    return run_alone([&] {
      const RunPage page = run_page(report.runs, report.cluster, ops);
      const std::filesystem::path folder = report.runs.size() == 1 ? report.runs[0] : "";
      const std::string file = report.to.empty() ? (folder / "report.html").string() : report.to;
      // That also keeps a slip from replacing a checkpoint or a log.
      if (!file.ends_with(".html") && !file.ends_with(".htm"))
        throw InputError(file, "the page's name must end in .html");
      io::check_destination(file, {});
      write_file(file, page.html);
      for (const std::string& warning : page.warnings) std::cerr << warning << "\n";
      std::cout << "wrote " << file << "\n";
    });
  }

  int operator()(const Schema&) const {
    return run_alone([&] { std::cout << deck_schema(ops); });
  }

  int operator()(const Help& help) const {
    return run_alone([&] {
      std::cout << (help.usage.empty() ? describe_op(help.topic, ops) : help.usage);
      if (help.topic.empty()) std::cout << "\nOps, for 'weft help OP':\n" << list_ops(ops);
    });
  }

  int operator()(const inference::ExportOptions& options) const {
    return run_on_ranks(
        [&](const comm::World& world) { inference::export_model(options, ops, world, std::cout); });
  }

  int operator()(const inference::PredictOptions& options) const {
    return run_on_devices(
        [&](const comm::World& world) { inference::predict(options, ops, world, std::cout); });
  }

  int operator()(const inference::GenerateOptions& options) const {
    return run_on_devices(
        [&](const comm::World& world) { inference::generate(options, ops, world, std::cout); });
  }

  int operator()(const inference::InspectOptions& options) const {
    return run_on_ranks(
        [&](const comm::World& world) { inference::inspect(options, world, std::cout); });
  }
};

int run_command_line(int argc, char** argv, const api::Ops& own) {
  // First of all, since a scheduler's signal can come at any moment. Only a run can stop early.
  if (argc > 1 && argv[1] == std::string_view("run")) train::catch_stop_signals();
  // A file past `ulimit -f` is then a failed write like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  const auto start = std::chrono::steady_clock::now();

  Command command;
  OpTable ops;
  try {
    ops = library::table_with(own);
    command = parse_arguments(argc, argv);
  } catch (const InputError& error) {
    return run_alone([&] { throw error; });
  }
  return std::visit(Dispatch{own, ops, start}, command);
}

}  // namespace
}  // namespace weft::cli

int weft::api::main(int argc, char** argv, const Ops& ops) {
  return cli::run_command_line(argc, argv, ops);
}
