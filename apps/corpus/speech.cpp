// Generated utterances, with no recording behind them. A letter is a pair of peaks in a spectrum,
// held for a random time. Each speaker shifts all peaks a little, and every frame has noise.

#include <cmath>
#include <numbers>

#include "corpus.hpp"
#include "weft/base/philox.hpp"

namespace weft::corpus {
namespace {

constexpr int kUtterances = 2000;
constexpr int kBands = 16;
constexpr int kLetters = 12;  // numbered from 1, since 0 is the blank

class Draws {
 public:
  explicit Draws(int utterance) : utterance_(utterance) {}

  double uniform() { return unit_interval(philox(0, count_++, utterance_).a); }
  int between(int lo, int hi) {
    return std::min(hi, lo + static_cast<int>(uniform() * (hi - lo + 1)));
  }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  int utterance_;
  std::uint64_t count_ = 0;
};

// Letter 0 is silence.
void add_frame(Column& frames, int letter, double shift, Draws& draws) {
  const int group = (letter - 1) / 3;
  const double low = 1.5 + 2 * ((letter - 1) % 3) + shift;
  const double high = 8 + 2 * group + shift;
  for (int band = 0; band < kBands; ++band) {
    const auto peak = [&](double at) { return std::exp(-0.5 * (band - at) * (band - at)); };
    frames.values.push_back((letter > 0 ? peak(low) + peak(high) : 0) + 0.35 * draws.normal());
  }
}

}  // namespace

Corpus speech() {
  Corpus corpus{{"frames", {DType::f32, {kBands}}}};
  Column& frames = corpus["frames"];
  Column& letters = corpus["letters"];
  for (int utterance = 0; utterance < kUtterances; ++utterance) {
    Draws draws(utterance);
    const double shift = draws.uniform() - 0.5;
    int previous = 0;
    for (int left = draws.between(2, 12); left > 0; --left) {
      const int letter = draws.between(1, kLetters);
      const int pause = letter == previous ? 3 : draws.between(0, 1);
      for (int i = 0; i < pause; ++i) add_frame(frames, 0, shift, draws);
      for (int i = draws.between(3, 7); i > 0; --i) add_frame(frames, letter, shift, draws);
      letters.values.push_back(previous = letter);
    }
    frames.end_sequence();
    letters.end_sequence();
  }
  return corpus;
}

}  // namespace weft::corpus
