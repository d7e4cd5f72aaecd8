#pragma once

#include <filesystem>
#include <memory>

#include "runtime/server/core/model.h"

namespace tfgraft::server {

struct NeedsTensorFlow : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Throws NeedsTensorFlow unless the engine alone can run every signature. With 0 threads, the engine chooses.
std::unique_ptr<Model> load_on_engine(const std::filesystem::path& folder, const Description& description, int threads);

}  // namespace tfgraft::server
