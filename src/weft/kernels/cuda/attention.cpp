// cuDNN's flash attention engines recognise one spelling of each pass, operation by operation, so
// even steps that change nothing must stay. Tensors are [batch, heads, time, d] or
// [batch, heads, queries, keys], and a product shares each head of k or v among a group of q's.

#include <cmath>
#include <limits>
#include <utility>

#include "weft/kernels/cuda/cudnn.hpp"
#include "weft/kernels/cuda/runtime.hpp"

namespace weft::kernels::cuda {
namespace {

using gpu::Place;

// The deterministic backward pass keeps the gradient of all scores, in bf16.
constexpr Index kMaxWorkspace = Index{8} << 30U;

// The limits that NVIDIA's own front end checks before it asks the library.
bool is_supported(const AttentionProblem& p) {
  const std::size_t version = cudnnGetVersion();
  const int generation = compute_capability() / 10;
  return version >= 91002 && (generation == 8 || generation == 9) && p.d % 8 == 0 &&
         p.d <= (generation == 9 ? 256 : 128) && p.queries > 1 && p.keys > 1 &&
         (version > 91500 || p.keys % 128 == 0);
}

TensorForm transposed(TensorForm form) {
  std::swap(form.shape[2], form.shape[3]);
  std::swap(form.strides[2], form.strides[3]);
  return form;
}

class AttentionGraph {
 public:
  explicit AttentionGraph(const AttentionProblem& p)
      : p_(p),
        heads_(p.groups * p.heads),
        by_query_(by_time(heads_, p.queries)),
        by_key_(by_time(p.groups, p.keys)),
        by_row_{CUDNN_DATA_FLOAT, {p.batch, heads_, p.queries, 1}},
        by_score_{CUDNN_DATA_FLOAT, {p.batch, heads_, p.queries, p.keys}},
        q_(graph_.stored(by_query_, Place::input(0))),
        k_turned_(graph_.stored(transposed(by_key_), Place::input(1))),
        scale_(graph_.scalar(static_cast<float>(1 / std::sqrt(static_cast<double>(p.d))))) {}

  std::unique_ptr<Kernel> forward() {
    const Tensor v = graph_.stored(by_key_, Place::input(2));
    const Tensor scores = masked(scaled_scores());
    const Tensor largest = reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph_.passing(by_row_));
    const Tensor powers =
        apply(CUDNN_POINTWISE_EXP, {apply(CUDNN_POINTWISE_SUB, {scores, largest})});
    const Tensor total = reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph_.passing(by_row_));
    const Tensor log_total = apply(CUDNN_POINTWISE_LOG, {total});
    graph_.apply(CUDNN_POINTWISE_ADD, {largest, log_total},
                 graph_.stored(by_row_, Place::output(1)));
    const Tensor weights = graph_.apply(CUDNN_POINTWISE_DIV, {powers, total},
                                        graph_.passing({CUDNN_DATA_BFLOAT16, by_score_.shape}));
    multiply(weights, v, graph_.stored(by_query_, Place::output(0)));
    return graph_.build(true, kMaxWorkspace);
  }

  // A fourth output takes dy . y for each row.
  std::unique_ptr<Kernel> backward() {
    const Tensor v_turned = graph_.stored(transposed(by_key_), Place::input(2));
    const Tensor dy = graph_.stored(by_query_, Place::input(3));
    const Tensor y = graph_.stored(by_query_, Place::input(4));
    const Tensor lse = graph_.stored(by_row_, Place::input(5));

    const Tensor terms = apply(CUDNN_POINTWISE_MUL, {dy, y});
    const Tensor sums = reduce(CUDNN_REDUCE_TENSOR_ADD, terms, graph_.passing(by_row_));
    const Tensor kept_share = graph_.scalar(1);
    const Tensor mean = graph_.apply(CUDNN_POINTWISE_MUL, {sums, kept_share},
                                     graph_.stored(by_row_, Place::output(3)));

    const Tensor weights =
        apply(CUDNN_POINTWISE_EXP, {masked(apply(CUDNN_POINTWISE_SUB, {scaled_scores(), lse}))});
    sum_over_queries(weights, dy, Place::output(2));

    const Tensor dweights = multiply(dy, v_turned, graph_.passing(by_score_));
    const Tensor centred = apply(CUDNN_POINTWISE_SUB, {dweights, mean});
    const Tensor dscores =
        apply(CUDNN_POINTWISE_MUL, {apply(CUDNN_POINTWISE_MUL, {centred, weights}), scale_});
    sum_over_queries(dscores, q_, Place::output(1));
    // Writing dq straight from the product selects the engine without atomics.
    const Tensor k = turn(k_turned_);
    multiply(dscores, k, graph_.stored(by_query_, Place::output(0)));
    return graph_.build(true, kMaxWorkspace);
  }

 private:
  // Weft has the time ahead of the heads.
  TensorForm by_time(Index heads, Index times) const {
    return {CUDNN_DATA_BFLOAT16,
            {p_.batch, heads, times, p_.d},
            {times * heads * p_.d, p_.d, heads * p_.d, 1}};
  }

  Tensor multiply(const Tensor& a, const Tensor& b, Tensor result) {
    Descriptor product(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    product.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT).finalize();
    graph_.add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, product));
    return result;
  }

  Tensor reduce(cudnnReduceTensorOp_t combiner, const Tensor& x, Tensor result) {
    Descriptor reduction(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    reduction.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, combiner)
        .finalize();
    graph_.add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, reduction)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor));
    return result;
  }

  // The library takes a reshape that swaps both extents and strides as a transpose.
  Tensor turn(const Tensor& x) {
    TensorForm form = transposed(x.form);
    form.type = CUDNN_DATA_BFLOAT16;
    Tensor result = graph_.passing(form);
    graph_.add(Descriptor(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
                   .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor));
    return result;
  }

  // The result has the shape of the first argument.
  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& arguments) {
    return graph_.apply(mode, arguments,
                        graph_.passing({CUDNN_DATA_FLOAT, arguments[0].form.shape}));
  }

  Tensor scaled_scores() {
    return apply(CUDNN_POINTWISE_MUL, {multiply(q_, k_turned_, graph_.passing(by_score_)), scale_});
  }

  Tensor masked(const Tensor& scores) {
    if (!p_.causal) return scores;
    const auto index = [&](Index axis) {
      return graph_.apply(CUDNN_POINTWISE_GEN_INDEX, {scores},
                          graph_.passing({CUDNN_DATA_INT32, by_score_.shape}), axis);
    };
    const Tensor query = index(2);
    const Tensor key = index(3);
    const Tensor visible = graph_.apply(CUDNN_POINTWISE_CMP_GE, {query, key},
                                        graph_.passing({CUDNN_DATA_BOOLEAN, by_score_.shape}));
    const Tensor hidden = graph_.scalar(-std::numeric_limits<float>::infinity());
    return apply(CUDNN_POINTWISE_BINARY_SELECT, {scores, hidden, visible});
  }

  // Writes scores^T by_query, summed over the heads of each group.
  void sum_over_queries(const Tensor& scores, const Tensor& by_query, Place place) {
    const Tensor turned = turn(scores);
    const Tensor result = graph_.stored(by_key_, place);
    if (p_.heads == 1) {
      multiply(turned, by_query, result);
      return;
    }
    const TensorForm by_head{CUDNN_DATA_BFLOAT16, {p_.batch, heads_, p_.keys, p_.d}};
    reduce(CUDNN_REDUCE_TENSOR_ADD, multiply(turned, by_query, graph_.passing(by_head)), result);
  }

  const AttentionProblem& p_;
  Graph graph_;
  Index heads_;  // of all groups
  TensorForm by_query_, by_key_, by_row_, by_score_;
  Tensor q_, k_turned_, scale_;
};

}  // namespace
}  // namespace weft::kernels::cuda

namespace weft::kernels::gpu {

std::unique_ptr<Kernel> make_library_attention(const AttentionProblem& problem) {
  if (!cuda::is_supported(problem)) return nullptr;
  cuda::AttentionGraph graph(problem);
  if (!problem.backward) return graph.forward();
  std::unique_ptr<Kernel> backward = graph.backward();
  if (!backward) return nullptr;
  auto sequence = std::make_unique<Sequence>();
  const Place means = sequence->reserve(volume(problem.q.shape) / problem.d, DType::f32);
  sequence->add(std::move(backward),
                {Place::input(0), Place::input(1), Place::input(2), Place::input(3),
                 Place::input(4), Place::input(5)},
                {Place::output(0), Place::output(1), Place::output(2), means});
  return sequence;
}

}  // namespace weft::kernels::gpu
