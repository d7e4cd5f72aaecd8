#pragma once

#include "tfgraft/check/comparison.h"
#include "tfgraft/check/reference.h"

namespace tfgraft {

/// How a rewritten model compares with its original.
struct Verdict {
  enum class Status : uint8_t { Passed, Failed, Unchecked };

  /// One output of one signature, over all its examples.
  struct Output {
    std::string signature;
    std::string key;
    /// Passed if the output was judged on any example, and failed on none.
    Status status = Status::Unchecked;
    /// The largest error that was judged, and what was allowed there.
    double error = 0;
    double bound = 0;
    bool widened = false;
    /// The output differs on some example, but so would the original's after a one-ulp change.
    bool too_sensitive = false;
    /// `Measurement::how`, if it was measured so on some example.
    std::string_view how;
  };

  Status status = Status::Unchecked;
  /// The largest error among the failures, or if there is none, of all.
  double error = 0;
  double bound = 0;
  /// Where that error is, or what went wrong.
  std::string detail;
  /// The index of the reference's example that has the error.
  size_t example = 0;
  /// False if the rewritten model gave an error in place of answers.
  bool ran = true;
  std::vector<Output> outputs;
  /// What could not be judged, and why.
  std::vector<std::string> unchecked;
  /// Some of that was on made-up inputs.
  bool samples_may_help = false;
  /// Anything unusual in how the models were run.
  std::vector<std::string> notes;
  size_t examples = 0;
  /// The metric of `error` and `bound`.
  std::string_view metric = kMetricNames.front();
  /// Whatever the metric: the largest of any output that was compared, and the agreement over all of them.
  double l2_error = 0;
  Top1Agreement top1;

  /// Some signature had no example that the original takes.
  bool lacks_a_signature = false;

  /// Each output of each signature was judged on some example.
  bool covers_every_output() const;
  /// Nothing failed, and no output differs on every example by more than can be judged.
  bool upholds_every_output() const;
};

/// Sees the output tensors of one run of each model.
using OutputMeasure =
    std::function<Measurements(const Example&, const std::vector<Tensor>& actual, const std::vector<Tensor>& expected)>;

/// Runs the rewritten model with Grappler off, as the reference ran, and then as it will be served, with Grappler on.
/// Last come those of its `python_calls` that these runs did not make.
Verdict judge(ModelRunner& runner, Reference& reference, const Callable& rewritten, const Tolerance& tolerance,
              const OutputMeasure& measure = {});

}  // namespace tfgraft
