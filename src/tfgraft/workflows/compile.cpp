#include <algorithm>

#include "tfgraft/interface/twins.h"
#include "tfgraft/offload/restore.h"
#include "tfgraft/passes/names.h"
#include "tfgraft/rewrite/decompose.h"
#include "tfgraft/support/error.h"
#include "tfgraft/tuning/chooser.h"
#include "tfgraft/workflows/bisect.h"
#include "tfgraft/workflows/precision.h"
#include "tfgraft/workflows/serving.h"
#include "tfgraft/workflows/standalone.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

constexpr size_t kMostSensitiveSuspects = 8;

/// Clusters, and the verdict on the model that has them.
struct CheckedSelection {
  Selection clusters;
  Verdict verdict;
};

std::string reason_against(const Verdict& failure) {
  if (failure.status != Verdict::Status::Failed) return "with its cluster an output is too sensitive to be checked";
  return fmt::format("with its cluster the model is off by {:.2g}, where {:.2g} is allowed: {}", failure.error,
                     failure.bound, failure.detail);
}

/// Writes the model with as many of its clusters as give the right answers.
class Assembler {
 public:
  Assembler(const Model& model, Chooser& chooser, Output& output, Checker* checker, const Console& console)
      : model_(model), chooser_(chooser), output_(output), checker_(checker), console_(console) {}

  Callable write(const Selection& clusters) {
    Model model = build_model(model_, clusters);
    // Each writing would give the same warnings.
    const Console console{.warn = warned_ ? Console().warn : console_.warn, .progress = console_.progress};
    warned_ = true;
    last_written_ = output_.write(model, console);
    return last_written_;
  }
  const Callable& last_written() const { return last_written_; }

  Verdict write_and_check(const Selection& clusters) {
    const Callable written = write(clusters);
    if (!checker_) return {};
    console_.progress("checking the result in TensorFlow");
    return checker_->judge_result(written);
  }

  /// Adds to `kept` the suspects with which the model still passes its check. The suspects are known to fail together.
  void keep_harmless(const Selection& suspects, CheckedSelection& kept, const Verdict& failure) {
    // If the original itself magnifies a last bit, nearly every cluster would fail alone, at the cost of a check each.
    const bool is_hopeless = failure.status != Verdict::Status::Failed && suspects.size() > kMostSensitiveSuspects;
    if (suspects.size() == 1 || is_hopeless) {
      for (const Choice& suspect : suspects) chooser_.withdraw(suspect, reason_against(failure));
      return;
    }
    const auto middle = suspects.begin() + (std::ssize(suspects) / 2);
    for (const Selection& half : {Selection(suspects.begin(), middle), Selection(middle, suspects.end())}) {
      Selection trying = kept.clusters;
      trying.insert(trying.end(), half.begin(), half.end());
      const Verdict verdict = write_and_check(trying);
      if (verdict.upholds_every_output()) {
        kept = {trying, verdict};
      } else {
        keep_harmless(half, kept, verdict);
      }
    }
  }

 private:
  const Model& model_;
  Chooser& chooser_;
  Output& output_;
  Checker* checker_;
  const Console& console_;
  bool warned_ = false;
  Callable last_written_;
};

/// The model with its own ops, but frozen and inlined if the chosen passes freeze and inline.
Model plain_form(const Model& source, const PipelineOptions& passes) {
  Model model = source.clone();
  run_passes(model, keep_passes(passes, [](const Pass& pass) { return pass.keeps_ops; }));
  return model;
}

/// Throws BadInput if the flags do not go together.
NarrowingScope narrowing_scope(const CompileOptions& options, const std::optional<RecordedPlan>& plan) {
  const NarrowingOptions& narrowing = options.narrowing.options;
  if (!narrowing.narrows() && plan && plan->narrows_layers())
    throw BadInput("--plan {} narrows layers, so give the --precision that it was made with", options.plan.string());
  if (!narrowing.narrows()) return NarrowingScope::Nothing;
  if (narrowing.to == TargetPrecision::Tf32 && !options.insists_on_gpu())
    throw BadInput("--precision tf32 is for a GPU's tensor cores, so give --device cuda");
  if (narrowing.is_only_for_cpu() && options.insists_on_gpu())
    throw BadInput("--precision {} is for the CPU, so leave out --device cuda", narrowing.target_name());
  const bool is_for_cpu = narrowing.device == NarrowingOptions::Device::Cpu;
  const bool has_layers =
      backend_named(options.backend).narrows_layers && is_for_cpu && !(plan && plan->narrows_graph());
  if (!has_layers && options.insists_on_gpu())
    throw BadInput("--device cuda narrows the layers of {}, so leave out --backend or --plan",
                   backend_named(kAutomaticBackend).title);
  if (!narrowing.is_only_for_layers()) return has_layers ? NarrowingScope::Layers : NarrowingScope::Graph;
  if (!has_layers) {
    throw BadInput(
        "--precision int16, int8, int4 and auto are for {} on a CPU, so leave out --backend, --device or --plan",
        backend_named(kAutomaticBackend).title);
  }
  if (narrowing.allows_int8() && !options.optimize.check.enabled && !options.optimize.check.samples.empty())
    throw BadInput("--samples cannot calibrate with --no-verify");
  return NarrowingScope::Layers;
}

ExpectedRounding rounding_of(const NarrowingOptions& narrowing) {
  if (narrowing.computes_in_int8()) return ExpectedRounding::Int8Arithmetic;
  if (narrowing.allows_int8()) return ExpectedRounding::Int8Weights;
  if (narrowing.to == TargetPrecision::Int16) return ExpectedRounding::Int16;
  return narrowing.narrows() ? ExpectedRounding::SixteenBits : ExpectedRounding::None;
}

std::optional<Checker> compile_checker_for(const CompileOptions& options, const std::optional<RecordedPlan>& plan) {
  CheckOptions check = options.optimize.check;
  if (plan && plan->budget() && !check.own_metric &&
      check.metric.value_or(plan->budget()->metric) == plan->budget()->metric) {
    check.metric = plan->budget()->metric;
    check.planned_max_error = plan->budget()->max_error;
  }
  check.rounding = rounding_of(options.narrowing.options);
  check.needs_session = options.for_serving();
  return checker_for(check);
}

/// One attempt at the whole command.
class Compilation {
 public:
  Compilation(const CompileOptions& options, bool exact, const Console& console)
      : options_(options),
        optimize_(options.optimize),
        console_(console),
        backend_(backend_named(options.backend)),
        plan_(options.plan.empty() ? std::nullopt : std::optional(RecordedPlan(options.plan, all_backends()))),
        scope_(narrowing_scope(options, plan_)),
        output_(optimize_.output, optimize_.source.path),
        checker_(compile_checker_for(options, plan_)),
        chooser_(options, plan_ ? &*plan_ : nullptr, scope_, checker(), console),
        exact_(exact || chooser_.plans_exact_passes()),
        source_(load_source(output_.limit_interface(optimize_.source), console)),
        report_{
            {"command", "compile"}, {"input", describe_source(optimize_.source, source_)}, {"exact_passes", exact_}} {}

  /// Nothing if the passes alone change the answers, and they were not the exact ones.
  std::optional<Report> run() {
    output_.set_writes_index();
    if (options_.for_standalone()) require_standalone_flags(options_, output_);
    if (options_.for_serving() && !output_.is_saved_model())
      throw BadInput("--for serving: Serving loads only SavedModels; give --format savedmodel");
    if (count_clusters(source_.model, cluster_readers()) > 0) restore_source();
    PipelineOptions passes =
        scope_ == NarrowingScope::Graph ? optimize_.passes : passes_before(backend_, optimize_.passes);
    if (options_.for_standalone()) passes.enabled.emplace_back(pass::kUnmarkAllJit);
    if (exact_) passes = exact_passes(passes);
    if (chooser_.plans_to_leave_jit_functions()) passes.disabled.emplace_back(pass::kUnmarkJit);
    report_["takes_jit_functions"] = backend_.takes_jit_functions && !chooser_.plans_to_leave_jit_functions();
    if (find_faulty_rewrite(source_, passes, optimize_.check, console_, report_)) return report_;
    if (checker_) prepare_checker(*checker_, source_, console_);
    set_twins_aside(source_.model);
    rewrite(passes);

    const Selection chosen =
        chooser_.choose(source_.model, plain_ ? &*plain_ : nullptr, [this](const Selection& clusters) {
          Model tried = build_model(source_.model, clusters);
          return checker_->judge(output_.write(tried, {}));
        });
    const bool writes_plain = plain_ && chooser_.chose_plain_graph();
    report_["plain_graph"] = writes_plain;
    if (writes_plain) report_.erase("passes");
    std::optional<CheckedSelection> written =
        write_checked(writes_plain ? *plain_ : source_.model, backend_.runs_here ? chosen : Selection());
    if (!written) return std::nullopt;
    if (!backend_.runs_here && !chosen.empty()) written = write_unchecked(chosen, written->verdict);

    if (scope_ == NarrowingScope::Layers) report_["precision"] = chooser_.describe_precision(written->clusters);
    report_["offload"] = chooser_.describe(written->clusters);
    if (checker_) report_["check"] = describe(written->verdict);
    if (output_.is_saved_model())
      report_["standalone"] = settle_standalone(options_, output_, result_, checker(), report_["offload"]);
    if (options_.for_serving()) add_warm_up_requests();
    report_["output"] = output_.publish();
    return report_;
  }

 private:
  Checker* checker() { return checker_ ? &*checker_ : nullptr; }

  void restore_source() {
    bool is_rounded = false;
    inline_and_freeze(source_.model);
    restore_clusters(source_.model, cluster_readers(),
                     {.all = true, .warn = console_.warn, .on_rounded_weight = [&] { is_rounded = true; }});
    if (is_rounded)
      console_.warn("the model's weights were rounded by an earlier --precision; the original would be a better start");
  }

  void rewrite(const PipelineOptions& passes) {
    if (scope_ == NarrowingScope::Graph) {
      const double budget = optimize_.check.max_error.value_or(kDefaultMaxError);
      report_.update(optimize_and_narrow(source_, optimize_, options_.narrowing, budget, output_, checker(), console_));
    } else {
      if (options_.backend == kAutomaticBackend && !options_.for_standalone())
        plain_ = plain_form(source_.model, passes);
      report_["passes"] = run_reported_passes(source_.model, passes, optimize_.dump_folder, console_);
    }
    if (!backend_.takes_composites) decompose_composites(source_.model);
    warn_of_unmatched(source_.model, "--exclude", options_.claims.excluded, console_);
    warn_of_unmatched(source_.model, "--force-offload", options_.claims.forced, console_);
    warn_of_unmatched(source_.model, "--keep-float32", options_.narrowing.options.kept, console_);
    if (options_.for_serving()) {
      require_servable(source_.model, console_.warn);
      if (plain_ && find_node_needing_xla(*plain_)) plain_.reset();
    }
    console_.show(source_.model);
  }

  /// Only from samples that the check has run, since Serving refuses the model if a request fails.
  void add_warm_up_requests() {
    std::vector<WarmUpRequest> requests;
    if (checker_) {
      // Serving passes warm-up requests through its batcher, which refuses more rows than its limit. One row fits any
      // limit.
      const Ints& batch_sizes = options_.backend_options.batch_sizes;
      Model model = source_.model.clone();
      bring_twins_back(model);
      requests = warm_up_requests(model, output_.written_signatures(),
                                  checker_->samples_cut_to(batch_sizes.empty() ? Ints{1} : batch_sizes, result_),
                                  console_.warn);
    } else if (!optimize_.check.samples.empty()) {
      console_.warn("with --no-verify the samples are not run, so no warm-up requests are made from them");
    }
    if (!requests.empty()) {
      if (fs::exists(output_.staged_path() / kWarmUpFile))
        console_.warn("the original's warm-up requests are replaced by the samples");
      write_warm_up_requests(output_.staged_path(), requests);
    }
    report_["serving"] = {{"warm_up_requests", requests.size()},
                          {"has_warm_up_file", fs::exists(output_.staged_path() / kWarmUpFile)}};
  }

  /// Writes the model with as many of the clusters as give the right answers. Nothing if it is to be compiled again.
  std::optional<CheckedSelection> write_checked(const Model& model, const Selection& clusters) {
    Assembler assembler(model, chooser_, output_, checker(), console_);
    const Verdict verdict = assembler.write_and_check(clusters);
    if (verdict.upholds_every_output()) {
      if (checker_) checker_->require_same_answers(verdict);
      result_ = assembler.last_written();
      chooser_.measure(result_);
      return CheckedSelection{clusters, verdict};
    }
    // The planned types are the user's own, and to send their clusters back to TensorFlow would only hide that.
    if (plan_ && plan_->narrows_layers()) checker_->require_same_answers(verdict);
    CheckedSelection kept{.verdict = clusters.empty() ? verdict : assembler.write_and_check({})};
    if (!kept.verdict.upholds_every_output() && !exact_ && scope_ != NarrowingScope::Graph) return std::nullopt;
    checker_->require_same_answers(kept.verdict);
    if (options_.for_standalone() && !clusters.empty()) {
      if (!exact_) return std::nullopt;
      throw Failure("--for standalone: a cluster cannot be kept: {}", reason_against(verdict));
    }
    if (options_.must_compile && !clusters.empty())
      throw Failure("a cluster cannot be kept, and --must-compile is given: {}", reason_against(verdict));
    if (!clusters.empty()) assembler.keep_harmless(clusters, kept, verdict);
    assembler.write(kept.clusters);
    checker_->require_same_answers(kept.verdict);
    result_ = assembler.last_written();
    chooser_.measure(result_);
    return kept;
  }

  /// For clusters that cannot run here. `without_them` is the verdict on the graph that they were cut from.
  CheckedSelection write_unchecked(const Selection& clusters, const Verdict& without_them) {
    Assembler(source_.model, chooser_, output_, nullptr, console_).write(clusters);
    std::string reason = fmt::format("{} clusters cannot run on this machine", backend_.name);
    if (without_them.status == Verdict::Status::Passed)
      reason += "; the graph they were cut from gives the original's answers";
    return {clusters, {.unchecked = {reason}}};
  }

  const CompileOptions& options_;
  const OptimizeOptions& optimize_;
  const Console& console_;
  const BackendEntry& backend_;
  std::optional<RecordedPlan> plan_;
  NarrowingScope scope_;
  Output output_;
  std::optional<Checker> checker_;
  Chooser chooser_;
  bool exact_;
  Source source_;
  std::optional<Model> plain_;
  Callable result_;
  Report report_;
};

}  // namespace

Report compile(const CompileOptions& options, const Console& console) {
  if (options.narrowing.options.weights_only && !options.narrowing.options.narrows())
    console.warn("--weights-only has no effect without --precision");
  if (auto report = Compilation(options, false, console).run()) return std::move(*report);
  console.warn("the model is sensitive to last bits, so it is compiled again without the passes that move them");
  return Compilation(options, true, console).run().value();
}

}  // namespace tfgraft
