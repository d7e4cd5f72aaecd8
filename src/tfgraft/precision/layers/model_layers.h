#pragma once

#include "tfgraft/precision/layers/entry_points.h"

namespace tfgraft {

/// The layers of all a model's clusters in one list, and the inputs to try them on.
class ModelLayers {
 public:
  struct Layer : NarrowableLayer {
    struct Copy {
      const Cluster* cluster;
      const Graph* graph;
      const Node* node;
    };

    /// The layer's node in each of the equal clusters.
    std::vector<Copy> copies;
    /// The nodes that read the weights, in all of the equal clusters.
    std::vector<const Node*> reading_nodes;
    /// How many earlier layers have the same node, as the two matrices of a recurrent layer do.
    size_t position_in_node = 0;
    EntryPoints entry_points;
    /// Some entry points have samples, and none of those runs this layer.
    bool lacks_samples = false;
    /// For a layer that lacks samples: one that has them, and has the same weights.
    std::optional<size_t> lender;
    LayerCalibration calibration;
  };

  ModelLayers(const Model& model, Selection selection, const EntryPoints& sampled);

  /// Finds inputs for each cluster, and calibrates on the examples where they reach it.
  void find_inputs(Trials& trials, const std::vector<Example>& calibration);
  /// With one calibration for each layer.
  void calibrate(const std::vector<LayerCalibration>& calibrations);
  /// Has each layer with a lender store the very bytes that the lender does in `types`, so the model holds them once.
  void share_weights(const LayerTypes& types);

  const std::vector<Layer>& layers() const { return layers_; }
  bool suits_this_machine(LayerType type) const {
    return !groups_.empty() && groups_.front().narrower->suits_this_machine(type);
  }

  /// One device has all the clusters that have layers.
  DeviceKind device() const {
    return groups_.empty() ? DeviceKind::Cpu : groups_.front().clusters.front().schedule.device;
  }

  Selection with(const LayerPrecisions& precisions) const;
  /// Times alone the clusters that lack samples, or the others. One that no example reaches takes no time, and has no
  /// error.
  std::vector<LayerTimes> time(const std::vector<LayerPrecisions>& forms, bool lacking_samples) const;
  /// The error that this type causes in the outputs of the layer's cluster.
  double squared_error(size_t layer, LayerType type);

 private:
  /// Equal clusters, which all have samples or all lack them.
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

  /// `common` has the fields that are the same for all the group's layers.
  void add_group(const Model& model, Selection clusters, const Layer& common);
  void find_lenders();
  Group& group_of(size_t layer);
  InputsByCluster inputs_on(const std::vector<Example>& examples, Trials& trials) const;
  void find_batches(Group& group, const std::vector<ClusterNarrower::Inputs>& wholes, const BatchVerdict& batch,
                    bool calibrates);
  void calibrate(Group& group, const std::vector<LayerCalibration>& calibrations);

  Selection selection_;
  std::vector<Group> groups_;
  std::vector<Layer> layers_;
};

}  // namespace tfgraft
