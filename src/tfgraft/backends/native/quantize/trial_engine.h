// Runs drafts on the native engine inside the compiler.
#pragma once

#include <map>
#include <memory>

#include "program/device_kind.h"
#include "tfgraft/backends/native/draft.h"

namespace tfgraft::lowering {

class LoadedDraft;

/// Running throws Failure if the engine refuses the inputs.
class TrialEngine {
 public:
  using Tensors = std::vector<Tensor>;

  explicit TrialEngine(native::DeviceKind device) : device_(device) {}

  native::DeviceKind device() const { return device_; }
  /// Whether this machine has what makes a layer of this type faster.
  bool gains_from(LayerType type) const;

  /// A float32 value, which is shown each time that the step runs.
  struct Watch {
    StepId step;
    ValueId value;
  };
  /// Is given a place among the watches, and elements that last only until it returns.
  using Observe = std::function<void(size_t watch, const Ints& sizes, std::span<const float> elements)>;

  /// Calls `take` with the outputs for each batch.
  void run(Draft draft, const std::vector<Tensors>& batches, const std::function<void(Tensors)>& take,
           const std::vector<Watch>& watches = {}, const Observe& observe = {});

  struct Times {
    double seconds;
    /// Of the steps that are named after each node.
    std::map<std::string, double> node_seconds;
  };
  /// Medians of several turns.
  std::vector<Times> time(const std::vector<Draft>& drafts, const Tensors& inputs);

 private:
  std::shared_ptr<const LoadedDraft> load(const Draft& draft);

  native::DeviceKind device_;
  /// These stay loaded, so that the next draft finds most of its weights packed.
  std::shared_ptr<const LoadedDraft> first_;
  std::shared_ptr<const LoadedDraft> last_;
};

}  // namespace tfgraft::lowering
