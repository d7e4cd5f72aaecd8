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
  /// What the model gives one cluster. Nothing if that cannot be fetched, or is empty.
  using RealInputs = std::optional<std::vector<Tensor>>;

  Trials(TensorFlow& tensorflow, const Model& model, std::vector<Example> examples, std::filesystem::path folder);

  /// Takes all clusters at once, since each run of the model in TensorFlow costs as much as the whole graph.
  std::vector<RealInputs> inputs_on(const Example& example, const std::vector<const Cluster*>& clusters);
  /// For each cluster, from the first example that reaches it.
  std::vector<RealInputs> real_inputs(const std::vector<const Cluster*>& clusters);
  /// Whether the cluster is known to run on the example. One in a branch that the example does not take does not.
  bool is_run_on(const Example& example, const Cluster& cluster);

  /// Without real inputs, makes some up from the cluster's shapes. Nothing if TensorFlow cannot run the cluster on
  /// them.
  std::optional<Trial> prepare(const Job& job, RealInputs inputs);
  /// The worst of the outputs, each against a bound of its own.
  Assessment judge(const Job& job, const Trial& trial, const std::vector<Tensor>& outputs, const Tolerance& tolerance);

 private:
  bool signature_needs(const Example& example, const Node& node);
  /// Nothing if one of the values is in a branch that the example does not take.
  std::optional<NamedTensors> fetch(const Example& example, const Values& values);
  bool takes_branch(const Example& example, const Region& branch);
  std::vector<Tensor> run(const Job& job, std::vector<Tensor> inputs, bool nudged);

  TensorFlow& tensorflow_;
  const Model& model_;
  std::vector<Example> examples_;
  std::filesystem::path folder_;
  std::vector<Node*> order_;
  Frames frames_;
  NodeMap<int> liveness_;
  /// The region that each loop, branch and call is in.
  absl::flat_hash_map<const Node*, Region> regions_of_callers_;
  std::optional<ModelFile> probe_;
  /// The nodes that each signature runs.
  std::map<std::string, std::vector<bool>> nodes_run_;
};

}  // namespace tfgraft
