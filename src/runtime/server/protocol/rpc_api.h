// Serving's gRPC services, apart from gRPC itself.
#pragma once

#include <span>

#include "runtime/server/core/metrics.h"
#include "runtime/server/core/repository.h"

namespace tfgraft::server {

class RpcApi {
 public:
  enum class Method : uint8_t { Predict, Classify, Regress, MultiInference, Metadata, Status, ReloadConfig };
  /// By method.
  static constexpr const char* kPaths[] = {
      "/tensorflow.serving.PredictionService/Predict",
      "/tensorflow.serving.PredictionService/Classify",
      "/tensorflow.serving.PredictionService/Regress",
      "/tensorflow.serving.PredictionService/MultiInference",
      "/tensorflow.serving.PredictionService/GetModelMetadata",
      "/tensorflow.serving.ModelService/GetModelStatus",
      "/tensorflow.serving.ModelService/HandleReloadConfigRequest",
  };

  struct Options {
    bool allows_reload = false;
    bool writes_tensor_content = false;
  };

  /// Requests that run a model take a turn at `gate`.
  RpcApi(Repository& repository, Gate& gate, Options options);

  /// Says whether the client has given up.
  using IsCancelled = std::function<bool()>;

  /// From an encoded request to its encoded reply. What it throws has the call's status as its `code_of`.
  std::string answer(Method method, std::string_view request, Deadline deadline, const IsCancelled& is_cancelled) const;

 private:
  std::string act(Method method, std::string_view request, Deadline deadline, const IsCancelled& is_cancelled,
                  RequestRecord& record) const;
  std::string reload(std::string_view request) const;

  Repository& repository_;
  Gate& gate_;
  Options options_;
};

}  // namespace tfgraft::server
