// Two tasks on real text: the file that a fortune comes from, and its capitals and punctuation.

#include <algorithm>
#include <cctype>
#include <fstream>
#include <set>
#include <utility>

#include "corpus.hpp"
#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/io/permutation.hpp"

namespace weft::corpus {
namespace {

constexpr std::uint64_t kWordIds = 16384;
constexpr std::uint64_t kAffixIds = 2048;

struct Word {
  std::string text;  // in lower case
  bool capital = false;
  std::string marks;  // what follows it, without spaces
};

struct Fortune {
  int file = 0;
  std::vector<Word> words;
};

std::vector<Word> words_of(const std::string& text) {
  std::vector<Word> words;
  bool within = false;
  for (const unsigned char c : text) {
    const bool letter = std::isalnum(c) != 0 || (within && c == '\'');
    if (letter && !within) words.push_back({.capital = std::isupper(c) != 0});
    within = letter;
    if (letter) {
      words.back().text += static_cast<char>(std::tolower(c));
    } else if (!words.empty() && std::ispunct(c) != 0) {
      words.back().marks += static_cast<char>(c);
    }
  }
  return words;
}

// A text that comes again is left out, so that none is in both the training and the test set.
std::vector<Fortune> read_fortunes(const std::filesystem::path& folder,
                                   const std::vector<std::string>& files) {
  std::vector<Fortune> all;
  std::set<std::string> seen;
  for (int f = 0; f < length(files); ++f) {
    std::ifstream file(folder / files[f]);
    if (!file)
      throw InputError((folder / files[f]).string(),
                       "cannot be read; it is in the package 'fortunes'");
    std::string text;
    for (std::string line; std::getline(file, line);) {
      if (line != "%") {
        text += line + "\n";
        continue;
      }
      std::vector<Word> words = words_of(std::exchange(text, ""));
      if (!words.empty() &&
          seen.insert(join(words, [](const Word& word) { return word.text; })).second)
        all.push_back({f, std::move(words)});
    }
  }
  std::vector<Fortune> shuffled(all.size());
  for (int i = 0; i < length(all); ++i)
    shuffled[i] = std::move(all[io::permute(i, length(all), 0, 0)]);
  return shuffled;
}

double id_of(std::string_view text, std::uint64_t count) {
  return static_cast<double>(stable_hash(text) % count);
}

// 1 for a capital, plus 2 before a pause or 4 at the end of a sentence.
double tag_of(const Word& word) {
  const auto has = [&](const char* marks) {
    return word.marks.find_first_of(marks) != std::string::npos;
  };
  const int pause = has(",;:") ? 2 : 0;
  return (word.capital ? 1 : 0) + (has(".!?") ? 4 : pause);
}

}  // namespace

Corpus topics(const std::filesystem::path& fortunes) {
  Corpus corpus;
  Column& words = corpus["words"];
  for (const Fortune& fortune : read_fortunes(fortunes, {"computers", "definitions", "men-women",
                                                         "politics", "science", "songs-poems"})) {
    for (const Word& word : fortune.words) {
      words.values.push_back(id_of(word.text, kWordIds));
      if (!word.marks.empty()) words.values.push_back(id_of(word.marks, kWordIds));
    }
    words.end_sequence();
    corpus["file"].values.push_back(fortune.file);
  }
  return corpus;
}

Corpus punctuation(const std::filesystem::path& fortunes) {
  Corpus corpus;
  for (const auto& [file, words] :
       read_fortunes(fortunes, {"art", "computers", "cookie", "literature", "people", "politics",
                                "science", "wisdom", "work"})) {
    for (int i = 0; i < length(words); ++i) {
      const std::string_view text = words[i].text;
      const auto add = [&](const char* name, double value) {
        corpus[name].values.push_back(value);
      };
      add("word", id_of(text, kWordIds));
      add("before", id_of(i > 0 ? words[i - 1].text : "", kWordIds));
      add("after", id_of(i + 1 < length(words) ? words[i + 1].text : "", kWordIds));
      add("prefix", id_of(text.substr(0, 3), kAffixIds));
      add("suffix",
          id_of(text.substr(text.size() - std::min<std::size_t>(text.size(), 3)), kAffixIds));
      add("letters", std::min(length(text), 15));
      add("remaining", std::min(length(words) - 1 - i, 15));
      add("file", file);
      add("tags", tag_of(words[i]));
    }
    for (auto& [name, column] : corpus) column.end_sequence();
  }
  return corpus;
}

}  // namespace weft::corpus
