#pragma once

#include "tfgraft/check/choices/candidate_probe.h"

namespace tfgraft {

/// Measures the outputs that a model picks by their scores: ids from a top-k or an arg-max, a decoder's tokens, and
/// boxes. docs/reference/checking.md has the rules. It costs nothing until such an output differs.
class ChoiceJudge {
 public:
  /// The model is the original, inlined, and it and the runner must outlive the judge. Copies of the model are written
  /// into `folder`, and `setup` ops run once after each is loaded.
  ChoiceJudge(const Model& model, ModelRunner& runner, std::filesystem::path folder,
              std::vector<std::string> setup = {})
      : model_(model), runner_(runner), folder_(std::move(folder)), setup_(std::move(setup)) {}

  Measurements measure(const Example& example, const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                       const Tolerance& tolerance);

 private:
  class Run;

  const std::vector<OutputOrigin>& origins_of(const Signature& signature);
  const std::optional<Candidates>& candidates_for(const Signature& signature, size_t output, const Example& example);

  const Model& model_;
  ModelRunner& runner_;
  std::filesystem::path folder_;
  std::vector<std::string> setup_;
  /// By signature, and by output tensor.
  std::map<std::string, std::vector<OutputOrigin>> origins_;
  std::map<std::string, CandidateProbe> probes_;
};

}  // namespace tfgraft
