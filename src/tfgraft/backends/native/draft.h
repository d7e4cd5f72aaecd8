// A native program while it is being made. Its values still have symbolic shapes, and it knows the producer and the
// readers of each, so that rules can join its steps.
#pragma once

#include <functional>
#include <set>

#include "program/steps.h"
#include "tfgraft/ir/tensor.h"
#include "tfgraft/offload/layer_precision.h"
#include "tfgraft/ops/dim.h"

namespace tfgraft::lowering {

namespace step = native::step;
using native::Instruction;
using native::Operation;
using native::ShapeRule;
using native::Sizes;
using native::Step;
using native::Type;
using native::ValueId;
using native::ValueIds;

/// A place among a draft's steps.
using StepId = int;
/// Among producers and readers: the caller of the cluster. It also stands for the producer of a constant.
constexpr StepId kCaller = -1;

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
  /// If not, `dims` says nothing, and no rule may rest on it.
  bool is_ranked = true;
};

/// Its inputs and outputs are places in `Draft::values`.
struct DraftStep : Step {
  ValueIds outputs;
  /// Steps run in the order of these, and then in the order of their ids.
  size_t position = 0;
  bool is_removed = false;
  /// It lies in a loop or a branch, so it may run any number of times in a call.
  bool is_nested = false;

  ValueId result() const { return outputs.front(); }
};

class Draft {
 public:
  /// Only `add_value` may add to these.
  std::vector<DraftValue> values;
  ValueIds inputs;

  ValueId add_value(DraftValue value);
  ValueId add_constant_value(Type type, const Tensor& tensor) {
    return add_value({type, to_dims(tensor.dims()), tensor});
  }
  const ValueIds& outputs() const { return outputs_; }
  void set_outputs(ValueIds outputs);
  /// For a value that a step reads from outside its loop or branch. The value then counts as read by the caller too, so
  /// no rule joins its producer with that step.
  void mark_captured(ValueId value) { readers_[value].insert(kCaller); }

  /// By id, with the removed ones.
  const std::vector<DraftStep>& steps() const { return steps_; }
  const DraftStep& operator[](StepId id) const { return steps_[id]; }
  StepId add(DraftStep step);
  void edit(StepId id, const std::function<void(DraftStep&)>& change);
  void remove(StepId id);
  /// Removes `later`. The other step gives its outputs from now on, and runs when it did.
  void take_over(StepId id, StepId later);
  /// Drops the removed steps and numbers the others as they run, which changes their ids.
  void put_in_order();

  StepId producer(ValueId value) const { return producers_[value]; }
  const std::set<StepId>& readers(ValueId value) const { return readers_[value]; }
  /// `kCaller` unless one step reads the value, and nothing else does.
  StepId only_reader(ValueId value) const { return readers_[value].size() == 1 ? *readers_[value].begin() : kCaller; }
  /// Null for `kCaller`, or for a step of another kind.
  template <class Kind>
  const Kind* as(StepId id) const {
    return id == kCaller ? nullptr : steps_[id].as<Kind>();
  }

 private:
  void link(StepId id);
  void unlink(StepId id);

  std::vector<DraftStep> steps_;
  ValueIds outputs_;
  /// By value.
  std::vector<StepId> producers_;
  std::vector<std::set<StepId>> readers_;
};

}  // namespace tfgraft::lowering
