#include "engine/host/data/families.h"

namespace tfgraft::native {
namespace {

bool is_among(Type type, Elements elements) {
  switch (elements) {
    case Elements::Any: return type != Type::List;
    case Elements::Float32: return type == Type::Float32;
    case Elements::Floats: return type == Type::Float32 || type == Type::Float64;
    case Elements::Indices: return is_index(type);
    case Elements::Numbers: return is_among(type, Elements::Floats) || is_index(type);
    case Elements::Ordered:
      return is_among(type, Elements::Numbers) || type == Type::Bool || type == Type::Int8 || type == Type::UInt8 ||
             type == Type::Int16 || type == Type::UInt16;
    case Elements::Comparable: return is_among(type, Elements::Ordered) || type == Type::String;
  }
  return false;
}

}  // namespace

void require_types(const HostNode& node, Elements elements, std::string_view attr) {
  const Attributes& attributes = node.attributes;
  require(is_among(attributes.type(attr), elements), "the native engine does not have the op for this type");
  for (const std::string_view name : {"Taxis", "Tidx", "Tindex", "Tindices", "Tk", "Tnumsegments", "Tsegmentids",
                                      "Tshape", "Tshift", "Tsplits", "index_type", "out_idx", "out_type"}) {
    require(name == attr || !attributes.has(name) || is_index(attributes.type(name)),
            "its indices are neither int32 nor int64");
  }
  if (attributes.has("bad_indices_policy")) {
    const std::string& policy = attributes.text("bad_indices_policy");
    require(policy.empty() || policy == "DEFAULT" || policy == "ERROR", "it ignores bad indices");
  }
}

std::vector<HostOp> data_ops() {
  std::vector<HostOp> all;
  for (const auto family :
       {ordering_ops, set_ops, segment_ops, bincount_ops, gathering_ops, scattering_ops, band_ops, sequence_ops,
        division_ops, sparse_tensor_ops, ragged_tensor_ops, suppression_ops, cropping_ops, ctc_ops}) {
    for (const HostOp& entry : family()) all.push_back(entry);
  }
  return all;
}

}  // namespace tfgraft::native
