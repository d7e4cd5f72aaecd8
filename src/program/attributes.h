// The attrs of a TensorFlow node, as a step that runs on the host stores them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "program/sizes.h"
#include "program/type.h"

namespace tfgraft::native {

/// Each getter throws std::invalid_argument if the attr is missing, or is of another kind.
struct Attributes {
  /// An int, a bool, a type (by TensorFlow's number) or the bits of a float is a list of one. A shape is its rank, or
  /// -1, and then its sizes. A list of any of these is its items, one after another.
  std::map<std::string, Sizes, std::less<>> numbers;
  /// A string, or a list of them as `stored_form::pack` joins it.
  std::map<std::string, std::string, std::less<>> texts;

  bool has(std::string_view name) const { return numbers.contains(name) || texts.contains(name); }
  const Sizes& ints(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  std::vector<float> reals(std::string_view name) const;
  float real(std::string_view name) const;
  /// These two also throw for a type that the engine lacks.
  std::vector<Type> types(std::string_view name) const;
  Type type(std::string_view name) const;
  /// For a shape, or a list of them. Each has -1 for a free size, and is nothing if the rank is free too.
  std::vector<std::optional<Sizes>> shapes(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  std::vector<std::string> text_list(std::string_view name) const;
};

}  // namespace tfgraft::native
