#include "tfgraft/check/choices/choice_judge.h"

#include <fmt/core.h>

#include <algorithm>

#include "tfgraft/check/choices/elements.h"
#include "tfgraft/check/choices/matching.h"

namespace tfgraft {

/// The outputs of both models on one example.
class ChoiceJudge::Run {
 public:
  Run(ChoiceJudge& judge, const Example& example, const std::vector<Tensor>& actual,
      const std::vector<Tensor>& expected, Metric metric)
      : judge_(judge),
        example_(example),
        signature_(signature_named(judge.model_.signatures, example.signature)),
        origins_(judge.origins_of(signature_)),
        actual_(actual),
        expected_(expected),
        metric_(metric),
        found_(expected.size()) {}

  Measurements measure() {
    if (!measure_tokens()) measure_lists();
    measure_rankings();
    return std::move(found_);
  }

 private:
  bool differs(size_t output) const { return has_elements(expected_[output]) && actual_[output] != expected_[output]; }

  void measure_rankings() {
    for (size_t i = 0; i < origins_.size(); ++i) {
      const std::optional<Ranking>& ranking = origins_[i].ranking;
      // A set of one is compared as any other integer is.
      if (!ranking || !differs(i) || (is_arg_extreme(*ranking->picker) && metric_ != Metric::Max)) continue;
      const std::optional<Candidates>& candidates = judge_.candidates_for(signature_, i, example_);
      const auto error = candidates ? ranking_error(metric_, actual_[i], expected_[i], *candidates) : std::nullopt;
      if (error)
        found_[i] = {
            *error, metric_ == Metric::Max ? "by the scores of its ids, so that near-ties may swap" : "as sets of ids"};
    }
  }

  /// The largest output that may be tokens is taken for them. Returns whether they differ in a way that can be judged.
  bool measure_tokens() {
    std::optional<size_t> tokens;
    for (size_t i = 0; i < origins_.size(); ++i) {
      if (origins_[i].token_pickers.empty() || !expected_[i].is_real()) continue;
      if (!tokens || expected_[i].size() > expected_[*tokens].size()) tokens = i;
    }
    if (!tokens || !differs(*tokens)) return false;
    const std::optional<Candidates>& candidates = judge_.candidates_for(signature_, *tokens, example_);
    const auto parting =
        candidates ? find_parting(metric_, actual_[*tokens], expected_[*tokens], *candidates) : std::nullopt;
    if (!parting) return false;
    const int64_t length = expected_[*tokens].size() / std::ssize(parting->positions);
    for (size_t i = 0; i < origins_.size(); ++i) {
      if (!origins_[i].follows_tokens || !differs(i)) continue;
      if (const auto error = error_before(*parting, length, metric_, actual_[i], expected_[i]))
        found_[i] = {*error, "only up to the first token that differs"};
    }
    found_[*tokens] = {parting->error, "by the original's logits at the first token of each row that differs"};
    return true;
  }

  void measure_lists() {
    const bool has_boxes = std::ranges::any_of(origins_, &OutputOrigin::follows_suppression);
    std::vector<size_t> listed;
    std::vector<Tensor> actual;
    std::vector<Tensor> expected;
    bool needs_matching = false;
    for (size_t i = 0; i < origins_.size(); ++i) {
      if (!origins_[i].follows_suppression && !origins_[i].follows_top_k) continue;
      listed.push_back(i);
      actual.push_back(actual_[i]);
      expected.push_back(expected_[i]);
      needs_matching |= differs(i) && origins_[i].follows_picks && !origins_[i].ranking;
    }
    if (!needs_matching) return;
    for (size_t i = 0; const std::optional<double> error : matching_errors(metric_, actual, expected, has_boxes)) {
      if (error) found_[listed[i]] = {*error, "by matching each item to the most similar"};
      ++i;
    }
  }

  ChoiceJudge& judge_;
  const Example& example_;
  const Signature& signature_;
  const std::vector<OutputOrigin>& origins_;
  const std::vector<Tensor>& actual_;
  const std::vector<Tensor>& expected_;
  Metric metric_;
  Measurements found_;
};

const std::vector<OutputOrigin>& ChoiceJudge::origins_of(const Signature& signature) {
  const auto [entry, is_new] = origins_.try_emplace(signature.name);
  for (const std::string& tensor : is_new ? fetches_of(signature) : std::vector<std::string>())
    entry->second.push_back(origin_of(model_, model_.graph.find_value(tensor)));
  return entry->second;
}

const std::optional<Candidates>& ChoiceJudge::candidates_for(const Signature& signature, size_t output,
                                                             const Example& example) {
  const std::string tensor = fetches_of(signature)[output];
  const std::filesystem::path folder = folder_ / fmt::format("candidates-{}", probes_.size());
  return probes_.try_emplace(signature.name + ':' + tensor, model_, signature, tensor, runner_, folder, setup_)
      .first->second.on(example);
}

Measurements ChoiceJudge::measure(const Example& example, const std::vector<Tensor>& actual,
                                  const std::vector<Tensor>& expected, const Tolerance& tolerance) {
  // The largest error is for answers that should be the same, so there only a miss needs a closer look, and what that
  // does not excuse is left to the usual rules.
  const bool only_excuses = tolerance.metric == Metric::Max;
  std::vector<bool> needs_look;
  for (size_t i = 0; i < expected.size(); ++i)
    needs_look.push_back(only_excuses ? relative_error(actual[i], expected[i]) > tolerance.max_error
                                      : actual[i] != expected[i]);
  if (std::ranges::count(needs_look, true) == 0) return Measurements(expected.size());
  Measurements found = Run(*this, example, actual, expected, tolerance.metric).measure();
  for (size_t i = 0; std::optional<Measurement> & each : found) {
    if (!needs_look[i++] || (each && only_excuses && each->error > tolerance.max_error)) each.reset();
  }
  return found;
}

}  // namespace tfgraft
