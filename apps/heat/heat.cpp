// Solves the heat equation on several plates at once, each cut into one strip of rows for each
// rank, and meanwhile trains a network to predict a plate several time steps ahead. The fields go
// from the solver's views to the model, and no file is written.
//
//   mpirun -n 3 weft-heat [key.path=value ...]

#include <mpi.h>

#include <Kokkos_Core.hpp>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <weft/api/kokkos.hpp>
#include <weft/api/model.hpp>

namespace {

namespace api = weft::api;

constexpr int kPlates = 8;
constexpr int kSide = 24;   // cells
constexpr int kStride = 4;  // time steps that the network skips
constexpr int kSamplesOfAStart = 5;
constexpr int kSamples = 200;
constexpr double kDiffusion = 0.2;  // over a time step and a cell squared; stable up to 0.25

// [plate, channel, row, column]
using Field = Kokkos::View<double****, Kokkos::LayoutRight>;
using Cells = Kokkos::MDRangePolicy<Kokkos::Rank<3>>;

// This rank's strip, between two rows of ghost cells. Outside the plate the temperature is 0.
class Solver {
 public:
  explicit Solver(MPI_Comm ranks) : ranks_(ranks) {
    MPI_Comm_rank(ranks, &rank_);
    MPI_Comm_size(ranks, &size_);
    if (size_ > kSide) throw weft::comm::AgreedInputError("there are more ranks than rows");
    first_ = kSide * rank_ / size_;
    rows_ = kSide * (rank_ + 1) / size_ - first_;
    now_ = Field("temperature", kPlates, 1, rows_ + 2, kSide);
    next_ = Field("next", kPlates, 1, rows_ + 2, kSide);
  }

  // Without the ghost cells, and so not contiguous.
  auto strip() const {
    return Kokkos::subview(now_, Kokkos::ALL, Kokkos::ALL, std::pair(1, rows_ + 1), Kokkos::ALL);
  }
  api::Shape offset() const { return {0, 0, first_, 0}; }
  Field like_strip(const std::string& label) const {
    return Field(label, kPlates, 1, rows_, kSide);
  }

  // A few standing waves, other ones for each plate and each `number`.
  void start(int number) const {
    const Field u = now_;
    const int first = first_;
    Kokkos::parallel_for(
        "start", cells(), KOKKOS_LAMBDA(int plate, int i, int j) {
          constexpr double kTurn = std::numbers::pi / (kSide + 1);
          double sum = 0;
          for (int wave = 1; wave <= 4; ++wave) {
            const int key = (number * kPlates + plate) * 4 + wave;
            sum += std::sin(kTurn * (1 + key * 5 % 11) * (first + i)) *
                   std::sin(kTurn * (1 + key * 3 % 13) * (j + 1)) * std::cos(1.0 * key);
          }
          u(plate, 0, i, j) = sum;
        });
  }

  void advance() {
    const int above = rank_ > 0 ? rank_ - 1 : MPI_PROC_NULL;
    const int below = rank_ + 1 < size_ ? rank_ + 1 : MPI_PROC_NULL;
    shift(1, above, rows_ + 1, below);
    shift(rows_, below, 0, above);
    const Field u = now_;
    const Field v = next_;
    Kokkos::parallel_for(
        "advance", cells(), KOKKOS_LAMBDA(int p, int i, int j) {
          const double left = j > 0 ? u(p, 0, i, j - 1) : 0;
          const double right = j + 1 < kSide ? u(p, 0, i, j + 1) : 0;
          const double around = u(p, 0, i - 1, j) + u(p, 0, i + 1, j) + left + right;
          v(p, 0, i, j) = u(p, 0, i, j) + kDiffusion * (around - 4 * u(p, 0, i, j));
        });
    std::swap(now_, next_);
  }

 private:
  Cells cells() const { return Cells({0, 1, 0}, {kPlates, rows_ + 1, kSide}); }

  // Sends a row to one neighbour, and fills a row of ghost cells from the other.
  void shift(int row, int to, int ghost, int from) const {
    const Kokkos::View<double**, Kokkos::LayoutRight> packed("row", kPlates, kSide);
    Kokkos::deep_copy(packed, Kokkos::subview(now_, Kokkos::ALL, 0, row, Kokkos::ALL));
    const auto host = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), packed);
    MPI_Sendrecv_replace(host.data(), kPlates * kSide, MPI_DOUBLE, to, 0, from, 0, ranks_,
                         MPI_STATUS_IGNORE);
    if (from == MPI_PROC_NULL) return;
    Kokkos::deep_copy(packed, host);
    Kokkos::deep_copy(Kokkos::subview(now_, Kokkos::ALL, 0, ghost, Kokkos::ALL), packed);
  }

  MPI_Comm ranks_;
  int rank_ = 0;
  int size_ = 1;
  int first_ = 0;
  int rows_ = 0;
  Field now_;
  Field next_;
};

// The solver splits rows, and the model the plates.
api::Deck surrogate() {
  api::Deck deck;
  deck.input("before", {1, kSide, kSide})
      .input("after", {1, kSide, kSide})
      .layer("conv", "spread", {"before"}, {{"channels", 8}, {"kernel", 3}, {"padding", 1}})
      .layer("silu", "act")
      .layer("conv", "ahead", {}, {{"channels", 1}, {"kernel", 3}, {"padding", 1}})
      .layer("mse", "loss", {"ahead", "after"})
      .set("data.batch", kPlates)
      .set("train", "{optimizer: {kind: adam, lr: 0.02}, schedule: cosine}")
      .set("train.steps", kSamples)
      .set("parallel", "{mesh: {dp: rest}, data: dp}");
  return deck;
}

// The root of the mean square of the difference, over all ranks.
template <class Strip>
double distance(const Field& a, const Strip& b) {
  double sum = 0;
  Kokkos::parallel_reduce(
      "distance", Cells({0, 0, 0}, {kPlates, a.extent_int(2), kSide}),
      KOKKOS_LAMBDA(int p, int i, int j, double& part) {
        part += (a(p, 0, i, j) - b(p, 0, i, j)) * (a(p, 0, i, j) - b(p, 0, i, j));
      },
      sum);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return std::sqrt(sum / (kPlates * kSide * kSide));
}

void simulate(const api::Deck& deck, bool speaks) {
  Solver solver(MPI_COMM_WORLD);
  api::Model model(deck, MPI_COMM_WORLD);
  const Field before = solver.like_strip("before");
  const auto next_sample = [&](int sample) {
    if (sample % kSamplesOfAStart == 0) solver.start(sample / kSamplesOfAStart);
    Kokkos::deep_copy(before, solver.strip());
    for (int step = 0; step < kStride; ++step) solver.advance();
  };

  for (int sample = 0; sample < kSamples; ++sample) {
    next_sample(sample);
    const api::Metrics metrics =
        model.step({{{"before", api::input(before, solver.offset())},
                     {"after", api::input(solver.strip(), solver.offset())}}});
    if (speaks && sample % 40 == 0)
      std::printf("sample %d: loss %.10g\n", sample, metrics.at("loss"));
  }

  // On plates that it has not seen, and back into the solver's strips.
  next_sample(kSamples);
  const Field predicted = solver.like_strip("predicted");
  model.predict({{{"before", api::input(before, solver.offset())}}},
                {{"ahead", api::output(predicted, solver.offset())}});
  const double error = distance(predicted, solver.strip());
  const double change = distance(before, solver.strip());
  if (speaks)
    std::printf("error of the prediction %.10g, change of the field %.10g\n", error, change);
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  Kokkos::initialize(argc, argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int status = 0;
  try {
    api::Deck deck = surrogate();
    for (int i = 1; i < argc; ++i) deck.set(argv[i]);
    simulate(deck, rank == 0);
  } catch (const std::exception& error) {
    const bool agreed = dynamic_cast<const weft::comm::Agreed*>(&error) != nullptr;
    if (rank == 0 || !agreed) std::fprintf(stderr, "%s\n", error.what());
    if (!agreed) MPI_Abort(MPI_COMM_WORLD, 1);
    status = 1;
  }
  Kokkos::finalize();
  MPI_Finalize();
  return status;
}
