#pragma once

#include "tfgraft/check/reference.h"

namespace tfgraft {

namespace standalone {
class Model;
}

/// Runs a compiled model through its index, in this process, as tfgraft_runtime does.
class StandaloneRunner : public ModelRunner {
 public:
  /// Runs only this model. A request that leaves an input to its default goes to `tensorflow`, as do the entry points
  /// that the index lacks; if that is null, they fail. With 0 `threads`, a call takes all cores.
  StandaloneRunner(Callable model, ModelRunner* tensorflow, Seconds timeout, int threads = 0);
  ~StandaloneRunner() override;

  using ModelRunner::run;
  std::vector<Tensor> run(const ModelFile& file, const NamedTensors& feeds, const std::vector<std::string>& fetches,
                          const std::vector<std::string>& targets) override;
  void unload(const ModelFile& file) override;
  /// As `TensorFlow::time`. The peak of memory is what the model has added to this process.
  Timing time(const NamedTensors& feeds, const std::vector<std::string>& fetches, Seconds duration, int callers);

  static void start_profile();
  EngineProfile finish_profile() const;

 private:
  class BoundCall;

  /// Null if the model cannot answer the request alone.
  std::unique_ptr<BoundCall> bind(const ModelFile& file, const NamedTensors& feeds,
                                  const std::vector<std::string>& fetches);
  standalone::Model& loaded(bool for_methods);

  Callable model_;
  ModelRunner* tensorflow_;
  int threads_;
  /// The copy whose methods are called has a state of its own, as in the reference.
  std::unique_ptr<standalone::Model> copies_[2];
  /// What `time` found when it first ran.
  std::optional<Timing> start_up_;
};

}  // namespace tfgraft
