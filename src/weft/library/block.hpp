#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "weft/api/array.hpp"
#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

namespace weft::library {

// A box of a global array, dense and row-major in host memory.
struct Block {
  Box box;
  DType dtype = DType::f32;
  std::vector<std::byte> bytes;

  Block() = default;
  Block(Box of, DType as);  // of zeros
};

// In the functions below, `what` starts the message of an InputError, as in "input 'x' on rank 2".

// The box of an application's array, if its description makes sense.
template <class Memory>
Box box_of(const api::Array<Memory>& array, const std::string& what);

// These need an array that box_of has accepted, and the second a block of its box and dtype.
Block read_array(const api::Input& array, const Box& box);
void write_array(const Block& block, const api::Output& array);

// Floats stand in for floats and integers for integers.
void check_kind(DType given, DType own, const std::string& what);

// Refuses a value that the dtype cannot hold.
Block converted(Block block, DType dtype, const std::string& what);

// The global index of an element, for messages.
std::string place_in(const Box& box, Index element);

}  // namespace weft::library
