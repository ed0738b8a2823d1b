// The update of a table in the rows that a step has read.

#include "weft/ops/sparse.hpp"

#include <bit>

#include "weft/kernels/lookup.hpp"
#include "weft/kernels/portable/bound_tensors.hpp"
#include "weft/kernels/stream.hpp"

namespace weft::kernels {
namespace {

template <class T>
class CountedIds : public BoundTensors {
 public:
  static constexpr char kLabel[] = "weft.counted";

  explicit CountedIds(const Call& call)
      : count_(volume(call.inputs.at(0).shape)), wide_(call.inputs[0].dtype == DType::i64) {}

  Index count() const { return count_; }

  KOKKOS_INLINE_FUNCTION void operator()(Index i) const {
    const Index id = wide_ ? input<std::int64_t>(0)[i] : input<std::int32_t>(0)[i];
    output<Index>(0)[i] = input<T>(1)[i] != 0 ? id : kNoRow;
  }

 private:
  Index count_;
  bool wide_;
};

// A hash table whose slots hold the lowest place of an id. Which slot an id gets depends on the
// order of the threads, but that place does not.
struct Places {
  static constexpr char kLabel[] = "weft.places";
  static constexpr Index kFree = -1;

  const Index* ids;
  Index* slots;
  int bits;
  // Null while the table is being filled.
  Index* distinct;
  Index* first;

  KOKKOS_INLINE_FUNCTION void operator()(Index place) const {
    const Index id = ids[place];
    Index found = kNoRow;
    auto slot =
        static_cast<Index>(static_cast<std::uint64_t>(id) * 0x9E3779B97F4A7C15U >> (64 - bits));
    for (; id >= 0; slot = (slot + 1) & ((Index{1} << bits) - 1)) {
      found = first != nullptr ? slots[slot]
                               : Kokkos::atomic_compare_exchange(slots + slot, Index{kFree}, place);
      if (found == kFree || ids[found] == id) break;
    }
    if (first != nullptr) {
      first[place] = found;
      distinct[place] = found == place ? id : kNoRow;
    } else if (found > place) {
      Kokkos::atomic_fetch_min(slots + slot, place);
    }
  }
};

class FirstPlaces final : public Kernel {
 public:
  explicit FirstPlaces(const Call& call)
      : count_(volume(call.inputs.at(0).shape)),
        bits_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count_))) + 1) {}

  std::size_t workspace_bytes() const override { return sizeof(Index) << bits_; }

  void run(const Launch& launch) override {
    stream_.fill(launch.workspace, 0xff, workspace_bytes());
    Places places{static_cast<const Index*>(launch.inputs[0]),
                  static_cast<Index*>(launch.workspace), bits_, nullptr, nullptr};
    gpu::for_each_thread(count_, places);
    places.distinct = static_cast<Index*>(launch.outputs[0]);
    places.first = static_cast<Index*>(launch.outputs[1]);
    gpu::for_each_thread(count_, places);
  }

 private:
  Index count_;
  int bits_;
  Stream stream_ = Stream::compute();
};

template <class T>
class RowUpdate : public BoundTensors {
 public:
  static constexpr char kLabel[] = "weft.update";

  explicit RowUpdate(const Call& call)
      : lookup_(call.inputs.at(0), call.outputs.at(0)),
        tables_(length(call.outputs)),
        beta1_(call.attrs.number("beta1")),
        beta2_(call.attrs.number("beta2")),
        eps_(static_cast<T>(call.attrs.number("eps"))) {}

  Index count() const { return lookup_.count; }

  void bind(const Launch& launch) {
    BoundTensors::bind(launch);
    lookup_.ids = launch.inputs[0];
  }

  WEFT_INLINE void operator()(const Team& team, Index place) const { update(team, place); }

  template <class Lanes>
  WEFT_INLINE void update(const Lanes& team, Index place) const {
    for (int t = 0; t < tables_; ++t) lookup_.prefetch(output<T>(t), place);
    const Index row = lookup_.row(place);
    if (row == kNoRow || *input<T>(2) == 0) return;
    const Index features = lookup_.features;
    const T* values = input<T>(1) + place * features;
    const T gain = *input<T>(3);
    const T rate = *input<T>(4);
    const T eps = eps_;
    T* weight = output<T>(0) + row * features;
    // The number of moments tells SGD, Adagrad and Adam apart.
    if (tables_ == 1)
      return team.each(features, [=](Index f) { weight[f] -= rate * (gain * values[f]); });
    T* second = output<T>(tables_ - 1) + row * features;
    if (tables_ == 2) {
      return team.each(features, [=](Index f) {
        const T g = gain * values[f];
        second[f] += g * g;
        weight[f] -= rate * (g / (std::sqrt(second[f]) + eps));
      });
    }
    T* first = output<T>(1) + row * features;
    const auto fresh1 = static_cast<T>(1 - beta1_);
    const auto fresh2 = static_cast<T>(1 - beta2_);
    team.each(features, [=](Index f) {
      const T g = gain * values[f];
      first[f] += fresh1 * (g - first[f]);
      second[f] += fresh2 * (g * g - second[f]);
      weight[f] -= rate * (first[f] / (std::sqrt(second[f]) + eps));
    });
  }

 private:
  Lookup lookup_;
  int tables_;
  double beta1_, beta2_;
  T eps_;
};

// A side thread's stand-in for a team.
struct OneLane {
  template <class Body>
  WEFT_INLINE void each(Index count, const Body& body) const {
    for (Index i = 0; i < count; ++i) body(i);
  }
};

template <class T>
class UpdateRows final : public Kernel {
 public:
  explicit UpdateRows(const Call& call)
      : bytes_(call.outputs.at(0).bytes()), rows_(call), update_(call) {}

  void run(const Launch& launch) override {
    for (std::size_t o = 0; o < launch.outputs.size(); ++o) {
      void* old = launch.inputs[ops::kUpdatedTable + o];
      if (old != launch.outputs[o]) stream_.copy(launch.outputs[o], old, bytes_);
    }
    if (!is_side_thread()) return update_.run(launch);
    rows_.bind(launch);
    for (Index place = 0; place < rows_.count(); ++place) rows_.update(OneLane{}, place);
  }

 private:
  std::size_t bytes_;
  RowUpdate<T> rows_;
  gpu::BodyKernel<RowUpdate<T>> update_;
  Stream stream_ = Stream::compute();
};

}  // namespace

std::unique_ptr<Kernel> make_counted_ids(const Call& call) {
  return gpu::make_in_f32_or_f64<CountedIds>(call.inputs.at(1).dtype, call);
}

std::unique_ptr<Kernel> make_first_places(const Call& call) {
  return std::make_unique<FirstPlaces>(call);
}

std::unique_ptr<Kernel> make_update_rows(const Call& call) {
  return make_by_precision<UpdateRows<float>, UpdateRows<double>>(call);
}

}  // namespace weft::kernels
