#pragma once

#include <string>

#include "property/random_model.hpp"

namespace weft::test {

// A valid `parallel` section for the model, with random meshes, pins and options.
std::string random_layout(Dice& dice, const RandomModel& model, int ranks);

}  // namespace weft::test
