// Computes the samples that inputs/unet.yaml learns from: steady flow through a porous square,
//
//   -div(k grad p) = 1 inside,   p = 0 on the edge,
//
// for random permeabilities k. Sample i depends on i alone, at every resolution.

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <numbers>
#include <numeric>
#include <string_view>
#include <vector>

#include "weft/base/error.hpp"
#include "weft/base/philox.hpp"
#include "weft/base/shape.hpp"

namespace {

using weft::Index;
using Field = std::vector<double>;  // side x side cells, row-major

// A sum of plane waves whose amplitudes fall with their wave number.
Field log_permeability(Index sample, Index side) {
  constexpr int kWaves = 12;
  constexpr double kTurn = 2 * std::numbers::pi;
  Field field(side * side);
  for (int wave = 0; wave < kWaves; ++wave) {
    const weft::PhiloxBlock draw = weft::philox(0, wave, sample);
    const double periods = 0.5 + 3.5 * weft::unit_interval(draw.a);
    const double angle = kTurn * weft::unit_interval(draw.b);
    const double phase = kTurn * weft::unit_interval(draw.c);
    const double along_x = kTurn * periods * std::cos(angle) / static_cast<double>(side);
    const double along_y = kTurn * periods * std::sin(angle) / static_cast<double>(side);
    const double amplitude = 0.5 / std::sqrt(periods);
    for (Index row = 0; row < side; ++row) {
      for (Index column = 0; column < side; ++column) {
        const double x = static_cast<double>(column) + 0.5;
        const double y = static_cast<double>(row) + 0.5;
        field[row * side + column] += amplitude * std::cos(along_x * x + along_y * y + phase);
      }
    }
  }
  return field;
}

// The finite-volume form of -div(k grad), times the area of a cell.
class Stencil {
 public:
  Stencil(const Field& log_k, Index side) : edge_(log_k.size()) {
    for (Index row = 0; row < side; ++row) {
      for (Index column = 0; column < side; ++column) {
        const Index cell = row * side + column;
        const auto join = [&](Index other) {
          faces_.push_back({cell, other, 2 / (std::exp(-log_k[cell]) + std::exp(-log_k[other]))});
        };
        if (column + 1 < side) join(cell + 1);
        if (row + 1 < side) join(cell + side);
        // The edge of the square is half a cell away.
        for (const bool outer : {row == 0, column == 0, row + 1 == side, column + 1 == side}) {
          if (outer) edge_[cell] += 2 * std::exp(log_k[cell]);
        }
      }
    }
  }

  void apply(const Field& p, Field& outflow) const {
    for (std::size_t cell = 0; cell < p.size(); ++cell) outflow[cell] = edge_[cell] * p[cell];
    for (const Face& face : faces_) {
      const double flux = face.conductance * (p[face.from] - p[face.to]);
      outflow[face.from] += flux;
      outflow[face.to] -= flux;
    }
  }

 private:
  struct Face {
    Index from;
    Index to;
    double conductance;
  };

  Field edge_;
  std::vector<Face> faces_;
};

double dot(const Field& a, const Field& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// By conjugate gradients, to a relative residual of 1e-7.
Field pressure(const Field& log_k, Index side) {
  const Stencil stencil(log_k, side);
  Field p(log_k.size());
  Field residual(p.size(), 1 / static_cast<double>(p.size()));
  Field direction = residual;
  Field image(p.size());
  double squared = dot(residual, residual);
  const double goal = 1e-14 * squared;
  for (Index iteration = 0; squared > goal; ++iteration) {
    if (iteration > 1000 * side) throw weft::Error("conjugate gradients did not converge");
    stencil.apply(direction, image);
    const double step = squared / dot(direction, image);
    for (std::size_t i = 0; i < p.size(); ++i) {
      p[i] += step * direction[i];
      residual[i] -= step * image[i];
    }
    const double next = dot(residual, residual);
    const double kept = next / squared;
    for (std::size_t i = 0; i < p.size(); ++i) direction[i] = residual[i] + kept * direction[i];
    squared = next;
  }
  return p;
}

// An f32 array [samples, 1, side, side] that appears under its name only once it is complete.
class NpyWriter {
 public:
  NpyWriter(const std::filesystem::path& path, Index samples, Index side)
      : path_(path),
        draft_(fmt::format("{}.{}.tmp", path.string(), getpid())),
        file_(draft_, std::ios::binary) {
    static_assert(std::endian::native == std::endian::little);
    constexpr std::array<char, 10> kStart{'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, 118, 0};
    const std::string header =
        fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, 1, {}, {})}}", samples,
                    side, side);
    file_.write(kStart.data(), kStart.size());
    file_ << fmt::format("{:<117}\n", header);
    check();
  }
  NpyWriter(const NpyWriter&) = delete;
  NpyWriter& operator=(const NpyWriter&) = delete;
  ~NpyWriter() { unlink(draft_.c_str()); }

  void append(const Field& field) {
    const std::vector<float> values(field.begin(), field.end());
    file_.write(reinterpret_cast<const char*>(values.data()),
                static_cast<std::streamsize>(values.size() * sizeof(float)));
    check();
  }

  void finish() {
    file_.close();
    check();
    std::filesystem::rename(draft_, path_);
  }

 private:
  void check() const {
    if (!file_) throw weft::Error("cannot write " + draft_.string());
  }

  std::filesystem::path path_;
  std::filesystem::path draft_;
  std::ofstream file_;
};

Index parse_count(std::string_view name, std::string_view text, Index most) {
  Index value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && end == text.end() && value >= 1 && value <= most) return value;
  throw weft::InputError(fmt::format("{} must be from 1 to {}, not '{}'", name, most, text));
}

void write_samples(const std::filesystem::path& folder, Index samples, Index side) {
  std::filesystem::create_directories(folder);
  NpyWriter causes(folder / "log_permeability.npy", samples, side);
  NpyWriter effects(folder / "pressure.npy", samples, side);
  for (Index sample = 0; sample < samples; ++sample) {
    const Field log_k = log_permeability(sample, side);
    causes.append(log_k);
    effects.append(pressure(log_k, side));
  }
  causes.finish();
  effects.finish();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw weft::InputError("usage: weft-darcy FOLDER SAMPLES SIDE");
    const Index samples = parse_count("SAMPLES", argv[2], 1'000'000'000);
    write_samples(argv[1], samples, parse_count("SIDE", argv[3], 65536));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "weft-darcy: %s\n", error.what());
    return dynamic_cast<const weft::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
