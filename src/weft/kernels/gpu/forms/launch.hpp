#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>

#include "weft/base/error.hpp"
#include "weft/kernels/backend.hpp"
#include "weft/kernels/gpu/map_pass.hpp"
#include "weft/kernels/inline.hpp"
#include "weft/kernels/parallel.hpp"

// The three shapes of a launch: threads, warps and teams. On a host execution space the lanes of a
// warp or a team become a loop, so the same indices and the same sums can be tested without a GPU.

namespace weft::kernels::gpu {

using Member = Kokkos::TeamPolicy<Space>::member_type;

constexpr bool kRealLanes = !Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible;

// 32 lanes that work on one row.
class Warp {
 public:
  WEFT_INLINE explicit Warp(const Member& member) : member_(member) {}

  // Neighbouring lanes get neighbouring indices, and an index always has the same lane.
  template <class Body>
  WEFT_INLINE void each(Index count, const Body& body) const {
    Kokkos::parallel_for(Kokkos::ThreadVectorRange(member_, int{kWarp}), [&](int lane) {
      for (Index i = lane; i < count; i += kWarp) body(i);
    });
  }

  // All lanes get the result of these two.
  template <class T, class Term>
  WEFT_INLINE T sum(Index count, const Term& term) const {
    T total = 0;
    Kokkos::parallel_reduce(
        Kokkos::ThreadVectorRange(member_, int{kWarp}),
        [&](int lane, T& joined) {
          T own = 0;
          for (Index i = lane; i < count; i += kWarp) own += term(i);
          joined += own;
        },
        total);
    return total;
  }

  // Passes over NaN, and is never below the lowest finite number.
  template <class T, class Term>
  WEFT_INLINE T largest(Index count, const Term& term) const {
    T result = 0;
    Kokkos::parallel_reduce(
        Kokkos::ThreadVectorRange(member_, int{kWarp}),
        [&](int lane, T& joined) {
          T own = std::numeric_limits<T>::lowest();
          for (Index i = lane; i < count; i += kWarp) own = term(i) > own ? term(i) : own;
          joined = own > joined ? own : joined;
        },
        Kokkos::Max<T>(result));
    return result;
  }

 private:
  const Member& member_;
};

// Lanes that share scratch memory, and work in phases.
class Team {
 public:
  WEFT_INLINE Team(const Member& member, int lanes, std::size_t scratch_bytes)
      : member_(member),
        lanes_(lanes),
        scratch_(member.team_scratch(0).get_shmem_aligned(scratch_bytes, 16)) {}

  WEFT_INLINE void* scratch() const { return scratch_; }

  // Calls body(lane), and waits for all lanes. On the host every other team goes backwards, which
  // exposes a lane that relies on another within one phase.
  template <class Body>
  WEFT_INLINE void phase(const Body& body) const {
    const bool backwards = !kRealLanes && member_.league_rank() % 2 == 1;
    Kokkos::parallel_for(Kokkos::TeamThreadRange(member_, lanes_),
                         [&](int lane) { body(backwards ? lanes_ - 1 - lane : lane); });
    member_.team_barrier();
  }

  // A phase that calls body(i) for each i below `count`. An index always has the same lane.
  template <class Body>
  WEFT_INLINE void each(Index count, const Body& body) const {
    if (!kRealLanes && lanes_ == 1) {
      for (Index i = 0; i < count; ++i) body(i);
      return;
    }
    phase([&](int lane) {
      for (Index i = lane; i < count; i += lanes_) body(i);
    });
  }

 private:
  const Member& member_;
  int lanes_;
  void* scratch_;
};

namespace detail {

// Kokkos would pass a functor of 512 bytes or more through constant memory, for which the host
// waits on an event, and which a CUDA graph cannot record. The hint makes it a kernel argument.
// It is part of each policy's type, since adding it to a policy allocates in Kokkos 4.
using AsArgument = Kokkos::Experimental::WorkItemProperty::HintLightWeight_t;

template <class Body, class Policy, class Functor>
void launch(const Policy& policy, const Functor& functor) {
  static_assert(sizeof(Body::kLabel) <= 16, "a longer label would allocate as a std::string");
  static_assert(sizeof(Functor) <= 3072, "a kernel's arguments have less than 4 KiB");
  Kokkos::parallel_for(Body::kLabel, policy, functor);
#ifdef KOKKOS_ENABLE_CUDA
  // Kokkos does not ask whether the launch was accepted.
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    throw Error(std::string("cannot launch ") + Body::kLabel + ": " + cudaGetErrorString(status));
  }
#endif
}

constexpr int kTeamWarps = 4;

// Room for 1,024 threads on a multiprocessor keeps the compiler to 64 registers. Asking for four
// teams of 256 instead would make Kokkos refuse a team with much scratch memory.
using TeamPolicy = Kokkos::TeamPolicy<Space, Kokkos::LaunchBounds<1024, 1>, AsArgument>;

inline TeamPolicy team_policy(Index teams, int threads, int vector_length) {
  require(teams < std::numeric_limits<int>::max(), "a launch has fewer than 2^31 teams");
  return {space(), static_cast<int>(teams), kRealLanes ? threads : 1, vector_length};
}

template <class Body>
struct OverWarps {
  Body body;
  Index count;

  KOKKOS_INLINE_FUNCTION void operator()(const Member& member) const {
    Kokkos::parallel_for(Kokkos::TeamThreadRange(member, int{kTeamWarps}), [&](int warp) {
      const Index row = Index{member.league_rank()} * kTeamWarps + warp;
      if (row < count) body(Warp(member), row);
    });
  }
};

template <class Body>
struct OverTeams {
  Body body;
  int lanes;
  std::size_t scratch_bytes;

  KOKKOS_INLINE_FUNCTION void operator()(const Member& member) const {
    body(Team(member, lanes, scratch_bytes), Index{member.league_rank()});
  }
};

}  // namespace detail

// Calls body(i). Neighbouring threads get neighbouring indices.
template <class Body>
void for_each_thread(Index count, const Body& body) {
  detail::launch<Body>(
      Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>, detail::AsArgument>(space(), 0, count),
      body);
}

// Calls body(warp, i).
template <class Body>
void for_each_warp(Index count, const Body& body) {
  detail::launch<Body>(
      detail::team_policy(ceil_div(count, detail::kTeamWarps), detail::kTeamWarps, kWarp),
      detail::OverWarps<Body>{body, count});
}

// Calls body(team, i).
template <class Body>
void for_each_team(Index count, int lanes, std::size_t scratch_bytes, const Body& body) {
  detail::TeamPolicy policy = detail::team_policy(count, lanes, 1);
  policy.set_scratch_size(0, Kokkos::PerTeam(static_cast<int>(scratch_bytes) + 16));
  detail::launch<Body>(policy, detail::OverTeams<Body>{body, lanes, scratch_bytes});
}

// A kernel whose `Body` is made from the arguments, takes its tensors in bind(launch), and has
// count() threads or, if it takes a Warp or a Team, as many of those. It may have a workspace.
template <class Body>
class BodyKernel final : public Kernel {
 public:
  template <class... Arguments>
  explicit BodyKernel(const Arguments&... arguments) : body_(arguments...) {}

  std::size_t workspace_bytes() const override {
    if constexpr (requires { body_.workspace_bytes(); }) return body_.workspace_bytes();
    return 0;
  }

  void run(const Launch& launch) override {
    body_.bind(launch);
    if constexpr (std::is_invocable_v<const Body&, Index>) {
      for_each_thread(body_.count(), body_);
    } else if constexpr (std::is_invocable_v<const Body&, const Team&, Index>) {
      for_each_team(body_.count(), team_lanes(), 0, body_);
    } else {
      for_each_warp(body_.count(), body_);
    }
  }

 private:
  Body body_;
};

template <template <class> class Body, class... Arguments>
std::unique_ptr<Kernel> make_in_f32_or_f64(DType dtype, const Arguments&... arguments) {
  if (dtype == DType::f32) return std::make_unique<BodyKernel<Body<float>>>(arguments...);
  require(dtype == DType::f64, "this kernel is called in f32 or f64");
  return std::make_unique<BodyKernel<Body<double>>>(arguments...);
}

template <template <class> class Body, class... Arguments>
std::unique_ptr<Kernel> make_in_any_float(DType dtype, const Arguments&... arguments) {
  if (dtype == DType::bf16) return std::make_unique<BodyKernel<Body<BFloat16>>>(arguments...);
  return make_in_f32_or_f64<Body>(dtype, arguments...);
}

// The type that sums of such elements are made in.
template <class Element>
using Wide = std::conditional_t<std::is_same_v<Element, double>, double, float>;

}  // namespace weft::kernels::gpu
