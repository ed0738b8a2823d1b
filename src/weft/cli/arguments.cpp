#include "weft/cli/arguments.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <filesystem>
#include <sstream>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/train/planning.hpp"

namespace weft::cli {
namespace {

using Words = std::vector<std::string>;

constexpr int kMostRanks = 1 << 20;

DeckArguments split_deck_arguments(const Words& words) {
  DeckArguments deck;
  for (const std::string& word : words) {
    // Sweeps name their folders like overrides: runs/lr=0.1/deck.yaml.
    std::error_code ignored;
    const bool assigns =
        word.find('=') != std::string::npos && !std::filesystem::is_regular_file(word, ignored);
    (assigns ? deck.overrides : deck.files).push_back(word);
  }
  return deck;
}

// Each subcommand parses into a member here, and its callback makes that the command.
class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "weft " WEFT_VERSION);
    app_.require_subcommand(1);
    app_.footer("Exit status: 0 finished, 1 failed, 2 bad input, 75 stopped with a checkpoint.");
    add_run();
    add_plan();
    add_calibrate();
    add_check();
    add_eval();
    add_export();
    add_predict();
    add_generate();
    add_inspect();
    add_report();
    add("schema", "Print a JSON Schema of decks, for editors", schema_);
    add_help();
  }

  Command parse(int argc, char** argv) {
    if (argc < 2) throw InputError("no command given\n" + app_.help());
    require_known(argv[1]);
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      std::ostringstream text;
      app_.exit(request, text, text);
      return Print{text.str()};
    } catch (const CLI::ParseError& error) {
      throw InputError(std::string(error.what()) + "; see 'weft " +
                       (argv[1][0] == '-' ? "" : std::string(argv[1]) + " ") + "--help'");
    }
    return command_;
  }

 private:
  void require_known(const std::string& word) {
    Words names;
    for (const CLI::App* command : app_.get_subcommands({})) names.push_back(command->get_name());
    if (word.starts_with('-') || contains(names, word)) return;
    const std::string hint = suggestion(word, names);
    throw InputError("unknown command '" + word + "'" +
                     (hint.empty() ? "; see 'weft --help'" : hint));
  }

  template <class Options>
  CLI::App* add(const char* name, const char* purpose, const Options& options) {
    return app_.add_subcommand(name, purpose)->callback([this, &options] { command_ = options; });
  }

  static void add_decks(CLI::App* command, DeckArguments& deck) {
    const auto take = [&deck](const Words& words) {
      deck = split_deck_arguments(words);
      if (deck.files.empty()) throw InputError("no deck given, only overrides");
    };
    command->add_option_function<Words>("DECK", take, "Deck files, and overrides key.path=value")
        ->required();
  }

  static void add_names(CLI::App* command, const char* flag, Words& names, const char* purpose) {
    command->add_option(flag, names, purpose)->delimiter(',')->allow_extra_args(false);
  }

  static void add_cluster(CLI::App* command, std::string& file, const std::string& otherwise) {
    file = train::usual_cluster_file();
    command->add_option(
        "--cluster", file,
        "A cluster description (default: $WEFT_CLUSTER, or else " + otherwise + ")");
  }

  void add_run() {
    CLI::App* command = add("run", "Train; the same command resumes", run_);
    add_decks(command, run_.deck);
    add_cluster(command, run_.cluster, "a quick measurement");
  }

  void add_plan() {
    CLI::App* command = add("plan", "Show what the ranks would do, without running", plan_);
    add_decks(command, plan_.deck);
    command->add_option("--ranks", plan_.report.ranks, "The number of ranks")
        ->check(CLI::Range(1, kMostRanks))
        ->capture_default_str();
    command->add_option("--rank", plan_.report.rank, "Print this rank's programs")
        ->check(CLI::Range(0, kMostRanks));
    command->add_flag("--json", plan_.report.json, "Print JSON");
    command->add_option("--save", plan_.save, "Write the parallel section to this deck file");
    command->add_option("--html", plan_.html, "Draw the plan on a page in this file");
    add_cluster(command, plan_.report.cluster, "nodes of 32 CPU cores");
  }

  void add_calibrate() {
    add("calibrate", "Measure the job's ranks for the cost model", calibrate_)
        ->add_option("--save", calibrate_.save,
                     "Write the description here, and not to the output");
  }

  void add_check() {
    CLI::App* command = add("check", "Validate a deck and its data files", check_);
    add_decks(command, check_.deck);
    command->add_option("--ranks", check_.ranks, "Try the layout on so many (default: the fewest)")
        ->check(CLI::Range(1, kMostRanks));
  }

  void add_eval() {
    CLI::App* command = add("eval", "Print a checkpoint's metrics on the test set", eval_);
    command->add_option("SOURCE", eval_.source, "A run directory or a checkpoint")->required();
    command->add_option_function<Words>(
        "CHANGE", [this](const Words& words) { eval_.changes = split_deck_arguments(words); },
        "Overrides key.path=value, and decks such as a layout");
  }

  void add_export() {
    CLI::App* command = add("export", "Write an inference model or safetensors", export_);
    command->add_option("SOURCE", export_.source, "A run directory or a checkpoint")->required();
    command->add_option("--to", export_.to, "A .h5 or .safetensors file")->required();
    add_names(command, "--inputs", export_.inputs, "Default: those that the outputs need");
    add_names(command, "--outputs", export_.outputs, "Default: the predictions that feed the loss");
  }

  void add_predict() {
    CLI::App* command = add("predict", "Apply a model to files", predict_);
    command->add_option("MODEL", predict_.model, "A model, checkpoint or run directory")
        ->required();
    command->add_option("ARGUMENT", predict_.arguments,
                        "NAME=FILE or NAME=FILE.h5:/dataset for each input; overrides; layouts");
    command->add_option("--to", predict_.to, "The HDF5 file to write")->required();
    add_names(command, "--outputs", predict_.outputs, "Default: the model's");
    command->add_option("--batch", predict_.batch, "Samples at a time (default: the deck's)")
        ->check(CLI::PositiveNumber);
  }

  void add_generate() {
    CLI::App* command = add("generate", "Sample from a byte-level language model", generate_);
    command->add_option("MODEL", generate_.model, "A model, checkpoint or run directory")
        ->required();
    command->add_option("--prompt", generate_.prompt, "The text to continue");
    command->add_option("--length", generate_.length, "Bytes to add")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    command->add_option("--temperature", generate_.temperature, "0 takes the likeliest byte")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    command
        ->add_option("--top-k", generate_.top_k, "Draw from the likeliest so many (default: all)")
        ->check(CLI::NonNegativeNumber);
    command->add_option("--seed", generate_.seed, "Of the draws")->capture_default_str();
  }

  void add_inspect() {
    CLI::App* command = add("inspect", "List a checkpoint and verify its checksums", inspect_);
    command->add_option("FILE", inspect_.file, "A model, checkpoint or run directory")->required();
    command->add_flag("--deck", inspect_.deck, "Print the stored deck instead");
  }

  void add_report() {
    CLI::App* command = add("report", "Draw runs on one HTML page", report_);
    command->add_option("RUN_DIR", report_.runs, "Several are overlaid")->required();
    command->add_option("--to", report_.to,
                        "The page (default: report.html, in RUN_DIR if there is one only)");
    add_cluster(command, report_.cluster, "nodes of 32 CPU cores");
  }

  void add_help() {
    CLI::App* command = app_.add_subcommand("help", "List the ops, or the keys of one");
    command->add_option("OP", help_.topic, "An op, or a command");
    command->callback([this] {
      const auto usage = [this](const CLI::App* of, const std::string& name) {
        return app_.get_formatter()->make_help(of, name, CLI::AppFormatMode::Normal);
      };
      if (help_.topic.empty()) help_.usage = usage(&app_, "weft");
      for (const CLI::App* other : app_.get_subcommands({})) {
        if (other->get_name() == help_.topic) help_.usage = usage(other, "weft " + help_.topic);
      }
      command_ = help_;
    });
  }

  CLI::App app_{"Trains neural networks on any number of MPI ranks from a YAML deck.", "weft"};
  Run run_;
  Plan plan_;
  Calibrate calibrate_;
  Check check_;
  Eval eval_;
  Report report_;
  Schema schema_;
  Help help_;
  inference::ExportOptions export_;
  inference::PredictOptions predict_;
  inference::GenerateOptions generate_;
  inference::InspectOptions inspect_;
  Command command_;
};

}  // namespace

Command parse_arguments(int argc, char** argv) { return Parser().parse(argc, argv); }

}  // namespace weft::cli
