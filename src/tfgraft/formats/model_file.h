#pragma once

#include <filesystem>

#include "tfgraft/formats/graph_def.h"

namespace tfgraft {

/// Reads a SavedModel folder, a GraphDef, or a .meta file with its checkpoint. Only a SavedModel brings signatures.
Model read_model(const std::filesystem::path& path, const ReadOptions& options = {});

/// Writes a SavedModel folder if the model has a package; else a GraphDef, as text or binary by the suffix.
void write_model(const Model& model, const std::filesystem::path& path);

}  // namespace tfgraft
