#pragma once

#include <string>

#include "weft/report/survey.hpp"

namespace weft {

// The parts of a plan's page that a run's page has too.
std::string draw_meshes(const Survey& survey);
std::string draw_layers(const Survey& survey);

}  // namespace weft
