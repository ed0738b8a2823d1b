#include "weft/partition/reshard.hpp"

#include <array>

namespace weft {
namespace {

using Kind = Move::Kind;

std::vector<int> axes_beyond(const Split& fine, const Split& coarse) {
  return {fine.axes.begin() + length(coarse.axes), fine.axes.end()};
}

bool is_local(const Layout& from, const Layout& to, const std::vector<Mesh>& meshes) {
  const Mesh& source = meshes[from.mesh];
  const Mesh& target = meshes[to.mesh];
  for (int p = 0; p < target.size(); ++p) {
    const Box wanted = to.box(target, p);
    const int held = source.position(target.ranks()[p]);
    if (!wanted.empty() && (held < 0 || !from.box(source, held).covers(wanted))) return false;
  }
  return true;
}

// Between layouts with no partial axes.
Move redistribute(const Layout& from, const Layout& to, const std::vector<Mesh>& meshes) {
  if (is_local(from, to, meshes)) return {Kind::slice, {}, to};
  std::vector<int> removed;
  std::vector<int> added;
  bool regular = from.mesh == to.mesh;
  for (int d = 0; regular && d < length(from.dims); ++d) {
    const bool coarsens = from.dims[d].refines(to.dims[d]);
    regular = coarsens || to.dims[d].refines(from.dims[d]);
    if (!regular) break;
    std::vector<int>& axes = coarsens ? removed : added;
    const std::vector<int> more =
        coarsens ? axes_beyond(from.dims[d], to.dims[d]) : axes_beyond(to.dims[d], from.dims[d]);
    axes.insert(axes.end(), more.begin(), more.end());
  }
  if (regular && added.empty()) return {Kind::all_gather, removed, to};
  if (regular && std::ranges::is_permutation(added, removed)) return {Kind::all_to_all, added, to};
  return {Kind::exchange, {}, to};
}

// Takes every split of the target that only cuts shards further before reducing, so that no rank
// receives a sum that it would throw away.
void reduce(const Layout& from, const Layout& to, std::vector<Move>& moves) {
  Layout cut = from;
  for (int d = 0; from.mesh == to.mesh && d < length(from.dims); ++d) {
    if (to.dims[d].refines(from.dims[d]) &&
        std::ranges::none_of(axes_beyond(to.dims[d], from.dims[d]),
                             [&](int axis) { return from.splits(axis); })) {
      cut.dims[d] = to.dims[d];
    }
  }
  std::vector<int> scattered;
  cut.partial.clear();
  for (const int axis : from.partial) (cut.splits(axis) ? scattered : cut.partial).push_back(axis);
  if (cut.partial.empty()) cut = cut.reduced();
  if (cut != from)
    moves.push_back({scattered.empty() ? Kind::slice : Kind::reduce_scatter, scattered, cut});
  if (!cut.partial.empty()) moves.push_back({Kind::all_reduce, cut.partial, cut.reduced()});
}

// The position in the source mesh from whose replica a rank of the target mesh is served: its own,
// or the one with like coordinates, which spreads the load.
int nearest(const Mesh& source, const Mesh& target, int position) {
  if (const int own = source.position(target.ranks()[position]); own >= 0) return own;
  int proxy = position % source.size();
  for (int axis = 0; axis < length(source.axes()); ++axis) {
    const auto& [name, size] = source.axes()[axis];
    if (const int twin = target.find_axis(name); twin >= 0) {
      proxy = source.moved(proxy, axis, target.coordinate(position, twin) % size);
    }
  }
  return proxy;
}

Pieces exchange_pieces(const Layout& from, const Layout& to, const std::vector<Mesh>& meshes,
                       int rank) {
  const Mesh& source = meshes[from.mesh];
  const Mesh& target = meshes[to.mesh];
  const std::vector<int> replicated = from.replicated_axes(source);
  const auto add = [&](std::vector<Piece>& pieces, int peer, int sender, int receiver, int proxy) {
    if (source.shard(sender, replicated) != source.shard(proxy, replicated)) return;
    Box box = intersect(from.box(source, sender), to.box(target, receiver));
    if (!box.empty()) pieces.push_back({peer, std::move(box)});
  };
  Pieces pieces;
  if (const int sender = source.position(rank); sender >= 0) {
    for (int p = 0; p < target.size(); ++p) {
      add(pieces.sends, target.ranks()[p], sender, p, nearest(source, target, p));
    }
  }
  if (const int receiver = target.position(rank); receiver >= 0) {
    const int proxy = nearest(source, target, receiver);
    for (int p = 0; p < source.size(); ++p)
      add(pieces.receives, source.ranks()[p], p, receiver, proxy);
  }
  return pieces;
}

}  // namespace

std::string_view to_string(Move::Kind kind) {
  constexpr std::array<std::string_view, 7> kNames{
      "slice", "mask", "all_reduce", "reduce_scatter", "all_gather", "all_to_all", "exchange"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::vector<Move> plan_reshard(const Layout& from, const Layout& to,
                               const std::vector<Mesh>& meshes) {
  std::vector<Move> moves;
  if (from == to) return moves;
  const Layout complete = to.reduced();
  const bool stays_partial = from.reduced() == complete && from.combiner == to.combiner &&
                             std::ranges::includes(to.partial, from.partial);
  if (!stays_partial) {
    if (!from.partial.empty()) reduce(from, complete, moves);
    const Layout reached = moves.empty() ? from : moves.back().result;
    if (reached != complete) moves.push_back(redistribute(reached, complete, meshes));
  }
  std::vector<int> masked;
  for (const int axis : to.partial) {
    if (!stays_partial || !contains(from.partial, axis)) masked.push_back(axis);
  }
  if (!masked.empty()) moves.push_back({Kind::mask, masked, to});
  return moves;
}

Pieces pieces_of(const Layout& from, const Move& move, const std::vector<Mesh>& meshes, int rank) {
  const Layout& to = move.result;
  if (move.kind == Kind::exchange) return exchange_pieces(from, to, meshes, rank);
  const Mesh& mesh = meshes[from.mesh];
  const int own = mesh.position(rank);
  Pieces pieces{.group = mesh.group(own, move.axes)};
  const Box held = from.box(mesh, own);
  const Box wanted = to.box(mesh, own);
  for (const int member : pieces.group) {
    const int other = mesh.position(member);
    pieces.sends.push_back({member, intersect(held, to.box(mesh, other))});
    pieces.receives.push_back({member, intersect(from.box(mesh, other), wanted)});
  }
  return pieces;
}

}  // namespace weft
