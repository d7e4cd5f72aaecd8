#include "tfgraft/formats/fingerprint.h"

#include <isa-l/crc64.h>

#include "schema.pb.h"
#include "tfgraft/formats/wire.h"

namespace tfgraft {
namespace {

/// 0 for no bytes, which is how TensorFlow says that a model lacks the part.
uint64_t hash_of_parts(const std::vector<std::string_view>& parts) {
  uint64_t hash = 0;
  for (const std::string_view part : parts)
    hash = crc64_ecma_refl(hash, reinterpret_cast<const unsigned char*>(part.data()), part.size());
  return hash;
}

}  // namespace

std::string encode_fingerprint(std::string_view saved_model, std::string_view checkpoint_index) {
  using Meta = proto::MetaGraphDef;
  const SplitMessage graph = split_field(
      split_field(saved_model, proto::SavedModel::kMetaGraphsFieldNumber).fields.front(), Meta::kGraphDefFieldNumber);
  proto::Fingerprint fingerprint;
  fingerprint.set_saved_model_checksum(hash_of_parts({saved_model}));
  fingerprint.set_graph_def_program_hash(hash_of_parts(graph.fields));
  fingerprint.set_signature_def_hash(hash_of_parts(split_field(graph.rest, Meta::kSignatureDefFieldNumber).fields));
  fingerprint.set_saved_object_graph_hash(
      hash_of_parts(split_field(graph.rest, Meta::kObjectGraphDefFieldNumber).fields));
  // The index holds a checksum of each tensor.
  fingerprint.set_checkpoint_hash(hash_of_parts({checkpoint_index}));
  fingerprint.mutable_version()->set_producer(1);
  return fingerprint.SerializeAsString();
}

}  // namespace tfgraft
