#include "weft/io/hdf5.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "weft/io/file.hpp"

namespace weft::io::h5 {
namespace {

using Kind = Element::Kind;

constexpr std::size_t kChunkCacheBytes = std::size_t{64} << 20;
constexpr std::size_t kChunkCacheSlots = 10007;
constexpr int kMaxGroupDepth = 16;
constexpr std::size_t kMostObjects = 200'000;

struct Library {
  std::recursive_mutex mutex;

  Library() {
    // Nothing here uses shared file pointers, but Open MPI insists on a component for them. Its
    // others take file locks or a semaphore that a killed job can leave held.
    ::setenv("OMPI_MCA_sharedfp", "individual", 0);
    H5open();
  }
};

template <class Work>
auto naming(const std::string& place, const Work& work) {
  const auto guard = lock();
  try {
    return work();
  } catch (const Failure& failure) {
    throw InputError(place, failure.what());
  }
}

// The element that has the same bits as this type, if there is one.
std::optional<Element> plain_element(hid_t type) {
  const int bytes = static_cast<int>(H5Tget_size(type));
  if (!contains(std::initializer_list<int>{1, 2, 4, 8}, bytes) ||
      H5Tget_precision(type) != std::size_t{8} * bytes) {
    return std::nullopt;
  }
  const bool big_endian = bytes > 1 && H5Tget_order(type) == H5T_ORDER_BE;
  if (H5Tget_class(type) == H5T_INTEGER) {
    const bool is_signed = H5Tget_sign(type) == H5T_SGN_2;
    return Element{is_signed ? Kind::signed_integer : Kind::unsigned_integer, bytes, big_endian};
  }
  const std::size_t bias = H5Tget_ebias(type);
  if (bytes == 2 && bias == 127) return Element{Kind::brain_float, bytes, big_endian};
  if ((bytes == 2 && bias == 15) || (bytes == 4 && bias == 127) || (bytes == 8 && bias == 1023)) {
    return Element{Kind::ieee_float, bytes, big_endian};
  }
  return std::nullopt;
}

Shape shape_of(hid_t dataset) {
  const Handle space(H5Dget_space(dataset));
  if (H5Sget_simple_extent_type(space) == H5S_NULL) return {0};
  std::vector<hsize_t> dims(check(H5Sget_simple_extent_ndims(space)));
  check(H5Sget_simple_extent_dims(space, dims.data(), nullptr));
  return {dims.begin(), dims.end()};
}

// Compressed chunks are worth keeping. Without a cache, HDF5 reads only the wanted part of others.
Handle chunk_access(hid_t dataset, std::size_t element_bytes) {
  const Handle creation(H5Dget_create_plist(dataset));
  Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  if (H5Pget_layout(creation) != H5D_CHUNKED) return access;
  std::vector<hsize_t> chunk(H5S_MAX_RANK);
  chunk.resize(check(H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data())));
  const std::size_t chunk_bytes = element_bytes * volume({chunk.begin(), chunk.end()});
  const bool filtered = H5Pget_nfilters(creation) > 0;
  check(H5Pset_chunk_cache(access, kChunkCacheSlots,
                           filtered ? std::max(kChunkCacheBytes, chunk_bytes) : 0, 0));
  return access;
}

class LibraryArray : public Array {
 public:
  LibraryArray(const Shape& shape, Element element, Handle memory_type, const Reader& reader,
               std::string name, Handle access)
      : Array(shape, element),
        memory_type_(std::move(memory_type)),
        file_(reader.file()),
        name_(std::move(name)),
        access_(std::move(access)) {
    std::size_t bytes = 0;
    check(H5Pget_chunk_cache(access_, nullptr, &bytes, nullptr));
    cache_bytes_ = std::min(static_cast<Index>(bytes), volume(shape) * element.bytes);
    open(reader);
  }

  void read(const Box& box, void* out) const override {
    naming(file_->path() + ":" + name_, [&] {
      if (dataset_ == H5I_INVALID_HID) open(Reader(file_));
      const Handle space(H5Dget_space(dataset_));
      select(space, box);
      check(H5Dread(dataset_, memory_type_, space_of(box.shape()), space, H5P_DEFAULT, out));
    });
  }

  void release() const override {
    dataset_ = Handle();
    file_->release();
  }

  Index cache_bytes() const override { return cache_bytes_; }

 private:
  void open(const Reader& reader) const {
    dataset_ = Handle(H5Dopen2(reader.id(), name_.c_str(), access_));
    file_->release();
  }

  Handle memory_type_;
  std::shared_ptr<const InputFile> file_;
  std::string name_;
  Handle access_;
  Index cache_bytes_ = 0;
  mutable Handle dataset_;
};

// The library reads the part of a virtual dataset that is missing as the fill value.
void check_virtual_sources(hid_t dataset, const std::string& owner) {
  const Handle creation(H5Dget_create_plist(dataset));
  if (H5Pget_layout(creation) != H5D_VIRTUAL || std::getenv("HDF5_VDS_PREFIX") != nullptr) return;
  std::size_t count = 0;
  check(H5Pget_virtual_count(creation, &count));
  const std::filesystem::path folder = std::filesystem::path(owner).parent_path();
  for (std::size_t i = 0; i < count; ++i) {
    const auto text = [&](auto get) {
      std::string value(check(get(creation, i, nullptr, 0)), '\0');
      check(get(creation, i, value.data(), value.size() + 1));
      return value;
    };
    const std::string file = text(H5Pget_virtual_filename);
    const std::string name = text(H5Pget_virtual_dsetname);
    // With a percent sign, the parts that exist give the shape.
    if (contains(file + name, '%')) continue;
    // The places where the library looks, in its order. A dot is the file itself.
    const std::filesystem::path path(file == "." ? std::filesystem::absolute(owner).string()
                                                 : file);
    const std::filesystem::path relative = path.is_absolute() ? path.filename() : path;
    const std::array places{folder / path, folder / relative, relative};
    std::error_code absent;
    const auto* found =
        std::ranges::find_if(places, [&](const auto& at) { return exists(at, absent); });
    if (found != places.end() && Reader(std::make_shared<InputFile>(*found)).has(name)) continue;
    throw Failure(
        fmt::format("it is a virtual dataset, and its part {}:{} is missing", file, name));
  }
}

// The library visits a group once, however many links lead to it.
std::vector<std::string> list_datasets(hid_t group) {
  const auto collect = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    auto& names = *static_cast<std::vector<std::string>*>(list);
    names.emplace_back(name);
    return names.size() > kMostObjects || std::ranges::count(names.back(), '/') > kMaxGroupDepth
               ? 1
               : 0;
  };
  std::vector<std::string> names;
  if (check(H5Lvisit(group, H5_INDEX_NAME, H5_ITER_NATIVE, collect, &names)) > 0) {
    throw Failure(fmt::format("it has more than {} objects, or groups more than {} deep",
                              kMostObjects, kMaxGroupDepth));
  }
  std::erase_if(names, [&](const std::string& name) {
    return check(H5Oexists_by_name(group, name.c_str(), H5P_DEFAULT)) == 0 ||
           H5Iget_type(Handle(H5Oopen(group, name.c_str(), H5P_DEFAULT))) != H5I_DATASET;
  });
  return names;
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock() {
  static Library library;
  std::unique_lock guard(library.mutex);
  // A thread-safe build of the library keeps this setting for each thread.
  thread_local const herr_t quiet = H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  static_cast<void>(quiet);
  return guard;
}

void throw_failure() {
  std::string cause;
  const auto innermost = [](unsigned, const H5E_error2_t* error, void* text) -> herr_t {
    // The search for a filter's plug-in fails first, and says less than its caller.
    auto& found = *static_cast<std::string*>(text);
    if (found.empty() && error->maj_num != H5E_PLUGIN && error->desc != nullptr) {
      found = error->desc;
    }
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, innermost, &cause);
  H5Eclear2(H5E_DEFAULT);
  // The system's reason comes amid a dump of the call's arguments.
  const std::string_view label = "error message = '";
  if (const std::size_t at = cause.find(label); at != std::string::npos) {
    cause.erase(0, at + label.size());
    throw Failure(cause.substr(0, cause.find('\'')));
  }
  if (cause.starts_with("bad ") && cause.find("version number") != std::string::npos) {
    cause += "; unless the file is damaged, a newer HDF5 wrote it: save it with libver='earliest'";
  } else if (cause.find("is not registered") != std::string::npos) {
    cause += "; compress the file with gzip, or put the filter's plug-in in HDF5_PLUGIN_PATH";
  }
  throw Failure("HDF5 reports: " + (cause.empty() ? "unknown error" : cause));
}

Handle::~Handle() {
  if (id_ < 0) return;
  const auto guard = lock();
  H5Idec_ref(id_);
}

Handle file_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_file_locking(access, false, true));
  return access;
}

Handle type_of(DType dtype) {
  if (!is_float(dtype)) return Handle(H5Tcopy(dtype == DType::i32 ? H5T_STD_I32LE : H5T_STD_I64LE));
  Handle type(H5Tcopy(dtype == DType::f64 ? H5T_IEEE_F64LE : H5T_IEEE_F32LE));
  if (dtype == DType::bf16) {
    check(H5Tset_fields(type, 15, 7, 8, 0, 7));
    check(H5Tset_size(type, 2));
  }
  return type;
}

Handle space_of(const Shape& shape) {
  const std::vector<hsize_t> dims(shape.begin(), shape.end());
  return Handle(H5Screate_simple(length(dims), dims.data(), nullptr));
}

void select(hid_t space, const Box& box) {
  if (box.ranges.empty()) return;
  const Shape offset = box.offset();
  const Shape shape = box.shape();
  const std::vector<hsize_t> start(offset.begin(), offset.end());
  const std::vector<hsize_t> count(shape.begin(), shape.end());
  check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
}

bool has_signature(const InputFile& file) {
  // It follows a user block, as in MATLAB's files, at 512 bytes times a power of two.
  for (Index offset = 0; offset < file.size(); offset = std::max<Index>(512, 2 * offset)) {
    if (file.text(offset, 8) == "\x89HDF\r\n\x1a\n") return true;
  }
  return false;
}

Reader::Reader(std::shared_ptr<const InputFile> file) : file_(std::move(file)) {
  if (!has_signature(*file_)) throw InputError(path(), "not an HDF5 file");
  id_ = naming(path(),
               [&] { return Handle(H5Fopen(path().c_str(), H5F_ACC_RDONLY, file_access())); });
}

const std::string& Reader::path() const { return file_->path(); }

bool Reader::has(const std::string& object) const {
  return naming(path(), [&] {
    // Asking for a link fails unless the groups above it exist.
    for (std::size_t end = object.find('/', 1);; end = object.find('/', end + 1)) {
      if (check(H5Lexists(id_, object.substr(0, end).c_str(), H5P_DEFAULT)) == 0) return false;
      if (end == std::string::npos) return true;
    }
  });
}

std::vector<std::string> Reader::datasets(const std::string& group) const {
  if (group != "/" && !has(group)) return {};
  std::vector<std::string> paths = naming(
      path(), [&] { return list_datasets(Handle(H5Gopen2(id_, group.c_str(), H5P_DEFAULT))); });
  std::ranges::sort(paths);
  return paths;
}

std::unique_ptr<Array> Reader::open(const std::string& dataset) const {
  const std::string place = path() + ":" + dataset;
  return naming(place, [&]() -> std::unique_ptr<Array> {
    Handle data(H5Dopen2(id_, dataset.c_str(), H5P_DEFAULT));
    const Shape shape = shape_of(data);
    if (!checked_bytes(shape, 8)) throw InputError(place, "its shape is impossible");
    Handle type(H5Dget_type(data));
    // Booleans are stored as enums.
    const Handle number(H5Tget_class(type) == H5T_ENUM ? H5Tget_super(type) : H5Tcopy(type));
    const H5T_class_t kind = H5Tget_class(number);
    if (kind != H5T_INTEGER && kind != H5T_FLOAT) throw InputError(place, "does not hold numbers");

    std::optional<Element> element = plain_element(number);
    // Contiguous data is read directly, which needs no lock and reads no more than is wanted.
    // An external link leads to another file, where the offset does not apply.
    std::string owner(check(H5Fget_name(data, nullptr, 0)), '\0');
    check(H5Fget_name(data, owner.data(), owner.size() + 1));
    check_virtual_sources(data, owner);
    const bool direct = element && path() == owner && H5Dget_storage_size(data) > 0;
    const haddr_t offset = direct ? H5Dget_offset(data) : HADDR_UNDEF;
    if (std::cmp_less(offset, file_->size())) {
      return dense_array(file_, static_cast<Index>(offset), shape, *element);
    }
    if (!element) {
      const DType wide = kind == H5T_FLOAT ? DType::f64 : DType::i64;
      element = element_of(wide);
      type = type_of(wide);
    }
    Handle access = chunk_access(data, H5Tget_size(number));
    data = Handle();  // a dataset that is still open keeps its old cache
    return std::make_unique<LibraryArray>(shape, *element, std::move(type), *this, dataset,
                                          std::move(access));
  });
}

}  // namespace weft::io::h5
