#include "tfgraft/formats/warm_up.h"

#include "tfgraft/formats/attr_codec.h"
#include "tfgraft/formats/checksum.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

std::string encode_prediction_log(const WarmUpRequest& request) {
  proto::PredictionLog log;
  proto::PredictRequest& predict = *log.mutable_predict_log()->mutable_request();
  predict.mutable_model_spec()->set_signature_name(request.signature);
  for (const auto& [key, tensor] : request.inputs) {
    proto::PredictRequest::Input& input = *predict.add_inputs();
    input.set_key(key);
    encode(tensor, *input.mutable_value());
  }
  return log.SerializeAsString();
}

/// A TFRecord is a length and then the data, each followed by its checksum.
void append_record(std::string& file, const std::string& data) {
  const std::string length = raw(uint64_t{data.size()});
  for (const std::string* part : {&length, &data}) file.append(*part).append(raw(Checksum().add(*part).masked()));
}

}  // namespace

void write_warm_up_requests(const fs::path& model, const std::vector<WarmUpRequest>& requests) {
  std::string file;
  for (const WarmUpRequest& request : requests) append_record(file, encode_prediction_log(request));
  fs::create_directories((model / kWarmUpFile).parent_path());
  write_file(model / kWarmUpFile, file);
}

}  // namespace tfgraft
