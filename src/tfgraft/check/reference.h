#pragma once

#include <functional>

#include "tfgraft/check/examples.h"

namespace tfgraft {

/// A model on disk, and how to call it.
struct Callable {
  ModelFile file;
  std::vector<Signature> signatures;
  /// Fed on every run: the inputs that --set made constant in the rewritten model.
  NamedTensors fixed_feeds;
  /// The file lists the signatures itself, as a finished SavedModel does.
  bool has_signature_defs = false;
  /// All the ways to call the model from Python.
  std::vector<MethodCall> python_calls;
  /// The model has variables or tables that a call may change.
  bool has_state = false;
  /// Nothing that a call runs is random or writes state, so a second run would only repeat the first.
  bool is_pure = false;
};

/// What one output tensor was on two runs in a row. The second shows lost state.
struct Answer {
  Tensor first;
  Tensor second;
};

/// By example, and then by output tensor.
using Answers = std::vector<std::vector<Answer>>;

/// The larger relative error of the two runs.
double relative_error(const Answer& actual, const Answer& expected, double smallest_peak = 0);

/// Runs the example on the model as it is loaded now, and again unless the model is pure. Throws RunError.
std::vector<Answer> answer(ModelRunner& runner, const Callable& model, const Example& example);
/// Loads the model afresh, runs the examples in order, and unloads it. Throws RunError.
Answers answer_all(ModelRunner& runner, const Callable& model, const std::vector<Example>& examples);

/// Why some examples were set aside.
struct UnusedExamples {
  std::string reason;
  /// The examples' samples file. Empty if they were made up, or if the reason holds for every example.
  std::string source;
  bool made_up = false;
};

/// What an original model answers, and how far its answers can be trusted.
class Reference {
 public:
  /// Runs the original, and sets aside the examples on which it fails or hangs. `nudge_weights` is called at most once,
  /// for the original with its weights moved by one ulp. Once a signature's made-up examples have taken `budget`,
  /// beyond the first, the rest are set aside too.
  Reference(ModelRunner& runner, Callable original, const std::vector<Example>& examples,
            std::function<Callable()> nudge_weights, Seconds budget = Seconds::max());

  /// The original model, with the way of loading that was found to work.
  const Callable& original() const { return original_; }
  bool loads() const { return runs_.loads; }
  const std::vector<Example>& examples() const { return runs_.examples; }
  const Answers& answers() const { return runs_.answers; }
  const std::vector<UnusedExamples>& unused() const { return runs_.unused; }

  /// Whether the output differs between two fresh starts.
  bool is_random(size_t example, size_t output) const { return random_[example][output]; }
  /// False if the output, or the example's data, is empty or all NaN. It can then fail a model, but not pass it.
  bool tells_something(size_t example, size_t output) const {
    return !tells_nothing(runs_.answers[example][output].first) && !tells_nothing(runs_.examples[example]);
  }
  /// The relative error by which a one-ulp change moves the output: of the inputs, or also of the weights.
  double movement(size_t example, size_t output, bool with_weights);
  /// The original's answers with Grappler on. Null if the original fails under Grappler.
  const Answers* served_answers();

  /// Says that the original has layers of this 16-bit type. `widen` is called at most once, for the original with those
  /// layers in float32.
  void set_narrow_layers(DType type, std::function<Callable()> widen);
  DType narrow_layer_type() const { return narrow_layer_type_; }
  /// The answers that the original gives without its layers' rounding. Null if it has no such layers, or fails so.
  const Answers* unrounded_answers();

 private:
  struct Runs {
    std::vector<Example> examples;
    Answers answers;
    std::vector<UnusedExamples> unused;
    bool loads = true;
    /// No other way of loading the model would help, or it would take too long to find out.
    bool hopeless = false;
  };

  Runs try_examples(const Callable& model, const std::vector<Example>& examples);
  void find_a_way_to_run(const std::vector<Example>& examples);
  void find_random_outputs();
  /// Empty if the model fails.
  Answers answers_of(const Callable& model, const std::vector<Example>& examples);

  ModelRunner& runner_;
  Callable original_;
  std::function<Callable()> nudge_weights_;
  Seconds budget_;
  Runs runs_;
  std::vector<std::vector<bool>> random_;
  std::optional<Answers> with_nudged_inputs_;
  std::optional<Answers> with_nudged_weights_;
  std::optional<Answers> served_;
  DType narrow_layer_type_ = DType::Unknown;
  std::function<Callable()> widen_layers_;
  std::optional<Answers> unrounded_;
};

}  // namespace tfgraft
