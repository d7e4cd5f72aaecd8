// The file beside a SavedModel by which it runs without TensorFlow. It lists the entry points, says which clusters each
// one calls, and where their programs and weights lie in the checkpoint.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "program/sizes.h"
#include "program/type.h"

namespace tfgraft::native {

/// These are relative to the model's folder.
constexpr const char* kGraphFile = "saved_model.pb";
constexpr const char* kIndexFile = "assets.extra/tfgraft.index";
constexpr const char* kCheckpointDataFile = "variables/variables.data-00000-of-00001";

/// Bytes that a model needs.
struct Blob {
  /// Where they lie in the checkpoint's data file. With a size of 0 they are in `bytes` instead.
  int64_t offset = 0;
  int64_t size = 0;
  int64_t checksum = 0;
  std::string bytes;
};

/// A constant, or the first value of a variable. Strings are packed as `stored_form::pack` does.
struct IndexedTensor {
  Type type;
  Sizes sizes;
  int64_t blob;
};

/// What a TfGraftCluster node holds; docs/reference/stored-form.md describes it.
struct IndexedCluster {
  /// A blob for each stored input. That of the source is empty.
  Sizes stored;
  Sizes weight_layout;
  Sizes input_axes;
  Sizes output_axes;
  Sizes batch_sizes;
  int64_t chunk_rows = 0;
  bool one_core = false;
  std::string device;

  bool operator==(const IndexedCluster&) const = default;
};

/// One thing that an entry point does. Its values are numbered: the inputs, and then the results of each op in turn.
struct IndexedOp {
  enum class Kind : uint8_t { Constant, Cluster, Read, Assign, AssignAdd, AssignSub };

  Kind kind;
  /// A place among the index's constants, clusters or variables, as the kind says.
  int64_t target;
  Sizes inputs;
};

struct IndexedPort {
  std::string key;
  Type type;
  /// With -1 for a free size. Nothing if the rank is free too.
  std::optional<Sizes> sizes;
  /// For an input: a name for each axis, or none. Free sizes of one name must be equal.
  std::vector<std::string> size_names;
  /// For an output.
  int64_t value = 0;
};

struct EntryPoint {
  std::string name;
  /// Empty for a signature. For an overload of a method: JSON that says how Python nests its arguments and results.
  std::string method;
  std::vector<IndexedPort> inputs;
  std::vector<IndexedPort> outputs;
  std::vector<IndexedOp> ops;
};

struct ModelIndex {
  std::vector<Blob> blobs;
  std::vector<IndexedTensor> constants;
  std::vector<IndexedTensor> variables;
  std::vector<IndexedCluster> clusters;
  std::vector<EntryPoint> entry_points;
  /// That of kGraphFile, which shows if another model has since been saved into the folder.
  int64_t graph_checksum = 0;
};

std::string encode_index(ModelIndex index);
/// Throws CodedError if the bytes are damaged, or of a later format version. Whether the parts fit each other is for
/// the caller to check.
ModelIndex decode_index(std::string_view bytes);

}  // namespace tfgraft::native
