#pragma once

#include <functional>

#include "tfgraft/execution/examples.h"

namespace tfgraft {

/// A model on disk, and how to call it.
struct Callable {
  ModelFile file;
  std::vector<Signature> signatures;
  /// Fed on every run: the inputs that --set made constant in the rewritten model.
  NamedTensors fixed_feeds;
};

struct Verdict {
  enum class Status : uint8_t { Passed, Failed, Unchecked };

  Status status = Status::Unchecked;
  double error = 0;
  double bound = 0;
  /// Where the worst error is, or what went wrong.
  std::string detail;
  /// Which of the usable examples has it.
  size_t example = 0;
  /// False if the rewritten model gave an error in place of answers.
  bool ran = true;
  /// The examples that the original could not answer, and why.
  std::vector<std::string> unchecked;
};

/// The answers of an original model, against which rewritten ones are judged. Each example runs twice in a row, so
/// that lost state shows.
class Reference {
 public:
  /// Runs the original, and sets aside the examples on which it fails, hangs or disagrees with itself.
  /// `nudge_weights` is called at most once, for the original with its weights moved by one ulp.
  Reference(TensorFlow& tensorflow, Callable original, std::vector<Example> examples,
            std::function<Callable()> nudge_weights);

  const std::vector<Example>& usable_examples() const { return examples_; }

  enum class Bound : uint8_t { Strict, WidenedForSensitiveModels };
  Verdict judge(const Callable& rewritten, double max_error, Bound bound);

 private:
  /// The outputs of the first run, then those of the second.
  using Answer = std::vector<Tensor>;

  Answer answer(const Callable& model, const Example& example);
  std::vector<Answer> answer_all(const Callable& model, const std::vector<Example>& examples);
  void try_examples(std::vector<Example> candidates);
  double movement(const Callable& model, const std::vector<Example>& examples);
  double sensitivity();

  TensorFlow& tensorflow_;
  Callable original_;
  std::function<Callable()> nudge_weights_;
  std::vector<Example> examples_;
  std::vector<Answer> answers_;
  std::vector<std::string> unchecked_;
  std::optional<double> sensitivity_;
};

}  // namespace tfgraft
