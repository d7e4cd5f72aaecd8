#include "tfgraft/offload/trials.h"

#include <algorithm>
#include <cmath>

#include "tfgraft/execution/comparison.h"
#include "tfgraft/formats/model_file.h"
#include "tfgraft/passes/finish.h"

namespace tfgraft {

Trials::Trials(TensorFlow& tensorflow, const Model& model, std::vector<Example> examples, std::filesystem::path folder)
    : tensorflow_(tensorflow), model_(model), examples_(std::move(examples)), folder_(std::move(folder)) {}

/// The model before offloading, as a SavedModel, which loads much faster than a GraphDef full of weights.
const ModelFile& Trials::probe() {
  if (probe_) return *probe_;
  Model copy = model_.clone();
  if (!copy.package) copy.package = Package{.tags = {"serve"}};
  finish_for_writing(copy);
  copy.signatures.clear();
  write_model(copy, folder_ / "probe");
  return probe_.emplace(ModelFile{folder_ / "probe", copy.package->tags});
}

std::optional<std::vector<Tensor>> Trials::fetch_inputs(const Cluster& cluster) {
  if (cluster.region.function) return std::nullopt;
  std::vector<std::string> names;
  for (const Value input : cluster.inputs) names.push_back(input.name());
  for (const Example& example : examples_) {
    const Signature& signature = signature_named(model_.signatures, example.signature);
    std::vector<Node*> roots;
    for (const std::string& fetch : fetches_of(signature)) roots.push_back(model_.graph.find(split_tensor_name(fetch).first));
    if (!ancestors(model_.graph, roots)[cluster.members.back()->id()]) continue;
    const NamedTensors feeds = feeds_of(signature, example);
    std::vector<Tensor> inputs;
    for (const std::string& name : names) {
      if (feeds.contains(name)) inputs.push_back(feeds.at(name));
    }
    try {
      if (inputs.size() < names.size()) inputs = tensorflow_.run(probe(), feeds, names);
    } catch (const RunError&) {
      // They are inside a loop, or in a branch that this example does not take.
      continue;
    }
    if (std::ranges::all_of(inputs, [](const Tensor& input) { return input.size() > 0; })) return inputs;
  }
  return std::nullopt;
}

std::vector<Tensor> Trials::run(const Job& job, std::vector<Tensor> inputs, bool nudged) {
  inputs.insert(inputs.end(), job.portable.weights.begin(), job.portable.weights.end());
  if (nudged) std::ranges::transform(inputs, inputs.begin(), nudged_by_one_ulp);
  const Signature& signature = job.portable.model.signatures.front();
  const ModelFile file{job.folder / "cluster.pb"};
  std::vector<Tensor> outputs = tensorflow_.run(file, feeds_of(signature, {.inputs = inputs}), fetches_of(signature));
  tensorflow_.unload(file);
  return outputs;
}

std::optional<Trial> Trials::prepare(const Job& job) {
  const Cluster& cluster = job.cluster;
  Trial trial;
  if (auto fetched = fetch_inputs(cluster)) trial = {.inputs = std::move(*fetched), .real = true};
  for (size_t i = 0; !trial.real && i < cluster.inputs.size(); ++i) {
    if (!trial.inputs.emplace_back(made_up_tensor(cluster.source.arguments[i]->output(), cluster.input_shapes[i], i))) return std::nullopt;
  }
  try {
    trial.expected = run(job, trial.inputs, false);
    return trial;
  } catch (const RunError&) {
    return std::nullopt;
  }
}

double Trials::sensitivity(const Job& job, const Trial& trial) {
  try {
    const double moved = relative_error(run(job, trial.inputs, true), trial.expected);
    return std::isfinite(moved) ? moved : 0;
  } catch (const RunError&) {
    return 0;
  }
}

}  // namespace tfgraft
