#include "weft/ir/call.hpp"

namespace weft {
namespace {

struct FnInfo {
  std::string_view name;
  int arity;
};

// In the order of Fn.
constexpr std::array<FnInfo, kFnCount> kFns{{
    {"constant", 0},   {"copy", 1},      {"neg", 1},
    {"add", 2},        {"sub", 2},       {"mul", 2},
    {"div", 2},        {"maximum", 2},   {"equal", 2},
    {"less", 2},       {"finite", 1},    {"where", 3},
    {"abs", 1},        {"exp", 1},       {"log", 1},
    {"log1p", 1},      {"expm1", 1},     {"sqrt", 1},
    {"sin", 1},        {"cos", 1},       {"tanh", 1},
    {"sigmoid", 1},    {"relu", 1},      {"gelu", 1},
    {"gelu_slope", 1}, {"gelu_tanh", 1}, {"gelu_tanh_slope", 1},
}};

}  // namespace

TensorSpec TensorSpec::whole(const Shape& shape, DType dtype) {
  return {.shape = shape, .dtype = dtype, .offset = Shape(shape.size(), 0), .global_shape = shape};
}

Box TensorSpec::box() const {
  Box box = Box::whole(shape);
  for (std::size_t d = 0; d < shape.size(); ++d) box.ranges[d] = {offset[d], offset[d] + shape[d]};
  return box;
}

std::string_view to_string(Fn fn) { return kFns.at(static_cast<std::size_t>(fn)).name; }
int arity(Fn fn) { return kFns.at(static_cast<std::size_t>(fn)).arity; }

}  // namespace weft
