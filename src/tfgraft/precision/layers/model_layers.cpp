#include "tfgraft/precision/layers/model_layers.h"

#include <algorithm>

#include "tfgraft/check/held_out.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

using Inputs = ClusterNarrower::Inputs;

/// A cluster is timed on as many rows of the samples as take about this long.
constexpr double kSecondsOfBatch = 0.02;
constexpr size_t kMostCalibrationBatches = 128;
/// Measuring a layer's error takes a run on each of these batches, and all of a cluster's layers should take about
/// kSecondsForErrors.
constexpr size_t kMostErrorBatches = 4;
constexpr double kSecondsForErrors = 12;

/// 1 if the cluster is not split by rows.
int64_t rows_in(const Inputs& inputs, const BatchVerdict& batch) {
  for (size_t i = 0; batch.splittable && i < inputs.size(); ++i) {
    if (batch.input_axes[i] >= 0) return inputs[i].dims().at(batch.input_axes[i]);
  }
  return 1;
}

Inputs some_rows(Inputs inputs, const BatchVerdict& batch, int64_t first, int64_t most) {
  const int64_t end = std::min(first + most, rows_in(inputs, batch));
  for (size_t i = 0; batch.splittable && i < inputs.size(); ++i) {
    if (batch.input_axes[i] >= 0) inputs[i] = take_along(inputs[i], batch.input_axes[i], first, end);
  }
  return inputs;
}

/// Evenly spaced, if there are too many: samples often come sorted by class.
std::vector<Inputs> batches_from_all_over(const std::vector<Inputs>& wholes, const BatchVerdict& batch, int64_t rows) {
  std::vector<std::pair<const Inputs*, int64_t>> starts;
  for (const Inputs& whole : wholes) {
    for (int64_t first = 0; first < rows_in(whole, batch); first += rows) starts.emplace_back(&whole, first);
  }
  const size_t count = std::min(starts.size(), kMostCalibrationBatches);
  std::vector<Inputs> batches;
  for (size_t i = 0; i < count; ++i) {
    const auto [whole, first] = starts[i * starts.size() / count];
    batches.push_back(some_rows(*whole, batch, first, rows));
  }
  return batches;
}

}  // namespace

LayerPrecisions ModelLayers::Group::part_of(const LayerPrecisions& all) const {
  const auto first = all.types.begin() + static_cast<int64_t>(first_layer);
  return {{first, first + std::ssize(narrower->layers())}, all.widens_at_load};
}

ModelLayers::ModelLayers(Selection selection, Trials* trials, const std::vector<Example>& calibration)
    : selection_(std::move(selection)) {
  const InputsByCluster inputs = trials ? inputs_on(calibration, *trials) : InputsByCluster();
  for (Selection& clusters : group_equal_clusters(selection_)) {
    const CompiledCluster& compiled = *clusters.front().compiled;
    std::unique_ptr<ClusterNarrower> narrower =
        compiled.backend->narrower(compiled.job, clusters.front().schedule.device);
    if (!narrower || narrower->layers().empty()) continue;
    Group& group = groups_.emplace_back(Group{std::move(clusters), std::move(narrower), layers_.size()});
    if (trials) find_batches(group, inputs);
    const std::vector<Node*>& members = compiled.job.cluster.members;
    for (const NarrowableLayer& own : group.narrower->layers()) {
      Layer& layer = layers_.emplace_back(Layer{own});
      for (const Choice& choice : group.clusters) {
        const auto copy_of = [&](const std::string& name) {
          return choice.cluster().members.at(std::ranges::find(members, name, &Node::name) - members.begin());
        };
        layer.copies.emplace_back(&choice.cluster(), copy_of(own.node));
        std::ranges::transform(own.readers, std::back_inserter(layer.reading_nodes), copy_of);
      }
    }
  }
}

ModelLayers::InputsByCluster ModelLayers::inputs_on(const std::vector<Example>& examples, Trials& trials) const {
  std::vector<const Cluster*> clusters;
  InputsByCluster all;
  for (const Choice& choice : selection_) all[clusters.emplace_back(&choice.cluster())];
  for (const Example& example : examples) {
    for (size_t i = 0; Trials::RealInputs & inputs : trials.inputs_on(example, clusters)) {
      if (inputs) all[clusters[i]].push_back(std::move(*inputs));
      ++i;
    }
  }
  return all;
}

void ModelLayers::find_batches(Group& group, const InputsByCluster& calibration) {
  const Job& job = group.clusters.front().compiled->job;
  std::vector<Inputs> wholes;
  for (const Choice& choice : group.clusters) {
    for (const Inputs& inputs : calibration.at(&choice.cluster())) {
      if (std::ranges::count(wholes, inputs) == 0) wholes.push_back(inputs);
    }
  }
  const bool calibrates = !wholes.empty();
  if (!calibrates && job.trial_inputs) wholes.push_back(*job.trial_inputs);
  if (wholes.empty()) return;

  const BatchVerdict& batch = job.cluster.batch;
  const auto seconds_on = [&](int64_t rows) {
    return group.narrower->time({group.float32()}, some_rows(wholes.front(), batch, 0, rows)).front().seconds;
  };
  int64_t rows = 1;
  double seconds = seconds_on(rows);
  while (seconds < kSecondsOfBatch && rows < rows_in(wholes.front(), batch)) {
    rows *= 4;
    seconds = seconds_on(rows);
  }
  group.batches = batches_from_all_over(wholes, batch, rows);
  if (calibrates) group.narrower->calibrate(group.batches);
  const double affordable = kSecondsForErrors / seconds / static_cast<double>(group.narrower->layers().size());
  group.batches.resize(
      std::min(group.batches.size(), static_cast<size_t>(std::clamp<double>(affordable, 1, kMostErrorBatches))));
}

Selection ModelLayers::with(const LayerPrecisions& precisions) const {
  Selection selection = selection_;
  for (const Group& group : groups_) {
    const LayerPrecisions own = group.part_of(precisions);
    if (own.types == group.float32().types) continue;
    const auto artifact = std::make_shared<const Artifact>(group.narrower->compile(own));
    for (Choice& choice : selection) {
      if (std::ranges::count(group.clusters, choice.compiled, &Choice::compiled) > 0) choice.narrowed = artifact;
    }
  }
  return selection;
}

std::vector<LayerTimes> ModelLayers::time(const std::vector<LayerPrecisions>& forms) const {
  std::vector<LayerTimes> all(forms.size(), {0, std::vector<double>(layers_.size())});
  for (const Group& group : groups_) {
    if (group.batches.empty()) continue;
    std::vector<LayerPrecisions> parts;
    for (const LayerPrecisions& form : forms) parts.push_back(group.part_of(form));
    for (size_t i = 0; const LayerTimes& times : group.narrower->time(parts, group.batches.front())) {
      all[i].seconds += times.seconds;
      std::ranges::copy(times.layer_seconds, all[i++].layer_seconds.begin() + static_cast<int64_t>(group.first_layer));
    }
  }
  return all;
}

double ModelLayers::squared_error(size_t layer, LayerType type) {
  Group& group = *std::prev(std::ranges::upper_bound(groups_, layer, {}, &Group::first_layer));
  LayerPrecisions precisions = group.float32();
  if (group.float32_answers.empty()) group.float32_answers = group.narrower->run(precisions, group.batches);
  precisions.types.at(layer - group.first_layer) = type;
  const std::vector<std::vector<Tensor>> answers = group.narrower->run(precisions, group.batches);
  double total = 0;
  for (size_t batch = 0; batch < answers.size(); ++batch) {
    for (size_t i = 0; i < answers[batch].size(); ++i) {
      const double error = std::min(l2_error(answers[batch][i], group.float32_answers[batch][i]), 1.0);
      total += error * error / static_cast<double>(answers.size());
    }
  }
  return total;
}

}  // namespace tfgraft
