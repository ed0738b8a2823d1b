#include "swish.hpp"

#include <Kokkos_Core.hpp>
#include <cmath>

namespace {

namespace api = weft::api;

using Range = Kokkos::RangePolicy<Kokkos::IndexType<api::Index>>;

template <class T>
T beta_of(const api::Launch& launch) {
  return static_cast<T>(std::get<double>(launch.attributes.at("beta")));
}

template <class T>
void forward(const api::Launch& launch) {
  const T* x = launch.operands[0].as<T>();
  T* y = launch.result.as<T>();
  const T beta = beta_of<T>(launch);
  Kokkos::parallel_for(
      "swish", Range(0, launch.result.size()),
      KOKKOS_LAMBDA(api::Index i) { y[i] = x[i] / (1 + std::exp(-beta * x[i])); });
}

template <class T>
void backward(const api::Launch& launch) {
  const T* x = launch.operands[0].as<T>();
  const T* dy = launch.operands[1].as<T>();
  T* dx = launch.result.as<T>();
  const T beta = beta_of<T>(launch);
  Kokkos::parallel_for(
      "swish_grad", Range(0, launch.result.size()), KOKKOS_LAMBDA(api::Index i) {
        const T gate = 1 / (1 + std::exp(-beta * x[i]));
        dx[i] = dy[i] * gate * (1 + beta * x[i] * (1 - gate));
      });
}

bool in_f64(const api::Launch& launch) { return launch.result.dtype == api::DType::f64; }

api::Shape like_first(const api::Signature& op) { return op.operands[0]; }

}  // namespace

api::Ops swish_ops() {
  const api::Op swish{
      .name = "swish",
      .attributes = {{"beta", 1.0}},
      .shape = like_first,
      .rule = [](const api::Signature&) { return "... -> ..."; },
      .derivative =
          [](const api::Backward& d) {
            return std::vector{api::apply("swish_grad", {d.operands[0], d.gradient}, d.attributes)};
          },
      .kernel =
          [](const api::Launch& launch) {
            in_f64(launch) ? forward<double>(launch) : forward<float>(launch);
          }};
  const api::Op swish_grad{.name = "swish_grad",
                           .operands = 2,
                           .attributes = swish.attributes,
                           .shape = like_first,
                           .rule = [](const api::Signature&) { return "..., ... -> ..."; },
                           .kernel =
                               [](const api::Launch& launch) {
                                 in_f64(launch) ? backward<double>(launch)
                                                : backward<float>(launch);
                               }};
  return {swish, swish_grad};
}
