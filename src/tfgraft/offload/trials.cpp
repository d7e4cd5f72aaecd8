#include "tfgraft/offload/trials.h"

#include <algorithm>
#include <cmath>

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
    : tensorflow_(tensorflow), model_(model), examples_(std::move(examples)), folder_(std::move(folder)) {
  // A cluster is tried once, so on inputs that show faults if there are any.
  std::ranges::stable_partition(examples_, [](const Example& example) { return !example.mild; });
}

std::optional<std::vector<Tensor>> Trials::inputs_on(const Example& example, const Cluster& cluster) {
  if (cluster.region.function) return std::nullopt;
  const Signature& signature = signature_named(model_.signatures, example.signature);
  if (!nodes_run_.contains(signature.name)) nodes_run_[signature.name] = nodes_run_by(model_, signature);
  if (!nodes_run_[signature.name][cluster.members.back()->id()]) return std::nullopt;
  const NamedTensors feeds = feeds_of(signature, example);
  std::vector<std::string> names;
  std::vector<Tensor> inputs;
  for (const Value input : cluster.inputs) {
    if (feeds.contains(names.emplace_back(input.name()))) inputs.push_back(feeds.at(names.back()));
  }
  try {
    if (inputs.size() < names.size() && !probe_) probe_ = write_probe(model_.clone(), folder_ / "probe");
    if (inputs.size() < names.size()) inputs = tensorflow_.run(*probe_, feeds, names);
  } catch (const RunError&) {
    // They are inside a loop, or in a branch that this example does not take.
    return std::nullopt;
  }
  if (std::ranges::any_of(inputs, [](const Tensor& input) { return input.size() == 0; })) return std::nullopt;
  return inputs;
}

std::optional<std::vector<Tensor>> Trials::fetch_inputs(const Cluster& cluster) {
  for (const Example& example : examples_) {
    if (auto inputs = inputs_on(example, cluster)) return inputs;
  }
  return std::nullopt;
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

std::optional<Trial> Trials::prepare(const Job& job) {
  auto inputs = fetch_inputs(job.cluster);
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

Assessment Trials::judge(const Job& job, const Trial& trial, const std::vector<Tensor>& outputs, Tolerance tolerance) {
  if (outputs.size() != trial.expected.size()) return {Assessment::Grade::Beyond, INFINITY, tolerance.max_error};
  std::optional<std::vector<Tensor>> nudged;
  Assessment worst{Assessment::Grade::Within, 0, tolerance.max_error};
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Assessment own = assess(error_by(tolerance.metric, outputs[i], trial.expected[i]), tolerance, [&] {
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
