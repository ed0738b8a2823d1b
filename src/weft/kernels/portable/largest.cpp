// The largest elements of a row, by radix selection: the bits of a magnitude are in the order of
// the magnitudes, so counting them digit by digit finds the smallest one that is taken. A thread
// has a chunk of the row and counts of its own, so there are no atomics.

#include <cstring>

#include "weft/kernels/portable/bound_tensors.hpp"

namespace weft::kernels {
namespace {

constexpr int kDigitBits = 11;
constexpr Index kBins = Index{1} << kDigitBits;
constexpr Index kLeastChunk = 16384;
constexpr Index kMostChunks = 1024;

enum class Phase : std::uint8_t { count, total, choose, tally, offset, write };

// What is known of the threshold.
struct Search {
  std::uint64_t prefix;  // its digits so far
  Index wanted;          // elements still to take among those that start so
};

struct Tally {
  Index above;
  Index equal;
};

template <class T>
struct Selection {
  static constexpr char kLabel[] = "weft.largest";
  using Key = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  static constexpr int kKeyBits = 8 * sizeof(T) - 1;

  Index elements, taken, chunks;
  bool wide;
  Phase phase = Phase::count;
  int high = kKeyBits;  // the digit has the bits from `low` up to this one
  int low = 0;
  const T* x = nullptr;
  void* places = nullptr;
  T* values = nullptr;
  T* kept = nullptr;
  Search* search = nullptr;
  Tally* tallies = nullptr;  // for each chunk; after `offset`, of all earlier chunks
  Index* counts = nullptr;   // for each chunk and bin; after `total`, the first chunk has the sums

  KOKKOS_INLINE_FUNCTION void operator()(Index i) const {
    if (phase == Phase::count) count(i);
    if (phase == Phase::total) total(i);
    if (phase == Phase::choose) choose();
    if (phase == Phase::tally) tally(i);
    if (phase == Phase::offset) offset();
    if (phase == Phase::write) write(i);
  }

  WEFT_INLINE Key key(Index i) const {
    Key bits = 0;
    memcpy(&bits, x + i, sizeof bits);
    return bits & (~Key{0} >> 1U);
  }

  WEFT_INLINE Index start(Index chunk) const {
    return chunk == chunks ? elements : chunk * (elements / chunks);
  }

  WEFT_INLINE Search so_far() const { return high == kKeyBits ? Search{0, taken} : *search; }

  WEFT_INLINE void count(Index chunk) const {
    Index* bins = counts + chunk * kBins;
    for (Index bin = 0; bin < kBins; ++bin) bins[bin] = 0;
    const std::uint64_t prefix = so_far().prefix;
    const Key mask = (Key{1} << (high - low)) - 1;
    for (Index i = start(chunk), end = start(chunk + 1); i < end; ++i) {
      if (key(i) >> high == prefix) ++bins[key(i) >> low & mask];
    }
  }

  WEFT_INLINE void total(Index bin) const {
    for (Index chunk = 1; chunk < chunks; ++chunk) counts[bin] += counts[chunk * kBins + bin];
  }

  WEFT_INLINE void choose() const {
    Search found = so_far();
    Index bin = kBins - 1;
    for (; counts[bin] < found.wanted; --bin) found.wanted -= counts[bin];
    *search = {found.prefix << (high - low) | static_cast<std::uint64_t>(bin), found.wanted};
  }

  WEFT_INLINE void tally(Index chunk) const {
    const auto threshold = static_cast<Key>(search->prefix);
    Tally own{0, 0};
    for (Index i = start(chunk), end = start(chunk + 1); i < end; ++i) {
      own.above += key(i) > threshold ? 1 : 0;
      own.equal += key(i) == threshold ? 1 : 0;
    }
    tallies[chunk] = own;
  }

  WEFT_INLINE void offset() const {
    Tally before{0, 0};
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const Tally own = tallies[chunk];
      tallies[chunk] = before;
      before = {before.above + own.above, before.equal + own.equal};
    }
  }

  WEFT_INLINE void write(Index chunk) const {
    const auto threshold = static_cast<Key>(search->prefix);
    const Index ties_before = smaller(tallies[chunk].equal, search->wanted);
    Index ties_left = search->wanted - ties_before;
    Index next = tallies[chunk].above + ties_before;
    for (Index i = start(chunk), end = start(chunk + 1); i < end; ++i) {
      const bool takes = key(i) > threshold || (key(i) == threshold && ties_left-- > 0);
      kept[i] = takes ? T{0} : T{1};
      if (!takes) continue;
      if (wide) {
        static_cast<std::int64_t*>(places)[next] = i;
      } else {
        static_cast<std::int32_t*>(places)[next] = static_cast<std::int32_t>(i);
      }
      values[next++] = x[i];
    }
  }
};

template <class T>
class TakeLargest final : public Kernel {
 public:
  explicit TakeLargest(const Call& call)
      : rows_(call.inputs.at(0).shape.at(0)),
        elements_(volume(call.inputs[0].shape) / rows_),
        taken_(call.attrs.integer("count")),
        chunks_(std::clamp(elements_ / kLeastChunk, Index{1}, kMostChunks)),
        place_type_(call.outputs.at(0).dtype) {}

  std::size_t workspace_bytes() const override {
    return sizeof(Search) + chunks_ * (sizeof(Tally) + kBins * sizeof(Index));
  }

  void run(const Launch& launch) override {
    for (Index row = 0; row < rows_; ++row) {
      Selection<T> selection{elements_, taken_, chunks_, place_type_ == DType::i64};
      selection.x = static_cast<const T*>(launch.inputs[0]) + row * elements_;
      selection.places =
          static_cast<std::byte*>(launch.outputs[0]) + row * taken_ * size_of(place_type_);
      selection.values = static_cast<T*>(launch.outputs[1]) + row * taken_;
      selection.kept = static_cast<T*>(launch.outputs[2]) + row * elements_;
      selection.search = static_cast<Search*>(launch.workspace);
      selection.tallies = reinterpret_cast<Tally*>(selection.search + 1);
      selection.counts = reinterpret_cast<Index*>(selection.tallies + chunks_);
      select(selection);
    }
  }

 private:
  void select(Selection<T>& selection) const {
    const auto run_phase = [&](Phase phase, Index threads) {
      selection.phase = phase;
      gpu::for_each_thread(threads, selection);
    };
    for (; selection.high > 0; selection.high = selection.low) {
      selection.low = std::max(0, selection.high - kDigitBits);
      run_phase(Phase::count, chunks_);
      run_phase(Phase::total, kBins);
      run_phase(Phase::choose, 1);
    }
    run_phase(Phase::tally, chunks_);
    run_phase(Phase::offset, 1);
    run_phase(Phase::write, chunks_);
  }

  Index rows_, elements_, taken_, chunks_;
  DType place_type_;
};

}  // namespace

std::unique_ptr<Kernel> make_take_largest(const Call& call) {
  const DType dtype = call.inputs.at(0).dtype;
  if (dtype == DType::f32) return std::make_unique<TakeLargest<float>>(call);
  require(dtype == DType::f64, "this kernel is called in f32 or f64");
  return std::make_unique<TakeLargest<double>>(call);
}

}  // namespace weft::kernels
