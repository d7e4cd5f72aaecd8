#pragma once

#include "tfgraft/check/check_options.h"
#include "tfgraft/check/choices/choice_judge.h"
#include "tfgraft/check/verdict.h"
#include "tfgraft/support/console.h"
#include "tfgraft/support/files.h"

namespace tfgraft {

/// Compares rewritten models with their original, in TensorFlow.
class Checker {
 public:
  /// Starts TensorFlow, which takes seconds, so make the checker before the work that can go on meanwhile.
  explicit Checker(CheckOptions options);

  /// Runs the original. `opened` is its model before any rewrite, inlined and frozen, which the inputs are made up for.
  /// Throws Failure if the original cannot run a samples file.
  void prepare(Model opened, const Callable& original, const Console& console);
  /// Judges one of the models that a search tries.
  Verdict judge(Callable rewritten);
  /// As `judge`, and also makes each call that Python offers, which takes one more load.
  Verdict judge_result(Callable rewritten);
  /// As `judge_result`, but through the model's index. Unless `wholly`, TensorFlow runs what that cannot.
  Verdict judge_standalone(Callable rewritten, bool wholly);
  /// For signatures whose narrow layers an earlier compile checked on samples. Made-up inputs say little of those, so
  /// their error is then only reported, unless --max-error was given.
  void rely_on_earlier_check(const std::set<std::string>& signatures);
  /// The samples, each cut to each of these counts of rows, or whole if no cut runs. The result has run them all.
  /// Throws Failure if the result cannot run a sample in any form.
  std::vector<Example> samples_cut_to(const Ints& row_counts, const Callable& result);
  /// Throws Failure if the verdict is a failure, or if a check was asked for and nothing could be judged.
  void require_same_answers(const Verdict& verdict) const;

  TensorFlow& tensorflow() { return tensorflow_; }
  const Callable& original() const { return reference_->original(); }
  const std::vector<Example>& usable_examples() const { return reference_->examples(); }
  /// The usable examples, less those of the twins that the model has set aside.
  std::vector<Example> examples_for(const Model& model) const;
  const std::vector<Example>& calibration_examples() const { return calibration_; }
  Tolerance tolerance() const { return options_.tolerance(); }

  Callable with_setup(Callable callable) const;

 private:
  bool calibrates() const { return options_.rounding == ExpectedRounding::Int8Arithmetic; }
  void run_original(const Callable& original, const std::vector<Example>& examples, std::optional<DType> narrow_layers);
  bool has_telling_sample() const;
  Verdict judge_with(ModelRunner& runner, Callable rewritten);
  Measurements measure(const Example& example, const std::vector<Tensor>& actual, const std::vector<Tensor>& expected);
  /// Returns the part of the samples that is judged on.
  std::vector<Example> set_calibration_aside(const Callable& original, const std::vector<Example>& sampled,
                                             const Console& console);

  CheckOptions options_;
  ScratchFolder scratch_;
  TensorFlow tensorflow_;
  /// The original, inlined and frozen.
  Model opened_;
  ChoiceJudge choices_;
  std::optional<Reference> reference_;
  bool calls_result_as_object_ = false;
  /// All the samples, if they were split, and the part of them that calibrates.
  std::vector<Example> split_samples_;
  std::vector<Example> calibration_;
};

/// Nothing if checking is off. Throws BadInput if there is then an error budget to keep to.
std::optional<Checker> checker_for(const CheckOptions& options);

/// The "check" of a report.
Report describe(const Verdict& verdict);

}  // namespace tfgraft
