#pragma once

#include <vector>

#include "weft/base/data_spec.hpp"
#include "weft/io/loader.hpp"
#include "weft/nn/training.hpp"

namespace weft {
class Executable;
}

// Into and out of this rank's program. Nothing here communicates.
namespace weft::train {

// What to ask a loader for: the program's inputs other than the optimiser's scalars.
std::vector<io::InputBox> input_boxes(const Executable& program);

// Takes a host buffer for each of those boxes, in the dtype that `inputs` declares.
void feed_batch(Executable& program, const std::vector<InputSpec>& inputs,
                const io::Loader::Buffers& buffers);
// In place of a batch that could not be read: zeros are safe as indices too.
void feed_zeros(Executable& program);
void feed_scalars(Executable& program, const std::vector<nn::StepScalar>& scalars);

// Each output, which must be one number, on one of the ranks that hold it and 0 on all others. A
// sum over the world therefore gives every rank the exact values.
std::vector<double> output_shares(const Executable& program);

}  // namespace weft::train
