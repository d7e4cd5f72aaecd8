#pragma once

#include <deque>

#include "tfgraft/offload/claims.h"
#include "tfgraft/offload/clustering.h"
#include "tfgraft/offload/trials.h"

namespace tfgraft {

/// The only nodes that may be offloaded, each with a number. Nodes whose numbers differ share no cluster.
using AllowedNodes = absl::flat_hash_map<const Node*, int>;

struct OffloadOptions {
  ClaimOptions claims;
  std::optional<AllowedNodes> allowed_nodes;
  /// Clusters that have not been tried by then stay in TensorFlow.
  std::optional<Deadline> deadline;
  int jobs = 1;
  Seconds timeout{600};
  Tolerance tolerance;
  bool must_compile = false;
  /// Each attempt gets a folder inside this one.
  std::filesystem::path folder;
  std::function<void(const std::string&)> progress = [](const std::string&) {};
};

struct CompiledCluster {
  Job job;
  Artifact artifact;
  /// How the worst output compares with TensorFlow's. Absent if no inputs could be had.
  std::optional<Assessment> check;
  bool real_inputs = false;
  const Backend* backend = nullptr;
};

struct ClusterFailure {
  std::string cluster;
  size_t nodes;
  std::string reason;
};

/// Clusters a model and compiles the clusters, cutting out the nodes that a failure points to and trying the rest
/// again.
class Offloader {
 public:
  /// `trials` is null if numbers are not to be checked. The model must outlive this, unchanged.
  Offloader(const Model& model, const Backend& backend, OffloadOptions options, Trials* trials);

  /// The clusters that would be tried first.
  std::vector<Cluster> first_clusters();
  /// Throws Failure at the first failure if everything must compile.
  std::vector<const CompiledCluster*> compile();
  /// Leaves a compiled cluster in TensorFlow after all.
  void withdraw(const Cluster& cluster, const std::string& reason);

  /// Whether the backend is offered all that the signatures compute, and that is enough to repay a call.
  bool leaves_nothing() const;
  const ModelFacts& facts() const { return facts_; }
  /// Why a node is not offloaded; empty if it is.
  std::string_view reason_for(const Node& node) const;
  const std::vector<ClusterFailure>& failures() const { return failures_; }

 private:
  struct Attempt;
  using Members = std::vector<Node*>;

  void claim_nodes();
  bool might_gain_by_unknown_ranks() const;
  std::vector<std::pair<Region, Members>> cluster_all();
  std::vector<Members> cluster_region(const Region& region);
  bool is_late() const;
  Cluster cluster_of(const Region& region, Members members) const;
  std::vector<Attempt> prepare_attempts(const std::vector<std::pair<Region, Members>>& clusters);
  void write_job(Attempt& attempt, Trials::RealInputs inputs);
  void run_attempts(std::vector<Attempt>& attempts) const;
  /// Compiles the clusters that are not compiled yet, and returns whether none failed.
  bool try_clusters(const std::vector<std::pair<Region, Members>>& clusters);
  void judge(Attempt& attempt);
  void react_to_failure(const Attempt& attempt);
  void exclude(const Members& nodes, const std::string& reason);

  const Model& model_;
  const Backend& backend_;
  OffloadOptions options_;
  Trials* trials_;
  ModelFacts facts_;
  Claims claims_;

  /// Nodes that are out for good, and nodes whose present cluster is not worth compiling.
  absl::flat_hash_map<const Node*, std::string> excluded_;
  absl::flat_hash_map<const Node*, std::string_view> not_worthwhile_;
  /// From the last member of a cluster to that of the group which it was cut from.
  absl::flat_hash_map<const Node*, const Node*> wholes_;
  /// While a failed cluster is bisected, its halves have different colours.
  absl::flat_hash_map<const Node*, int> colours_;
  int last_colour_ = 1;
  int failure_budget_ = 0;
  int folders_ = 0;
  std::map<Members, CompiledCluster> compiled_;
  std::vector<ClusterFailure> failures_;
};

}  // namespace tfgraft
