// A native program while it is being made. Its values still have symbolic shapes, and its steps may be joined.
#pragma once

#include <algorithm>

#include "program/native_program.h"
#include "tfgraft/ir/tensor.h"
#include "tfgraft/offload/layer_precision.h"
#include "tfgraft/ops/dim.h"

namespace tfgraft::lowering {

using native::Fit;
using native::Instruction;
using native::Operation;
using native::Sizes;
using native::Step;
using native::StoredProgram;
using native::Type;

struct DraftValue {
  Type type;
  Dims dims;
  /// A constant has no step.
  Tensor constant;
  /// For a constant that is stored apart from the program: its place among the cluster's weights.
  std::optional<int64_t> weight;
  /// What is stored in place of the constant.
  std::optional<NarrowWeight> narrow;
  bool widens_at_load = false;
};

/// Its inputs and outputs are places in `Draft::values`.
struct DraftStep : Step {
  std::vector<int> outputs;
  /// Steps run in the order of these, and then in the order in which they are listed.
  size_t position = 0;
  /// Another step does its work.
  bool is_absorbed = false;
};

struct Draft {
  std::vector<DraftValue> values;
  std::vector<DraftStep> steps;
  std::vector<int> inputs;
  std::vector<int> outputs;

  int add(DraftValue value) {
    values.push_back(std::move(value));
    return static_cast<int>(values.size()) - 1;
  }

  /// Drops the absorbed steps, and lists the others as they run. Each then has a position of its own, from 1 on.
  void put_in_order() {
    std::erase_if(steps, [](const DraftStep& step) { return step.is_absorbed; });
    std::ranges::stable_sort(steps, {}, &DraftStep::position);
    for (size_t position = 0; DraftStep & step : steps) step.position = ++position;
  }
};

}  // namespace tfgraft::lowering
