#include "weft/io/shared_file.hpp"

#include <fmt/core.h>

#include <exception>
#include <optional>

#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/io/file.hpp"
#include "weft/io/hdf5.hpp"

namespace weft::io {
namespace {

using h5::check;
using h5::Handle;

// A replica is not given less than this to write.
constexpr Index kLeastShareBytes = Index{64} << 10;
// Bounds on the space that HDF5's own structures take.
constexpr Index kFileOverhead = Index{16} << 10;
constexpr Index kDatasetOverhead = 1024;
// The disk is set to work each time that a rank has written this much.
constexpr Index kSyncBytes = Index{32} << 20;

Index file_bytes(const std::vector<DatasetSpec>& datasets) {
  Index bytes = kFileOverhead;
  for (const DatasetSpec& dataset : datasets) {
    bytes += kDatasetOverhead + Index{4} * length(dataset.path) +
             volume(dataset.shape) * element_of(dataset.dtype).bytes;
  }
  return bytes;
}

Handle create_file(const comm::World& world, const std::string& path) {
  const Handle access = h5::file_access();
  // From the 1.8 format on, HDF5's own structures carry checksums.
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
  // A buffered write would fail in a close, from which the library does not recover.
  check(H5Pset_sieve_buf_size(access, 0));
  if (world.size() > 1) check(H5Pset_fapl_mpio(access, world.handle(), MPI_INFO_NULL));
  return Handle(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access));
}

void create_dataset(hid_t file, const DatasetSpec& spec) {
  const Handle links(H5Pcreate(H5P_LINK_CREATE));
  check(H5Pset_create_intermediate_group(links, 1));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  check(H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY));
  check(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER));
  check(H5Pset_obj_track_times(creation, false));
  const Handle dataset(H5Dcreate2(file, spec.path.c_str(), h5::type_of(spec.dtype),
                                  h5::space_of(spec.shape), links, creation, H5P_DEFAULT));
}

// Without a piece, the rank only takes part in the collective call.
void write_piece(hid_t dataset, DType dtype, const Piece* piece, const void* data,
                 bool collective) {
  const auto guard = h5::lock();
  const Handle transfer(H5Pcreate(H5P_DATASET_XFER));
  if (collective) check(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE));
  const Handle space(H5Dget_space(dataset));
  const Handle memory = h5::space_of({piece != nullptr ? piece->box.volume() : 1});
  if (piece != nullptr) {
    h5::select(space, piece->box);
  } else {
    check(H5Sselect_none(space));
    check(H5Sselect_none(memory));
  }
  check(H5Dwrite(dataset, h5::type_of(dtype), memory, space, transfer, data));
}

}  // namespace

struct SharedFile::Parts {
  const comm::World& world;
  const std::string& path;
  const std::vector<DatasetSpec>& datasets;
  std::optional<PartialFile> partial;
  Handle file;
  std::vector<std::byte> staging = std::vector<std::byte>(kPieceBytes);
  Index unsynced = 0;

  void together(const std::function<void()>& work) const {
    world.together([&] {
      try {
        work();
      } catch (const h5::Failure& failure) {
        throw Error(fmt::format("cannot write {}: {}", path, failure.what()));
      }
    });
  }

  void on_root(const std::function<void()>& work) const {
    together([&] {
      if (world.is_root()) work();
    });
  }

  // HDF5 survives a failed write of data, but not one of its own structures. So the space is
  // claimed before the library needs it: a little for an empty file, and as creating the file
  // gives that back, all of it afterwards.
  void open(Index bytes) {
    on_root([&] {
      partial.emplace(path, true);
      partial->reserve(kFileOverhead);
    });
    together([&] {
      if (!partial) partial.emplace(path, false);
    });
    together([&] {
      const auto guard = h5::lock();
      file = create_file(world, partial->temporary_path());
    });
    on_root([&] { partial->reserve(bytes); });
  }

  void close() {
    const auto guard = h5::lock();
    check(H5Fclose(file.release()));
  }
};

Share share_of(int dataset, const TensorShard& shard, Copy to_host) {
  if (!shard.held || shard.box.empty()) return {.dataset = dataset};
  const Index element_bytes = element_of(shard.dtype).bytes;
  const Index count = shard.box.volume();
  const Index writers =
      std::clamp<Index>(count * element_bytes / kLeastShareBytes, 1, shard.replicas);
  // Replicas take turns at the small tensors.
  const Index turn = (shard.replica + dataset) % shard.replicas;
  return {dataset, shard.box, turn < writers ? even_part({0, count}, writers, turn) : Range{},
          [&shard, to_host, element_bytes](const Piece& piece, void* out) {
            to_host(out, static_cast<const std::byte*>(shard.data) + piece.first * element_bytes,
                    piece.box.volume() * element_bytes);
          }};
}

void SharedFile::create(const comm::World& world, const std::string& path,
                        const std::vector<DatasetSpec>& datasets, Index extra_bytes,
                        const std::function<void(SharedFile&)>& body) {
  Parts parts{world, path, datasets};
  try {
    parts.open(file_bytes(datasets) + extra_bytes);
    SharedFile file(parts);
    file.edit([&](hid_t id) {
      for (const DatasetSpec& dataset : datasets) create_dataset(id, dataset);
    });
    body(file);
    parts.together([&] {
      parts.close();
      parts.partial->sync();
    });
    parts.on_root([&] { parts.partial->publish(); });
  } catch (const comm::Agreed&) {
    parts.file = Handle();
    parts.partial.reset();
    world.barrier();
    throw;
  } catch (...) {
    // Closing is collective, and the other ranks will not come.
    if (world.size() > 1) parts.file.release();
    throw;
  }
}

void SharedFile::edit(const std::function<void(std::int64_t)>& calls) {
  parts_.together([&] {
    const auto guard = h5::lock();
    calls(parts_.file);
  });
  parts_.together([&] {
    const auto guard = h5::lock();
    check(H5Fflush(parts_.file, H5F_SCOPE_LOCAL));
  });
}

std::vector<std::uint64_t> SharedFile::write(const std::vector<Share>& shares) {
  // Where any rank's box is scattered over the file, MPI merges the ranks' writes into long ones.
  // For each share: whether that is so, and the most pieces that a rank has.
  std::vector<std::vector<Piece>> pieces;
  std::vector<double> plan;
  for (const Share& share : shares) {
    const DatasetSpec& spec = parts_.datasets[share.dataset];
    pieces.push_back(
        cut_into_pieces(share.box, share.elements, kPieceBytes / element_of(spec.dtype).bytes));
    const bool scattered = parts_.world.size() > 1 && !pieces.back().empty() &&
                           run_length(share.box, spec.shape) < share.box.volume();
    plan.insert(plan.end(), {scattered ? 1.0 : 0.0, static_cast<double>(pieces.back().size())});
  }
  parts_.world.all_reduce(plan, Combiner::max);

  // A rank that has failed still makes its collective calls.
  std::exception_ptr failure;
  const auto attempt = [&](const std::function<void()>& work) {
    try {
      work();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  std::vector<std::uint64_t> sums(shares.size(), 0);
  std::byte* const staging = parts_.staging.data();
  for (std::size_t s = 0; s < shares.size(); ++s) {
    const DatasetSpec& spec = parts_.datasets[shares[s].dataset];
    const int element_bytes = element_of(spec.dtype).bytes;
    const bool collective = plan[2 * s] > 0;
    const auto rounds = collective ? static_cast<std::size_t>(plan[2 * s + 1]) : pieces[s].size();
    Handle dataset;
    attempt([&] {
      const auto guard = h5::lock();
      dataset = Handle(H5Dopen2(parts_.file, spec.path.c_str(), H5P_DEFAULT));
    });
    for (std::size_t round = 0; round < rounds; ++round) {
      const Piece* piece = !failure && round < pieces[s].size() ? &pieces[s][round] : nullptr;
      if (piece != nullptr) {
        attempt([&] { shares[s].fetch(*piece, staging); });
        sums[s] += checksum(piece->box, spec.shape, element_bytes, staging);
        parts_.unsynced += piece->box.volume() * element_bytes;
      }
      if (piece != nullptr || collective) {
        attempt([&] { write_piece(dataset, spec.dtype, piece, staging, collective); });
      }
      if (parts_.unsynced >= kSyncBytes) {
        parts_.partial->start_sync();
        parts_.unsynced = 0;
      }
    }
  }
  parts_.together([&] {
    if (failure) std::rethrow_exception(failure);
  });
  sum_checksums(parts_.world, sums);
  return sums;
}

void sum_checksums(const comm::World& world, std::vector<std::uint64_t>& sums) {
  if (sums.empty()) return;
  const int status =
      MPI_Allreduce(MPI_IN_PLACE, sums.data(), length(sums), MPI_UINT64_T, MPI_SUM, world.handle());
  if (status != MPI_SUCCESS) throw Error("MPI failed to add up the checksums");
}

}  // namespace weft::io
