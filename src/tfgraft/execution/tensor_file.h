#pragma once

// How tensors travel between our processes: JSON that points into a file of raw elements.
//   {"dtype": "float32", "dims": [2, 3], "file": PATH, "offset": 0}
// Each string is preceded by its length in 8 bytes.

#include <filesystem>
#include <nlohmann/json.hpp>

#include "tfgraft/ir/tensor.h"

namespace tfgraft {

using Json = nlohmann::ordered_json;

/// Each tensor starts at a multiple of 64 bytes.
Json write_tensors(const std::filesystem::path& file, const std::vector<Tensor>& tensors);
std::vector<Tensor> read_tensors(const Json& descriptions);

/// Names in a model need not be UTF-8.
inline std::string to_json_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tfgraft
