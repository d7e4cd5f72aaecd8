// A program whose sizes are not all known beforehand, cut into stages that run one after another. The steps between
// two host ops are planned together, once the sizes of their inputs exist.
#pragma once

#include <functional>
#include <variant>

#include "engine/plan/value_roles.h"

namespace tfgraft::native {

struct Stage;

/// Stages that run in order, and the values that they give to whatever holds them.
struct Block {
  std::vector<Stage> stages;
  ValueIds results;
  /// The values that nothing needs once the results have been taken.
  ValueIds released;
};

namespace stage {

/// Steps as a program of their own, whose inputs and outputs are those of the stage.
struct Planned {
  Program program;
  ValueRoles roles;
  /// Among the planned stages of the whole program.
  size_t number;
};

struct Host {
  const Step* step;
};

/// A Concat by which a loop grows one of its values, as a decoder grows its cache. It writes behind the old elements.
/// The stage's inputs are the parts, and then the axis.
struct Append {
  const Step* step;
};

/// The stage's first inputs are the first values of `carried`, and its outputs are their last.
struct Loop {
  ValueIds carried;
  Block condition;
  Block body;
};

/// The stage's first input picks the branch.
struct Branches {
  bool is_by_index;
  std::vector<Block> branches;
};

}  // namespace stage

struct Stage {
  std::variant<stage::Planned, stage::Host, stage::Append, stage::Loop, stage::Branches> kind;
  /// For a loop or branches, these end with all that the steps inside read from outside.
  ValueIds inputs;
  ValueIds outputs;
  /// The values that nothing needs after this stage. A host op may write over those among its inputs.
  ValueIds released;
};

struct Stages {
  Block main;
  size_t planned_count = 0;
  /// Whether one plan, made from the sizes of the inputs, can hold the whole program.
  bool is_one_plan = false;
};

/// For a Host step: whether the sizes of this output change with the values of the step's inputs.
using SizesAreData = std::function<bool(const Step& step, int output)>;

/// The result refers to the program. Throws std::invalid_argument if its loops and branches are malformed.
Stages cut_into_stages(const Program& program, const SizesAreData& sizes_are_data);

}  // namespace tfgraft::native
