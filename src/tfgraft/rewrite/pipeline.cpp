#include "tfgraft/rewrite/pipeline.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <chrono>

#include "tfgraft/analysis/effects.h"
#include "tfgraft/analysis/input_dependence.h"
#include "tfgraft/ops/verifier.h"
#include "tfgraft/rewrite/duplicates.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

/// Real models settle in a handful of rounds. Stopping early costs only speed.
constexpr int kMostRounds = 64;

constexpr int64_t kFullyTimedVisits = 20'000;
constexpr int64_t kTimedShare = 31;

class Stopwatch {
 public:
  /// The seconds since the last lap.
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(last_, now)).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

/// The passes to run, in order. Throws BadInput for a name that is not a pass.
std::vector<const Pass*> choose_passes(std::span<const Pass> built_in, const PipelineOptions& options) {
  std::vector<const Pass*> passes;
  for (const Pass& pass : built_in) passes.push_back(&pass);
  for (const Pass& pass : options.extra) passes.push_back(&pass);
  std::ranges::stable_partition(passes, [](const Pass* pass) { return !pass->merges_duplicates; });
  for (const auto* names : {&options.only, &options.enabled, &options.disabled}) {
    for (const std::string& name : *names) {
      if (std::ranges::count(passes, name, &Pass::name) == 0)
        throw BadInput("there is no pass named '{}'; see --list-passes", name);
    }
  }
  std::erase_if(passes, [&](const Pass* pass) {
    const auto in = [&](const std::vector<std::string>& names) { return std::ranges::count(names, pass->name) > 0; };
    const bool chosen = (options.only.empty() ? pass->on_by_default : in(options.only)) || in(options.enabled);
    return !chosen || in(options.disabled);
  });
  return passes;
}

class Pipeline {
 public:
  Pipeline(Model& model, std::vector<const Pass*> passes, const PipelineOptions& options)
      : model_(model), options_(options), passes_(std::move(passes)) {
    for (const Pass* pass : passes_) reports_.push_back({pass->name});
  }

  std::vector<PassReport> run() {
    if (std::ranges::any_of(passes_, &Pass::relies_on_sizes)) record_inputs_of_outputs(model_);
    run_until_settled();
    for (size_t i = 0; i < passes_.size(); ++i)
      model_.trusted_sizes.are_relied_on |= passes_[i]->relies_on_sizes && reports_[i].changes > 0;
    return std::move(reports_);
  }

 private:
  void run_until_settled() {
    for (int round = 0; round < kMostRounds; ++round) {
      for (PassReport& report : reports_) report.refusals.clear();
      const bool model_passes_changed = run_model_passes(/*waiting=*/false);
      const bool rules_changed = sweep_all();
      if (rules_changed) finish_step("rules");
      if (stopped_ || (!model_passes_changed && !rules_changed && !run_model_passes(/*waiting=*/true))) return;
    }
    if (options_.warn)
      options_.warn(
          fmt::format("the passes were stopped after {} rounds; running them again may gain more", kMostRounds));
  }

  struct ActiveRule {
    const Rule* rule;
    PassReport* report;
  };

  void note_rewrite(std::string_view pass, const Node* node) {
    stopped_ = options_.after_rewrite && !options_.after_rewrite(pass, node);
  }

  void finish_step(std::string_view step) const {
    if (options_.after_step) options_.after_step(step, model_);
    try {
      if (options_.verify_each) verify(model_);
    } catch (const std::exception& error) {
      throw std::logic_error(fmt::format("after {}: {}", step, error.what()));
    }
  }

  bool run_model_passes(bool waiting) {
    bool changed = false;
    for (size_t i = 0; i < passes_.size(); ++i) {
      if (!passes_[i]->run || passes_[i]->waits_for_others != waiting || stopped_) continue;
      Stopwatch watch;
      const int changes = passes_[i]->run(model_, reports_[i].refusals);
      reports_[i].seconds += watch.lap();
      reports_[i].changes += changes;
      if (changes == 0) continue;
      changed = true;
      note_rewrite(passes_[i]->name, nullptr);
      finish_step(passes_[i]->name);
    }
    return changed;
  }

  const std::vector<ActiveRule>& rules_for(Symbol op) {
    if (op.id() >= rules_by_op_.size()) rules_by_op_.resize(op.id() + 1);
    auto& rules = rules_by_op_[op.id()];
    if (rules) return *rules;
    rules.emplace();
    for (size_t i = 0; i < passes_.size(); ++i) {
      if (!passes_[i]->rules) continue;
      for (const Rule& rule : passes_[i]->rules()) {
        const std::vector<std::string> ops = absl::StrSplit(std::string(rule.ops), ' ');
        if (rule.ops.empty() || std::ranges::count(ops, op.str()) > 0) rules->push_back({&rule, &reports_[i]});
      }
    }
    return *rules;
  }

  bool visit(Node& node, Rewriter& rewriter, DuplicateFinder& duplicates) {
    if (node.fed || stopped_) return false;
    const bool pure = effects_of(model_, node) == Effects::Pure;
    bool changed = false;
    // Reading the clock costs more than most rules do, so past the first nodes only a sample is timed.
    const int64_t stands_for = ++visits_ < kFullyTimedVisits ? 1 : kTimedShare;
    std::optional<Stopwatch> watch;
    if (visits_ % stands_for == 0) watch.emplace();
    const auto record = [&](PassReport& report, Outcome outcome) {
      if (watch) report.seconds += static_cast<double>(stands_for) * watch->lap();
      report.changes += outcome.changed ? 1 : 0;
      if (!outcome.reason.empty()) report.refusals.push_back({node.name(), std::string(outcome.reason)});
      changed |= outcome.changed;
      if (outcome.changed) note_rewrite(report.name, &node);
    };
    for (const auto [rule, report] : rules_for(node.op())) {
      if (pure || rule->takes_effects) record(*report, rule->apply(node, rewriter));
      if (node.erased() || stopped_) return true;
    }
    if (pure && passes_.back()->merges_duplicates)
      record(reports_.back(), duplicates.merge_with_earlier(node, rewriter));
    return changed;
  }

  bool sweep_all() {
    if (std::ranges::all_of(passes_, [](const Pass* pass) { return pass->run; })) return false;
    bool changed = false;
    std::vector<std::pair<Graph*, Facts::Assumptions>> pending;
    pending.emplace_back(&model_.graph, Facts::Assumptions());
    Decisions decisions(model_);
    while (!pending.empty()) {
      auto [graph, arguments] = std::move(pending.back());
      pending.pop_back();
      Rewriter rewriter(model_, *graph, std::move(arguments), decisions);
      DuplicateFinder duplicates(graph->size());
      rewriter.sweep([&](Node& node) {
        try {
          const bool node_changed = visit(node, rewriter, duplicates);
          changed |= node_changed;
          return node_changed;
        } catch (const TooLarge& error) {
          throw BadInput("node '{}': {}", node.name(), error.what());
        }
      });
      if (model_.functions.empty()) break;
      for (const Node* node : graph->nodes()) {
        const auto site = call_site(model_, *node);
        if (!site) continue;
        for (Function* function : site->bodies)
          pending.emplace_back(&function->body, rewriter.facts().arguments_of(*function));
      }
    }
    return changed;
  }

  Model& model_;
  const PipelineOptions& options_;
  std::vector<const Pass*> passes_;
  std::vector<PassReport> reports_;
  int64_t visits_ = 0;
  bool stopped_ = false;
  std::vector<std::optional<std::vector<ActiveRule>>> rules_by_op_;
};

}  // namespace

std::vector<PassReport> run_pipeline(Model& model, std::span<const Pass> built_in, const PipelineOptions& options) {
  return Pipeline(model, choose_passes(built_in, options), options).run();
}

}  // namespace tfgraft
