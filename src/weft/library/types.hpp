#pragma once

// Between the installed types and Weft's own, which are free to change.

#include "weft/api/array.hpp"
#include "weft/base/dtype.hpp"
#include "weft/ir/attrs.hpp"

namespace weft::library {

inline DType internal(api::DType dtype) {
  if (dtype == api::DType::f32) return DType::f32;
  if (dtype == api::DType::f64) return DType::f64;
  return dtype == api::DType::i32 ? DType::i32 : DType::i64;
}

inline api::DType external(DType dtype) {
  require(dtype != DType::bf16, "an application is given no bf16");
  if (is_float(dtype)) return dtype == DType::f32 ? api::DType::f32 : api::DType::f64;
  return dtype == DType::i32 ? api::DType::i32 : api::DType::i64;
}

}  // namespace weft::library
