#include <array>
#include <cstring>

#include "fuzz/targets.hpp"
#include "weft/io/format.hpp"

// Random bytes would only fail the checksums of HDF5's own structures. So the input is a recipe:
// the metadata of a sound file, and then edits of its attributes, texts and links.
namespace weft::fuzz {
namespace {

using io::h5::check;
using io::h5::Handle;

class Recipe {
 public:
  explicit Recipe(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  unsigned below(unsigned limit) {
    return done() ? 0 : static_cast<unsigned char>(take(1)[0]) % limit;
  }

  template <class Items>
  auto among(const Items& items) {
    return items[below(items.size())];
  }

  Index number() {
    Index value = 0;
    const std::string_view bytes = take(below(9));
    std::ranges::copy(bytes, reinterpret_cast<char*>(&value));
    return value;
  }

  // Of the kind that Weft writes, with no line break or null.
  std::string word() {
    std::string text(take(below(12)));
    std::erase_if(text, [](char c) { return c == '\n' || c == '\0'; });
    return text;
  }

  Shape shape() {
    constexpr std::array<Index, 6> kExtents{1, 0, 2, 3, Index{1} << 31, Index{1} << 62};
    Shape extents(below(4));
    for (Index& extent : extents) extent = among(kExtents);
    return extents;
  }

  Handle type() {
    Handle made(
        H5Tcopy(among(std::array{H5T_STD_I64LE, H5T_STD_U64BE, H5T_STD_I8LE, H5T_IEEE_F32LE,
                                 H5T_IEEE_F64BE, H5T_NATIVE_LDOUBLE, H5T_STD_B8LE, H5T_C_S1})));
    if (H5Tget_class(made) == H5T_STRING) {
      check(H5Tset_size(made, among(std::array<std::size_t, 4>{1, 9, H5T_VARIABLE, 1U << 30U})));
    }
    return made;
  }

 private:
  std::string_view rest_;
};

io::Contents sound_contents(Recipe& recipe) {
  io::Contents contents;
  io::Metadata& m = contents.metadata;
  m.step = recipe.number();
  m.position = {recipe.number(), recipe.number()};
  m.schedule_length = recipe.number();
  m.deck = recipe.word();
  m.identity = {recipe.word(), recipe.word()};
  if (recipe.below(2) == 1) m.best = {recipe.word(), 0.5, recipe.number()};
  if (recipe.below(2) == 1) {
    m.kind = io::Metadata::Kind::model;
    m.outputs = {recipe.word()};
  }
  contents.tensors = {{"w", io::Section::params, DType::f32, {2, 3}}};
  return contents;
}

Handle add_dataset(hid_t file, const char* path, hid_t type, const Shape& shape) {
  const Handle links(H5Pcreate(H5P_LINK_CREATE));
  check(H5Pset_create_intermediate_group(links, 1));
  // Chunks that are never written take no space, whatever the shape.
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  const std::vector<hsize_t> chunk(shape.size(), 1);
  if (!shape.empty()) check(H5Pset_chunk(creation, length(chunk), chunk.data()));
  return Handle(
      H5Dcreate2(file, path, type, io::h5::space_of(shape), links, creation, H5P_DEFAULT));
}

void edit_attribute(hid_t file, Recipe& recipe) {
  constexpr std::array kNames{"format_version",  "step",     "epoch",      "sample",
                              "schedule_length", "checksum", "best_value", "best_step"};
  const Handle object(H5Oopen(file, recipe.below(4) == 0 ? "/params/w" : "/", H5P_DEFAULT));
  const char* name = recipe.among(kNames);
  H5Adelete(object, name);
  if (recipe.below(4) == 0) return;
  const Handle type = recipe.type();
  if (H5Tget_size(type) > 16) return;
  Shape shape = recipe.shape();
  for (Index& extent : shape) extent %= 4;
  const Handle attribute(
      H5Acreate2(object, name, type, io::h5::space_of(shape), H5P_DEFAULT, H5P_DEFAULT));
  const Shape values(27, recipe.number());
  H5Awrite(attribute, H5T_NATIVE_INT64, values.data());
}

void edit_link(hid_t file, Recipe& recipe) {
  constexpr std::array kPaths{"/deck",   "/identity", "/best_metric", "/inputs",    "/outputs",
                              "/params", "/params/w", "/params/a/b",  "/buffers/w", "/optimizer",
                              "/"};
  const char* path = recipe.among(kPaths);
  H5Ldelete(file, path, H5P_DEFAULT);
  const unsigned kind = recipe.below(5);
  if (kind == 1) H5Lcreate_soft(recipe.among(kPaths), file, path, H5P_DEFAULT, H5P_DEFAULT);
  if (kind == 2) H5Lcreate_hard(file, recipe.among(kPaths), file, path, H5P_DEFAULT, H5P_DEFAULT);
  if (kind == 3) const Handle group(H5Gcreate2(file, path, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  if (kind != 4) return;
  const Handle type = recipe.type();
  const Handle dataset = add_dataset(file, path, type, recipe.shape());
  const Handle sum(H5Acreate2(dataset, "checksum", H5T_STD_U64LE, io::h5::space_of({}), H5P_DEFAULT,
                              H5P_DEFAULT));
}

}  // namespace

void checkpoint(std::string_view bytes) {
  const auto guard = io::h5::lock();
  const std::string path = scratch_file("");
  Recipe recipe(bytes);
  const io::Contents written = sound_contents(recipe);
  {
    const Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
    add_dataset(file, "/params/w", H5T_IEEE_F32LE, written.tensors[0].shape);
    io::store_contents(file, written);
    for (int edits = 0; edits < 8 && !recipe.done(); ++edits) {
      try {
        recipe.below(2) == 0 ? edit_attribute(file, recipe) : edit_link(file, recipe);
      } catch (const io::h5::Failure&) {
        continue;  // the library would not make such a file
      }
    }
  }
  const io::StoredFile stored(path);
  const io::Metadata& read = stored.contents().metadata;
  require(read == written.metadata, "metadata that passes its checksum is what was written");
  require(
      std::min({read.step, read.position.epoch, read.position.sample, read.schedule_length}) >= 0,
      "no count is negative");
}

}  // namespace weft::fuzz
