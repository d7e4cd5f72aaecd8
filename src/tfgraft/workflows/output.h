#pragma once

#include "tfgraft/check/reference.h"
#include "tfgraft/export/standalone_form.h"
#include "tfgraft/support/files.h"
#include "tfgraft/workflows/workflows.h"

namespace tfgraft {

bool looks_like_graph_def(const fs::path& path);

/// The model that a command writes: checks OUT's path, stages the model beside it, and publishes the model.
class Output {
 public:
  Output(const OutputOptions& options, const fs::path& source);

  /// Servers keep variables between sessions, so a GraphDef for them may read one that another graph fills.
  void set_runs_on_servers() { runs_on_servers_ = true; }
  /// Has each model that is written get an index, for the entry points that can run without TensorFlow.
  void set_writes_index() { writes_index_ = true; }
  /// Of the last model written, if indexes are.
  const StandaloneForm& standalone_form() const { return standalone_; }
  bool is_saved_model() const { return options_.format == OutputOptions::Format::SavedModel; }
  /// The source's options, less the methods if OUT cannot hold them.
  SourceOptions limit_interface(SourceOptions source) const;
  /// Writes the model to the staging place, in place of any earlier one, and says how to call it there.
  Callable write(Model& model, const Console& console);
  /// Where the model is until it is published.
  fs::path staged_path() const { return staged_.path(); }
  /// The signatures of the last model written. They get new keys when a GraphDef becomes a SavedModel.
  const std::vector<Signature>& written_signatures() const { return written_signatures_; }
  /// Puts OUT in its place, and describes it.
  Report publish();

 private:
  void check_variables(const Model& model, const Console& console) const;

  OutputOptions options_;
  StagedOutput staged_;
  Report written_;
  std::vector<Signature> written_signatures_;
  StandaloneForm standalone_;
  bool runs_on_servers_ = false;
  bool writes_index_ = false;
};

}  // namespace tfgraft
