#pragma once

#include <filesystem>
#include <string>

namespace weft {

// A run's profile.json as HTML: the parts of each rank's mean step, and the costliest ops and
// collectives. Throws InputError if the file is damaged.
std::string draw_profile(const std::filesystem::path& file);

}  // namespace weft
