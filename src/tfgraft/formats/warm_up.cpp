#include "tfgraft/formats/warm_up.h"

#include <algorithm>

#include "tfgraft/formats/attr_codec.h"
#include "tfgraft/formats/checksum.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

/// Serving ignores the model's name in a warm-up request, so that marks ours.
constexpr std::string_view kOurModelName = "tfgraft";
/// The key under which Serving feeds the Examples of a request to classify or regress.
constexpr const char* kExamplesKey = "inputs";

std::string encode_prediction_log(const WarmUpRequest& request) {
  proto::PredictionLog log;
  proto::PredictRequest& predict = *log.mutable_predict_log()->mutable_request();
  predict.mutable_model_spec()->set_name(std::string(kOurModelName));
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

WarmUpRequest decode_request(proto::PredictRequest& predict) {
  WarmUpRequest request{predict.model_spec().signature_name()};
  for (proto::PredictRequest::Input& input : *predict.mutable_inputs()) {
    proto::AttrValue value;
    value.mutable_tensor()->Swap(input.mutable_value());
    request.inputs[input.key()] = *decode(value).get_if<Tensor>();
  }
  return request;
}

void add_request(const proto::ModelSpec& spec, const proto::ExampleInput& input, std::vector<WarmUpRequest>& requests) {
  const proto::ExampleInput::List& list =
      input.has_example_list() ? input.example_list() : input.example_list_with_context();
  // A SequenceExample may parse as a request, with the name of a feature for its ModelSpec.
  if (list.examples().empty() || !proto::ModelSpec::GetReflection()->GetUnknownFields(spec).empty()) return;
  std::vector<std::string> examples;
  // Encodings that are joined parse as one message with the features of both.
  for (const std::string& example : list.examples()) examples.push_back(list.context() + example);
  requests.push_back({spec.signature_name(), {{kExamplesKey, Tensor::from_strings({list.examples_size()}, examples)}}});
}

template <class Number>
Tensor vector_of(const google::protobuf::RepeatedField<Number>& numbers) {
  return Tensor::build<Number>({numbers.size()},
                               [&](std::span<Number> out) { std::ranges::copy(numbers, out.begin()); });
}

}  // namespace

bool has_our_warm_up_requests(const fs::path& model) {
  // Each record must be ours, since a user may have appended some. The name comes near a record's start.
  constexpr size_t kFirstBytes = 48;
  proto::ModelSpec spec;
  spec.set_name(std::string(kOurModelName));
  const std::string file = read_file(model / kWarmUpFile);
  for (std::string_view rest = file; !rest.empty();) {
    uint64_t length = 0;
    rest.copy(reinterpret_cast<char*>(&length), sizeof length);
    const uint64_t framed = sizeof length + length + (2 * sizeof(uint32_t));
    if (std::max(length, framed) > rest.size() ||
        rest.substr(0, kFirstBytes).find(spec.SerializeAsString()) == std::string_view::npos)
      return false;
    rest.remove_prefix(framed);
  }
  return !file.empty();
}

std::vector<WarmUpRequest> decode_prediction_log(std::string_view record) {
  proto::PredictionLog log;
  if (!log.ParseFromArray(record.data(), static_cast<int>(record.size()))) return {};
  if (log.has_predict_log()) return {decode_request(*log.mutable_predict_log()->mutable_request())};
  std::vector<WarmUpRequest> requests;
  for (const proto::ExampleRequest* request : {&log.classify_log().request(), &log.regress_log().request()})
    add_request(request->model_spec(), request->input(), requests);
  const proto::MultiInferenceRequest& several = log.multi_inference_log().request();
  for (const auto& task : several.tasks()) add_request(task.model_spec(), several.input(), requests);
  return requests;
}

std::map<std::string, Tensor> decode_features(std::string_view record) {
  proto::Example example;
  if (!example.ParseFromArray(record.data(), static_cast<int>(record.size()))) return {};
  std::map<std::string, Tensor> features;
  for (const proto::Example::Entry& entry : example.features().feature()) {
    const proto::Example::Feature& feature = entry.value();
    const auto& strings = feature.bytes_list().value();
    if (feature.has_bytes_list())
      features[entry.key()] = Tensor::from_strings({strings.size()}, {strings.begin(), strings.end()});
    if (feature.has_float_list()) features[entry.key()] = vector_of(feature.float_list().value());
    if (feature.has_int64_list()) features[entry.key()] = vector_of(feature.int64_list().value());
  }
  return features;
}

void write_warm_up_requests(const fs::path& model, const std::vector<WarmUpRequest>& requests) {
  std::string file;
  for (const WarmUpRequest& request : requests) append_record(file, encode_prediction_log(request));
  fs::create_directories((model / kWarmUpFile).parent_path());
  write_file(model / kWarmUpFile, file);
}

}  // namespace tfgraft
