#include "tfgraft/offload/trials.h"

#include <algorithm>
#include <cmath>

#include "tfgraft/analysis/deadness.h"
#include "tfgraft/check/choices/choice_judge.h"
#include "tfgraft/check/comparison.h"
#include "tfgraft/check/probe.h"
#include "tfgraft/export/finish.h"
#include "tfgraft/formats/graph_def.h"
#include "tfgraft/support/files.h"

namespace tfgraft {

namespace {

constexpr const char* kReferenceFile = "reference.pb";

}  // namespace

Trials::Trials(TensorFlow& tensorflow, const Model& model, std::vector<Example> examples, std::filesystem::path folder)
    : tensorflow_(tensorflow),
      model_(model),
      examples_(std::move(examples)),
      folder_(std::move(folder)),
      order_(topological_order(model.graph)),
      frames_(model.graph, order_),
      liveness_(liveness_classes(model.graph, order_, frames_)) {
  // A cluster is tried once, so on inputs that show faults if there are any.
  std::ranges::stable_partition(examples_, [](const Example& example) { return !example.mild; });
  for (const Region& region : regions_of(model)) {
    for (const Node* node : region.graph->nodes()) {
      if (!body_attrs(*node).empty()) regions_of_callers_[node] = region;
    }
  }
}

bool Trials::signature_needs(const Example& example, const Node& node) {
  const auto signature = std::ranges::find(model_.signatures, example.signature, &Signature::name);
  // A twin has no nodes of its own yet.
  if (signature == model_.signatures.end()) return false;
  if (!nodes_run_.contains(signature->name)) nodes_run_[signature->name] = nodes_run_by(model_, *signature);
  return nodes_run_[signature->name][node.id()];
}

std::optional<NamedTensors> Trials::fetch(const Example& example, const Values& values) {
  const NamedTensors feeds = feeds_of(signature_named(model_.signatures, example.signature), example);
  NamedTensors fetched;
  std::vector<std::string> names;
  for (const Value value : values) {
    const bool is_new = fetched.try_emplace(value.name()).second;
    if (feeds.contains(value.name())) {
      fetched[value.name()] = feeds.at(value.name());
    } else if (is_new) {
      names.push_back(value.name());
    }
  }
  if (names.empty()) return fetched;
  if (!probe_) probe_ = write_probe(model_.clone(), folder_ / "probe");
  try {
    for (size_t i = 0; Tensor & tensor : tensorflow_.run(*probe_, feeds, names)) fetched[names[i++]] = tensor;
  } catch (const RunError&) {
    return std::nullopt;
  }
  return fetched;
}

std::vector<Trials::RealInputs> Trials::inputs_on(const Example& example, const std::vector<const Cluster*>& clusters) {
  // Clusters under the same conditions are live or dead together. Nothing can be fetched from a loop or a function.
  std::map<int, std::vector<size_t>> by_liveness;
  for (size_t i = 0; i < clusters.size(); ++i) {
    const Node& last = *clusters[i]->members.back();
    if (!clusters[i]->region.function && frames_.of(last) == 0 && signature_needs(example, last))
      by_liveness[liveness_[last]].push_back(i);
  }
  std::vector<RealInputs> all(clusters.size());
  for (const auto& [liveness, group] : by_liveness) {
    Values wanted;
    for (const size_t i : group) wanted.insert(wanted.end(), clusters[i]->inputs.begin(), clusters[i]->inputs.end());
    const std::optional<NamedTensors> fetched = fetch(example, wanted);
    for (const size_t i : fetched ? group : std::vector<size_t>()) {
      std::vector<Tensor> inputs;
      for (const Value input : clusters[i]->inputs) inputs.push_back(fetched.value().at(input.name()));
      if (std::ranges::count(inputs, 0, &Tensor::size) == 0) all[i] = std::move(inputs);
    }
  }
  return all;
}

std::vector<Trials::RealInputs> Trials::real_inputs(const std::vector<const Cluster*>& clusters) {
  std::vector<RealInputs> all(clusters.size());
  for (const Example& example : examples_) {
    std::vector<const Cluster*> lacking;
    std::vector<RealInputs*> places;
    for (size_t i = 0; i < clusters.size(); ++i) {
      if (all[i]) continue;
      lacking.push_back(clusters[i]);
      places.push_back(&all[i]);
    }
    for (size_t i = 0; RealInputs & inputs : inputs_on(example, lacking)) *places[i++] = std::move(inputs);
  }
  return all;
}

bool Trials::takes_branch(const Example& example, const Region& branch) {
  const Value selector = branch.caller->input(0);
  const bool can_be_fetched = !regions_of_callers_.at(branch.caller).function && frames_.of(*branch.caller) == 0;
  const std::optional<NamedTensors> fetched = can_be_fetched ? fetch(example, {selector}) : std::nullopt;
  const Tensor value = fetched ? fetched->at(selector.name()) : Tensor();
  if (!value || value.size() != 1 || !value.is_real()) return false;
  const std::vector<Function*> bodies = call_site(model_, *branch.caller).value().bodies;
  int64_t taken = value.ints().front();
  if (branch.caller->op().is_any({op::If, op::StatelessIf})) taken = value.doubles().front() != 0 ? 0 : 1;
  // The last branch of a Case takes every other index too.
  return branch.function == (taken >= 0 && taken < std::ssize(bodies) ? bodies[taken] : bodies.back());
}

bool Trials::is_run_on(const Example& example, const Cluster& cluster) {
  std::vector<Region> branches;
  const Node* outermost = cluster.members.back();
  for (Region region = cluster.region; region.function; region = regions_of_callers_.at(region.caller)) {
    if (call_site(model_, *region.caller).value().kind == CallSite::Kind::Branch) branches.push_back(region);
    outermost = region.caller;
  }
  if (!signature_needs(example, *outermost) ||
      !std::ranges::all_of(branches, [&](const Region& branch) { return takes_branch(example, branch); }))
    return false;
  return liveness_[*outermost] == 0 || frames_.of(*outermost) != 0 || fetch(example, outermost->input_values());
}

std::vector<Tensor> Trials::run(const Job& job, std::vector<Tensor> inputs, bool nudged) {
  inputs.insert(inputs.end(), job.portable.weights.begin(), job.portable.weights.end());
  if (nudged) std::ranges::transform(inputs, inputs.begin(), nudged_by_one_ulp);
  const Signature& signature = job.portable.model.signatures.front();
  const ModelFile file{job.folder / kReferenceFile};
  std::vector<Tensor> outputs = tensorflow_.run(file, feeds_of(signature, {.inputs = inputs}), fetches_of(signature));
  tensorflow_.unload(file);
  return outputs;
}

std::optional<Trial> Trials::prepare(const Job& job, RealInputs inputs) {
  Trial trial{.real = inputs.has_value()};
  if (!inputs) inputs = made_up_inputs(job.cluster);
  if (!inputs) return std::nullopt;
  trial.inputs = std::move(*inputs);
  Model runnable = job.portable.model.clone();
  finish_for_writing(runnable);
  write_file(job.folder / kReferenceFile, encode_graph_def(runnable));
  try {
    trial.expected = run(job, trial.inputs, false);
    return trial;
  } catch (const RunError&) {
    return std::nullopt;
  }
}

Assessment Trials::judge(const Job& job, const Trial& trial, const std::vector<Tensor>& outputs,
                         const Tolerance& tolerance) {
  if (outputs.size() != trial.expected.size()) return {Assessment::Grade::Beyond, INFINITY, tolerance.max_error};
  Example example{job.portable.model.signatures.front().name, trial.inputs};
  example.inputs.insert(example.inputs.end(), job.portable.weights.begin(), job.portable.weights.end());
  const Measurements measured =
      ChoiceJudge(job.portable.model, tensorflow_, job.folder).measure(example, outputs, trial.expected, tolerance);
  std::optional<std::vector<Tensor>> nudged;
  Assessment worst{Assessment::Grade::Within, 0, tolerance.max_error};
  for (size_t i = 0; i < outputs.size(); ++i) {
    const double error =
        measured[i].value_or(Measurement{error_by(tolerance.metric, outputs[i], trial.expected[i])}).error;
    const Assessment own = assess(error, tolerance, [&] {
      try {
        if (!nudged) nudged = run(job, trial.inputs, true);
      } catch (const RunError&) {
        nudged = trial.expected;
      }
      return error_by(tolerance.metric, (*nudged)[i], trial.expected[i]);
    });
    if (std::pair(own.grade, own.error) > std::pair(worst.grade, worst.error)) worst = own;
  }
  return worst;
}

}  // namespace tfgraft
