#include "runtime/server/core/text.h"
#include "runtime/server/protocol/messages.h"

namespace tfgraft::server {
namespace {

std::string_view called_name(const proto::ModelSpec& spec) {
  return spec.signature_name().empty() ? kDefaultSignature : spec.signature_name();
}

Examples examples_of(const proto::Input& input) {
  const auto& list = input.has_example_list() ? input.example_list() : input.example_list_with_context();
  return {{list.examples().begin(), list.examples().end()}, input.has_example_list() ? "" : list.context()};
}

proto::ClassificationResult result_of(const Classifications& classifications) {
  proto::ClassificationResult result;
  for (const std::vector<Class>& classes : classifications) {
    proto::ClassificationResult::Classifications& row = *result.add_classifications();
    for (const Class& each : classes) {
      proto::ClassificationResult::Class& added = *row.add_classes();
      // A client refuses the whole reply if a label is not UTF-8.
      added.set_label(is_utf8(each.label) ? each.label : printable(each.label));
      added.set_score(each.score);
    }
  }
  return result;
}

proto::RegressionResult result_of(const std::vector<float>& values) {
  proto::RegressionResult result;
  for (const float value : values) result.add_regressions()->set_value(value);
  return result;
}

}  // namespace

proto::ModelSpec spec_of(const Version& version, std::string_view signature) {
  proto::ModelSpec spec;
  spec.set_name(version.name());
  spec.mutable_version()->set_value(version.number());
  spec.set_signature_name(std::string(signature));
  return spec;
}

proto::PredictResponse predict(Version& version, proto::PredictRequest& request, bool as_content, Deadline deadline) {
  const Signature& signature = version.signature(request.model_spec().signature_name());
  NamedTensors inputs;
  int64_t spare_bytes = kMostExpandedBytes;
  for (auto& [key, message] : *request.mutable_inputs()) inputs[key] = take_tensor(message, key, spare_bytes);
  const std::vector<std::string> wanted(request.output_filter().begin(), request.output_filter().end());
  proto::PredictResponse response;
  *response.mutable_model_spec() = spec_of(version, signature.name);
  for (auto& [key, output] : version.predict(signature, std::move(inputs), wanted, deadline))
    write_tensor(std::move(output), as_content, (*response.mutable_outputs())[key]);
  return response;
}

proto::ClassificationResponse classify(Version& version, const proto::ExampleRequest& request, Deadline deadline) {
  const std::string_view name = called_name(request.model_spec());
  proto::ClassificationResponse response;
  *response.mutable_result() = result_of(version.classify(name, examples_of(request.input()), deadline));
  *response.mutable_model_spec() = spec_of(version, name);
  return response;
}

proto::RegressionResponse regress(Version& version, const proto::ExampleRequest& request, Deadline deadline) {
  const std::string_view name = called_name(request.model_spec());
  proto::RegressionResponse response;
  *response.mutable_result() = result_of(version.regress(name, examples_of(request.input()), deadline));
  *response.mutable_model_spec() = spec_of(version, name);
  return response;
}

proto::MultiInferenceResponse infer(Version& version, const proto::MultiInferenceRequest& request, Deadline deadline) {
  const Examples examples = examples_of(request.input());
  std::set<std::string_view> called;
  proto::MultiInferenceResponse response;
  for (const proto::MultiInferenceRequest::Task& task : request.tasks()) {
    if (task.model_spec().name() != request.tasks(0).model_spec().name()) reject("every task must name the same model");
    const std::string_view name = called_name(task.model_spec());
    if (!called.insert(name).second) reject("two tasks name the signature '{}'", name);
    proto::MultiInferenceResponse::Result& result = *response.add_results();
    if (task.method_name() == kClassifyMethod) {
      *result.mutable_classification_result() = result_of(version.classify(name, examples, deadline));
    } else if (task.method_name() == kRegressMethod) {
      *result.mutable_regression_result() = result_of(version.regress(name, examples, deadline));
    } else {
      refuse(Code::Unimplemented, "a task has the method '{}', and not {} or {}", task.method_name(), kClassifyMethod,
             kRegressMethod);
    }
    *result.mutable_model_spec() = spec_of(version, name);
  }
  return response;
}

}  // namespace tfgraft::server
