#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

namespace weft::corpus {

// One input of a deck: a number for each sample, or with `offsets` a sequence of rows.
struct Column {
  DType dtype = DType::i32;
  Shape row;  // the shape of one entry
  std::vector<double> values;
  std::vector<double> offsets;

  void end_sequence() {
    if (offsets.empty()) offsets.push_back(0);
    const Index rows = static_cast<Index>(values.size()) / volume(row);
    offsets.push_back(static_cast<double>(rows));
  }
};

using Corpus = std::map<std::string, Column>;

// These read the files of the `fortunes` package, and put the samples in a fixed random order.
Corpus topics(const std::filesystem::path& fortunes);
Corpus punctuation(const std::filesystem::path& fortunes);

Corpus speech();

}  // namespace weft::corpus
