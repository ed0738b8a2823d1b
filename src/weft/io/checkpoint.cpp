#include "weft/io/checkpoint.hpp"

#include <fmt/core.h>

#include <array>

#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/io/format.hpp"
#include "weft/io/shard_reader.hpp"
#include "weft/io/shared_file.hpp"

namespace weft::io {
namespace {

struct AgreedDamage : comm::AgreedInputError, Damaged {
  using AgreedInputError::AgreedInputError;
};

// World::together, which also agrees on whether the error is damage.
void reading(const comm::World& world, const std::function<void()>& work) {
  std::array<double, 1> damaged{0};
  try {
    world.together([&] {
      try {
        work();
      } catch (const Damaged&) {
        damaged[0] = 1;
        throw;
      }
    });
  } catch (const comm::AgreedInputError& error) {
    world.all_reduce(damaged, Combiner::max);
    if (damaged[0] > 0) throw AgreedDamage(error.what());
    throw;
  }
}

// `accept` sees the checksums of what was written, before the file gets its name.
void write_file(const comm::World& world, const std::string& path, Contents contents,
                const std::vector<Supply>& supplies,
                const std::function<void(const Contents&)>& accept = {}) {
  std::vector<DatasetSpec> datasets;
  datasets.reserve(contents.tensors.size());
  for (const StoredTensor& tensor : contents.tensors) {
    datasets.push_back({path_of(tensor.section, tensor.name), tensor.dtype, tensor.shape});
  }
  const auto fill = [&](SharedFile& file) {
    const std::vector<std::uint64_t> sums = file.write(supplies);
    for (std::size_t i = 0; i < sums.size(); ++i) contents.tensors[i].checksum = sums[i];
    if (accept) accept(contents);
  };
  SharedFile::create(world, path, datasets, fill, {text_bytes(contents.metadata), [&](hid_t id) {
                                                     store_contents(id, contents);
                                                   }});
}

}  // namespace

void write_checkpoint(const comm::World& world, const std::string& path, const Metadata& metadata,
                      const std::vector<TensorShard>& tensors, Copy to_host) {
  Contents contents{metadata};
  std::vector<Supply> supplies;
  for (const TensorShard& shard : tensors) {
    contents.tensors.push_back({shard.name, shard.section, shard.dtype, shard.global_shape});
    supplies.push_back(supply_of(shard, to_host));
  }
  write_file(world, path, std::move(contents), supplies);
}

Contents read_contents(const comm::World& world, const std::string& path) {
  Contents contents;
  reading(world, [&] { contents = StoredFile(path).contents(); });
  return contents;
}

void read_checkpoint(const comm::World& world, const std::string& path,
                     const std::vector<TensorShard>& tensors, Copy to_device) {
  std::optional<StoredFile> file;
  std::vector<StoredTensor> stored;
  std::vector<std::uint64_t> sums;
  reading(world, [&] {
    file.emplace(path);
    for (const TensorShard& shard : tensors) {
      stored.push_back(file->find(shard.section, shard.name));
      if (stored.back().shape == shard.global_shape) continue;
      throw InputError(fmt::format("'{}' has shape {} in {}, but {} in the model", shard.name,
                                   to_string(stored.back().shape), path,
                                   to_string(shard.global_shape)));
    }
    ShardReader reader;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      sums.push_back(tensors[i].held ? reader.fill(*file->open(stored[i]), tensors[i], to_device)
                                     : 0);
    }
  });
  sum_checksums(world, sums);
  reading(world, [&] {
    for (std::size_t i = 0; i < stored.size(); ++i) file->verify(stored[i], sums[i]);
  });
}

std::vector<std::string> damaged_tensors(const comm::World& world, const std::string& path) {
  std::vector<StoredTensor> tensors;
  std::vector<std::uint64_t> sums;
  reading(world, [&] {
    const StoredFile file(path);
    tensors = file.contents().tensors;
    ShardReader reader;
    for (const StoredTensor& tensor : tensors) {
      const Range part = even_part({0, volume(tensor.shape)}, world.size(), world.rank());
      sums.push_back(reader.scan(*file.open(tensor), part));
    }
  });
  sum_checksums(world, sums);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (sums[i] != tensors[i].checksum) names.push_back(tensors[i].name);
  }
  return names;
}

void copy_checkpoint(const comm::World& world, const std::string& from, const std::string& path,
                     const Metadata& metadata, const std::vector<StoredTensor>& tensors) {
  std::optional<StoredFile> source;
  Contents contents{metadata};
  std::vector<Supply> supplies;
  reading(world, [&] {
    source.emplace(from);
    for (const StoredTensor& wanted : tensors) {
      const StoredTensor& tensor = source->find(wanted.section, wanted.name);
      const std::shared_ptr<const Array> array = source->open(tensor);
      contents.tensors.push_back(tensor);
      supplies.push_back({true, Box::whole(tensor.shape), world.rank(), world.size(),
                          [array](const Piece& piece, void* out) { array->read(piece.box, out); }});
    }
  });
  write_file(world, path, std::move(contents), supplies, [&](const Contents& written) {
    reading(world, [&] {
      for (const StoredTensor& tensor : written.tensors) source->verify(tensor, tensor.checksum);
    });
  });
}

}  // namespace weft::io
