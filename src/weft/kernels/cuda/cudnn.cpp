#include "weft/kernels/cuda/cudnn.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "weft/kernels/cuda/runtime.hpp"
#include "weft/kernels/space.hpp"

namespace weft::kernels::cuda {
namespace {

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  throw Error(fmt::format("{} failed: {} {}", call, cudnnGetErrorString(status), detail.data()));
}

// As against a fault of the installation or of the GPU, which must not pass for a slow fallback.
bool is_refusal(cudnnStatus_t status) {
  const int category = CUDNN_STATUS_CATEGORY(status);
  return category == CUDNN_STATUS_BAD_PARAM || category == CUDNN_STATUS_NOT_SUPPORTED ||
         status == CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
}

// Returns how many there are. Descriptors among `values` must have been created.
Index read(const Descriptor& from, cudnnBackendAttributeName_t name,
           cudnnBackendAttributeType_t type, Index room, void* values) {
  std::int64_t count = 0;
  const cudnnStatus_t status =
      cudnnBackendGetAttribute(from.get(), name, type, room, &count, values);
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return 0;
  check(status, "cudnnBackendGetAttribute");
  return count;
}

std::vector<Descriptor> read_parts(const Descriptor& from, cudnnBackendAttributeName_t name,
                                   cudnnBackendDescriptorType_t type, Index room) {
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> handles(room);
  parts.reserve(handles.size());
  for (cudnnBackendDescriptor_t& handle : handles) handle = parts.emplace_back(type).get();
  const Index count =
      room == 0 ? 0 : read(from, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, handles.data());
  parts.erase(parts.begin() + std::min(count, room), parts.end());
  return parts;
}

// Best first.
std::vector<Descriptor> configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
      .finalize();
  if (heuristics.refused()) return {};
  const Index count =
      read(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  return read_parts(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                    count);
}

bool is_faithful(const Descriptor& configuration, bool tensor_cores) {
  const std::vector<Descriptor> engine =
      read_parts(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  if (engine.empty()) return false;
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(read(engine[0], CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                    length(notes), notes.data()));
  return std::ranges::all_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && tensor_cores);
  });
}

struct Plan {
  Descriptor graph;
  Descriptor descriptor;
  std::int64_t workspace_bytes = 0;
};

// Layers repeat, and a plan may take a run of the compiler, so each graph is planned once.
class Library {
 public:
  Library() {
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "cudnnCreate");
    handle_.reset(handle);
    check(cudnnSetStream(handle, static_cast<cudaStream_t>(kokkos_stream())), "cudnnSetStream");
  }

  cudnnHandle_t handle() const { return handle_.get(); }

  const std::optional<Plan>& plan(const std::vector<Descriptor>& operations, bool tensor_cores,
                                  Index workspace_limit) {
    Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, static_cast<void*>(handle()));
    const std::string key =
        fmt::format("{} {} ", tensor_cores, workspace_limit) + graph.signature();
    auto found = plans_.find(key);
    if (found == plans_.end()) {
      found = plans_.emplace(key, search(graph.finalize(), tensor_cores, workspace_limit)).first;
    }
    return found->second;
  }

 private:
  std::optional<Plan> search(const Descriptor& graph, bool tensor_cores, Index limit) const {
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (const Descriptor& configuration : configurations(graph, mode)) {
        if (!is_faithful(configuration, tensor_cores)) continue;
        Plan plan{graph, Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)};
        plan.descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
            .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, static_cast<void*>(handle()))
            .finalize();
        if (plan.descriptor.refused()) continue;
        const Index sizes = read(plan.descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                 CUDNN_TYPE_INT64, 1, &plan.workspace_bytes);
        if (sizes == 1 && plan.workspace_bytes <= limit) return plan;
      }
    }
    return std::nullopt;
  }

  std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle_{nullptr, cudnnDestroy};
  std::map<std::string, std::optional<Plan>> plans_;
};

class GraphKernel final : public Kernel {
 public:
  GraphKernel(std::shared_ptr<Library> library, const Plan& plan,
              std::vector<Graph::Argument> arguments)
      : library_(std::move(library)),
        plan_(plan),
        arguments_(std::move(arguments)),
        pointers_(arguments_.size()) {}

  std::size_t workspace_bytes() const override { return with_room_to_align(needed_bytes()); }

  void run(const Launch& launch) override {
    require_aligned_tensors(launch);
    bool moved = !pack_;
    const auto update = [&](void*& known, void* now) {
      moved = std::exchange(known, now) != now || moved;
    };
    update(workspace_, aligned_workspace(launch, needed_bytes()));
    for (int i = 0; i < length(arguments_); ++i) {
      Graph::Argument& argument = arguments_[i];
      update(pointers_[i], argument.by_value ? &argument.value : argument.place.address(launch));
    }
    // A program's memory stays where it is, so this allocates only in its first step.
    if (moved) pack();
    check(cudnnBackendExecute(library_->handle(), plan_.descriptor.get(), pack_->get()),
          "cudnnBackendExecute");
  }

 private:
  std::size_t needed_bytes() const { return static_cast<std::size_t>(plan_.workspace_bytes); }

  void pack() {
    Shape ids(arguments_.size());
    std::ranges::transform(arguments_, ids.begin(), &Graph::Argument::id);
    pack_.emplace(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack_->set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, length(pointers_),
                   pointers_.data(), 0)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace_)
        .finalize();
    require(!pack_->refused(), "cuDNN takes the addresses of a kernel's tensors");
  }

  std::shared_ptr<Library> library_;
  const Plan& plan_;
  std::vector<Graph::Argument> arguments_;
  std::vector<void*> pointers_;
  void* workspace_ = nullptr;
  std::optional<Descriptor> pack_;
};

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : signature_(fmt::format("{}:", +type)) {
  cudnnBackendDescriptor_t handle = nullptr;
  check(cudnnBackendCreateDescriptor(type, &handle), "cudnnBackendCreateDescriptor");
  handle_.reset(handle, cudnnBackendDestroyDescriptor);
}

// The first `bytes` of the values go into the signature.
Descriptor& Descriptor::set_array(cudnnBackendAttributeName_t name,
                                  cudnnBackendAttributeType_t type, Index count, const void* values,
                                  std::size_t bytes) {
  signature_ += fmt::format("{}[{}]", +name, count);
  signature_.append(static_cast<const char*>(values), bytes);
  if (refused_) return *this;
  const cudnnStatus_t status = cudnnBackendSetAttribute(get(), name, type, count, values);
  refused_ = is_refusal(status);
  if (!refused_) check(status, "cudnnBackendSetAttribute");
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Shape& values) {
  return set_array(name, CUDNN_TYPE_INT64, length(values), values.data(),
                   values.size() * sizeof(Index));
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name,
                            const std::vector<Descriptor>& parts) {
  std::vector<cudnnBackendDescriptor_t> handles(parts.size());
  std::ranges::transform(parts, handles.begin(), &Descriptor::get);
  for (const Descriptor& part : parts) {
    refused_ = refused_ || part.refused_;
    signature_ += "(" + part.signature_ + ")";
    parts_.push_back(part);
  }
  return set_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, length(handles), handles.data(), 0);
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& part) {
  return set(name, std::vector{part});
}

Descriptor& Descriptor::finalize() {
  if (refused_) return *this;
  const cudnnStatus_t status = cudnnBackendFinalize(get());
  refused_ = is_refusal(status);
  if (!refused_) check(status, "cudnnBackendFinalize");
  return *this;
}

Tensor Graph::add_tensor(const TensorForm& form, bool is_virtual, bool by_value) {
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, form.type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, form.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, form.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Shape{++tensors_})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Shape{gpu::kTensorAlignment})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, by_value)
      .finalize();
  return {form, tensor};
}

Tensor Graph::stored(const TensorForm& form, gpu::Place place) {
  Tensor tensor = add_tensor(form, false, false);
  arguments_.push_back({.id = tensors_, .place = place});
  return tensor;
}

Tensor Graph::passing(const TensorForm& form) { return add_tensor(form, true, false); }

Tensor Graph::scalar(float value) {
  Tensor tensor = add_tensor({CUDNN_DATA_FLOAT, {1, 1, 1, 1}}, false, true);
  arguments_.push_back({.id = tensors_, .by_value = true, .value = value});
  return tensor;
}

void Graph::add(Descriptor operation) { operations_.push_back(operation.finalize()); }

Tensor Graph::apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& arguments, Tensor result,
                    std::optional<Index> axis) {
  const bool compares = result.form.type == CUDNN_DATA_BOOLEAN;
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
           compares ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT);
  if (axis) function.set(CUDNN_ATTR_POINTWISE_AXIS, Shape{*axis});
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize());
  constexpr std::array kArguments{CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                  CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                  CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  for (int a = 0; a < length(arguments); ++a) operation.set(kArguments[a], arguments[a].descriptor);
  add(operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor)
          .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, 1.0F)
          .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, 1.0F));
  return result;
}

std::unique_ptr<Kernel> Graph::build(bool tensor_cores, Index workspace_limit) const {
  const auto library = shared<Library>();
  const std::optional<Plan>& plan = library->plan(operations_, tensor_cores, workspace_limit);
  if (!plan) return nullptr;
  return std::make_unique<GraphKernel>(library, *plan, arguments_);
}

}  // namespace weft::kernels::cuda
