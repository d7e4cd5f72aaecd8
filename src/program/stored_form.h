#pragma once

// What the compiler writes into a TfGraftCluster node and the plugin reads back. See docs/reference/stored-form.md.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace tfgraft::stored_form {

constexpr const char* kOp = "TfGraftCluster";
/// The `backend` attr of the engine's own clusters.
constexpr const char* kNativeBackend = "native";
/// Every op that is ours starts so. A stored source may hold composites, which TensorFlow cannot run.
constexpr const char* kOwnOpPrefix = "TfGraft";
/// The latest. A version that has been released may get no new key, kind of step or operation.
constexpr int64_t kVersion = 3;
constexpr int64_t kFirstVersionWithChecksum = 3;

inline std::string later_version_complaint(int64_t version) {
  return "this model has format version " + std::to_string(version) + ", and this release reads up to " +
         std::to_string(kVersion) + "; upgrade tfgraft";
}

/// Positions among the node's stored inputs. Tensors of weights follow.
constexpr size_t kProgramInput = 0;
constexpr size_t kSourceInput = 1;
/// On a Placeholder of the stored source: which triple of `weight_layout` gives its value.
constexpr const char* kWeightIndexAttr = "_tfgraft_weight";
/// On the stored source: the name and then the FunctionDef of each function that its loops and branches run.
constexpr const char* kBodiesAttr = "_tfgraft_bodies";
/// Beside kWeightIndexAttr: the format of a weight that is stored narrow (narrow_weights.h), and whether it was rounded
/// to it.
constexpr const char* kNarrowFormatAttr = "_tfgraft_narrow";
constexpr const char* kRoundedAttr = "_tfgraft_rounded";

/// A fallback graph is a GraphDef of the cluster's nodes, with a Placeholder for each input and then for each weight.
/// The plugin makes it from the source. Where it cannot, the graph is one more stored input, after the weights.
inline std::string fallback_input(size_t position) { return 'i' + std::to_string(position); }
inline std::string fallback_output(size_t position) { return 'o' + std::to_string(position); }

/// The next offset at which a tensor may start in a buffer of several.
constexpr int64_t aligned(int64_t offset) { return (offset + 63) / 64 * 64; }

/// A program is made of sections. Each is preceded by its length, in 8 little-endian bytes.
inline std::string pack(const std::vector<std::string_view>& sections) {
  std::string bytes;
  for (const std::string_view section : sections) {
    const uint64_t length = section.size();
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(section);
  }
  return bytes;
}

inline std::vector<std::string_view> unpack(std::string_view bytes) {
  std::vector<std::string_view> sections;
  while (!bytes.empty()) {
    uint64_t length = 0;
    if (bytes.copy(reinterpret_cast<char*>(&length), sizeof length) != sizeof length ||
        length > bytes.size() - sizeof length) {
      throw std::invalid_argument("the stored program is cut short");
    }
    sections.push_back(bytes.substr(sizeof length, length));
    bytes.remove_prefix(sizeof length + length);
  }
  return sections;
}

/// The weights that a node's `weight_layout` finds in its stored inputs.
inline std::vector<std::string_view> locate_weights(std::span<const int64_t> layout,
                                                    std::span<const std::string_view> stored) {
  std::vector<std::string_view> weights;
  for (size_t at = 0; at < layout.size(); at += 3) {
    const auto number = [&](size_t i) {
      return at + i < layout.size() ? static_cast<size_t>(layout[at + i]) : SIZE_MAX;
    };
    const auto [tensor, offset, size] = std::tuple(number(0), number(1), number(2));
    if (tensor >= stored.size() || offset > stored[tensor].size() || size > stored[tensor].size() - offset)
      throw std::invalid_argument("the node's weight_layout does not fit its stored inputs");
    weights.push_back(stored[tensor].substr(offset, size));
  }
  return weights;
}

/// Whether the last of the node's stored inputs is a fallback graph.
inline bool has_fallback_graph(std::span<const int64_t> layout, size_t stored_inputs) {
  size_t last_taken = kSourceInput;
  for (size_t at = 0; at < layout.size(); at += 3) last_taken = std::max(last_taken, static_cast<size_t>(layout[at]));
  return stored_inputs > last_taken + 1;
}

/// Empty if there is none.
inline std::string_view fallback_graph_in(std::span<const int64_t> layout, std::span<const std::string_view> stored) {
  return has_fallback_graph(layout, stored.size()) ? stored.back() : std::string_view();
}

}  // namespace tfgraft::stored_form
