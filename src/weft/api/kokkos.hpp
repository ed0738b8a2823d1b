#pragma once

// Kokkos views as the arrays of a batch. This is the one installed header that includes Kokkos.

#include <Kokkos_Core.hpp>

#include "weft/api/array.hpp"

namespace weft::api {
namespace detail {

template <class Memory, class View>
Array<Memory> array_of(const View& view, Shape offset) {
  Array<Memory> array{
      view.data(),
      dtype_of<typename View::value_type>(),
      {},
      std::move(offset),
      {},
      !Kokkos::SpaceAccessibility<Kokkos::HostSpace, typename View::memory_space>::accessible};
  for (int d = 0; d < static_cast<int>(View::rank); ++d) {
    array.shape.push_back(static_cast<Index>(view.extent(d)));
    array.strides.push_back(static_cast<Index>(view.stride(d)));
  }
  return array;
}

}  // namespace detail

// A view or subview of any layout, whose first element is at `offset` in the global array.
template <class Data, class... Properties>
Input input(const Kokkos::View<Data, Properties...>& view, Shape offset = {}) {
  return detail::array_of<const void>(view, std::move(offset));
}

template <class Data, class... Properties>
Output output(const Kokkos::View<Data, Properties...>& view, Shape offset = {}) {
  return detail::array_of<void>(view, std::move(offset));
}

}  // namespace weft::api
