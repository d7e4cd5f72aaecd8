#include "tfgraft/precision/layers/model_layers.h"

#include <absl/container/flat_hash_map.h>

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

/// Rows may depend on each other in a cluster that parses, loops or ranks, but a few of them still time and calibrate
/// it. This takes the first axes for rows, if they are free and agree.
BatchVerdict guess_rows(const Cluster& cluster, const std::vector<Inputs>& wholes) {
  BatchVerdict batch = cluster.batch;
  batch.splittable = true;
  batch.input_axes.clear();
  for (const Shape& shape : cluster.input_shapes)
    batch.input_axes.push_back(shape.dims && !shape.dims->empty() && shape.dims->front() < 0 ? 0 : -1);
  for (const Inputs& inputs : wholes) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (batch.input_axes[i] == 0 && inputs[i].dims().front() != rows_in(inputs, batch)) return cluster.batch;
    }
  }
  return batch;
}

/// Its members, and then the nodes in their loops and branches. Equal clusters list theirs in the same order.
std::vector<NestedNode> all_nodes_of(const Model& model, const Cluster& cluster) {
  std::vector<NestedNode> nodes;
  for (const Node* member : cluster.members) nodes.push_back({cluster.region.graph, member});
  for (const Node* member : cluster.members) std::ranges::copy(nodes_inside(model, *member), std::back_inserter(nodes));
  return nodes;
}

}  // namespace

LayerPrecisions ModelLayers::Group::part_of(const LayerPrecisions& all) const {
  const auto first = all.types.begin() + static_cast<int64_t>(first_layer);
  return {{first, first + std::ssize(narrower->layers())}, all.widens_at_load};
}

ModelLayers::ModelLayers(const Model& model, Selection selection, const EntryPoints& sampled)
    : selection_(std::move(selection)) {
  std::map<const Cluster*, EntryPoints> entry_points = entry_points_by_cluster(model, selection_);
  for (const Selection& equal : group_equal_clusters(selection_)) {
    for (const bool lacks_samples : {false, true}) {
      Selection clusters;
      Layer common;
      common.lacks_samples = lacks_samples;
      for (const Choice& choice : equal) {
        const EntryPoints& own = entry_points[&choice.cluster()];
        if (lacks_samples == (sampled.empty() || have_one_in_common(own, sampled))) continue;
        clusters.push_back(choice);
        common.entry_points.insert(own.begin(), own.end());
      }
      if (!clusters.empty()) add_group(model, std::move(clusters), common);
    }
  }
  find_lenders();
}

void ModelLayers::add_group(const Model& model, Selection clusters, const Layer& common) {
  const CompiledCluster& compiled = *clusters.front().compiled;
  std::unique_ptr<ClusterNarrower> narrower =
      compiled.backend->narrower(compiled.job, clusters.front().schedule.device);
  if (!narrower || narrower->layers().empty()) return;
  const Group& group = groups_.emplace_back(Group{std::move(clusters), std::move(narrower), layers_.size()});
  std::vector<std::vector<NestedNode>> nodes;
  for (const Choice& choice : group.clusters) nodes.push_back(all_nodes_of(model, choice.cluster()));
  std::map<std::string_view, size_t> places;
  for (size_t place = 0; const NestedNode& each : nodes.front()) places.try_emplace(each.node->name(), place++);
  std::map<std::string_view, size_t> layers_of_node;
  for (const NarrowableLayer& own : group.narrower->layers()) {
    Layer& layer = layers_.emplace_back(common);
    static_cast<NarrowableLayer&>(layer) = own;
    layer.position_in_node = layers_of_node[own.node]++;
    for (size_t i = 0; i < nodes.size(); ++i) {
      const auto [graph, node] = nodes[i].at(places.at(own.node));
      layer.copies.push_back({&group.clusters[i].cluster(), graph, node});
      for (const std::string& reader : own.readers) layer.reading_nodes.push_back(nodes[i].at(places.at(reader)).node);
    }
  }
}

void ModelLayers::find_lenders() {
  absl::flat_hash_map<Tensor, size_t, TensorHash> by_weights;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (!layers_[i].lacks_samples) by_weights.try_emplace(layers_[i].values, i);
  }
  for (Layer& layer : layers_) {
    if (layer.lacks_samples && by_weights.contains(layer.values)) layer.lender = by_weights.at(layer.values);
  }
}

ModelLayers::Group& ModelLayers::group_of(size_t layer) {
  return *std::prev(std::ranges::upper_bound(groups_, layer, {}, &Group::first_layer));
}

void ModelLayers::share_weights(const LayerTypes& types) {
  for (size_t i = 0; i < layers_.size(); ++i) {
    const std::optional<size_t> lender = layers_[i].lender;
    if (!lender || with_float32_arithmetic(types[*lender]) == LayerType::Float32) continue;
    const Group& from = group_of(*lender);
    const Group& to = group_of(i);
    to.narrower->borrow_weights(i - to.first_layer, with_float32_arithmetic(types[*lender]),
                                from.narrower->stored_weights(*lender - from.first_layer, types[*lender]));
  }
}

void ModelLayers::calibrate(const std::vector<LayerCalibration>& calibrations) {
  for (Group& group : groups_) {
    const auto first = calibrations.begin() + static_cast<int64_t>(group.first_layer);
    calibrate(group, {first, first + std::ssize(group.narrower->layers())});
  }
}

void ModelLayers::calibrate(Group& group, const std::vector<LayerCalibration>& calibrations) {
  group.narrower->calibrate(calibrations);
  for (size_t i = 0; i < calibrations.size(); ++i) {
    Layer& layer = layers_[group.first_layer + i];
    static_cast<NarrowableLayer&>(layer) = group.narrower->layers()[i];
    layer.calibration = calibrations[i];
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

void ModelLayers::find_inputs(Trials& trials, const std::vector<Example>& calibration) {
  const InputsByCluster by_cluster = inputs_on(calibration, trials);
  for (Group& group : groups_) {
    const Job& job = group.clusters.front().compiled->job;
    std::vector<Inputs> wholes;
    for (const Choice& choice : group.clusters) {
      for (const Inputs& inputs : by_cluster.at(&choice.cluster())) {
        if (std::ranges::count(wholes, inputs) == 0) wholes.push_back(inputs);
      }
    }
    const bool calibrates = !wholes.empty();
    if (!calibrates && job.trial_inputs) wholes.push_back(*job.trial_inputs);
    if (wholes.empty()) continue;
    const BatchVerdict& known = job.cluster.batch;
    try {
      find_batches(group, wholes, known.splittable ? known : guess_rows(job.cluster, wholes), calibrates);
    } catch (const Failure&) {
      // The cluster refuses a part of its inputs.
      find_batches(group, wholes, known, calibrates);
    }
  }
}

void ModelLayers::find_batches(Group& group, const std::vector<Inputs>& wholes, const BatchVerdict& batch,
                               bool calibrates) {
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
  if (calibrates) calibrate(group, group.narrower->observe(group.batches));
  const double affordable = kSecondsForErrors / seconds / static_cast<double>(group.narrower->layers().size());
  group.batches.resize(
      std::min(group.batches.size(), static_cast<size_t>(std::clamp<double>(affordable, 1, kMostErrorBatches))));
  group.float32_answers = group.narrower->run(group.float32(), group.batches);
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

std::vector<LayerTimes> ModelLayers::time(const std::vector<LayerPrecisions>& forms, bool lacking_samples) const {
  std::vector<LayerTimes> all(forms.size(), {0, std::vector<double>(layers_.size())});
  for (const Group& group : groups_) {
    if (group.batches.empty() || layers_[group.first_layer].lacks_samples != lacking_samples) continue;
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
  Group& group = group_of(layer);
  LayerPrecisions precisions = group.float32();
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
