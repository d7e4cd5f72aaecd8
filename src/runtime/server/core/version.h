#pragma once

#include "runtime/server/core/batcher.h"
#include "runtime/server/core/refusal.h"

namespace tfgraft::server {

constexpr std::string_view kDefaultSignature = "serving_default";
constexpr std::string_view kClassifyMethod = "tensorflow/serving/classify";
constexpr std::string_view kRegressMethod = "tensorflow/serving/regress";

/// Each is an encoded tf.train.Example. The context's features belong to every example.
struct Examples {
  std::vector<std::string> list;
  std::string context;
};

struct Class {
  std::string label;
  float score = 0;
};

/// The classes of each example.
using Classifications = std::vector<std::vector<Class>>;

/// One loaded version of a model. It answers Serving's three kinds of request, whichever protocol brought them.
class Version {
 public:
  Version(std::string name, int64_t number, Description description, std::unique_ptr<Model> model);

  /// These two are called before any request.
  void enable_batching(BatchingOptions options, Gate& runs);
  void enable_method_check() { checks_methods_ = true; }

  const std::string& name() const { return name_; }
  int64_t number() const { return number_; }
  const Description& description() const { return description_; }
  const char* runtime() const { return model_->runtime(); }
  /// An empty name means the default signature.
  const Signature& signature(std::string_view name, Code if_missing = Code::FailedPrecondition) const;

  /// With no `wanted` keys, gives every output.
  NamedTensors predict(const Signature& signature, NamedTensors inputs, const std::vector<std::string>& wanted,
                       Deadline deadline);
  Classifications classify(std::string_view signature_name, const Examples& examples, Deadline deadline);
  std::vector<float> regress(std::string_view signature_name, const Examples& examples, Deadline deadline);

 private:
  NamedTensors run(const char* api, const Call& call);
  NamedTensors run_examples(const char* api, std::string_view method, std::string_view signature_name,
                            const Examples& examples, const std::vector<std::string>& outputs, Deadline deadline);

  std::string name_;
  int64_t number_;
  Description description_;
  std::unique_ptr<Model> model_;
  std::optional<Batcher> batcher_;
  bool checks_methods_ = false;
};

/// "model 'm' version 3"
std::string describe_version(std::string_view name, int64_t number);
/// Refuses a key that the signature lacks.
const Port& input_named(const Signature& signature, std::string_view key);

}  // namespace tfgraft::server
