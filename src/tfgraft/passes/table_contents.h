#pragma once

#include <optional>

#include "tfgraft/ir/graph.h"

namespace tfgraft {

/// Two vectors of one length.
struct TableContents {
  Tensor keys;
  Tensor values;

  bool operator==(const TableContents&) const = default;
};

/// What an InitializeTableFromTextFile puts into a table. Nothing if TensorFlow would refuse the file, or if a number
/// in it is not in plain decimal.
std::optional<TableContents> contents_of_text_file(std::string_view file, const Node& initializer, DType key_type,
                                                   DType value_type);

/// With each key once. Nothing if the table is empty, or a key has two values, which TensorFlow refuses.
std::optional<TableContents> without_repeats(const TableContents& contents);

/// A name that tables share only if their contents are equal.
std::string name_for_table(const TableContents& contents);

}  // namespace tfgraft
