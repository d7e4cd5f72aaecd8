// What a compiled model needs to run without TensorFlow: see program/model_index.h.
#pragma once

#include <filesystem>

#include "program/model_index.h"
#include "tfgraft/ir/model.h"

namespace tfgraft {

struct StandaloneForm {
  /// Has the entry points that run alone, and no blobs yet.
  native::ModelIndex index;
  /// What each blob is to hold.
  std::vector<Tensor> blobs;
  /// For each other signature or method, by name: the ops that need TensorFlow, and how many nodes each has.
  std::map<std::string, std::map<std::string, int>> ops_left;
};

/// For a model with its clusters installed, before any step of export/finish.h.
StandaloneForm standalone_form_of(const Model& model);

/// Adds the index to the folder into which the finished model was written.
void write_index(const StandaloneForm& form, const Package& written, const std::filesystem::path& folder);

}  // namespace tfgraft
