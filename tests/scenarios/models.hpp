#pragma once

#include <string>
#include <vector>

// The decks and layouts that the scenarios share.

namespace weft::test {

// The bytes of a file, given its path in the repository.
std::string source_file(const std::string& path);
// A small model of tests/fixtures, such as "gpt". They train under plain SGD,
// which unlike Adam does not hide a gradient's scale, and in f64.
std::string model(const std::string& name);

struct Input {
  std::string name;
  std::string sample_shape;  // as in "3, 4"; empty for one number
  int classes = 0;           // above 0 for integers
};

// A deck of these layers, which trains in the same way if one of them is called `loss`.
std::string make_deck(int batch, const std::vector<Input>& inputs, const std::string& layers);
// Layers `l.0` to `l.6` in a row, and a value `stem` that skips them all.
std::string chain_deck();

// Entries of `shard` for the gpt model: Megatron's splits on the axis mp,
inline const std::string kTensorPins =
    "wte.weight: [mp], h.*.attn.*.weight: [mp], h.*.attn.out.weight: [_, mp], "
    "h.*.up.weight: [mp], h.*.down.weight: [_, mp]";
// and with them the splits of the sequence between the products, for a mesh that also has dp.
inline const std::string kSequencePins =
    kTensorPins + ", h.*.ln*: [dp, mp], h.*.mid: [dp, mp], h.*.out: [dp, mp]";

// A `parallel` section with the batch split on the axis dp of this mesh.
std::string on_mesh(const std::string& axes, const std::string& pins = "",
                    const std::string& more = "");

struct ExampleLayout {
  std::string deck;  // such as "gpt", for inputs/gpt.yaml
  std::string path;
};

// The files of inputs/layouts, each named <deck>_<one word>.yaml.
std::vector<ExampleLayout> example_layouts();

}  // namespace weft::test
