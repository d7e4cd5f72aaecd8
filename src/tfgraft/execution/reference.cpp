#include "tfgraft/execution/reference.h"

#include <algorithm>
#include <cmath>

#include "tfgraft/execution/comparison.h"
#include "tfgraft/ir/error.h"

namespace tfgraft {
namespace {

/// Threads may sum in another order from run to run.
constexpr double kRunToRunNoise = 1e-5;

std::string describe(const Example& example) {
  return fmt::format("signature '{}' on {}", example.signature,
                     example.source.empty() ? "made-up inputs" : example.source);
}

std::string output_key(const Signature& signature, size_t position) {
  for (const Port& port : signature.outputs) {
    if (position < port.tensors.size()) return port.key;
    position -= port.tensors.size();
  }
  return "";
}

}  // namespace

Reference::Reference(TensorFlow& tensorflow, Callable original, std::vector<Example> examples,
                     std::function<Callable()> nudge_weights)
    : tensorflow_(tensorflow), original_(std::move(original)), nudge_weights_(std::move(nudge_weights)) {
  try_examples(examples);
  const bool timed_out = std::ranges::any_of(
      unchecked_, [](const std::string& reason) { return reason.find("took more than") != std::string::npos; });
  if (examples_.empty() && !timed_out && !original_.file.optimized &&
      std::filesystem::is_directory(original_.file.path)) {
    // Some functions run only once Grappler has chosen their implementation for the CPU.
    original_.file.optimized = true;
    try_examples(std::move(examples));
  }
  tensorflow_.unload(original_.file);
}

Reference::Answer Reference::answer(const Callable& model, const Example& example) {
  const Signature& signature = signature_named(model.signatures, example.signature);
  NamedTensors feeds = feeds_of(signature, example);
  feeds.insert(model.fixed_feeds.begin(), model.fixed_feeds.end());
  Answer both;
  for (int run = 0; run < 2; ++run) {
    for (Tensor& output : tensorflow_.run(model.file, feeds, fetches_of(signature), signature.targets))
      both.push_back(std::move(output));
  }
  return both;
}

std::vector<Reference::Answer> Reference::answer_all(const Callable& model, const std::vector<Example>& examples) {
  tensorflow_.unload(model.file);
  std::vector<Answer> answers;
  answers.reserve(examples.size());
  for (const Example& example : examples) answers.push_back(answer(model, example));
  return answers;
}

void Reference::try_examples(std::vector<Example> candidates) {
  unchecked_.clear();
  // A run that is set aside may have changed state, so the rest start over.
  for (bool settled = false; !settled;) {
    const size_t set_aside = unchecked_.size();
    tensorflow_.unload(original_.file);
    examples_.clear();
    answers_.clear();
    for (const Example& example : candidates) {
      try {
        answers_.push_back(answer(original_, example));
        examples_.push_back(example);
      } catch (const RunError& error) {
        unchecked_.push_back(fmt::format("{}: the original fails: {}", describe(example), error.what()));
      }
    }
    const auto repeats = [](const Answer& both) {
      const auto middle = both.begin() + (std::ssize(both) / 2);
      return relative_error(Answer(both.begin(), middle), Answer(middle, both.end())) <= kRunToRunNoise;
    };
    if (std::ranges::all_of(answers_, repeats)) return;
    candidates = examples_;
    if (unchecked_.size() > set_aside) continue;
    // Either it keeps state, and does the same again from a fresh start, or it is random.
    const std::vector<Answer> again = answer_all(original_, examples_);
    candidates.clear();
    for (size_t i = 0; i < examples_.size(); ++i) {
      if (relative_error(again[i], answers_[i]) <= kRunToRunNoise) {
        candidates.push_back(examples_[i]);
      } else {
        unchecked_.push_back(describe(examples_[i]) + ": the original disagrees with itself");
      }
    }
    settled = unchecked_.size() == set_aside;
  }
}

double Reference::movement(const Callable& model, const std::vector<Example>& examples) {
  double worst = 0;
  try {
    for (size_t i = 0; const Answer& moved : answer_all(model, examples)) {
      const Answer& own = answers_[i++];
      for (size_t output = 0; output < own.size(); ++output) {
        // A flipped class or a changed count says nothing of how far floats may move.
        const double error = relative_error(moved[output], own[output]);
        if (std::isfinite(error)) worst = std::max(worst, error);
      }
    }
  } catch (const RunError&) {
    worst = 0;
  }
  tensorflow_.unload(model.file);
  return worst;
}

double Reference::sensitivity() {
  if (sensitivity_) return *sensitivity_;
  std::vector<Example> nudged = examples_;
  bool moved = false;
  for (Example& example : nudged) {
    for (Tensor& input : example.inputs) {
      const Tensor before = std::exchange(input, input ? nudged_by_one_ulp(input) : input);
      moved |= input != before;
    }
  }
  // Pixels and tokens have no last bit to move.
  sensitivity_ = moved ? movement(original_, nudged) : movement(nudge_weights_(), examples_);
  return *sensitivity_;
}

Verdict Reference::judge(const Callable& rewritten, double max_error, Bound bound) {
  Verdict verdict{.bound = max_error, .unchecked = unchecked_};
  if (examples_.empty()) return verdict;
  try {
    for (size_t i = 0; const Answer& got : answer_all(rewritten, examples_)) {
      const Answer& want = answers_[i];
      const Example& example = examples_[i++];
      for (size_t output = 0; output < want.size(); ++output) {
        const double error = relative_error(got.at(output), want[output]);
        if (error <= verdict.error) continue;
        verdict.error = error;
        verdict.example = i - 1;
        const size_t count = want.size() / 2;
        verdict.detail = fmt::format(
            "output '{}' of {}{}", output_key(signature_named(original_.signatures, example.signature), output % count),
            describe(example), output < count ? "" : ", second run");
      }
    }
  } catch (const RunError& error) {
    verdict.error = std::numeric_limits<double>::infinity();
    verdict.ran = false;
    verdict.detail = fmt::format("the rewritten model fails: {}", error.what());
  }
  tensorflow_.unload(rewritten.file);
  if (verdict.error > max_error && std::isfinite(verdict.error) && bound == Bound::WidenedForSensitiveModels) {
    verdict.bound = std::max(max_error, kUlpMovementsAllowed * sensitivity());
  }
  verdict.status = verdict.error <= verdict.bound ? Verdict::Status::Passed : Verdict::Status::Failed;
  return verdict;
}

}  // namespace tfgraft
