// Makes the original tell what else it could have picked.
#pragma once

#include "tfgraft/check/choices/candidates.h"
#include "tfgraft/check/choices/origins.h"
#include "tfgraft/check/examples.h"

namespace tfgraft {

/// A copy of a model that gives the candidates for one output.
class CandidateProbe {
 public:
  /// The output, of this signature, has a ranking or token pickers. `setup` ops run once after loading. The runner must
  /// outlive the probe.
  CandidateProbe(const Model& model, const Signature& signature, const std::string& output, ModelRunner& runner,
                 const std::filesystem::path& folder, const std::vector<std::string>& setup);
  CandidateProbe(const CandidateProbe&) = delete;
  CandidateProbe& operator=(const CandidateProbe&) = delete;
  ~CandidateProbe() { runner_.unload(file_); }

  /// Nothing if the copy fails. It is run only once on the same inputs.
  const std::optional<Candidates>& on(const Example& example);

 private:
  std::optional<Candidates> run(const Example& example);

  ModelRunner& runner_;
  ModelFile file_;
  Signature signature_;
  /// For tokens, the output whose run fills the queue that the signature's outputs empty.
  std::string filler_;
  std::vector<std::pair<std::vector<Tensor>, std::optional<Candidates>>> known_;
};

}  // namespace tfgraft
