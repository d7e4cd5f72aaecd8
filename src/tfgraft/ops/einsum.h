#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tfgraft {

/// An Einsum equation with one label for each axis. The axes of an ellipsis are labelled '0', '1', ... from the right.
struct Equation {
  std::vector<std::string> inputs;
  std::string output;
};

/// Nothing if the equation does not fit inputs of these ranks.
std::optional<Equation> parse_equation(std::string text, const std::vector<int>& ranks);

}  // namespace tfgraft
