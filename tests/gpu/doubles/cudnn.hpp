#pragma once

#include <cudnn_graph.h>

#include <map>
#include <string>
#include <vector>

#include "gpu/doubles/strict.hpp"
#include "weft/base/shape.hpp"

namespace weft::doubles {

// What a cudnnBackendDescriptor_t points to.
struct Descriptor {
  struct Attribute {
    cudnnBackendAttributeType_t type;
    std::string bytes;
    std::vector<Descriptor> parts;
  };

  cudnnBackendDescriptorType_t type;
  bool finalized = false;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes;

  bool has(cudnnBackendAttributeName_t name) const { return attributes.contains(name); }

  const Attribute& find(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t as) const {
    insist(has(name) && attributes.at(name).type == as, "an attribute is set, in its type");
    return attributes.at(name);
  }

  template <class T>
  std::vector<T> values(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t as) const {
    const std::string& bytes = find(name, as).bytes;
    std::vector<T> all(bytes.size() / sizeof(T));
    std::memcpy(all.data(), bytes.data(), bytes.size());
    return all;
  }

  template <class T>
  T value(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t as) const {
    return values<T>(name, as).at(0);
  }

  Shape integers(cudnnBackendAttributeName_t name) const {
    return values<Index>(name, CUDNN_TYPE_INT64);
  }
  const std::vector<Descriptor>& parts(cudnnBackendAttributeName_t name) const {
    return find(name, CUDNN_TYPE_BACKEND_DESCRIPTOR).parts;
  }
  const Descriptor& part(cudnnBackendAttributeName_t name) const { return parts(name).at(0); }
};

// Runs a graph's operations in turn. `memory` has the stored tensors by their id.
void interpret(const Descriptor& graph, const std::map<Index, void*>& memory, bool tf32);

}  // namespace weft::doubles
