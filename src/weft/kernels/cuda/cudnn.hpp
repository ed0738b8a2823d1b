#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/kernels/gpu/sequence.hpp"

// cuDNN's graph interface: a kernel is described as operations on tensors, and the library finds an
// engine for the whole.

namespace weft::kernels::cuda {

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set_array(name, type, 1, &value, sizeof(T));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Shape& values);
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts);
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part);
  Descriptor& set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        Index count, const void* values, std::size_t bytes);
  // A descriptor that the library refuses spoils all that are made from it.
  Descriptor& finalize();

  bool refused() const { return refused_; }
  cudnnBackendDescriptor_t get() const { return handle_.get(); }
  // Descriptors that were set alike have the same one.
  const std::string& signature() const { return signature_; }

 private:
  std::vector<Descriptor> parts_;  // which must outlive it
  std::shared_ptr<void> handle_;
  std::string signature_;
  bool refused_ = false;
};

// Strides are in elements.
struct TensorForm {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Shape shape;
  Shape strides = dense_strides(shape);
};

struct Tensor {
  TensorForm form;
  Descriptor descriptor;
};

class Graph {
 public:
  // In one of the launch's inputs or outputs.
  Tensor stored(const TensorForm& form, gpu::Place place);
  // One that passes between operations, and need never be in memory.
  Tensor passing(const TensorForm& form);
  Tensor scalar(float value);
  void add(Descriptor operation);
  // Adds an element-wise function in f32, and returns its result. Only an index has an axis.
  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& arguments, Tensor result,
               std::optional<Index> axis = std::nullopt);

  // Takes the first engine that is deterministic and loses no precision of its own accord; on f32
  // tensors, tensor cores would. Null if there is none, or it needs more workspace than the limit.
  std::unique_ptr<Kernel> build(bool tensor_cores, Index workspace_limit) const;

  // What a launch must pass for a tensor.
  struct Argument {
    Index id = 0;
    bool by_value = false;
    gpu::Place place;
    float value = 0;
  };

 private:
  Tensor add_tensor(const TensorForm& form, bool is_virtual, bool by_value);

  Index tensors_ = 0;
  std::vector<Argument> arguments_;
  std::vector<Descriptor> operations_;
};

}  // namespace weft::kernels::cuda
