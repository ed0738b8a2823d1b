#include <cstring>

#include "weft/kernels/cpu/convolution.hpp"
#include "weft/kernels/cpu/onednn.hpp"
#include "weft/kernels/cpu/workers.hpp"

namespace weft::kernels::cpu {
namespace {

using Pass = Convolution::Pass;

constexpr Index kFloatBytes = sizeof(float);

// Whole samples of the result, or some rows (indices of the first windowed dim) of one sample.
// Either way it is contiguous, so only the field is copied.
struct Slab {
  Range samples;
  Range rows;
};

void add_to(float* sum, const float* term, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) sum[i] += term[i];
}

class SlabConvolution final : public Kernel {
 public:
  SlabConvolution(const Convolution& conv, Index slab_bytes)
      : conv_(conv),
        row_dim_(3 - conv.geometry.ndim),
        operand_bytes_(static_cast<Index>(size_of(conv.operands))) {
    const Index batch = conv.geometry.batch;
    const Index rows = conv.geometry.dims[row_dim_].result;
    const WindowGeometry sample = padded({{0, 1}, {0, rows}});
    const Index sample_bytes = kFloatBytes * (sample.field_size() * conv.field_channels +
                                              sample.result_size() * conv.result_channels);
    samples_ = std::clamp<Index>(slab_bytes / sample_bytes, 1, batch);
    rows_ = std::clamp<Index>(slab_bytes * rows / sample_bytes, 1, rows);

    const Slab first{{0, samples_}, {0, rows_}};
    const Slab last{{0, (batch - 1) % samples_ + 1}, {0, (rows - 1) % rows_ + 1}};
    full_ = make_inner(first);
    last_ = make_inner(last);
    const Index element_bytes = conv.pass == Pass::grad_input ? kFloatBytes : operand_bytes_;
    copy_bytes_ =
        aligned(samples_ * padded(first).field_size() * conv.field_channels * element_bytes);
    const bool several = samples_ < batch || rows_ < rows;
    if (conv.pass == Pass::grad_weight && several) {
      term_bytes_ = aligned(conv.weight_size() * kFloatBytes);
    }
  }

  bool usable() const { return full_ && last_; }

  std::size_t workspace_bytes() const override {
    return copy_bytes_ + term_bytes_ + std::max(full_->workspace_bytes(), last_->workspace_bytes());
  }

  void run(const Launch& launch) override {
    const Index batch = conv_.geometry.batch;
    const Index rows = conv_.geometry.dims[row_dim_].result;
    if (conv_.pass == Pass::grad_input) {
      auto* dx = static_cast<float*>(launch.outputs[0]);
      parallel_parts("conv_clear", batch * conv_.geometry.field_size() * conv_.field_channels,
                     [=](Range part, int) { std::fill(dx + part.lo, dx + part.hi, 0.0F); });
    }
    for (Index sample = 0; sample < batch; sample += samples_) {
      for (Index row = 0; row < rows; row += rows_) {
        run_slab(launch, {{sample, std::min(batch, sample + samples_)},
                          {row, std::min(rows, row + rows_)}});
      }
    }
  }

 private:
  // The geometry of a slab on its padded copy of the field.
  WindowGeometry padded(const Slab& slab) const {
    WindowGeometry geometry = conv_.geometry;
    geometry.batch = slab.samples.size();
    geometry.dims[row_dim_].result = slab.rows.size();
    for (WindowDim& dim : geometry.dims) {
      dim.field = dim.span(dim.result);
      dim.before = 0;
    }
    return geometry;
  }

  std::unique_ptr<Kernel> make_inner(const Slab& slab) const {
    Convolution inner = conv_;
    inner.geometry = padded(slab);
    return make_onednn_convolution(inner, Implementations::any);
  }

  void run_slab(const Launch& launch, const Slab& slab) const {
    auto* copy = static_cast<std::byte*>(launch.workspace);
    const auto convolve = [&](void* a, void* b, void* out) {
      const bool full = slab.samples.size() == samples_ && slab.rows.size() == rows_;
      const std::array inputs{a, b};
      (full ? full_ : last_)->run({inputs, {&out, 1}, copy + copy_bytes_ + term_bytes_});
    };
    const Index rows = conv_.geometry.dims[row_dim_].result;
    const Index start = (slab.samples.lo * rows + slab.rows.lo) *
                        (conv_.geometry.result_size() / rows) * conv_.result_channels;
    const auto slab_of = [&](void* result, Index element_bytes) {
      return static_cast<std::byte*>(result) + start * element_bytes;
    };

    if (conv_.pass == Pass::grad_input) {
      convolve(slab_of(launch.inputs[0], operand_bytes_), launch.inputs[1], copy);
      scatter(slab, static_cast<const float*>(launch.workspace),
              static_cast<float*>(launch.outputs[0]));
      return;
    }
    gather(slab, static_cast<const std::byte*>(launch.inputs[0]), copy);
    if (conv_.pass == Pass::forward) {
      convolve(copy, launch.inputs[1], slab_of(launch.outputs[0], kFloatBytes));
    } else if (start == 0) {
      convolve(copy, launch.inputs[1], launch.outputs[0]);
    } else {
      void* term = copy + copy_bytes_;
      convolve(copy, slab_of(launch.inputs[1], operand_bytes_), term);
      add_to(static_cast<float*>(launch.outputs[0]), static_cast<const float*>(term),
             conv_.weight_size());
    }
  }

  // For each line of the copy along the last dim, calls body(its elements, those of them that are
  // in the field, where these start in the field).
  template <class Body>
  void for_each_line(const Slab& slab, const Body& body) const {
    const auto& dims = conv_.geometry.dims;
    const auto box = padded(slab).dims;
    std::array corner{-dims[0].before, -dims[1].before, -dims[2].before};
    corner[row_dim_] += slab.rows.lo * dims[row_dim_].stride;
    const Index channels = conv_.field_channels;
    const Index width = box[2].field;
    const Range inside{std::clamp<Index>(-corner[2], 0, width),
                       std::clamp<Index>(dims[2].field - corner[2], 0, width)};
    const Index lines = box[0].field * box[1].field;
    parallel_parts("conv_slab", slab.samples.size() * lines, [&](Range part, int) {
      for (Index line = part.lo; line < part.hi; ++line) {
        const Index sample = slab.samples.lo + line / lines;
        const Index i = corner[0] + line % lines / box[1].field;
        const Index j = corner[1] + line % box[1].field;
        const Range all{line * width * channels, (line + 1) * width * channels};
        if (inside.size() == 0 || i < 0 || i >= dims[0].field || j < 0 || j >= dims[1].field) {
          body(all, Range{all.lo, all.lo}, 0);
          continue;
        }
        const Index source = ((sample * dims[0].field + i) * dims[1].field + j) * dims[2].field;
        body(all, Range{all.lo + inside.lo * channels, all.lo + inside.hi * channels},
             (source + corner[2] + inside.lo) * channels);
      }
    });
  }

  void gather(const Slab& slab, const std::byte* field, std::byte* copy) const {
    const Index size = operand_bytes_;
    for_each_line(slab, [=](Range all, Range inside, Index source) {
      std::fill(copy + all.lo * size, copy + inside.lo * size, std::byte{0});
      std::copy_n(field + source * size, inside.size() * size, copy + inside.lo * size);
      std::fill(copy + inside.hi * size, copy + all.hi * size, std::byte{0});
    });
  }

  // The fields of neighbouring slabs overlap, so their gradients add up.
  void scatter(const Slab& slab, const float* copy, float* field) const {
    for_each_line(slab, [=](Range, Range inside, Index target) {
      add_to(field + target, copy + inside.lo, inside.size());
    });
  }

  Convolution conv_;
  int row_dim_;
  Index operand_bytes_;
  Index samples_ = 1;  // of a full slab
  Index rows_ = 1;
  std::unique_ptr<Kernel> full_;
  std::unique_ptr<Kernel> last_;
  std::size_t copy_bytes_ = 0;
  std::size_t term_bytes_ = 0;  // one slab's share of the weight's gradient
};

}  // namespace

std::unique_ptr<Kernel> make_slab_convolution(const Convolution& conv, Index slab_bytes) {
  auto kernel = std::make_unique<SlabConvolution>(conv, slab_bytes);
  if (!kernel->usable()) return nullptr;
  return kernel;
}

}  // namespace weft::kernels::cpu
