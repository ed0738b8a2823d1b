// The operations of a graph, in f64 and one at a time.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "gpu/doubles/cudnn.hpp"
#include "weft/base/dtype.hpp"

namespace weft::doubles {
namespace {

template <class Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  Shape at(shape.size(), 0);
  for (Index left = volume(shape); left > 0; --left) {
    visit(at);
    for (int d = length(shape) - 1; d >= 0 && ++at[d] == shape[d]; --d) at[d] = 0;
  }
}

// Row-major, whatever the strides of its tensor.
struct Array {
  Shape shape;
  std::vector<double> values;

  // A dim that is shorter than that of `whole` has each of its indices repeated.
  double& at(const Shape& index, const Shape& whole) {
    Index place = 0;
    for (int d = 0; d < length(shape); ++d) {
      place = place * shape[d] + (shape[d] == whole[d] ? index[d] : index[d] * shape[d] / whole[d]);
    }
    return values[place];
  }
};

struct Tensor {
  explicit Tensor(const Descriptor& d)
      : id(d.integers(CUDNN_ATTR_TENSOR_UNIQUE_ID).at(0)),
        alignment(d.integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT).at(0)),
        shape(d.integers(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(d.integers(CUDNN_ATTR_TENSOR_STRIDES)),
        type(d.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE)),
        is_virtual(d.value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN) != 0),
        by_value(d.value<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN) != 0) {
    insist(shape.size() >= 4 && shape.size() == strides.size() && volume(shape) > 0,
           "a tensor has elements, and at least four dims");
  }

  DType dtype() const {
    if (type == CUDNN_DATA_BFLOAT16) return DType::bf16;
    return type == CUDNN_DATA_DOUBLE ? DType::f64 : DType::f32;
  }
  Index place(const Shape& at) const {
    return std::inner_product(at.begin(), at.end(), strides.begin(), Index{0});
  }
  Array filled(double value) const { return {shape, std::vector<double>(volume(shape), value)}; }

  Index id, alignment;
  Shape shape, strides;
  cudnnDataType_t type;
  bool is_virtual, by_value;
};

double evaluate(cudnnPointwiseMode_t mode, double x, double b, double t) {
  // clang-format off
  switch (mode) {
    case CUDNN_POINTWISE_IDENTITY: return x;
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_CMP_GE: return x >= b ? 1 : 0;
    default: insist(mode == CUDNN_POINTWISE_BINARY_SELECT, "a function is known");
  }
  // clang-format on
  return t != 0 ? x : b;
}

class Interpreter {
 public:
  Interpreter(const std::map<Index, void*>& memory, bool tf32) : memory_(memory), tf32_(tf32) {}

  void run(const Descriptor& op) {
    // clang-format off
    switch (op.type) {
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return pointwise(op);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduce(op);
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: return reshape(op);
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return multiply(op);
      default: return convolve(op);
    }
    // clang-format on
  }

 private:
  void* data(const Tensor& tensor) const {
    void* start = memory_.at(tensor.id);
    insist(tensor.by_value || is_aligned(start, tensor.alignment),
           "tensors are aligned as promised");
    return start;
  }

  Array load(const Descriptor& descriptor) const {
    const Tensor tensor(descriptor);
    insist(tensor.is_virtual != memory_.contains(tensor.id), "only stored tensors have memory");
    if (tensor.is_virtual) return passing_.at(tensor.id);
    Array array{tensor.shape};
    const void* start = data(tensor);
    for_each_index(tensor.shape, [&](const Shape& at) {
      array.values.push_back(load_element(tensor.dtype(), start, tensor.place(at)));
    });
    return array;
  }

  void store(const Tensor& tensor, Array array) {
    if (tensor.is_virtual) {
      for (double& value : array.values) {
        if (tensor.dtype() == DType::bf16) value = float{BFloat16(static_cast<float>(value))};
      }
      passing_[tensor.id] = std::move(array);
      return;
    }
    auto next = array.values.begin();
    void* start = data(tensor);
    for_each_index(tensor.shape, [&](const Shape& at) {
      store_element(tensor.dtype(), start, tensor.place(at), *next++);
    });
  }

  void pointwise(const Descriptor& op) {
    const Descriptor& function = op.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode =
        function.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE);
    const Tensor y(op.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
    const auto argument = [&](cudnnBackendAttributeName_t name) {
      return op.has(name) ? load(op.part(name)) : Array{{}, {0}};
    };
    Array x = argument(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    Array b = argument(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    Array t = argument(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    insist(x.shape == y.shape, "a function keeps the shape of its first argument");
    const Index axis =
        mode == CUDNN_POINTWISE_GEN_INDEX ? function.integers(CUDNN_ATTR_POINTWISE_AXIS).at(0) : -1;
    for_each_index(y.shape, [&](const Shape& at) {
      double& value = x.at(at, y.shape);
      value = axis >= 0 ? static_cast<double>(at.at(axis))
                        : evaluate(mode, value, b.at(at, y.shape), t.at(at, y.shape));
    });
    store(y, x);
  }

  void reduce(const Descriptor& op) {
    const bool sum = op.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                         .value<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR,
                                                       CUDNN_TYPE_REDUCTION_OPERATOR_TYPE) ==
                     CUDNN_REDUCE_TENSOR_ADD;
    const Tensor y(op.part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC));
    Array x = load(op.part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
    Array totals = y.filled(sum ? 0 : -std::numeric_limits<double>::infinity());
    for_each_index(x.shape, [&](const Shape& at) {
      double& total = totals.at(at, x.shape);
      total = sum ? total + x.at(at, x.shape) : std::max(total, x.at(at, x.shape));
    });
    store(y, totals);
  }

  // Another view of the same memory.
  void reshape(const Descriptor& op) {
    const Tensor x(op.part(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
    const Tensor y(op.part(CUDNN_ATTR_OPERATION_RESHAPE_YDESC));
    Array from = load(op.part(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
    std::vector<double> memory(from.values.size());
    for_each_index(x.shape,
                   [&](const Shape& at) { memory.at(x.place(at)) = from.at(at, x.shape); });
    Array to{y.shape};
    for_each_index(y.shape, [&](const Shape& at) { to.values.push_back(memory.at(y.place(at))); });
    store(y, to);
  }

  void multiply(const Descriptor& op) {
    const Tensor c(op.part(CUDNN_ATTR_OPERATION_MATMUL_CDESC));
    Array a = load(op.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
    Array b = load(op.part(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
    const Index k = a.shape[3];
    const Shape whole_b{c.shape[0], c.shape[1], k, c.shape[3]};
    insist(a.shape == Shape{c.shape[0], c.shape[1], c.shape[2], k} && b.shape[2] == k &&
               b.shape[3] == c.shape[3] && c.shape[1] % b.shape[1] == 0,
           "the matrices fit together");
    Array product{c.shape};
    for_each_index(c.shape, [&](const Shape& at) {
      const double* row = &a.at({at[0], at[1], at[2], 0}, a.shape);
      const double* column = &b.at({at[0], at[1], 0, at[3]}, whole_b);
      double sum = 0;
      for (Index i = 0; i < k; ++i) sum += row[i] * column[i * c.shape[3]];
      product.values.push_back(sum);
    });
    store(c, product);
  }

  void convolve(const Descriptor& op) {
    // The attributes of a pass are numbered in a row: alpha, beta, the windows, then the tensors.
    int first = CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA;
    int written = 2;
    if (op.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
      first = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA;
      written = 1;
    } else if (op.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR) {
      first = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA;
      written = 0;
    }
    const auto name = [&](int i) { return static_cast<cudnnBackendAttributeName_t>(first + i); };
    const Tensor output(op.part(name(3 + written)));
    const auto factor = [&](int i) {
      return output.type == CUDNN_DATA_DOUBLE ? op.value<double>(name(i), CUDNN_TYPE_DOUBLE)
                                              : op.value<float>(name(i), CUDNN_TYPE_FLOAT);
    };
    insist(factor(0) == 1 && factor(1) == 0, "the output is not blended, since it may hold NaN");
    std::array<Array, 3> wxy;
    for (int t = 0; t < 3; ++t) {
      wxy[t] = t == written ? output.filled(0) : load(op.part(name(3 + t)));
      if (!tf32_ || output.type == CUDNN_DATA_DOUBLE) continue;
      std::ranges::transform(wxy[t].values, wxy[t].values.begin(), as_tf32);
    }
    add_terms(op.part(name(2)), wxy, written);
    store(output, wxy[written]);
  }

  static void add_terms(const Descriptor& windows, std::array<Array, 3>& wxy, int written) {
    const Shape& w = wxy[0].shape;
    const Shape& x = wxy[1].shape;
    const Shape& y = wxy[2].shape;
    const Shape before = windows.integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    const Shape after = windows.integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
    const Shape strides = windows.integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    const Shape dilations = windows.integers(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const Index dims = windows.integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS).at(0);
    insist(windows.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                                                 CUDNN_TYPE_CONVOLUTION_MODE) ==
               CUDNN_CROSS_CORRELATION,
           "the weight is not mirrored");
    insist(length(x) == dims + 2 && x[0] == y[0] && x[1] % w[1] == 0 && y[1] == w[0],
           "the tensors fit together");
    for (int d = 0; d < dims; ++d) {
      const Index slack = x[d + 2] + before[d] + after[d] - (w[d + 2] - 1) * dilations[d] - 1;
      insist(before[d] >= 0 && after[d] >= 0 && slack >= 0 && y[d + 2] == slack / strides[d] + 1,
             "the result has one position for each window");
    }
    const Shape kernel(w.begin() + 2, w.end());
    const Index field = volume(x) / (x[0] * x[1]);
    const Index places = volume(kernel);
    const Index writes = y[1] / (x[1] / w[1]);
    double* result = wxy[2].values.data();
    for_each_index(y, [&](const Shape& at) {
      double* weight = &wxy[0].values[at[1] * w[1] * places];
      for_each_index(kernel, [&](const Shape& tap) {
        Index place = at[0] * x[1] + at[1] / writes * w[1];
        bool inside = true;
        for (int d = 0; d < dims; ++d) {
          const Index along = at[d + 2] * strides[d] - before[d] + tap[d] * dilations[d];
          inside = inside && along >= 0 && along < x[d + 2];
          place = place * x[d + 2] + along;
        }
        for (Index i = 0; inside && i < w[1]; ++i) {
          const std::array term{weight + i * places, &wxy[1].values[place + i * field], result};
          *term[written] += *term[(written + 1) % 3] * *term[(written + 2) % 3];
        }
        ++weight;
      });
      ++result;
    });
  }

  const std::map<Index, void*>& memory_;
  bool tf32_;
  std::map<Index, Array> passing_;
};

}  // namespace

void interpret(const Descriptor& graph, const std::map<Index, void*>& memory, bool tf32) {
  Interpreter interpreter(memory, tf32);
  for (const Descriptor& op : graph.parts(CUDNN_ATTR_OPERATIONGRAPH_OPS)) interpreter.run(op);
}

}  // namespace weft::doubles
