#include "tfgraft/check/checker.h"

#include <algorithm>
#include <cmath>

#include "tfgraft/analysis/batch.h"
#include "tfgraft/analysis/effects.h"
#include "tfgraft/analysis/signature_graph.h"
#include "tfgraft/check/held_out.h"
#include "tfgraft/check/made_up_examples.h"
#include "tfgraft/check/probe.h"
#include "tfgraft/check/standalone_runner.h"
#include "tfgraft/formats/model_file.h"
#include "tfgraft/passes/widen_layers.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

/// Smaller constants are settings, such as a scale of exactly 1.
constexpr int64_t kFewestWeights = 8;

/// For the made-up examples of one signature, in a check that was not asked for.
constexpr Seconds kMadeUpBudget{4};

bool is_pure(const Model& model) {
  return std::ranges::all_of(model.signatures, [&](const Signature& signature) {
    return std::ranges::all_of(evaluation_order(model.graph, signature),
                               [&](const Node* node) { return effects_of(model, *node) == Effects::Pure; });
  });
}

Callable with_nudged_weights(const Model& source, Callable original, const fs::path& folder) {
  Model model = source.clone();
  for (const Region& region : regions_of(model)) {
    for (Node* node : region.graph->nodes()) {
      const Tensor value = node->op() == op::Const ? node->attr<Tensor>("value") : Tensor();
      if (value && value.size() >= kFewestWeights && value.stored_size() == value.dense_bytes())
        node->attrs.set("value", nudged_by_one_ulp(value));
    }
  }
  fs::remove_all(folder);
  return {write_probe(std::move(model), folder), std::move(original.signatures)};
}

Callable with_float32_layers(const Model& source, Callable original, const fs::path& folder) {
  Model model = source.clone();
  Refusals refusals;
  widen_layers(model, refusals);
  fs::remove_all(folder);
  return {write_probe(std::move(model), folder), std::move(original.signatures)};
}

/// The parts of a sparse or ragged port are "key/0", "key/1" and so on.
NamedTensors by_key(const std::vector<Port>& ports, const std::vector<Tensor>& tensors) {
  NamedTensors named;
  for (auto next = tensors.begin(); const Port& port : ports) {
    for (size_t part = 0; part < port.tensors.size(); ++part, ++next) {
      if (*next) named[port.tensors.size() == 1 ? port.key : fmt::format("{}/{}", port.key, part)] = *next;
    }
  }
  return named;
}

const char* name_of(Verdict::Status status) {
  constexpr std::array kNames{"passed", "failed", "unchecked"};
  return kNames.at(static_cast<size_t>(status));
}

}  // namespace

std::optional<Checker> checker_for(const CheckOptions& options) {
  if (options.enabled) return std::optional<Checker>(std::in_place, options);
  if (options.max_error) throw BadInput("--max-error cannot be kept to with --no-verify");
  if (options.own_metric) throw BadInput("a metric of your own needs the check, and samples");
  return std::nullopt;
}

Checker::Checker(CheckOptions options)
    : options_(std::move(options)),
      tensorflow_(scratch_.path(), options_.timeout),
      choices_(opened_, tensorflow_, scratch_.path(), options_.setup) {
  if (options_.own_metric && options_.samples.empty()) throw BadInput("a metric of your own needs samples");
}

Callable Checker::with_setup(Callable callable) const {
  callable.file.setup.insert(callable.file.setup.end(), options_.setup.begin(), options_.setup.end());
  for (Signature& signature : callable.signatures) {
    std::erase_if(signature.targets,
                  [&](const std::string& target) { return std::ranges::count(options_.setup, target) > 0; });
  }
  return callable;
}

std::vector<Example> Checker::set_calibration_aside(const Callable& original, const std::vector<Example>& sampled,
                                                    const Console& console) {
  constexpr int64_t kFewestRows = 32;
  const bool has_rows = judge_model(opened_).splittable;
  SplitSamples split = split_samples(opened_.signatures, sampled, has_rows ? Dealing::InTurn : Dealing::InHalves);
  try {
    if (!has_rows && !sampled.empty()) answer_all(tensorflow_, with_setup(original), split.judging);
  } catch (const RunError&) {
    split = split_samples(opened_.signatures, sampled, Dealing::Whole);
  }
  if (!sampled.empty() && split.rows < kFewestRows) {
    console.warn(fmt::format("--samples has only {} to split between calibrating and judging; give at least {} rows",
                             split.rows == 1 ? "1 row" : fmt::format("{} rows", split.rows), kFewestRows));
  }
  calibration_ = std::move(split.calibrating);
  return std::move(split.judging);
}

void Checker::prepare(Model opened, const Callable& original, const Console& console) {
  console.progress("running the original in TensorFlow");
  opened_ = std::move(opened);
  const std::optional<DType> narrow_layers = sixteen_bit_layer_type(opened_);
  // A narrowed model gets no huge inputs: float16 ends at 65504, and its users expect that limit.
  const Spread spread = options_.rounding == ExpectedRounding::None && !narrow_layers ? Spread::Huge : Spread::Large;
  const std::vector<Example> made_up = made_up_examples(opened_, spread);
  std::vector<Example> sampled = sampled_examples(opened_, options_.samples, tensorflow_);
  if (calibrates()) {
    split_samples_ = std::move(sampled);
    sampled = set_calibration_aside(original, split_samples_, console);
  }
  const std::vector<Example> examples = with_made_up(sampled, made_up);
  run_original(original, examples, narrow_layers);
  // An original that is known beforehand to need Python only has a checkpoint that a Session cannot fill from.
  calls_result_as_object_ =
      reference_->original().file.as_object && !original.file.as_object && !options_.needs_session;
  for (const fs::path& file : options_.samples) {
    const auto has_file = [&](const std::vector<Example>& some) {
      return std::ranges::count(some, file.string(), &Example::source) > 0;
    };
    if (has_file(usable_examples()) || !has_file(sampled)) continue;
    const std::vector<UnusedExamples>& unused = reference_->unused();
    const auto own = std::ranges::find(unused, file.string(), &UnusedExamples::source);
    throw Failure("--samples {} cannot be checked: {}", file.string(),
                  (own == unused.end() ? unused.at(0) : *own).reason);
  }
  if (sampled.empty() || has_telling_sample()) return;
  const std::string problem =
      fmt::format("--samples {} cannot be checked: the inputs, or the original's answers to them, are empty or all NaN",
                  options_.samples.front().string());
  if (options_.needs_telling_samples()) throw Failure("{}", problem);
  console.warn(problem + "; made-up inputs check the result too");
  sampled.insert(sampled.end(), made_up.begin(), made_up.end());
  // Empty inputs have brought the made-up ones in already. Empty answers showed only in the run.
  if (sampled.size() > examples.size()) run_original(original, sampled, narrow_layers);
}

void Checker::run_original(const Callable& original, const std::vector<Example>& examples,
                           std::optional<DType> narrow_layers) {
  const auto nudge_weights = [this, original] {
    return with_setup(with_nudged_weights(opened_, original, scratch_.path() / "nudged"));
  };
  Callable callable = with_setup(original);
  callable.is_pure = is_pure(opened_);
  reference_.emplace(tensorflow_, std::move(callable), examples, nudge_weights,
                     options_.was_asked_for() ? Seconds::max() : kMadeUpBudget);
  if (narrow_layers) {
    reference_->set_narrow_layers(*narrow_layers, [this, original] {
      return with_setup(with_float32_layers(opened_, original, scratch_.path() / "unrounded"));
    });
  }
}

bool Checker::has_telling_sample() const {
  for (size_t example = 0; example < usable_examples().size(); ++example) {
    for (size_t output = 0; output < reference_->answers()[example].size(); ++output) {
      if (!usable_examples()[example].source.empty() && reference_->tells_something(example, output)) return true;
    }
  }
  return false;
}

std::vector<Example> Checker::examples_for(const Model& model) const {
  std::vector<Example> examples = usable_examples();
  std::erase_if(examples, [&](const Example& example) {
    return std::ranges::count(model.signatures, example.signature, &Signature::name) == 0;
  });
  return examples;
}

Verdict Checker::judge(Callable rewritten) {
  rewritten.python_calls.clear();
  return judge_result(std::move(rewritten));
}

Measurements Checker::measure(const Example& example, const std::vector<Tensor>& actual,
                              const std::vector<Tensor>& expected) {
  if (options_.own_metric && !example.source.empty()) {
    const Signature& signature = signature_named(original().signatures, example.signature);
    const std::optional<double> error =
        options_.own_metric({by_key(signature.outputs, expected), by_key(signature.outputs, actual),
                             by_key(signature.inputs, example.inputs)});
    if (error) return {expected.size(), Measurement{*error, kByOwnMetric}};
  }
  return choices_.measure(example, actual, expected, tolerance());
}

void Checker::rely_on_earlier_check(const std::set<std::string>& signatures) {
  if (!options_.max_error) options_.checked_earlier = signatures;
}

Verdict Checker::judge_with(ModelRunner& runner, Callable rewritten) {
  // What freezing leaves for the checkpoint to fill is what something writes.
  rewritten.has_state = opened_.package && !opened_.package->restore_op.empty();
  // The result is loaded the way that the original has to be, provided that it has signatures to be called by.
  rewritten.file.as_object |= calls_result_as_object_ && rewritten.has_signature_defs;
  Verdict verdict = tfgraft::judge(runner, *reference_, with_setup(std::move(rewritten)), tolerance(),
                                   std::bind_front(&Checker::measure, this));
  if (!options_.checked_earlier.empty()) {
    verdict.notes.emplace_back(
        "the clusters are the very ones that the plan's samples checked, so where those reached, made-up inputs are "
        "held to no bound");
  }
  return verdict;
}

Verdict Checker::judge_result(Callable rewritten) { return judge_with(tensorflow_, std::move(rewritten)); }

Verdict Checker::judge_standalone(Callable rewritten, bool wholly) {
  rewritten.file.is_standalone = true;
  StandaloneRunner runner(rewritten, wholly ? nullptr : &tensorflow_, options_.timeout);
  return judge_with(runner, std::move(rewritten));
}

std::vector<Example> Checker::samples_cut_to(const Ints& row_counts, const Callable& result) {
  const Callable model = with_setup(result);
  std::vector<Example> requests;
  std::string refusal;
  const auto add_if_it_runs = [&](const Example& example) {
    try {
      answer(tensorflow_, model, example);
      requests.push_back(example);
    } catch (const RunError& error) {
      refusal = error.what();
    }
  };
  for (const Example& sample : calibrates() ? split_samples_ : usable_examples()) {
    if (sample.source.empty()) continue;
    const size_t before = requests.size();
    for (const int64_t rows : row_counts) {
      if (const auto cut = first_rows(signature_named(opened_.signatures, sample.signature), sample, rows))
        add_if_it_runs(*cut);
    }
    // No cut of the sample ran, so its first axis is no batch, and no server will batch it.
    if (requests.size() == before) add_if_it_runs(sample);
    if (requests.size() == before)
      throw Failure("the result fails on the whole of --samples, so nothing was written: {}", refusal);
  }
  tensorflow_.unload(model.file);
  return requests;
}

void Checker::require_same_answers(const Verdict& verdict) const {
  if (verdict.status == Verdict::Status::Unchecked && options_.was_asked_for() && options_.checked_earlier.empty()) {
    throw Failure("the check that was asked for cannot be made, so nothing was written: {}",
                  verdict.unchecked.empty() ? "the model has no outputs to compare" : verdict.unchecked.front());
  }
  if (verdict.status != Verdict::Status::Failed) return;
  const std::string size = std::isfinite(verdict.error)
                               ? fmt::format(" by {:.2g}, where {:.2g} is allowed", verdict.error, verdict.bound)
                               : "";
  throw Failure("the result differs from the original{}, so nothing was written: {}", size, verdict.detail);
}

Report describe(const Verdict& verdict) {
  Report report{{"status", name_of(verdict.status)},
                {"unchecked", verdict.unchecked},
                {"samples_may_help", verdict.samples_may_help}};
  if (verdict.status != Verdict::Status::Unchecked) {
    report.update({{"error", verdict.error},
                   {"bound", verdict.bound},
                   {"where", verdict.detail},
                   {"metric", verdict.metric},
                   {"l2_error", verdict.l2_error}});
  }
  if (const auto [rows, agreeing] = verdict.top1; rows > 0)
    report["top1_agreement"] = static_cast<double>(agreeing) / static_cast<double>(rows);
  report.update({{"examples", verdict.examples}, {"notes", verdict.notes}, {"outputs", Report::array()}});
  for (const Verdict::Output& output : verdict.outputs) {
    Report& described = report["outputs"].emplace_back(
        Report{{"signature", output.signature}, {"output", output.key}, {"status", name_of(output.status)}});
    if (output.status != Verdict::Status::Unchecked)
      described.update({{"error", output.error}, {"bound", output.bound}, {"widened", output.widened}});
    if (!output.how.empty()) described["judged"] = output.how;
  }
  return report;
}

}  // namespace tfgraft
