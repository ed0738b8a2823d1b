#pragma once

#include "weft/kernels/kernel.hpp"

// The tensors of "norm" and "norm_grad", which the kernels of each back end derive from.
namespace weft::kernels {

template <class T>
class NormTensors {
 public:
  void bind(const Launch& launch) {
    x_ = static_cast<const T*>(launch.inputs[0]);
    weight_ = static_cast<const T*>(launch.inputs[1]);
    bias_ = launch.inputs.size() > 2 ? static_cast<const T*>(launch.inputs[2]) : nullptr;
    y_ = static_cast<T*>(launch.outputs[0]);
    mean_ = static_cast<T*>(launch.outputs[1]);
    rstd_ = static_cast<T*>(launch.outputs[2]);
  }

 protected:
  const T* x_ = nullptr;
  const T* weight_ = nullptr;
  const T* bias_ = nullptr;
  T* y_ = nullptr;
  T* mean_ = nullptr;
  T* rstd_ = nullptr;
};

template <class T>
class NormGradTensors {
 public:
  void bind(const Launch& launch) {
    dy_ = static_cast<const T*>(launch.inputs[0]);
    x_ = static_cast<const T*>(launch.inputs[1]);
    weight_ = static_cast<const T*>(launch.inputs[2]);
    mean_ = static_cast<const T*>(launch.inputs[3]);
    rstd_ = static_cast<const T*>(launch.inputs[4]);
    dx_ = static_cast<T*>(launch.outputs[0]);
  }

 protected:
  const T* dy_ = nullptr;
  const T* x_ = nullptr;
  const T* weight_ = nullptr;
  const T* mean_ = nullptr;
  const T* rstd_ = nullptr;
  T* dx_ = nullptr;
};

}  // namespace weft::kernels
