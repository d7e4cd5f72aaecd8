#include "tfgraft/tuning/chooser.h"

#include "engine/system/threads.h"
#include "tfgraft/offload/report.h"
#include "tfgraft/precision/layers/int16_estimate.h"
#include "tfgraft/support/error.h"
#include "tfgraft/tuning/rivalry.h"
#include "tfgraft/tuning/serving_costs.h"

namespace tfgraft {
namespace {

/// TensorFlow rounds to 16 bits after every op and a backend need not, so a narrowed cluster is only held to a loose
/// bound, and the model to the budget. So is a cluster that may land on other steps of a FakeQuant.
constexpr double kLooseClusterBound = 0.1;

bool has_fake_quant(const Model& model) {
  return std::ranges::any_of(regions_of(model), [](const Region& region) {
    return std::ranges::any_of(region.graph->nodes(),
                               [](const Node* node) { return has_trait(*node, Trait::FakeQuant); });
  });
}

bool is_available_rival(const BackendEntry& entry) {
  return entry.role == BackendEntry::Role::Rival && entry.is_installed();
}

Report describe_check(const CompiledCluster& compiled) {
  if (!compiled.check || compiled.check->grade == Assessment::Grade::TooSensitive) return {{"status", "unchecked"}};
  return {{"status", "passed"},
          {"error", compiled.check->error},
          {"bound", compiled.check->bound},
          {"inputs", compiled.real_inputs ? "from the model" : "made up"}};
}

Report describe_tuning(const TuningResult& result, TuningOptions::Goal goal) {
  Report steps = Report::array();
  for (const auto& [change, speedup, kept] : result.steps)
    steps.push_back({{"change", change}, {"speedup", speedup}, {"kept", kept}});
  return {{"by", "timing"},
          {"goal", goal == TuningOptions::Goal::Latency ? "latency" : "throughput"},
          {"speedup", result.speedup ? Report(*result.speedup) : Report()},
          {"out_of_time", result.ran_out_of_time},
          {"busy", result.machine_was_busy},
          {"steps", std::move(steps)}};
}

}  // namespace

Chooser::Chooser(const ChooserOptions& options, const RecordedPlan* plan, NarrowingScope scope, Checker* checker,
                 const Console& console)
    : options_(options),
      scope_(scope),
      checker_(checker),
      console_(console),
      plan_(plan),
      tuning_budget_(options.tuning.budget) {
  if (options.insists_on_gpu() && !backend_named(options.backend).runs_on_gpu)
    throw BadInput("--device cuda is for {}, so leave out --backend {}", backend_named(kAutomaticBackend).title,
                   options.backend);
  if (plan && !is_automatic()) throw BadInput("--plan names the backends, so leave out --backend {}", options.backend);
  if (!is_automatic()) backend(backend_named(options.backend));
}

/// The backend that --backend names, or that `auto` starts from.
const BackendEntry& Chooser::starting_backend() const {
  const BackendEntry& named = backend_named(options_.backend);
  if (!is_automatic() || scope_ != NarrowingScope::Graph || named.takes_16_bit_floats) return named;
  return **std::ranges::find_if(all_backends(), [](const BackendEntry* entry) {
    return is_available_rival(*entry) && entry->takes_16_bit_floats;
  });
}

TensorFlow& Chooser::tensorflow() {
  if (checker_) return checker_->tensorflow();
  if (!own_tensorflow_) own_tensorflow_.emplace(scratch_.path(), options_.timeout);
  return *own_tensorflow_;
}

const Backend& Chooser::backend(const BackendEntry& entry) {
  std::unique_ptr<Backend>& made = backends_[&entry];
  if (made) return *made;
  if (!is_allowed(entry))
    throw BadInput("--for serving: TensorFlow Serving does not run {} clusters by default", entry.title);
  BackendOptions options = options_.backend_options;
  options.may_requantize = entry.narrows_layers && options_.narrowing.options.computes_in_int8();
  made = entry.make({entry, std::move(options), scratch_.path(), [this]() -> TensorFlow& { return tensorflow(); }});
  return *made;
}

Tolerance Chooser::cluster_tolerance() const {
  // A cluster is tried before its layers are narrowed, so the error budget does not apply to the trial.
  if (!checker_ || (scope_ == NarrowingScope::Layers && !requantizes_)) return {};
  Tolerance tolerance = checker_->tolerance();
  // A bound on the user's own metric says nothing of a cluster.
  if (tolerance.has_own_metric) tolerance = {.metric = tolerance.metric};
  // What is largest in a cluster's output says nothing of the model's.
  if (tolerance.metric == Metric::Top1) tolerance.metric = Metric::L2;
  if (scope_ != NarrowingScope::Nothing) tolerance.max_error = std::max(tolerance.max_error, kLooseClusterBound);
  return tolerance;
}

OffloadOptions Chooser::offload_options() const {
  const fs::path folder = options_.workdir.empty() ? scratch_.path() : fs::absolute(options_.workdir);
  ClaimOptions claims = options_.claims;
  claims.takes_all = options_.for_standalone();
  return {.claims = claims,
          .jobs = options_.jobs,
          .timeout = options_.timeout,
          .tolerance = cluster_tolerance(),
          .must_compile = options_.must_compile,
          .folder = rounds_.empty() ? folder : folder / fmt::format("round-{}", rounds_.size() + 1),
          .progress = console_.progress};
}

Chooser::Round& Chooser::compile(const Model& model, const BackendEntry& entry, OffloadOptions options) {
  Round& round = rounds_.emplace_back(model, backend(entry), std::move(options), trials_ ? &*trials_ : nullptr);
  if (!reported_) reported_ = &round;
  round.clusters = select_all(round.offloader.compile());
  return round;
}

Selection Chooser::follow_plan(const Model& model) {
  choice_ = {{"by", "plan"}};
  chose_plain_graph_ = plan_->has_plain_graph();
  Selection selection;
  std::set<std::string> names = plan_->backends();
  // Some backend must give the reasons for what stays in TensorFlow.
  if (names.empty()) names.emplace(backend_named(kAutomaticBackend).name);
  for (const std::string& name : names) {
    OffloadOptions options = offload_options();
    options.allowed_nodes = plan_->clusters_of(name, model);
    const Round& round = compile(model, backend_named(name), std::move(options));
    std::ranges::copy(plan_->with_schedules(round.clusters), std::back_inserter(selection));
  }
  return options_.device ? on_device(selection, *options_.device) : selection;
}

void Chooser::explain(const TuningResult& result) {
  const Selection& best = result.best.clusters;
  const auto has_won = [&](const Round& round) {
    return !best.empty() && std::ranges::count(round.clusters, best.front().compiled, &Choice::compiled) > 0;
  };
  auto found = std::ranges::find_if(rounds_, has_won);
  if (found == rounds_.end())
    found = std::ranges::find_if(rounds_, [](const Round& round) { return !round.clusters.empty(); });
  if (found != rounds_.end()) reported_ = &*found;
  // The reason is reported only for the nodes that end up in TensorFlow.
  for (const Choice& choice : reported_->clusters) withdraw(choice, result.reason_against(choice));
}

bool Chooser::is_timed(const Choice& choice) {
  return std::ranges::any_of(timed_examples_,
                             [&](const Example& example) { return trials_->is_run_on(example, choice.cluster()); });
}

Selection Chooser::compile_rival(const Model& model, const BackendEntry& entry, const Selection& untimed,
                                 Deadline deadline) {
  OffloadOptions options = offload_options();
  options.must_compile = false;
  options.deadline = deadline;
  Round& round = compile(model, entry, std::move(options));
  std::erase_if(round.clusters, [&](const Choice& choice) {
    const std::string_view objection =
        is_timed(choice) ? objection_to_rival(choice.cluster(), untimed) : "the timed inputs do not reach its cluster";
    if (!objection.empty()) round.offloader.withdraw(choice.cluster(), std::string(objection));
    return !objection.empty();
  });
  return round.clusters;
}

TensorFlowRacer Chooser::racer_for(const Model& model, const Model* plain, const Selection& fixed, Deadline deadline) {
  const int cores = native::thread_count();
  const int callers = options_.tuning.goal == TuningOptions::Goal::Latency ? 1 : 2 * cores;
  return {checker_->tensorflow(),
          {model, plain, checker_->original(), fixed},
          timed_examples_,
          {callers, cores, deadline, scratch_.path()}};
}

DeviceChoice Chooser::pick_device(const Model& model, const Selection& clusters, const SelectionJudge& judge) {
  if (options_.device) return {*options_.device};
  if (timed_examples_.empty()) return {.reason = "nothing is timed"};
  if (options_.narrowing.options.to == TargetPrecision::Int8) return {.reason = "int8 is for the CPU"};
  if (options_.narrowing.options.is_only_for_cpu()) return {.reason = "int16 and int4 are for the CPU"};
  const auto start = std::chrono::steady_clock::now();
  TensorFlowRacer racer = racer_for(model, nullptr, {}, start + tuning_budget_);
  DeviceChoice choice = choose_device(clusters, {[this] { return tensorflow().gpu_obstacle(); }, judge, racer});
  racer.keep_only({});
  if (choice.speedup) tuning_budget_ -= std::chrono::steady_clock::now() - start;
  return choice;
}

Selection Chooser::choose_by_timing(const Model& model, const Model* plain, const Round& first) {
  const Deadline deadline = std::chrono::steady_clock::now() + tuning_budget_;
  TuningCandidates candidates{.must_keep_first = options_.for_standalone() || options_.insists_on_gpu(),
                              .first_is_whole = first.offloader.leaves_nothing(),
                              .cores = native::thread_count()};
  // No race says anything of a cluster that does not run in it, so that stays as it is.
  Selection untimed;
  for (const Choice& choice : first.clusters) (is_timed(choice) ? candidates.first : untimed).push_back(choice);
  candidates.has_plain_graph = plain && untimed.empty();
  const bool has_rivals =
      !candidates.must_keep_first && is_worth_trying_rivals(model, first.offloader.facts(), first.clusters);
  for (const BackendEntry* entry : all_backends()) {
    if (has_rivals && is_available_rival(*entry) && entry != &starting_backend() && is_allowed(*entry))
      candidates.rivals.push_back(
          {entry->title, [&, entry] { return compile_rival(model, *entry, untimed, deadline); }});
  }

  TensorFlowRacer racer = racer_for(model, plain, untimed, deadline);
  const TuningResult result = tune(candidates, racer, time_until(deadline), console_.progress);
  racer.keep_only({});
  explain(result);
  chose_plain_graph_ = result.best.graph == Contestant::Graph::Plain;
  choice_ = describe_tuning(result, options_.tuning.goal);
  if (scope_ == NarrowingScope::Nothing && !result.ran_out_of_time) {
    if (const std::optional<double> speedup = estimate_int16_speedup(model, result.best.clusters, *trials_))
      choice_["int16_speedup"] = *speedup;
  }
  Selection chosen = result.best.clusters;
  chosen.insert(chosen.end(), untimed.begin(), untimed.end());
  return chosen;
}

Selection Chooser::with_narrow_layers(const Model& model, const Selection& clusters, const SelectionJudge& judge) {
  if (scope_ != NarrowingScope::Layers) return clusters;
  const LayerTypeChooser::Means means{checker_, trials_ ? &*trials_ : nullptr, plan_};
  const LayerTypeChooser& layers = layers_.emplace(options_.narrowing, model, clusters, means, judge, console_);
  if (checker_ && layers.repeats_checked_plan()) checker_->rely_on_earlier_check(plan_->sampled_entry_points());
  return layers.narrowed_clusters();
}

std::string_view Chooser::obstacle_to_timing(const Model& model) {
  if (!checker_) return "--no-verify runs nothing";
  if (options_.insists_on_gpu() && !tensorflow().gpu_obstacle().empty()) return "there is no GPU here to time";
  timed_examples_ = examples_to_time(checker_->examples_for(model));
  return timed_examples_.empty() ? "there are no usable inputs to time" : "";
}

Selection Chooser::choose(const Model& model, const Model* plain, const SelectionJudge& judge) {
  requantizes_ = options_.narrowing.options.computes_in_int8() && has_fake_quant(model);
  if (checker_) trials_.emplace(checker_->tensorflow(), model, checker_->examples_for(model), scratch_.path());
  if (plan_) return with_narrow_layers(model, follow_plan(model), judge);
  Round& first = compile(model, starting_backend(), offload_options());
  const std::string_view why_untimed = is_automatic() ? obstacle_to_timing(model) : "";
  device_ = pick_device(model, first.clusters, judge);
  first.clusters = with_narrow_layers(model, on_device(first.clusters, device_.device), judge);
  if (!timed_examples_.empty()) return choose_by_timing(model, plain, first);
  choice_ = {{"by", is_automatic() ? "rule" : "flag"}};
  if (is_automatic()) choice_.update({{"backend", starting_backend().name}, {"reason", why_untimed}});
  return first.clusters;
}

void Chooser::withdraw(const Choice& choice, const std::string& reason) {
  reported_->offloader.withdraw(choice.cluster(), reason);
}

void Chooser::measure(const Callable& written) {
  const bool wants_gpu =
      options_.insists_on_gpu() || device_.device == DeviceKind::Cuda || (plan_ && plan_->uses_gpu());
  if (checker_ && wants_gpu) why_gpu_is_unchecked_ = tensorflow().gpu_obstacle();
  if (timed_examples_.empty()) return;
  const std::optional<ServingCosts> costs =
      measure_serving(tensorflow(), checker_->with_setup(written), timed_examples_.front());
  if (!costs) return;
  choice_["costs"] = {{"load_seconds", costs->load_seconds},
                      {"first_call_seconds", costs->first_call_seconds},
                      {"memory_bytes", costs->memory_bytes},
                      {"tensorflow_share", costs->tensorflow_share}};
  if (costs->tensorflow_ops)
    choice_["costs"]["tensorflow_ops"] = tfgraft::describe(*costs->tensorflow_ops, costs->call_seconds);
}

Report Chooser::describe_device(const Selection& selection) const {
  const bool uses_gpu =
      std::ranges::any_of(selection, [](const Choice& each) { return each.schedule.device == DeviceKind::Cuda; });
  Report device{{"name", name_of(uses_gpu ? DeviceKind::Cuda : DeviceKind::Cpu)}};
  if (!device_.reason.empty()) device["reason"] = device_.reason;
  if (device_.speedup) device["gpu_speedup"] = *device_.speedup;
  if (uses_gpu && !why_gpu_is_unchecked_.empty()) device["unchecked"] = why_gpu_is_unchecked_;
  return device;
}

Report Chooser::describe(const Selection& selection) const {
  std::vector<const Cluster*> clusters;
  for (const Choice& choice : selection) clusters.push_back(&choice.cluster());
  Report report{{"backend", options_.backend},
                {"choice", choice_},
                {"device", describe_device(selection)},
                {"batch_sizes", options_.backend_options.batch_sizes}};
  report.update(describe_offload(reported_->offloader, clusters));
  for (size_t i = 0; const auto& [compiled, schedule, narrowed] : selection) {
    report["clusters"][i++].update(
        {{"backend", compiled->backend->entry().name},
         {"part_of", compiled->job.cluster.part_of},
         {"schedule",
          {{"chunk_rows", schedule.chunk_rows}, {"one_core", schedule.one_core}, {"device", name_of(schedule.device)}}},
         {"check", describe_check(*compiled)}});
  }
  return report;
}

}  // namespace tfgraft
