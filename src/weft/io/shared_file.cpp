#include "weft/io/shared_file.hpp"

#include <fmt/core.h>

#include <exception>
#include <filesystem>
#include <optional>

#include "weft/comm/agreed_error.hpp"
#include "weft/comm/communicator.hpp"
#include "weft/comm/world.hpp"
#include "weft/io/file.hpp"
#include "weft/io/hdf5.hpp"

namespace weft::io {
namespace {

using h5::check;
using h5::Handle;

// The disk is set to work each time that a rank has written this much.
constexpr Index kSyncBytes = Index{32} << 20;

// With ample room for HDF5's own structures.
Index size_bound(const std::vector<DatasetSpec>& datasets) {
  Index bytes = Index{16} << 10;
  for (const DatasetSpec& dataset : datasets) {
    bytes += 1024 + Index{4} * length(dataset.path) +
             volume(dataset.shape) * element_of(dataset.dtype).bytes;
  }
  return bytes;
}

Handle write_access() {
  Handle access = h5::file_access();
  // From the 1.8 format on, HDF5's own structures carry checksums.
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
  // A buffered write would fail in a close, from which the library does not recover.
  check(H5Pset_sieve_buf_size(access, 0));
  return access;
}

// Changes HDF5's own structures, on one rank. If writing them fails under the MPI driver, the
// library hangs, so that driver is used for values alone.
void edit_alone(const PartialFile& partial, bool create, const std::function<void(hid_t)>& edit) {
  const std::string& path = partial.temporary_path();
  const auto guard = h5::lock();
  Handle file(create ? H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, write_access())
                     : H5Fopen(path.c_str(), H5F_ACC_RDWR, write_access()));
  try {
    edit(file);
    check(H5Fflush(file, H5F_SCOPE_LOCAL));
  } catch (...) {
    partial.divert_writes();
    throw;
  }
  check(H5Fclose(file.release()));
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

void write_piece(hid_t file, const DatasetSpec& spec, const Box& piece, const void* data) {
  const auto guard = h5::lock();
  const Handle dataset(H5Dopen2(file, spec.path.c_str(), H5P_DEFAULT));
  const Handle space(H5Dget_space(dataset));
  h5::select(space, piece);
  check(H5Dwrite(dataset, h5::type_of(spec.dtype), h5::space_of(piece.shape()), space, H5P_DEFAULT,
                 data));
}

}  // namespace

struct SharedFile::Parts {
  const comm::World& world;
  const std::string& path;
  const std::vector<DatasetSpec>& datasets;
  std::optional<PartialFile> partial;
  Handle file;
  Dealer dealer{world};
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

  void open(Index most_bytes) {
    on_root([&] {
      partial.emplace(path, true);
      partial->check_room(most_bytes);
      edit_alone(*partial, true, [&](hid_t id) {
        for (const DatasetSpec& dataset : datasets) create_dataset(id, dataset);
      });
      partial->reserve(static_cast<Index>(std::filesystem::file_size(partial->temporary_path())));
    });
    together([&] {
      if (!partial) partial.emplace(path, false);
    });
    together([&] {
      const auto guard = h5::lock();
      const Handle access = write_access();
      if (world.size() > 1) check(H5Pset_fapl_mpio(access, world.handle(), MPI_INFO_NULL));
      file = Handle(H5Fopen(partial->temporary_path().c_str(), H5F_ACC_RDWR, access));
    });
  }

  void close() {
    together([&] {
      const auto guard = h5::lock();
      check(H5Fclose(file.release()));
      partial->sync();
    });
  }
};

Supply supply_of(const TensorShard& shard, Copy to_host) {
  const auto* data = static_cast<const std::byte*>(shard.data);
  const std::size_t size = size_of(shard.dtype);
  return {shard.held, shard.box, shard.replica, shard.replicas,
          [data, size, to_host](const Piece& piece, void* out) {
            to_host(out, data + piece.first * size, piece.box.volume() * size);
          }};
}

void SharedFile::create(const comm::World& world, const std::string& path,
                        const std::vector<DatasetSpec>& datasets,
                        const std::function<void(SharedFile&)>& fill,
                        const Annotation& annotation) {
  Parts parts{world, path, datasets};
  try {
    parts.open(size_bound(datasets) + annotation.text_bytes);
    SharedFile file(parts);
    fill(file);
    parts.close();
    parts.on_root([&] {
      if (annotation.add) edit_alone(*parts.partial, false, annotation.add);
      parts.partial->sync();
      parts.partial->publish();
    });
  } catch (const std::exception& error) {
    if (parts.partial) parts.partial->divert_writes();
    if (world.size() > 1 && dynamic_cast<const comm::Agreed*>(&error) == nullptr) {
      parts.file.release();  // closing is collective, and the other ranks will not come
      throw;
    }
    parts.file = Handle();
    parts.partial.reset();
    world.barrier();
    throw;
  }
}

std::vector<std::uint64_t> SharedFile::write(const std::vector<Supply>& supplies) {
  const std::vector<DatasetSpec>& datasets = parts_.datasets;
  require(supplies.size() == datasets.size(), "each dataset has a supply");
  std::vector<double> scattered(datasets.size(), 0);
  for (int i = 0; i < length(datasets); ++i) {
    const Box& box = supplies[i].box;
    if (supplies[i].held && run_length(box, datasets[i].shape) < box.volume()) scattered[i] = 1;
  }
  parts_.world.all_reduce(scattered, Combiner::max);

  // A rank that has failed goes on sending, since the others wait for it.
  std::exception_ptr failure;
  const auto attempt = [&](const std::function<void()>& work) {
    try {
      if (!failure) work();
    } catch (...) {
      failure = std::current_exception();
    }
  };
  std::vector<std::uint64_t> sums(datasets.size(), 0);
  for (int i = 0; i < length(datasets); ++i) {
    const DatasetSpec& spec = datasets[i];
    const int element_bytes = element_of(spec.dtype).bytes;
    Supply supply = supplies[i];
    supply.fetch = [&](const Piece& piece, void* out) {
      attempt([&] { supplies[i].fetch(piece, out); });
    };
    const auto take = [&](const Box& piece, const void* data) {
      sums[i] += checksum(piece, spec.shape, element_bytes, data);
      attempt([&] { write_piece(parts_.file, spec, piece, data); });
      parts_.unsynced += piece.volume() * element_bytes;
      if (parts_.unsynced < kSyncBytes) return;
      parts_.partial->start_sync();
      parts_.unsynced = 0;
    };
    if (scattered[i] > 0) {
      parts_.dealer.deal_across_ranks(supply, length(spec.shape), element_bytes, i, take);
    } else {
      parts_.dealer.deal_locally(supply, element_bytes, i, take);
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
  comm::check(
      MPI_Allreduce(MPI_IN_PLACE, sums.data(), length(sums), MPI_UINT64_T, MPI_SUM, world.handle()),
      "MPI_Allreduce");
}

}  // namespace weft::io
