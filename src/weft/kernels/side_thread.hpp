#pragma once

namespace weft::kernels {

// Kokkos takes launches from one thread at a time. A thread that has called this runs the CPU
// kernels of an update (maps, copies, look-ups and "update_rows") in plain loops of its own
// instead, so any number of such threads can work at once and none waits for another.
void become_side_thread();
bool is_side_thread();

}  // namespace weft::kernels
