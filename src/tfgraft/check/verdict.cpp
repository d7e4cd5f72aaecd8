#include "tfgraft/check/verdict.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

using Grade = Assessment::Grade;
using Status = Verdict::Status;

constexpr double kOutright = std::numeric_limits<double>::infinity();
/// Extreme made-up inputs can drive an output to nearly nothing, as they do a sigmoid. Errors are then measured against
/// this share of its peak on the first example, so that the default bound is one ulp of its usual size.
constexpr double kSmallestShareOfPeak = 1e-4;

bool has_same_form(const Tensor& a, const Tensor& b) { return a.dtype() == b.dtype() && a.rank() == b.rank(); }

class Judge {
 public:
  Judge(ModelRunner& runner, Reference& reference, Tolerance tolerance, const OutputMeasure& measure)
      : runner_(runner), reference_(reference), tolerance_(std::move(tolerance)), measure_(measure) {
    verdict_ = {
        .bound = tolerance_.max_error, .examples = reference.examples().size(), .metric = tolerance_.metric_name()};
    for (const UnusedExamples& unused : reference.unused()) {
      verdict_.unchecked.push_back(unused.reason);
      verdict_.samples_may_help |= unused.made_up;
    }
    for (size_t example = 0; example < reference.examples().size(); ++example) list_outputs(example);
    verdict_.lacks_a_signature = std::ranges::any_of(reference.original().signatures, [&](const Signature& signature) {
      return !signature.outputs.empty() && !slots_.contains(signature.name);
    });
    const ModelFile& original = reference.original().file;
    if (original.optimized) verdict_.notes.emplace_back("the original runs only with Grappler on, and was checked so");
    if (original.as_object)
      verdict_.notes.emplace_back("the original runs only under tf.saved_model.load, and was checked so");
  }

  Verdict judge(Callable rewritten) {
    if (!reference_.loads()) return verdict_;
    for (const bool served : {false, true}) {
      if (verdict_.status == Status::Failed || (!served && reference_.original().file.optimized)) continue;
      if (served && rewritten.file.is_standalone && !reference_.original().file.optimized) continue;
      rewritten.file.optimized = served;
      try {
        compare(run(rewritten), served);
      } catch (const RunError& error) {
        note_failure_to_run(error, served);
      }
    }
    if (verdict_.status != Status::Failed) judge_python_calls(rewritten);
    for (const auto& [output, example] : told_nothing_) {
      if (verdict_.outputs[output].status != Status::Unchecked) continue;
      leave_unchecked(example, fmt::format("output '{}' of {}: it is empty or all NaN, or its inputs are",
                                           verdict_.outputs[output].key, describe(reference_.examples()[example])));
    }
    return verdict_;
  }

 private:
  /// An output tensor of a signature. A sparse or ragged output has several.
  struct Slot {
    /// An index into `Verdict::outputs`.
    size_t output;
    double smallest_peak;
  };

  void list_outputs(size_t example) {
    const Example& first = reference_.examples()[example];
    const auto [entry, added] = slots_.try_emplace(first.signature);
    if (!added) return;
    std::vector<Slot>& slots = entry->second;
    for (const Port& port : signature_named(reference_.original().signatures, first.signature).outputs) {
      for (size_t part = 0; part < port.tensors.size(); ++part) {
        const double peak = first.source.empty() ? peak_of(reference_.answers()[example][slots.size()].first) : 0;
        slots.push_back({verdict_.outputs.size(), kSmallestShareOfPeak * peak});
      }
      verdict_.outputs.push_back({.signature = first.signature, .key = port.key, .bound = tolerance_.max_error});
    }
  }

  Answers run(const Callable& model) {
    if (!reference_.examples().empty()) return answer_all(runner_, model, reference_.examples());
    // A model with no examples to run must at least load.
    runner_.run(model.file, {}, {});
    runner_.unload(model.file);
    return {};
  }

  /// Each call with the example to try it on. With no state, one example shows whether a call reaches its entry point.
  /// With state, the signatures' examples must come as they did in the reference.
  std::vector<std::pair<MethodCall, size_t>> plan_python_calls(const Callable& model) const {
    const std::vector<Example>& examples = reference_.examples();
    const auto feeds_all = [](const Example& each) {
      return std::ranges::count(each.inputs, false, &Tensor::operator bool) == 0;
    };
    const auto repeats = [](const Answer& each) { return each.first == each.second; };
    const bool keeps_state = model.has_state || !std::ranges::all_of(reference_.answers() | std::views::join, repeats);
    std::vector<std::pair<MethodCall, size_t>> plan;
    if (!keeps_state) {
      for (const MethodCall& call : model.python_calls) {
        const auto is_same = [&](const MethodCall& made) {
          return made.path == call.path && made.overload == call.overload;
        };
        const auto example = std::ranges::find_if(
            examples, [&](const Example& each) { return each.signature == call.entry_point && feeds_all(each); });
        if (example != examples.end() && std::ranges::none_of(model.file.methods, is_same))
          plan.emplace_back(call, example - examples.begin());
      }
      return plan;
    }
    for (size_t i = 0; i < examples.size(); ++i) {
      if (signature_named(model.signatures, examples[i].signature).is_method) continue;
      const auto call = std::ranges::find(model.python_calls, examples[i].signature, &MethodCall::entry_point);
      if (call == model.python_calls.end() || !feeds_all(examples[i])) break;
      plan.emplace_back(*call, i);
    }
    return plan;
  }

  void judge_python_calls(Callable model) {
    const auto plan = plan_python_calls(model);
    if (plan.empty()) return;
    try {
      for (const auto& [call, example] : plan) {
        model.file.methods = {call};
        compare(answer(runner_, model, reference_.examples()[example]), example, true);
      }
    } catch (const RunError& error) {
      note_failure_to_run(error, true);
    }
    if (verdict_.status == Status::Failed)
      verdict_.detail += model.file.is_standalone ? ", called as a method" : ", under tf.saved_model.load";
    runner_.unload(model.file);
  }

  void note_failure_to_run(const RunError& error, bool served) {
    if (served && !reference_.examples().empty() && !reference_.served_answers()) {
      verdict_.unchecked.push_back(fmt::format("with Grappler on, both models fail: {}", error.what()));
      return;
    }
    verdict_.status = Status::Failed;
    verdict_.error = kOutright;
    verdict_.ran = false;
    verdict_.detail = fmt::format("the rewritten model fails{}: {}", served ? " with Grappler on" : "", error.what());
  }

  double bound_for(size_t example, const std::optional<Measurement>& measured) const {
    if (tolerance_.checked_earlier.contains(reference_.examples()[example].signature)) return INFINITY;
    const bool is_built_in = !measured || measured->how != kByOwnMetric;
    return tolerance_.has_own_metric && is_built_in ? tolerance_.max_built_in_error : tolerance_.max_error;
  }

  Assessment assess_at(size_t example, size_t tensor, double error, double bound) {
    const Tolerance tolerance{bound, tolerance_.may_widen};
    const Assessment by_inputs = assess(error, tolerance, [&] { return reference_.movement(example, tensor, false); });
    if (by_inputs.grade != Grade::Beyond) return by_inputs;
    // Pixels and tokens have no last bit to move, and a step early in the model swallows that of a float.
    return assess(error, tolerance, [&] { return reference_.movement(example, tensor, true); });
  }

  double error_of(const Answer& own, const Answer& right, Slot slot) const {
    return std::max(error_by(tolerance_.metric, own.first, right.first, slot.smallest_peak),
                    error_by(tolerance_.metric, own.second, right.second, slot.smallest_peak));
  }

  /// Whether the answer is the one that the original gives with its 16-bit layers in float32. That comparison has the
  /// usual bound, so the original's rounding hides no fault.
  bool is_unrounded_answer(const Answer& actual, size_t example, size_t tensor, Slot slot) {
    const Answers* unrounded = tolerance_.allows_original_rounding ? reference_.unrounded_answers() : nullptr;
    if (!unrounded) return false;
    const double error = error_of(actual, (*unrounded)[example][tensor], slot);
    return assess_at(example, tensor, error - rounding_step_of(actual.first.dtype()), tolerance_.max_error).grade <=
           Grade::WithinWidened;
  }

  /// Records a difference that the rounding of the original's 16-bit layers explains.
  void allow_for_rounding(double error, size_t example, Verdict::Output& output, const std::string& where) {
    const DType type = reference_.narrow_layer_type();
    const Assessment assessment{Grade::WithinWidened, error, widest_bound_for(type)};
    if (error > assessment.bound) {
      output.too_sensitive = true;
      return leave_unchecked(example,
                             fmt::format("{}: the original's own {} rounding decides it", where, long_name(type)));
    }
    const std::string note = fmt::format(
        "the original computes in {}, so up to {:g} is allowed for its own rounding where the result gives the "
        "answers of the original in float32",
        long_name(type), assessment.bound);
    if (said_.insert(note).second) verdict_.notes.push_back(note);
    record(assessment, output);
    if (!record(assessment, verdict_)) return;
    verdict_.example = example;
    verdict_.detail = where;
  }

  void compare(const Answers& answers, bool served) {
    for (size_t example = 0; example < answers.size(); ++example) compare(answers[example], example, served);
  }

  /// The worse of the two runs, for the outputs that are measured on both.
  Measurements measure(const std::vector<Answer>& actual, size_t example) const {
    if (!measure_) return Measurements(actual.size());
    const auto tensors_of = [](const std::vector<Answer>& answers, Tensor Answer::* run) {
      std::vector<Tensor> tensors;
      for (const Answer& each : answers) tensors.push_back(each.*run);
      return tensors;
    };
    const std::vector<Answer>& expected = reference_.answers()[example];
    const auto measure_run = [&](Tensor Answer::* run) {
      return measure_(reference_.examples()[example], tensors_of(actual, run), tensors_of(expected, run));
    };
    const auto repeats = [](const Answer& each) { return each.first == each.second; };
    Measurements worse = measure_run(&Answer::first);
    if (std::ranges::all_of(actual, repeats) && std::ranges::all_of(expected, repeats)) return worse;
    for (size_t i = 0; const std::optional<Measurement>& second : measure_run(&Answer::second)) {
      std::optional<Measurement>& first = worse[i++];
      if (first && (!second || second->error > first->error)) first = second;
    }
    return worse;
  }

  void compare(const std::vector<Answer>& answers, size_t example, bool served) {
    const Measurements measured = measure(answers, example);
    for (size_t tensor = 0; tensor < answers.size(); ++tensor)
      compare(answers[tensor], measured[tensor], example, tensor, served);
  }

  void compare(const Answer& actual, std::optional<Measurement> measured, size_t example, size_t tensor, bool served) {
    const Answer& expected = reference_.answers()[example][tensor];
    const Slot slot = slots_.at(reference_.examples()[example].signature)[tensor];
    Verdict::Output& output = verdict_.outputs[slot.output];
    const std::string where = fmt::format("output '{}' of {}", output.key, describe(reference_.examples()[example]));
    if (!has_same_form(actual.first, expected.first) && has_same_form(expected.first, expected.second))
      return fail_outright(example, output, where + ": it has another type or rank");
    if (reference_.is_random(example, tensor)) {
      if (actual.first.dims() != expected.first.dims() && has_steady_shape(example, tensor))
        return fail_outright(example, output, where + ": it has another shape");
      return leave_unchecked(example, where + ": the original disagrees with itself");
    }

    const auto error_between = [&](const Answer& own, const Answer& right) { return error_of(own, right, slot); };
    const double error = measured ? measured->error : error_between(actual, expected);
    if (measured) output.how = measured->how;
    const double bound = bound_for(example, measured);
    if (error <= bound && !reference_.tells_something(example, tensor)) {
      told_nothing_.emplace(slot.output, example);
      return;
    }
    if (!served || reference_.original().file.optimized) {
      if (!measured) add_to_figures(actual.first, expected.first, slot.smallest_peak);
      if (measured && verdict_.metric == "l2") verdict_.l2_error = std::max(verdict_.l2_error, error);
    }
    Assessment assessment = assess(error, {bound, false}, nullptr);
    if (assessment.grade != Grade::Within && is_unrounded_answer(actual, example, tensor, slot))
      return allow_for_rounding(error, example, output, where);
    if (const Answers* own = served && assessment.grade != Grade::Within ? reference_.served_answers() : nullptr) {
      // Grappler changes some models' answers. What it does to the original too is not the rewrite's fault.
      const Answer& as_served = (*own)[example][tensor];
      if (error_between(actual, as_served) <= bound) return;
      const double grapplers = error_between(as_served, expected);
      const bool is_explained = assess(error, {.max_error = 0}, [&] { return grapplers; }).grade != Grade::Beyond;
      if (is_explained && assess_at(example, tensor, grapplers, bound).grade == Grade::Beyond)
        return leave_unchecked(example, where + ", with Grappler on: it changes the original's answer too");
    }
    if (assessment.grade != Grade::Within) assessment = assess_at(example, tensor, error, bound);
    if (assessment.grade == Grade::TooSensitive) {
      output.too_sensitive = true;
      return leave_unchecked(example,
                             where + ": too sensitive; a change of one ulp moves it about as far as the models differ");
    }
    const bool first_run_agrees =
        !measured && error_by(tolerance_.metric, actual.first, expected.first, slot.smallest_peak) < error;
    record(assessment, output);
    if (record(assessment, verdict_)) {
      verdict_.example = example;
      verdict_.detail = where + (first_run_agrees ? ", second run" : "") + (served ? ", with Grappler on" : "");
    }
    output.widened |= assessment.grade == Grade::WithinWidened;
  }

  void add_to_figures(const Tensor& actual, const Tensor& expected, double smallest_peak) {
    verdict_.l2_error = std::max(verdict_.l2_error, l2_error(actual, expected, smallest_peak));
    const Top1Agreement own = top1_agreement(actual, expected);
    verdict_.top1.rows += own.rows;
    verdict_.top1.agreeing += own.agreeing;
  }

  /// Whether the original gives this output one shape on both runs of each example of its signature.
  bool has_steady_shape(size_t example, size_t tensor) const {
    for (size_t other = 0; other < reference_.examples().size(); ++other) {
      if (reference_.examples()[other].signature != reference_.examples()[example].signature) continue;
      const Answer& answer = reference_.answers()[other][tensor];
      if (answer.first.dims() != answer.second.dims()) return false;
    }
    return true;
  }

  /// Records a difference that no sensitivity excuses. With no bound at all, the difference is only reported.
  void fail_outright(size_t example, Verdict::Output& output, const std::string& detail) {
    const Assessment assessment = assess(kOutright, {bound_for(example, {}), false}, nullptr);
    record(assessment, output);
    if (!record(assessment, verdict_)) return;
    verdict_.example = example;
    verdict_.detail = detail;
  }

  /// Keeps the worst assessment in a verdict or in one of its outputs, and returns whether this is the worst so far.
  template <class Record>
  bool record(const Assessment& assessment, Record& record) const {
    const bool fails = assessment.grade == Grade::Beyond;
    const bool has_failed = record.status == Status::Failed;
    if (record.status == Status::Unchecked) record.status = Status::Passed;
    // The user's own metric and the built-in one have different units, so each counts by its share of its bound.
    const auto size_of = [&](const auto& each) {
      return tolerance_.has_own_metric && each.error > 0 ? each.error / each.bound : each.error;
    };
    if (std::pair(fails, size_of(assessment)) <= std::pair(has_failed, size_of(record))) return false;
    if (fails) record.status = Status::Failed;
    record.error = assessment.error;
    record.bound = assessment.bound;
    return true;
  }

  void leave_unchecked(size_t example, const std::string& reason) {
    verdict_.samples_may_help |= reference_.examples()[example].source.empty();
    if (said_.insert(reason).second) verdict_.unchecked.push_back(reason);
  }

  ModelRunner& runner_;
  Reference& reference_;
  Tolerance tolerance_;
  const OutputMeasure& measure_;
  Verdict verdict_;
  std::map<std::string, std::vector<Slot>> slots_;
  std::set<std::string> said_;
  /// For an output, the first example on which agreeing proved nothing.
  std::map<size_t, size_t> told_nothing_;
};

}  // namespace

bool Verdict::covers_every_output() const {
  return status != Status::Unchecked && !lacks_a_signature &&
         std::ranges::count(outputs, Status::Unchecked, &Output::status) == 0;
}

bool Verdict::upholds_every_output() const {
  const auto is_lost = [](const Output& output) { return output.too_sensitive && output.status == Status::Unchecked; };
  return status != Status::Failed && std::ranges::none_of(outputs, is_lost);
}

Verdict judge(ModelRunner& runner, Reference& reference, const Callable& rewritten, const Tolerance& tolerance,
              const OutputMeasure& measure) {
  return Judge(runner, reference, tolerance, measure).judge(rewritten);
}

}  // namespace tfgraft
