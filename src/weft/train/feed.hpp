#pragma once

#include <functional>
#include <vector>

#include "weft/base/data_spec.hpp"
#include "weft/io/loader.hpp"
#include "weft/nn/training.hpp"

namespace weft {
class Executable;
struct Shard;
}  // namespace weft

// Into this rank's program. Nothing here communicates.
namespace weft::train {

// What to ask a loader for: the program's inputs other than the optimiser's scalars.
std::vector<io::InputBox> input_boxes(const Executable& program);

// Takes an input's values, in its dtype, from host memory that does not outlive the call.
using Upload = std::function<void(const Shard& input, const void* values)>;
// Blocks until they are there.
void upload_now(const Shard& input, const void* values);

// Takes a host buffer for each of those boxes, in the dtype that `inputs` declares.
void feed_batch(Executable& program, const std::vector<InputSpec>& inputs,
                const io::Loader::Buffers& buffers, const Upload& upload = upload_now);
// In place of a batch that could not be read, and of its scalars: zeros are safe as indices too.
void feed_zeros(Executable& program);
void feed_scalars(Executable& program, const std::vector<nn::StepScalar>& scalars,
                  const Upload& upload);

}  // namespace weft::train
