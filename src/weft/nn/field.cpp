#include "weft/nn/field.hpp"

namespace weft::nn {
namespace field {

using Kind = Field::Kind;

Field flag(const char* key, bool fallback) { return Field{key, Kind::flag}.or_else(fallback); }
Field integer(const char* key, Bounds bounds) { return {key, Kind::integer, bounds}; }
Field number(const char* key, Bounds bounds) { return {key, Kind::number, bounds}; }
Field text(const char* key) { return {key, Kind::text}; }
Field integers(const char* key, Bounds bounds) { return {key, Kind::integers, bounds}; }
Field shape(const char* key, Bounds bounds) { return {key, Kind::shape, bounds}; }
Field nested(const char* key) { return {key, Kind::nested}; }

Field choice(const char* key, const std::vector<std::string>& choices) {
  return Field{key, Kind::text, kFinite, choices}.or_else(choices.front());
}

}  // namespace field

Fields operator+(Fields first, const Fields& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace weft::nn
