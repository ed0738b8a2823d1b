#include <fmt/core.h>

#include "weft/ops/define.hpp"

namespace weft::ops {
namespace {

Contraction form_of(const Attrs& attrs) {
  return {static_cast<int>(attrs.integer("batch_dims")),
          static_cast<int>(attrs.integer("inner_dims")), attrs.flag("transpose_a"),
          attrs.flag("transpose_b")};
}

// Where an operand's contracted and free dims start, and how many are free.
struct Groups {
  int inner;
  int free;
  int free_count;
};

Groups groups_of(int ndim, const Contraction& form, bool inner_first) {
  const int count = ndim - form.batch_dims - form.inner_dims;
  if (inner_first) return {form.batch_dims, form.batch_dims + form.inner_dims, count};
  return {form.batch_dims + count, form.batch_dims, count};
}

// The factors are the result's dims and then the contracted ones. Fails if the shapes disagree.
Rule rule(const Signature& op) {
  const Contraction form = form_of(op.attrs);
  const Shape& a = op.inputs[0].shape;
  const Shape& b = op.inputs[1].shape;
  const Groups in_a = groups_of(length(a), form, form.transpose_a);
  const Groups in_b = groups_of(length(b), form, !form.transpose_b);
  const auto check = [&](bool fits) {
    if (fits) return;
    throw InputError(fmt::format("cannot multiply {}{} by {}{}", to_string(a),
                                 form.transpose_a ? " transposed" : "", to_string(b),
                                 form.transpose_b ? " transposed" : ""));
  };
  check(in_a.free_count >= 0 && in_b.free_count >= 0);
  Rule rule{.inputs = {std::vector<DimRule>(a.size()), std::vector<DimRule>(b.size())},
            .outputs = {{}}};
  const auto shared = [&](int in_first, int in_second) {
    check(a[in_first] == b[in_second]);
    return rule.inputs[0][in_first] = rule.inputs[1][in_second] = rule.add_factor(a[in_first]);
  };
  std::vector<DimRule>& result = rule.outputs[0];
  for (int d = 0; d < form.batch_dims; ++d) result.push_back(shared(d, d));
  for (int d = in_a.free; d < in_a.free + in_a.free_count; ++d) {
    result.push_back(rule.inputs[0][d] = rule.add_factor(a[d]));
  }
  for (int d = in_b.free; d < in_b.free + in_b.free_count; ++d) {
    result.push_back(rule.inputs[1][d] = rule.add_factor(b[d]));
  }
  for (int d = 0; d < form.inner_dims; ++d) shared(in_a.inner + d, in_b.inner + d);
  return rule;
}

std::vector<Type> infer(const Signature& op) {
  expect_floats(op);
  Rule factors = rule(op);
  factors.factors.resize(factors.outputs[0].size());
  return {{factors.factors, op.inputs[0].dtype}};
}

void derive(Derivative& d) {
  const Contraction form = form_of(d.attrs);
  const auto [batch, inner, ta, tb] = form;
  const Val a = d.inputs[0];
  const Val b = d.inputs[1];
  const int m = a.ndim() - batch - inner;
  const int n = b.ndim() - batch - inner;
  if (d.wanted[0]) {
    d.results[0] =
        ta ? matmul(b, d.grad, {batch, n, tb, true}) : matmul(d.grad, b, {batch, n, false, !tb});
  }
  if (d.wanted[1]) {
    d.results[1] =
        tb ? matmul(d.grad, a, {batch, m, true, ta}) : matmul(a, d.grad, {batch, m, !ta, false});
  }
}

double flops(const Signature& op) {
  double product = 2;
  for (const Index size : rule(op).factors) product *= static_cast<double>(size);
  return product;
}

}  // namespace

void add_matmul(OpTable& table) {
  table.add({.name = "matmul",
             .infer = infer,
             .rule = rule,
             .derivative = derive,
             .flops = flops,
             .linearity = Linearity::either,
             .orders = {Order::row_major},
             .bf16_operands = 2});
}

Val matmul(Val a, Val b, const Contraction& form) {
  return a.builder->emit("matmul", {a, b},
                         {{"batch_dims", Index{form.batch_dims}},
                          {"inner_dims", Index{form.inner_dims}},
                          {"transpose_a", form.transpose_a},
                          {"transpose_b", form.transpose_b}});
}

}  // namespace weft::ops
