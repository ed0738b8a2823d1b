#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "weft/inference/commands.hpp"
#include "weft/report/report.hpp"

namespace weft::cli {

// DECK... [key.path=value ...]
struct DeckArguments {
  std::vector<std::string> files;
  std::vector<std::string> overrides;
};

struct Print {
  std::string text;  // the help or the version
};

struct Run {
  DeckArguments deck;
  std::string cluster;
};

struct Plan {
  DeckArguments deck;
  ReportOptions report;
  std::string save;
  std::string html;
};

struct Calibrate {
  std::string save;
};

struct Check {
  DeckArguments deck;
  std::optional<int> ranks;
};

struct Eval {
  std::string source;
  DeckArguments changes;
};

struct Report {
  std::vector<std::string> runs;
  std::string to;
  std::string cluster;
};

struct Schema {};

struct Help {
  std::string topic;
  std::string usage;  // of the program if there is no topic, or of the command that it names
};

using Command = std::variant<Print, Run, Plan, Calibrate, Check, Eval, Report, Schema, Help,
                             inference::ExportOptions, inference::PredictOptions,
                             inference::GenerateOptions, inference::InspectOptions>;

// Throws InputError.
Command parse_arguments(int argc, char** argv);

}  // namespace weft::cli
