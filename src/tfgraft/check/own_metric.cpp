#include "tfgraft/check/own_metric.h"

#include <absl/strings/numbers.h>

#include <array>
#include <cmath>

#include "tfgraft/check/tensor_file.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

Json write_by_key(const fs::path& file, const std::map<std::string, Tensor>& by_key) {
  std::vector<Tensor> tensors;
  for (const auto& [key, tensor] : by_key) tensors.push_back(tensor);
  const Json descriptions = write_tensors(file, tensors);
  Json described = Json::object();
  for (size_t i = 0; const auto& [key, tensor] : by_key) described[key] = descriptions[i++];
  return described;
}

}  // namespace

OwnMetric metric_of_caller(std::FILE* requests, std::FILE* replies) {
  return [=](const AnsweredSample& sample) -> std::optional<double> {
    const ScratchFolder scratch;
    const Json request{write_by_key(scratch.path() / "original", sample.original),
                       write_by_key(scratch.path() / "result", sample.result),
                       write_by_key(scratch.path() / "inputs", sample.inputs)};
    fmt::print(requests, "tfgraft: measure: {}\n", to_json_text(request));
    std::fflush(requests);
    std::array<char, 64> reply{};
    if (!std::fgets(reply.data(), reply.size(), replies)) throw Failure("the metric gave no answer");
    double error = 0;
    if (!absl::SimpleAtod(reply.data(), &error)) return std::nullopt;
    return std::isnan(error) ? INFINITY : std::max(error, 0.0);
  };
}

}  // namespace tfgraft
