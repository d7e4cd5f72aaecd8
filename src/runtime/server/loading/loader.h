#pragma once

#include "runtime/server/loading/tensorflow_model.h"
#include "runtime/server/protocol/config_files.h"

namespace tfgraft::server {

/// Takes a version from its folder to the point where it can be served.
class Loader {
 public:
  struct Options {
    SessionOptions session;
    /// How many times each warm-up request is run. 0 for no warm-up.
    int64_t warm_up_repeats = 1;
    bool checks_methods = false;
    std::optional<BatchingConfig> batching;
    /// Whether a version's own batching_params.pbtxt replaces `batching`.
    bool reads_own_batching = false;
  };

  /// The loader must outlive its versions, whose batches take turns at one gate.
  explicit Loader(Options options);

  std::shared_ptr<Version> load(const std::string& name, int64_t number, const std::filesystem::path& folder);

 private:
  BatchingOptions batching_for(const std::filesystem::path& folder) const;

  Options options_;
  Gate batch_runs_;
};

}  // namespace tfgraft::server
