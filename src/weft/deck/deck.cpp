#include "weft/deck/deck.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <set>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/form.hpp"
#include "weft/deck/model.hpp"
#include "weft/deck/sections.hpp"
#include "weft/ir/op.hpp"
#include "weft/nn/regions.hpp"

namespace weft {
namespace {

using deck::Tree;

// Puts the sections of a deck file in place of those in `root`.
void merge_sections(Tree& root, const std::string& text, const deck::Source& source) {
  const Tree file = deck::parse_yaml(text, std::make_shared<const deck::Source>(source));
  if (file.is_null()) deck::fail(file.at, "the deck is empty");
  if (!root.at.source) root.at = file.at;
  for (const Tree& section : deck::map_entries(file, "a deck")) root.set(section.key, section);
}

void merge_files(Tree& root, const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    merge_sections(root, deck::read_text(file, "deck"),
                   {file, std::filesystem::path(file).parent_path().string()});
  }
}

const nn::Fields& section_fields() {
  using nn::field::nested;
  static const nn::Fields fields{nested("vars"),     nested("inputs"), nested("blocks"),
                                 nested("model"),    nested("data"),   nested("train"),
                                 nested("parallel"), nested("output")};
  return fields;
}

void check_sections(Tree& root) {
  const nn::Fields& fields = section_fields();
  // A section whose lines are all commented out is as good as absent.
  std::erase_if(root.items, [&](const Tree& section) {
    return section.is_null() && std::any_of(fields.begin(), fields.end(), [&](const nn::Field& f) {
             return f.key == section.key;
           });
  });
  deck::check_keys(root, fields, "the deck");
  if (root.find("model") == nullptr) deck::fail(root.at, "the deck has no 'model' section");
}

// Nothing else would notice `vars.widht=64`.
void check_new_variables(const Tree& root) {
  const Tree* vars = root.find("vars");
  if (vars == nullptr) return;
  std::set<std::string> used;
  deck::collect_variables(root, used);
  for (const Tree& entry : vars->items) {
    if (!entry.key_at.source->is_override || used.contains(entry.key)) continue;
    deck::fail(entry.key_at, fmt::format("the deck uses no variable '{}'{}", entry.key,
                                         suggestion(entry.key, {used.begin(), used.end()})));
  }
}

// Writes in the paths that depend on where the deck was read from.
std::string resolved_yaml(Tree root, const Deck& deck) {
  const auto put = [](Tree& value, const std::string& path) {
    value.text = deck::escape_variables(path);
  };
  for (const deck::PathValue& path : deck::input_paths(root, deck)) put(*path.value, path.absolute);
  if (root.find("output") == nullptr) root.set("output", Tree::of(Tree::Kind::map));
  put(root.find("output")->set("dir", Tree::scalar("")), deck.output.dir);
  return deck::write_yaml(root);
}

// The shortest buckets are the ones that a window or a slice may not fit.
void check_buckets(const Deck& deck, const Graph& longest, const OpTable& ops) {
  Shape shortest;
  for (const RaggedDim& dim : deck.data.ragged) shortest.push_back(dim.buckets.front());
  if (std::ranges::all_of(deck.data.ragged, [](auto& dim) { return dim.buckets.size() == 1; }))
    return;
  const auto ragged_dim = [](const Graph& graph, ValueId value) {
    return graph.ragged.contains(value) ? graph.ragged.at(value).dim : kNone;
  };
  try {
    const Graph graph = build_model(deck, {deck.data.batch, shortest}, deck.train.present, ops);
    for (std::size_t i = 0; i < graph.names.size(); ++i) {
      const auto& [name, value] = graph.names[i];
      const ValueId twin = longest.names.at(i).value;
      if (ragged_dim(graph, value) != ragged_dim(longest, twin) ||
          (is_state(graph.producer(value)) && graph.type(value) != longest.type(twin))) {
        throw InputError(fmt::format("'{}' would have another form", name));
      }
    }
  } catch (const InputError& error) {
    throw InputError(deck.data.where,
                     fmt::format("the model does not fit the shortest of data.buckets, {}: {}",
                                 to_string(shortest), error.what()));
  }
}

Deck interpret(Tree merged, const std::string& name, const std::vector<std::string>& overrides,
               const OpTable& ops) {
  for (const std::string& assignment : overrides) deck::apply_override(merged, assignment);
  check_sections(merged);
  Deck result;
  result.model = std::make_shared<const ModelSpec>(ModelSpec{std::move(merged)});
  const Tree& root = result.model->root;
  const deck::Scope scope(root.find("vars"));
  check_new_variables(root);
  result.inputs = deck::read_inputs(root.find("inputs"), scope);
  result.data = deck::read_data(root.find("data"), scope, result.inputs);
  result.train = deck::read_train(root.find("train"), scope);
  result.parallel = deck::read_parallel(root.find("parallel"), scope);

  const deck::Model model = deck::assemble(result, result.data.batch, result.train.present, ops);
  for (const nn::IndexUse& use : model.index_uses) {
    try {
      nn::add_index_limits(model.graph, use, result.inputs);
    } catch (const InputError& error) {
      const Layer& layer = model.graph.layers[use.layer];
      throw InputError(layer.where,
                       fmt::format("layer '{}' ({}): {}", layer.name, layer.op, error.what()));
    }
  }
  nn::check_regions(model.graph);
  check_buckets(result, model.graph, ops);
  if (result.train.present) deck::check_train(*root.find("train"), result, model.graph);
  result.output = deck::read_output(root.find("output"), scope, result, model.graph);
  if (result.output.dir.empty()) {
    result.output.dir = "runs/" + std::filesystem::path(name).stem().string();
  }
  result.yaml = resolved_yaml(root, result);
  // Checkpoints hold this text, and it has to be read again.
  if (result.yaml.size() > deck::kMaxDeckBytes) {
    throw InputError(name,
                     "with its aliases and overrides written out, a deck may be at most 1 MiB");
  }
  return result;
}

}  // namespace

Deck read_deck(const std::vector<std::string>& files, const std::vector<std::string>& overrides,
               const OpTable& ops) {
  if (files.empty()) throw InputError("no deck was given");
  Tree root = Tree::of(Tree::Kind::map);
  merge_files(root, files);
  return interpret(std::move(root), files[0], overrides, ops);
}

Deck parse_deck(const std::string& yaml, const std::string& name,
                const std::vector<std::string>& overrides, const OpTable& ops,
                const std::vector<std::string>& later_files) {
  Tree root = Tree::of(Tree::Kind::map);
  merge_sections(root, yaml, {name, ""});
  merge_files(root, later_files);
  return interpret(std::move(root), name, overrides, ops);
}

ParallelSettings parse_parallel(const std::string& yaml, const std::string& name) {
  Tree root = Tree::of(Tree::Kind::map);
  merge_sections(root, yaml, {name, ""});
  return deck::read_parallel(root.find("parallel"), deck::Scope(nullptr));
}

Graph build_model(const Deck& deck, const Extents& extents, bool training, const OpTable& ops) {
  return deck::assemble(deck, extents, training, ops).graph;
}

std::vector<std::string> model_identity(const Deck& deck, const OpTable& ops) {
  return deck::assemble(deck, deck.data.batch, false, ops).identity;
}

std::vector<deck::PathValue> deck::input_paths(Tree& root, const Deck& deck) {
  std::vector<PathValue> paths;
  for (const auto& [split, sources] :
       {std::pair{"train", &deck.data.train}, {"test", &deck.data.test}}) {
    for (const SourceSpec& source : *sources) {
      if (source.kind != SourceSpec::Kind::file) continue;
      Tree* file = root.find("data")->find(split)->find(source.input)->find("file");
      paths.push_back({file, source.file});
    }
  }
  if (!deck.train.init.file.empty()) {
    Tree* init = root.find("train")->find("init");
    paths.push_back({init->is_map() ? init->find("file") : init, deck.train.init.file});
  }
  return paths;
}

// `model` is not required, since a file may hold only sections to put in place of another's.
deck::Form deck::deck_form() {
  return form::record(section_fields(), {{"vars", form::map_of(form::word())},
                                         {"inputs", inputs_form()},
                                         {"blocks", blocks_form()},
                                         {"model", Form::Kind::layers},
                                         {"data", data_form()},
                                         {"train", train_form()},
                                         {"parallel", parallel_form()},
                                         {"output", output_form()}});
}

}  // namespace weft
