#pragma once

#include <list>

#include "tfgraft/precision/layers/type_chooser.h"
#include "tfgraft/tuning/chooser_options.h"
#include "tfgraft/tuning/device_choice.h"
#include "tfgraft/tuning/tensorflow_racer.h"

namespace tfgraft {

/// Decides what is offloaded, and to what: as --backend or --plan says, by timing, or by rule.
class Chooser {
 public:
  /// Checks the backend's flags, before any work is done. `plan` is what --plan names. It and `checker` may be null.
  Chooser(const ChooserOptions& options, const RecordedPlan* plan, NarrowingScope scope, Checker* checker,
          const Console& console);

  /// The model must outlive the chooser, unchanged. `plain` may be null; see TuningCandidates.
  Selection choose(const Model& model, const Model* plain, const SelectionJudge& judge);
  /// Whether the plain model is to be written in place of the optimised one.
  bool chose_plain_graph() const { return chose_plain_graph_; }

  /// Records why a cluster stays in TensorFlow after all.
  void withdraw(const Choice& choice, const std::string& reason);

  bool plans_exact_passes() const { return plan_ && plan_->has_exact_passes(); }

  bool plans_to_leave_jit_functions() const { return plan_ && !plan_->takes_jit_functions(); }

  /// After the written model's check. Notes whether that has run on the GPU, and if the choice was timed, what else the
  /// model costs.
  void measure(const Callable& written);

  Report describe(const Selection& selection) const;
  /// Only if layers are narrowed.
  Report describe_precision(const Selection& selection) const {
    return layers_.value().describe(selection, reported_->offloader.facts());
  }

 private:
  /// One backend's clusters, and why it left the other nodes.
  struct Round {
    Round(const Model& model, const Backend& backend, OffloadOptions options, Trials* trials)
        : offloader(model, backend, std::move(options), trials) {}

    Offloader offloader;
    Selection clusters;
  };

  bool is_automatic() const { return options_.backend == kAutomaticBackend; }
  bool is_allowed(const BackendEntry& entry) const { return entry.runs_in_serving || !options_.for_serving(); }
  TensorFlow& tensorflow();
  const Backend& backend(const BackendEntry& entry);
  Tolerance cluster_tolerance() const;
  OffloadOptions offload_options() const;
  Round& compile(const Model& model, const BackendEntry& entry, OffloadOptions options);
  const BackendEntry& starting_backend() const;
  Selection with_narrow_layers(const Model& model, const Selection& clusters, const SelectionJudge& judge);
  Selection follow_plan(const Model& model);
  TensorFlowRacer racer_for(const Model& model, const Model* plain, const Selection& fixed, Deadline deadline);
  /// Why nothing can be timed. Empty if something can.
  std::string_view obstacle_to_timing(const Model& model);
  DeviceChoice pick_device(const Model& model, const Selection& clusters, const SelectionJudge& judge);
  Report describe_device(const Selection& selection) const;
  bool is_timed(const Choice& choice);
  /// Compiles another backend's clusters, and returns the ones that may be raced.
  Selection compile_rival(const Model& model, const BackendEntry& entry, const Selection& untimed, Deadline deadline);
  Selection choose_by_timing(const Model& model, const Model* plain, const Round& first);
  /// Picks the round that explains the result.
  void explain(const TuningResult& result);

  const ChooserOptions& options_;
  NarrowingScope scope_;
  Checker* checker_;
  const Console& console_;
  ScratchFolder scratch_;
  const RecordedPlan* plan_;
  /// For a backend that needs TensorFlow, when there is no checker to borrow it from.
  std::optional<TensorFlow> own_tensorflow_;
  std::optional<Trials> trials_;
  std::map<const BackendEntry*, std::unique_ptr<Backend>> backends_;
  std::list<Round> rounds_;
  /// The round that gives the reasons for what stays in TensorFlow.
  Round* reported_ = nullptr;
  std::optional<LayerTypeChooser> layers_;
  Report choice_;
  DeviceChoice device_;
  /// Empty once the written model has been checked on the GPU.
  std::string why_gpu_is_unchecked_ = "--no-verify runs nothing";
  /// What is left of --tune-seconds.
  Seconds tuning_budget_;
  std::vector<Example> timed_examples_;
  bool chose_plain_graph_ = false;
  bool requantizes_ = false;
};

}  // namespace tfgraft
