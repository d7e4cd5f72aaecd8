#pragma once

#include "tfgraft/execution/tensorflow.h"
#include "tfgraft/ir/model.h"

namespace tfgraft {

/// Inputs for one run of one signature.
struct Example {
  std::string signature;
  /// One for each input tensor of the signature, in order. None where the model's default is to be used.
  std::vector<Tensor> inputs;
  /// The samples file; empty if the inputs are made up.
  std::string source;
};

/// One example for each samples file and signature that it fits, and a made-up one for the other signatures.
/// Throws BadInput if a file fits no signature.
std::vector<Example> make_examples(const Model& model, const std::vector<std::filesystem::path>& samples,
                                   TensorFlow& tensorflow);

/// Seeded values: floats in [0, 1), and integers 0 or 1, which are valid as indices and masks. No tensor if the type
/// or the size is beyond us.
Tensor made_up_tensor(Value input, const Shape& shape, uint32_t seed);

NamedTensors feeds_of(const Signature& signature, const Example& example);
std::vector<std::string> fetches_of(const Signature& signature);
const Signature& signature_named(const std::vector<Signature>& signatures, const std::string& name);

}  // namespace tfgraft
