#pragma once

#include "tfgraft/analysis/batch.h"

namespace tfgraft {

/// A gradient stop only hands its input on, so every backend takes one.
inline bool stops_gradient(Symbol op) { return op.is_any({op::StopGradient, op::PreventGradient}); }

/// A group of nodes copied out of a model. The model stays as it is until the copy is known to be good, so a cluster
/// that fails leaves no trace.
struct Cluster {
  Region region;

  std::vector<Node*> members;
  /// The name of the group that it was cut from for having too many outputs; else its own name.
  std::string part_of;
  /// The nodes inside members that are loops or branches.
  std::vector<const Node*> nested;
  /// The values that cross the cluster's boundary. Constants are copied in instead.
  Values inputs;
  Values outputs;
  Values copied_constants;

  /// The members and their constants, under their own names.
  Function source;
  /// After `take_in_bodies`: copies of the functions that the source's loops and branches run.
  decltype(Model::functions) bodies;
  std::vector<Fact> input_facts;
  std::vector<Shape> input_shapes;
  std::vector<Shape> output_shapes;
  BatchVerdict batch;
  /// Multiply-adds, counting a free dimension as 1.
  double work = 0;

  const std::string& name() const { return members.back()->name(); }
};

Cluster extract_cluster(const Model& model, const Region& region, const ModelFacts& facts_of,
                        std::vector<Node*> members);

/// Gives the cluster its own copy of each function that it runs. Their weights move out into its source, and are passed
/// in as arguments, so that they are stored as any others are.
void take_in_bodies(Cluster& cluster, const Model& model, const ModelFacts& facts_of);

/// A function as a model of its own, with Placeholders for arguments, and one signature that lists them and the
/// results.
Model as_model(const Function& function, const std::vector<Shape>& argument_shapes, int producer);

/// A cluster as a backend and the reference run see it. Its weights are fed after its inputs, and so are never copied
/// into a protobuf. Its nodes are numbered, so that equal clusters give equal bytes and a message names a node plainly.
struct PortableCluster {
  Model model;
  std::vector<Tensor> weights;
};

PortableCluster make_portable(const Cluster& cluster, const Model& model);
/// Nothing if a type or a size is beyond us.
std::optional<std::vector<Tensor>> made_up_inputs(const Cluster& cluster);

/// The members whose portable names appear in the text.
std::vector<Node*> members_named_in(const Cluster& cluster, std::string_view text);

/// Replaces each cluster by a node that has its inputs, outputs and control edges but no op yet. `copy` is a clone of
/// the model that the clusters came from. Returns the nodes, with their graphs, in the order of the clusters.
std::vector<std::pair<Graph*, Node*>> replace_clusters(const Model& original, Model& copy,
                                                       const std::vector<const Cluster*>& clusters);

}  // namespace tfgraft
