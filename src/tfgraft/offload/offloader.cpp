#include "tfgraft/offload/offloader.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <list>
#include <thread>

#include "tfgraft/analysis/devices.h"
#include "tfgraft/analysis/signature_graph.h"
#include "tfgraft/check/comparison.h"
#include "tfgraft/formats/graph_def.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

/// How many failures are followed up before failing clusters are left to TensorFlow whole. A timeout counts for more.
constexpr int kFailureBudget = 40;
constexpr int kCostOfTimeout = 5;
/// With fewer nodes, and neither a layer nor a loop, TensorFlow is done by the time a cluster has been called.
constexpr int kFewestNodesOfWholeModel = 16;

std::vector<Node*> members_whose_op_is_named(const Cluster& cluster, std::string log) {
  std::ranges::replace_if(log, [](unsigned char c) { return !std::isalnum(c) && c != '_'; }, ' ');
  const absl::flat_hash_set<std::string> words = absl::StrSplit(log, ' ');
  std::vector<Node*> named = cluster.members;
  std::erase_if(named, [&](const Node* node) { return !words.contains(node->op().str()); });
  return named;
}

std::vector<Node*> members_with_outside_lists(const std::vector<Node*>& members) {
  const absl::flat_hash_set<const Node*> inside(members.begin(), members.end());
  const auto enters = [&](Value input) { return input.dtype() == DType::Variant && !inside.contains(input.node); };
  const auto leaves = [&](Value output) {
    return output.dtype() == DType::Variant && (output.node->pinned || std::ranges::any_of(output.uses(), [&](Use use) {
                                                  return !inside.contains(use.user);
                                                }));
  };
  std::vector<Node*> crossing = members;
  std::erase_if(crossing, [&](const Node* node) {
    return std::ranges::none_of(node->inputs(), enters) && std::ranges::none_of(node->outputs(), leaves);
  });
  return crossing;
}

}  // namespace

struct Offloader::Attempt {
  CompiledCluster result;
  std::string encoded;
  std::optional<Trial> trial;
  std::optional<Command> command;
  /// An earlier attempt on an equal cluster, as each signature's copy of one network is.
  std::optional<size_t> same_as;
  std::string failure;
  bool timed_out = false;
  /// The failure is the whole cluster's, and no part of it would fare better.
  bool hopeless = false;

  void take_outcome_of(const Attempt& equal) {
    result.artifact = equal.result.artifact;
    result.check = equal.result.check;
    result.real_inputs = equal.result.real_inputs;
    result.job.folder = equal.result.job.folder;
    result.job.trial_inputs = equal.result.job.trial_inputs;
    command = equal.command;
    failure = equal.failure;
    hopeless = equal.hopeless;
  }
};

Offloader::Offloader(const Model& model, const Backend& backend, OffloadOptions options, Trials* trials)
    : model_(model),
      backend_(backend),
      options_(std::move(options)),
      trials_(trials),
      facts_(model),
      claims_(model, backend, options_.claims) {
  claim_nodes();
  if (!might_gain_by_unknown_ranks()) return;
  // Steps without ranks are not fused, and their rows are not split, so they are taken only to make a model whole.
  claims_.allow_unknown_ranks(true);
  claim_nodes();
  if (options_.claims.takes_all || leaves_nothing()) return;
  claims_.allow_unknown_ranks(false);
  claim_nodes();
}

bool Offloader::might_gain_by_unknown_ranks() const {
  const auto lacks_rank = [](const auto& entry) { return entry.second == Claims::kUnknownRank; };
  const auto is_feed_without_rank = [this](const Node* node) {
    return node->fed && node->num_outputs() > 0 && !node->output().uses().empty() &&
           !facts_.of(model_.graph)[node->output()].dims;
  };
  return backend_.takes_whole_signatures() && std::ranges::any_of(excluded_, lacks_rank) && !leaves_nothing() &&
         (options_.claims.takes_all || std::ranges::none_of(model_.graph.nodes(), is_feed_without_rank));
}

void Offloader::claim_nodes() {
  excluded_.clear();
  for (const Region& region : facts_.regions()) {
    for (const Node* node : region.graph->nodes()) {
      const std::string_view reason = claims_.refusal(*node, region, facts_);
      if (options_.allowed_nodes && !options_.allowed_nodes->contains(node)) excluded_[node] = "the plan leaves it out";
      if (!reason.empty()) excluded_[node] = reason;
    }
  }
}

std::string_view Offloader::reason_for(const Node& node) const {
  if (const auto found = excluded_.find(&node); found != excluded_.end()) return found->second;
  const auto found = not_worthwhile_.find(&node);
  return found == not_worthwhile_.end() ? "" : found->second;
}

std::vector<Offloader::Members> Offloader::cluster_region(const Region& region) {
  for (;;) {
    Colours colours(*region.graph);
    std::map<std::tuple<int, int, int>, int> numbers;
    for (const Node* node : region.graph->nodes()) {
      if (excluded_.contains(node)) continue;
      // TensorFlow pins lookups and hashes to the CPU, which is where the engine is called from anyway.
      const bool is_anywhere = backend_.takes_whole_signatures() && is_local_cpu(node->device);
      const std::tuple kind(colours_.contains(node) ? colours_[node] : 1,
                            options_.allowed_nodes ? options_.allowed_nodes->at(node) : 0,
                            static_cast<int>((is_anywhere ? Symbol() : node->device).id()));
      colours[*node] = numbers.try_emplace(kind, numbers.size() + 1).first->second;
    }
    std::vector<Members> clusters = find_clusters(model_, region, colours);
    const size_t before = excluded_.size();
    for (const Members& members : clusters)
      exclude(members_with_outside_lists(members), "its TensorList would cross the edge of a cluster");
    if (excluded_.size() == before) return clusters;
  }
}

bool Offloader::leaves_nothing() const {
  if (!backend_.takes_whole_signatures()) return false;
  const Facts& facts = facts_.of(model_.graph);
  bool is_heavy = false;
  int computations = 0;
  for (const Signature& signature : model_.signatures) {
    for (const Node* node : evaluation_order(model_.graph, signature)) {
      const bool keeps_state = node->op().is_any({op::VarHandleOp, op::ReadVariableOp, op::AssignVariableOp,
                                                  op::AssignAddVariableOp, op::AssignSubVariableOp});
      const bool is_constant = node->num_outputs() == 1 && facts[node->output()].constant;
      if (is_flow_primitive(*node) ||
          (excluded_.contains(node) && is_computation(*node) && !keeps_state && !is_constant))
        return false;
      is_heavy |= holds_layer(model_, *node) || call_site(model_, *node);
      computations += excluded_.contains(node) ? 0 : 1;
    }
  }
  return is_heavy || computations >= kFewestNodesOfWholeModel;
}

Cluster Offloader::cluster_of(const Region& region, Members members) const {
  Cluster cluster = extract_cluster(model_, region, facts_, std::move(members));
  if (backend_.takes_whole_signatures()) take_in_bodies(cluster, model_, facts_);
  return cluster;
}

std::vector<std::pair<Region, Offloader::Members>> Offloader::cluster_all() {
  not_worthwhile_.clear();
  const bool is_whole = leaves_nothing();
  std::vector<std::pair<Region, Members>> clusters;
  absl::flat_hash_set<const Node*> taken;
  for (const Region& region : facts_.regions()) {
    if (taken.contains(region.caller)) {
      for (const Node* node : region.graph->nodes()) taken.insert(node);
      continue;
    }
    for (const Members& whole : cluster_region(region)) {
      for (Members& members : cut_by_outputs(whole, backend_.most_outputs())) {
        const std::string_view reason = claims_.refusal(members, facts_.of(*region.graph), is_whole);
        if (!reason.empty()) {
          for (const Node* node : members) not_worthwhile_[node] = reason;
          continue;
        }
        taken.insert(members.begin(), members.end());
        wholes_[members.back()] = whole.back();
        clusters.emplace_back(region, std::move(members));
      }
    }
  }
  return clusters;
}

bool Offloader::is_late() const { return options_.deadline && std::chrono::steady_clock::now() > *options_.deadline; }

std::vector<Cluster> Offloader::first_clusters() {
  std::vector<Cluster> clusters;
  for (auto& [region, members] : cluster_all()) clusters.push_back(cluster_of(region, std::move(members)));
  return clusters;
}

std::vector<Offloader::Attempt> Offloader::prepare_attempts(const std::vector<std::pair<Region, Members>>& clusters) {
  std::vector<Attempt> attempts;
  std::map<std::string, std::vector<size_t>> by_encoding;
  for (const auto& [region, members] : clusters) {
    if (compiled_.contains(members)) continue;
    Attempt& attempt = attempts.emplace_back();
    Job& job = attempt.result.job;
    job.cluster = cluster_of(region, members);
    job.cluster.part_of = wholes_.at(members.back())->name();
    job.portable = make_portable(job.cluster, model_);
    job.timeout = options_.timeout;
    if (options_.deadline) job.timeout = std::min(job.timeout, time_until(*options_.deadline));
    attempt.result.backend = &backend_;
    attempt.encoded = encode_graph_def(job.portable.model, DefaultAttrs::Write);
    for (const size_t earlier : by_encoding[attempt.encoded]) {
      if (attempts[earlier].result.job.portable.weights == job.portable.weights) attempt.same_as = earlier;
    }
    if (attempt.same_as) continue;
    // A program for another machine holds its own node names, so it cannot serve an equal cluster.
    if (backend_.entry().runs_here) by_encoding[attempt.encoded].push_back(attempts.size() - 1);
  }
  std::vector<const Cluster*> distinct;
  for (const Attempt& attempt : attempts) {
    if (!attempt.same_as) distinct.push_back(&attempt.result.job.cluster);
  }
  const bool is_tried = trials_ && backend_.entry().runs_here && !is_late();
  auto inputs = is_tried ? trials_->real_inputs(distinct) : std::vector<Trials::RealInputs>(distinct.size());
  for (size_t i = 0; Attempt & attempt : attempts) {
    if (!attempt.same_as) write_job(attempt, std::move(inputs[i++]));
  }
  return attempts;
}

void Offloader::write_job(Attempt& attempt, Trials::RealInputs inputs) {
  Job& job = attempt.result.job;
  options_.progress(fmt::format("preparing the cluster of {} nodes that ends in '{}'", job.cluster.members.size(),
                                job.cluster.name()));
  job.folder = options_.folder / fmt::format("cluster-{}", folders_++);
  fs::remove_all(job.folder);
  fs::create_directories(job.folder);
  write_file(job.folder / "cluster.pb", attempt.encoded);
  if (trials_ && backend_.entry().runs_here && !is_late()) attempt.trial = trials_->prepare(job, std::move(inputs));
  if (attempt.trial) job.trial_inputs = attempt.trial->inputs;
  try {
    attempt.command = backend_.prepare(job);
    if (!attempt.command) return;
    attempt.command->folder = job.folder;
    attempt.command->log = job.folder / "compiler.log";
  } catch (const Failure& failure) {
    attempt.failure = failure.what();
    attempt.hopeless = true;
  }
}

void Offloader::run_attempts(std::vector<Attempt>& attempts) const {
  std::list<std::pair<Attempt*, Process>> running;
  size_t finished = 0;
  for (auto next = attempts.begin(); next != attempts.end() || !running.empty();) {
    for (; next != attempts.end() && std::ssize(running) < options_.jobs; ++next) {
      if (!next->command || is_late()) continue;
      options_.progress(
          fmt::format("compiling with {}: {} of {} clusters done", backend_.entry().name, finished, attempts.size()));
      running.emplace_back(&*next, *next->command);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    finished += running.remove_if([&](auto& entry) {
      auto& [attempt, process] = entry;
      const auto ending = process.poll();
      attempt->timed_out = !ending && process.age() > options_.timeout;
      if (attempt->timed_out)
        attempt->failure = fmt::format("the compiler took more than {:g} s", options_.timeout.count());
      if (ending && !ending->empty())
        attempt->failure = fmt::format("the compiler {}: {}", *ending, log_tail(attempt->command->log));
      return ending || attempt->timed_out || is_late();
    });
  }
}

void Offloader::judge(Attempt& attempt) {
  CompiledCluster& result = attempt.result;
  if (is_late()) {
    attempt.failure = "--tune-seconds ran out before it was tried";
    attempt.hopeless = true;
    return;
  }
  try {
    result.artifact = backend_.collect(result.job);
  } catch (const std::exception& error) {
    attempt.failure = error.what();
    return;
  }
  if (!attempt.trial || !result.artifact.trial_outputs) return;
  result.real_inputs = attempt.trial->real;
  result.check = trials_->judge(result.job, *attempt.trial, *result.artifact.trial_outputs, options_.tolerance);
  if (result.check->grade == Assessment::Grade::Beyond) {
    attempt.failure = fmt::format("the backend's answer is off by {:.2g}, where {:.2g} is allowed", result.check->error,
                                  result.check->bound);
  }
}

void Offloader::exclude(const Members& nodes, const std::string& reason) {
  for (const Node* node : nodes) excluded_[node] = reason;
}

/// Cuts by node name if the compiler gave one, else by op type, else bisects.
void Offloader::react_to_failure(const Attempt& attempt) {
  const Cluster& cluster = attempt.result.job.cluster;
  if (options_.must_compile)
    throw Failure("the cluster that ends in '{}' failed, and --must-compile is given: {}", cluster.name(),
                  attempt.failure);
  failures_.push_back({cluster.name(), cluster.members.size(), attempt.failure});
  const Members& members = cluster.members;
  if (attempt.hopeless || failure_budget_ <= 0 || members.size() == 1) return exclude(members, attempt.failure);

  const std::string log =
      attempt.command && fs::exists(attempt.command->log) ? read_file(attempt.command->log) : attempt.failure;
  Members culprits = members_named_in(cluster, log);
  std::ranges::copy_if(members, std::back_inserter(culprits),
                       [&](const Node* node) { return log.find('\'' + node->name() + '\'') != std::string::npos; });
  if (culprits.empty() && !attempt.result.check) culprits = members_whose_op_is_named(cluster, log);
  exclude(culprits, attempt.failure);
  if (!culprits.empty()) return;
  for (size_t i = 0; i < members.size(); ++i) colours_[members[i]] = last_colour_ + (i < members.size() / 2 ? 1 : 2);
  last_colour_ += 2;
}

bool Offloader::try_clusters(const std::vector<std::pair<Region, Members>>& clusters) {
  std::vector<Attempt> attempts = prepare_attempts(clusters);
  run_attempts(attempts);
  for (Attempt& attempt : attempts) {
    if (attempt.same_as) {
      attempt.take_outcome_of(attempts[*attempt.same_as]);
    } else if (attempt.failure.empty()) {
      judge(attempt);
    }
  }
  bool all_compiled = true;
  int cost = 0;
  for (Attempt& attempt : attempts) {
    if (attempt.failure.empty()) {
      compiled_.try_emplace(Members(attempt.result.job.cluster.members), std::move(attempt.result));
      continue;
    }
    react_to_failure(attempt);
    all_compiled = false;
    if (!attempt.same_as) cost += attempt.timed_out ? kCostOfTimeout : 1;
  }
  failure_budget_ -= cost;
  return all_compiled;
}

// Say that abcd fails, and the compiler does not tell why. Then ab and cd are tried; ab compiles and cd fails, so c and
// d are tried, and d is excluded. The halving has found its culprit, so the pieces may join up again, and abc is tried.
std::vector<const CompiledCluster*> Offloader::compile() {
  failure_budget_ = kFailureBudget;
  size_t excluded_at_last_join = excluded_.size();
  for (;;) {
    const auto clusters = cluster_all();
    if (!try_clusters(clusters)) continue;
    const bool found_culprits = !colours_.empty() && excluded_.size() > excluded_at_last_join;
    if (found_culprits && failure_budget_ > 0) {
      excluded_at_last_join = excluded_.size();
      colours_.clear();
      continue;
    }
    std::vector<const CompiledCluster*> compiled;
    for (const auto& [region, members] : clusters) compiled.push_back(&compiled_.at(members));
    return compiled;
  }
}

void Offloader::withdraw(const Cluster& cluster, const std::string& reason) {
  exclude(cluster.members, reason);
  for (const Node* node : cluster.nested) excluded_[node] = reason;
}

}  // namespace tfgraft
