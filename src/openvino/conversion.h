#pragma once

#include <openvino/core/model.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace tfgraft::worker {

/// Reads a GraphDef, and orders its inputs and outputs as given. The last inputs become constants over `weights`.
std::shared_ptr<ov::Model> convert(const std::string& graph_file, const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
                                   const std::vector<std::string_view>& weights);

/// OpenVINO's activations, extremes and comparisons lose a NaN. Wraps each so that it answers as TensorFlow does, and
/// returns whether there was one. The wrapping stops fusions, so it costs speed.
bool keep_nan(ov::Model& model);

/// The stored program for these forms of one cluster. Its IR refers to the weights and holds no copy of them.
std::string serialize(const std::shared_ptr<ov::Model>& fast, const std::shared_ptr<ov::Model>& nan_keeping, const std::vector<std::string_view>& weights);

}  // namespace tfgraft::worker
