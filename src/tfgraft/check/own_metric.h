// A metric that the user wrote.
#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>

#include "tfgraft/ir/tensor.h"

namespace tfgraft {

/// One sample, and what both models answer to it, each by its keys.
struct AnsweredSample {
  std::map<std::string, Tensor> original;
  std::map<std::string, Tensor> result;
  std::map<std::string, Tensor> inputs;
};

/// Gives the error, or nothing to leave the sample to the built-in metric.
using OwnMetric = std::function<std::optional<double>(const AnsweredSample&)>;

/// Asks the Python that started us. A request is a line of "tfgraft: measure: " and JSON, whose tensors are as in
/// tensor_file.h. A reply is a line with a number, or "None". The metric throws Failure if no reply comes.
OwnMetric metric_of_caller(std::FILE* requests, std::FILE* replies);

}  // namespace tfgraft
