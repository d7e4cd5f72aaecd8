// Runs a program that has loops, branches, host ops or sizes that are data, stage by stage.
#pragma once

#include <atomic>
#include <deque>
#include <unordered_map>

#include "engine/host/host_op.h"
#include "engine/run/loaded_program.h"
#include "engine/run/lru_cache.h"
#include "engine/run/stages.h"
#include "engine/staged/held_value.h"

namespace tfgraft::native {

/// The plans that have been made for stages, in the whole process.
inline std::atomic<int64_t> stage_plan_count = 0;

/// Any number of threads may run it at once.
class StagedProgram {
 public:
  /// The loaded program must outlive this. Throws std::invalid_argument if it is malformed.
  explicit StagedProgram(const LoadedProgram& loaded);

  /// Then `LoadedProgram::plan` serves, and `run` may not be called.
  bool is_one_plan() const { return stages_.is_one_plan; }

  /// The outputs may share the elements of the inputs and the constants. Throws std::invalid_argument if TensorFlow
  /// would refuse the request, and CodedError if the scope's deadline passes.
  HostTensors run(const HostTensors& inputs, int threads, CallScope& scope) const;

 private:
  class Call;
  /// The sizes, the strides and the types of a stage's inputs, the values of its size inputs, and the threads.
  using PlanKey = Sizes;
  using PlanCache = LruCache<PlanKey, std::shared_ptr<const PlannedProgram>>;

  void find_constants();
  /// Null unless the value is a constant.
  const HeldValue* constant(ValueId value);
  void prepare_host_ops();
  void number_registers(const Block& block);

  const LoadedProgram& loaded_;
  /// By value: its Constant step and its place among the loaded constants, or null.
  std::vector<std::pair<const step::Constant*, int64_t>> constant_steps_;
  /// Those that something reads outside a plan.
  std::unordered_map<ValueId, HeldValue> constants_;
  std::unordered_map<const Step*, PreparedHostOp> host_ops_;
  Stages stages_;
  /// By value, for those that pass between stages: its place among a call's registers, or else its constant.
  std::vector<std::variant<size_t, const HeldValue*>> homes_;
  size_t register_count_ = 0;
  mutable std::deque<PlanCache> plans_;
  std::unique_ptr<StagedProgram> uncalibrated_;
};

}  // namespace tfgraft::native
