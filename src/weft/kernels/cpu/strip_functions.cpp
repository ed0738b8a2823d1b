// Apart from the strip machine, which is compiled without fused multiply-adds. Polynomials want
// them.

#include "weft/kernels/cpu/strip_machine.hpp"

namespace weft::kernels {

template <class T>
void compute_function(const Operands<T>& operands) {
  operands.compute();
}

template void compute_function(const Operands<float>&);
template void compute_function(const Operands<double>&);

}  // namespace weft::kernels
