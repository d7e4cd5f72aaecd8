#pragma once

#include "tfgraft/analysis/loops.h"

namespace tfgraft {

/// The arithmetic of one step of a recurrent layer, laid out as ops/recurrence.h says.
struct Cell {
  std::string kind;
  /// What the step reads besides its states.
  Value input;
  std::vector<const Loop::Variable*> states;
  Tensor weights;
  Tensor recurrent;
  Tensor bias;
};

/// Recognises an LSTM or a GRU by what it computes from these states, however it joins, splits and orders its gates.
std::optional<Cell> match_cell(const Facts& facts, const std::vector<const Loop::Variable*>& states);

}  // namespace tfgraft
