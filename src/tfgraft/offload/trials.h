#pragma once

#include "tfgraft/check/comparison.h"
#include "tfgraft/check/examples.h"
#include "tfgraft/offload/backend.h"

namespace tfgraft {

/// Inputs for a cluster, and TensorFlow's answer to them.
struct Trial {
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
  /// The inputs are what the model really gives the cluster on an example.
  bool real = false;
};

/// Finds inputs for clusters, and judges a backend's answers.
class Trials {
 public:
  Trials(TensorFlow& tensorflow, const Model& model, std::vector<Example> examples, std::filesystem::path folder);

  /// Takes the inputs from a run of the model where they can be fetched, and else makes them up from their shapes.
  /// Nothing if TensorFlow cannot run the cluster on either.
  std::optional<Trial> prepare(const Job& job);
  /// What the model gives the cluster on this example. Nothing if that cannot be fetched, or is empty.
  std::optional<std::vector<Tensor>> inputs_on(const Example& example, const Cluster& cluster);
  /// The worst of the outputs, each against a bound of its own.
  Assessment judge(const Job& job, const Trial& trial, const std::vector<Tensor>& outputs, Tolerance tolerance);

 private:
  std::optional<std::vector<Tensor>> fetch_inputs(const Cluster& cluster);
  std::vector<Tensor> run(const Job& job, std::vector<Tensor> inputs, bool nudged);

  TensorFlow& tensorflow_;
  const Model& model_;
  std::vector<Example> examples_;
  std::filesystem::path folder_;
  std::optional<ModelFile> probe_;
  /// By signature, the nodes that it runs.
  std::map<std::string, std::vector<bool>> nodes_run_;
};

}  // namespace tfgraft
