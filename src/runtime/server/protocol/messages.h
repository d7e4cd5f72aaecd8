// What the files of this folder share. No other folder of the server sees protobuf.
#pragma once

#include <filesystem>

#include "runtime/server/core/repository.h"
#include "serving.pb.h"

namespace tfgraft::server {

namespace proto = ::tensorflow::serving;

/// Takes the elements out of `message`. A list of values that is too short is filled with its last one, and the bytes
/// that this adds come off `spare_bytes`. Throws CodedError, with `key` in the message.
Tensor take_tensor(proto::TensorProto& message, std::string_view key, int64_t& spare_bytes);
/// Numbers go in the field of their type, or with `as_content` as raw bytes.
void write_tensor(Tensor tensor, bool as_content, proto::TensorProto& message);

/// Parses protobuf's text format. Throws BadInput with the file, the line and the cause.
void read_text_message(const std::filesystem::path& file, google::protobuf::Message& message,
                       bool skips_unknown_fields = false);
std::vector<ModelConfig> model_configs_in(const proto::ModelServerConfig& config);

// These run a request on a version that has been chosen already.
proto::PredictResponse predict(Version& version, proto::PredictRequest& request, bool as_content, Deadline deadline);
proto::ClassificationResponse classify(Version& version, const proto::ExampleRequest& request, Deadline deadline);
proto::RegressionResponse regress(Version& version, const proto::ExampleRequest& request, Deadline deadline);
proto::MultiInferenceResponse infer(Version& version, const proto::MultiInferenceRequest& request, Deadline deadline);

/// The ModelSpec of a reply.
proto::ModelSpec spec_of(const Version& version, std::string_view signature);

}  // namespace tfgraft::server
