#pragma once

#include "tfgraft/offload/selection.h"

namespace tfgraft {

/// The layers of all a model's clusters in one list, and the inputs to try them on.
class ModelLayers {
 public:
  struct Layer : NarrowableLayer {
    /// The layer's node in each of the equal clusters.
    std::vector<std::pair<const Cluster*, const Node*>> copies;
    /// The nodes that read the weights, in all of the equal clusters.
    std::vector<const Node*> reading_nodes;
  };

  /// Calibrates on the examples, where they reach a cluster. `trials` is null if nothing is to be run.
  ModelLayers(Selection selection, Trials* trials, const std::vector<Example>& calibration);

  const std::vector<Layer>& layers() const { return layers_; }
  bool suits_this_machine(LayerType type) const {
    return !groups_.empty() && groups_.front().narrower->suits_this_machine(type);
  }

  /// One device has all the clusters that have layers.
  DeviceKind device() const {
    return groups_.empty() ? DeviceKind::Cpu : groups_.front().clusters.front().schedule.device;
  }

  Selection with(const LayerPrecisions& precisions) const;
  /// Times the clusters alone. A cluster that no example reaches takes no time, and has no error.
  std::vector<LayerTimes> time(const std::vector<LayerPrecisions>& forms) const;
  /// The error that this type causes in the outputs of the layer's cluster.
  double squared_error(size_t layer, LayerType type);

 private:
  /// Equal clusters.
  struct Group {
    Selection clusters;
    std::unique_ptr<ClusterNarrower> narrower;
    size_t first_layer = 0;
    /// The first is timed, and all measure the layers' errors.
    std::vector<ClusterNarrower::Inputs> batches;
    std::vector<std::vector<Tensor>> float32_answers;

    LayerPrecisions float32() const { return {LayerTypes(narrower->layers().size())}; }
    LayerPrecisions part_of(const LayerPrecisions& all) const;
  };

  /// What each cluster is given on the examples that reach it.
  using InputsByCluster = std::map<const Cluster*, std::vector<ClusterNarrower::Inputs>>;

  InputsByCluster inputs_on(const std::vector<Example>& examples, Trials& trials) const;
  static void find_batches(Group& group, const InputsByCluster& calibration);

  Selection selection_;
  std::vector<Group> groups_;
  std::vector<Layer> layers_;
};

}  // namespace tfgraft
