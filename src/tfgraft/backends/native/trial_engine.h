// Runs drafts on the native engine inside the compiler.
#pragma once

#include <memory>

#include "tfgraft/backends/native/draft.h"

namespace tfgraft::native {
class PackedWeights;
}

namespace tfgraft::lowering {

/// Drafts share what is packed for them, so the constants of their layers must stay in memory as long as this does.
/// Running throws Failure if the engine refuses the inputs.
class TrialEngine {
 public:
  using Tensors = std::vector<Tensor>;

  TrialEngine();
  TrialEngine(const TrialEngine&) = delete;
  TrialEngine& operator=(const TrialEngine&) = delete;
  ~TrialEngine();

  /// Calls `take` with the outputs for each batch.
  void run(const Draft& draft, const std::vector<Tensors>& batches, const std::function<void(Tensors)>& take);

  struct Times {
    double seconds;
    /// Of the steps that are named after each node.
    std::map<std::string, double> node_seconds;
  };
  /// Medians of several turns.
  std::vector<Times> time(const std::vector<Draft>& drafts, const Tensors& inputs);

  static bool gains_from_long_sums();
  static bool multiplies_bfloat16();

 private:
  std::unique_ptr<native::PackedWeights> packed_;
};

}  // namespace tfgraft::lowering
