#pragma once

#include <optional>

// What a process can tell, without MPI, about the launcher that started it.
namespace weft::cli {

// Nothing if there is no launcher.
std::optional<int> launcher_rank();

// Whether the standard output reaches a terminal in the end.
bool output_is_terminal();

}  // namespace weft::cli
