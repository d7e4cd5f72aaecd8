// The engine's front door: load a program, plan it for the sizes of a request, and run that plan.
#pragma once

#include <mutex>

#include "engine/plan/planner.h"

namespace tfgraft::native {

class PlannedProgram;

/// A program with its weights, on a device. Any number of threads may use it at once.
class LoadedProgram {
 public:
  /// The weights must outlive this. Throws std::invalid_argument if they do not fit the program.
  LoadedProgram(std::shared_ptr<const Program> program, std::span<const std::string_view> weights,
                const OpenDevice& open_device);

  const Program& program() const { return *program_; }
  /// One for each Constant step, in their order.
  std::span<const Constant> constants() const { return constants_; }
  /// Null unless the program has trusted ranges.
  const LoadedProgram* uncalibrated() const { return uncalibrated_.get(); }

  /// For a program that one plan can hold (stages.h). The result refers to this. Throws std::invalid_argument if
  /// TensorFlow would refuse the request.
  std::unique_ptr<PlannedProgram> plan(const RequestShape& request, int threads) const;

 private:
  friend class PlannedProgram;

  Constant load_constant(const step::Constant& constant, std::span<const std::string_view> weights);
  std::string_view aligned_for(int64_t width, std::string_view bytes);

  std::shared_ptr<const Program> program_;
  ValueRoles roles_;
  std::vector<std::vector<int64_t>> aligned_copies_;
  std::vector<std::vector<Text>> texts_;
  std::vector<Constant> constants_;
  std::unique_ptr<Device> device_;
  /// Has its own device, and so its own lock for packing: a thread that holds this program's lock may help to run a
  /// request that needs the uncalibrated plan.
  std::unique_ptr<LoadedProgram> uncalibrated_;
};

/// A loaded program, or a stage of one, at one set of input sizes. It holds no weights and no working memory.
class PlannedProgram {
 public:
  PlannedProgram(const LoadedProgram& loaded, const Program& steps, const ValueRoles& roles,
                 const RequestShape& request, int threads);

  const Plan& plan() const { return plan_; }
  double multiply_adds() const;
  double weights_fetched() const { return prepared_->weights_fetched(); }

  /// `tensors` are the inputs and then the outputs, each dense. Any number of threads may call this at once. Throws
  /// std::invalid_argument for a value that TensorFlow would refuse.
  void run(std::span<char* const> tensors) const;
  /// The same, but where a number leaves a trusted range it returns false, and does not answer anew.
  bool run_within_ranges(std::span<char* const> tensors) const;

 private:
  /// Is made for the first request that leaves a trusted range.
  const PlannedProgram& uncalibrated() const;

  const LoadedProgram& loaded_;
  /// Empty for a stage.
  std::vector<Sizes> input_sizes_;
  int threads_;
  Plan plan_;
  std::unique_ptr<PreparedPlan> prepared_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<PlannedProgram> uncalibrated_;
};

}  // namespace tfgraft::native
