// Descriptors, heuristics and plans. Every graph is offered the same engines, of which the first
// ones are those that a careful caller must pass over.

#include "gpu/doubles/cudnn.hpp"

#include <algorithm>
#include <array>

#include "weft/kernels/backend.hpp"
#include "weft/kernels/cuda/runtime.hpp"

using weft::Index;
using weft::doubles::Descriptor;
using weft::doubles::insist;

namespace {

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  Index workspace = 0;
  bool builds = true;
  bool acceptable = false;
};

const std::array<Engine, 6>& engines() {
  static const std::array<Engine, 6> all{{
      {{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
      {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}},
      {{}, 0, false},
      {{}, Index{1} << 40U},
      {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, 3000, true, true},
      {{CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP}, 0, true, true},
  }};
  return all;
}

Descriptor& as_descriptor(void* handle) {
  insist(handle != nullptr, "a descriptor was created");
  return *static_cast<Descriptor*>(handle);
}

// Of an engine or of its configuration.
const Engine& engine_of(const Descriptor& descriptor) {
  return engines().at(descriptor.integers(CUDNN_ATTR_ENGINE_GLOBAL_INDEX).at(0));
}

std::size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  constexpr std::array kWide{CUDNN_TYPE_INT64, CUDNN_TYPE_DOUBLE, CUDNN_TYPE_VOID_PTR,
                             CUDNN_TYPE_HANDLE, CUDNN_TYPE_BACKEND_DESCRIPTOR};
  return weft::contains(kWide, type) ? 8 : 4;
}

// The gradient of a field is refused in bf16, and in f64 in three dims, so that each way around a
// refusal is taken.
bool is_supported(const Descriptor& graph) {
  const Descriptor& first = graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const auto type_of = [&](cudnnBackendAttributeName_t name) {
    return first.part(name).value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE,
                                                   CUDNN_TYPE_DATA_TYPE);
  };
  constexpr auto kDy = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY;
  if (!first.has(kDy)) return true;
  const bool solid = first.part(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC)
                         .value<Index>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64) == 3;
  return type_of(kDy) == CUDNN_DATA_FLOAT || (type_of(kDy) == CUDNN_DATA_DOUBLE && !solid);
}

void offer_engines(const Descriptor& heuristics, Index room, void** configurations) {
  for (Index e = 0; e < std::min<Index>(room, weft::length(engines())); ++e) {
    Descriptor& configuration = as_descriptor(configurations[e]);
    insist(configuration.type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, "results are configurations");
    cudnnBackendSetAttribute(&configuration, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1,
                             &e);
    configuration.attributes[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] =
        heuristics.attributes.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    configuration.finalized = true;
  }
}

}  // namespace

std::string weft::kernels::describe_backend() { return "doubles of cuBLASLt and cuDNN"; }
bool weft::kernels::has_fast_bf16() { return false; }
int weft::kernels::cuda::compute_capability() { return 90; }

std::size_t cudnnGetVersion() { return 91900; }
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "a status of the double"; }
void cudnnGetLastErrorString(char* message, std::size_t /*room*/) { *message = '\0'; }

// A handle is whether it has been given a stream.
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(new bool(false));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete reinterpret_cast<bool*>(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t /*stream*/) {
  *reinterpret_cast<bool*>(handle) = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, void** handle) {
  *handle = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(void* handle) {
  delete &as_descriptor(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(void* handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count,
                                       const void* values) {
  Descriptor& descriptor = as_descriptor(handle);
  insist(!descriptor.finalized && count > 0, "attributes are set before finalizing");
  Descriptor::Attribute attribute{type, {static_cast<const char*>(values), count * size_of(type)}};
  for (Index i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; ++i) {
    attribute.parts.push_back(as_descriptor(static_cast<void* const*>(values)[i]));
    insist(attribute.parts.back().finalized, "a descriptor is made of finalized ones");
  }
  descriptor.attributes[name] = attribute;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(void* handle) {
  Descriptor& descriptor = as_descriptor(handle);
  insist(!descriptor.finalized, "a descriptor is finalized once");
  if ((descriptor.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR && !is_supported(descriptor)) ||
      (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
       !engine_of(descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)).builds)) {
    return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  }
  descriptor.finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(void* const handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t room,
                                       std::int64_t* count, void* values) {
  const Descriptor& descriptor = as_descriptor(handle);
  insist(descriptor.finalized, "attributes are read after finalizing");
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    *count = weft::length(engines());
    offer_engines(descriptor, room, static_cast<void**>(values));
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    Descriptor& engine = as_descriptor(*static_cast<void**>(values));
    insist(engine.type == CUDNN_BACKEND_ENGINE_DESCRIPTOR, "an engine is read into its own kind");
    engine = {engine.type, true, descriptor.attributes};
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && type == CUDNN_TYPE_NUMERICAL_NOTE) {
    *count = std::min<Index>(room, weft::length(engine_of(descriptor).notes));
    std::copy_n(engine_of(descriptor).notes.begin(), *count,
                static_cast<cudnnBackendNumericalNote_t*>(values));
  } else {
    insist(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64,
           "an attribute is known");
    *static_cast<Index*>(values) =
        engine_of(descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)).workspace;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* plan, void* variant_pack) {
  const Descriptor& pack = as_descriptor(variant_pack);
  insist(*reinterpret_cast<bool*>(handle), "a handle has a stream, if its work is to be in order");
  insist(as_descriptor(plan).finalized && pack.finalized, "a plan and its pack are finalized");
  const Descriptor& configuration =
      as_descriptor(plan).part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const Engine& engine = engine_of(configuration);
  insist(engine.acceptable, "an engine is faithful, if the result is to be");
  if (engine.workspace > 0) {
    weft::doubles::use_workspace(
        pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR),
        engine.workspace);
  }
  const weft::Shape ids = pack.integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers =
      pack.values<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
  std::map<Index, void*> memory;
  for (int i = 0; i < weft::length(ids); ++i) memory[ids[i]] = pointers.at(i);
  insist(memory.size() == pointers.size(), "each pointer has an id of its own");
  interpret(configuration.part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH), memory,
            weft::contains(engine.notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE));
  return CUDNN_STATUS_SUCCESS;
}
