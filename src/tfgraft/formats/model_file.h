#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "tfgraft/formats/graph_def.h"

namespace tfgraft {

/// Reads a SavedModel folder, a GraphDef, or a .meta file with its checkpoint. Only a SavedModel brings signatures.
Model read_model(const std::filesystem::path& path, const ReadOptions& options = {});

/// A file that Keras must export before it can be read.
bool is_keras_file(const std::filesystem::path& path);

/// The folder of a SavedModel that was named by its saved_model.pb.
std::filesystem::path whole_model(const std::filesystem::path& path);
/// All that `read_model` would read: a folder, or a file and those of its checkpoint.
std::vector<std::filesystem::path> files_of_model(const std::filesystem::path& path);

/// Whether a file in a SavedModel's folder belongs to that model, and so goes with it when it is replaced by one made
/// from `source`. Anything else was put there by the user.
struct SavedModelParts {
  bool operator()(const std::filesystem::path& name);

  std::filesystem::path folder;
  std::filesystem::path source;
  /// Read at the first file that needs them, since that reads the whole model.
  std::optional<std::set<std::filesystem::path>> listed_assets;
};

/// Writes a SavedModel folder if the model has a package; else a GraphDef, as text or binary by the suffix.
void write_model(const Model& model, const std::filesystem::path& path);

}  // namespace tfgraft
