#include "tfgraft/check/reference.h"

#include <algorithm>
#include <deque>

#include "tfgraft/check/comparison.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

/// Threads may sum in another order from run to run.
constexpr double kRunToRunNoise = 1e-5;
/// A random output with fewer elements, or of integers, may well repeat by chance.
constexpr int64_t kFewestTellingElements = 8;
/// Made-up inputs can keep a loop going for ever. After its first example, a signature gets this long, and ten times
/// what that example took.
constexpr Seconds kLeastTimeLimit{10};
/// Every check runs each example several times, so a made-up one is set aside if it takes longer than this and twice
/// what the first took.
constexpr Seconds kLeastAllowance{2};

/// What a run costs however small its inputs are, at most.
constexpr Seconds kCostOfRequest{0.02};

double input_elements(const Example& example) {
  int64_t elements = 1;
  for (const Tensor& input : example.inputs) elements += input ? input.size() : 0;
  return static_cast<double>(elements);
}

/// How the examples of one signature and source have fared.
struct Tally {
  std::string source;
  int tried = 0;
  int refused = 0;
  std::string first_error;
  int too_slow = 0;
  int past_budget = 0;
  /// What the first example that ran took.
  std::optional<Seconds> usual_time;
  /// What the later ones took together.
  Seconds spent{0};
  Seconds least_time_for_element = Seconds::max();
  bool has_repeated = false;
  bool hung = false;

  void record(const Example& example, Seconds taken) {
    if (usual_time) spent += taken;
    if (!usual_time) usual_time = taken;
    least_time_for_element = std::min(least_time_for_element, (taken - kCostOfRequest) / input_elements(example));
  }
  /// A slow original may need minutes for an example of many rows, so that is not even tried.
  bool expects_too_long(const Example& example) const {
    return usual_time && least_time_for_element * input_elements(example) > allowance();
  }
  Seconds time_limit() const { return usual_time ? kLeastTimeLimit + 10 * *usual_time : Seconds::max(); }
  Seconds allowance() const { return usual_time ? kLeastAllowance + 2 * *usual_time : Seconds::max(); }
};

size_t signatures_among(const std::vector<Example>& examples) {
  std::set<std::string_view> names;
  for (const Example& example : examples) names.insert(example.signature);
  return names.size();
}

bool repeats(const std::vector<Answer>& answers) {
  return std::ranges::all_of(
      answers, [](const Answer& each) { return relative_error(each.second, each.first) <= kRunToRunNoise; });
}

std::vector<Example> with_nudged_inputs(std::vector<Example> examples) {
  for (Example& example : examples) {
    for (Tensor& input : example.inputs) input = input ? nudged_by_one_ulp(input) : input;
  }
  return examples;
}

}  // namespace

double relative_error(const Answer& actual, const Answer& expected, double smallest_peak) {
  return std::max(relative_error(actual.first, expected.first, smallest_peak),
                  relative_error(actual.second, expected.second, smallest_peak));
}

std::vector<Answer> answer(ModelRunner& runner, const Callable& model, const Example& example) {
  const Signature& signature = signature_named(model.signatures, example.signature);
  NamedTensors feeds = feeds_of(signature, example);
  feeds.insert(model.fixed_feeds.begin(), model.fixed_feeds.end());
  const std::vector<Tensor> first = runner.run(model.file, feeds, fetches_of(signature), signature.targets);
  const std::vector<Tensor> second =
      model.is_pure ? first : runner.run(model.file, feeds, fetches_of(signature), signature.targets);
  std::vector<Answer> answers;
  answers.reserve(first.size());
  // Equal tensors share their memory.
  for (size_t i = 0; i < first.size(); ++i) answers.push_back({first[i], first[i] == second[i] ? first[i] : second[i]});
  return answers;
}

Answers answer_all(ModelRunner& runner, const Callable& model, const std::vector<Example>& examples) {
  runner.unload(model.file);
  Answers answers;
  try {
    for (const Example& example : examples) answers.push_back(answer(runner, model, example));
  } catch (const RunError&) {
    runner.unload(model.file);
    throw;
  }
  runner.unload(model.file);
  return answers;
}

Reference::Reference(ModelRunner& runner, Callable original, const std::vector<Example>& examples,
                     std::function<Callable()> nudge_weights, Seconds budget)
    : runner_(runner), original_(std::move(original)), nudge_weights_(std::move(nudge_weights)), budget_(budget) {
  find_a_way_to_run(examples);
  find_random_outputs();
}

Reference::Runs Reference::try_examples(const Callable& model, const std::vector<Example>& examples) {
  Runs runs;
  Callable doubted = model;
  doubted.is_pure = false;
  std::map<std::string, Tally> tallies;
  for (std::deque<Example> pending(examples.begin(), examples.end()); !pending.empty(); pending.pop_front()) {
    Example& example = pending.front();
    const std::vector<Example> substitutes = std::exchange(example.substitutes, {});
    Tally& tally = tallies[describe(example)];
    tally.source = example.source;
    if (tally.hung) continue;
    ++tally.tried;
    const bool is_made_up = example.source.empty();
    if (is_made_up && (tally.spent > budget_ || tally.expects_too_long(example))) {
      ++(tally.spent > budget_ ? tally.past_budget : tally.too_slow);
      continue;
    }
    const Seconds start = runner_.now();
    try {
      const ModelRunner::TimeLimit limit(runner_, std::min(runner_.timeout(), tally.time_limit()));
      // Our own passes found the model pure, so a signature's first example must bear that out.
      std::vector<Answer> answers = answer(runner_, tally.has_repeated ? model : doubted, example);
      tally.has_repeated = repeats(answers);
      const Seconds taken = runner_.now() - start;
      if (is_made_up && taken > tally.allowance()) {
        ++tally.too_slow;
        continue;
      }
      runs.answers.push_back(std::move(answers));
      runs.examples.push_back(example);
      tally.record(example, taken);
    } catch (const RunError& error) {
      if (error.cause() == RunError::Cause::NotStarted)
        return {.unused = {{error.what()}}, .loads = false, .hopeless = true};
      if (error.cause() == RunError::Cause::NotLoaded)
        return {.unused = {{fmt::format("the original does not load: {}", error.what())}}, .loads = false};
      if (tally.refused == 0) tally.first_error = error.what();
      ++tally.refused;
      tally.hung = error.cause() == RunError::Cause::TimedOut;
      runs.hopeless |= tally.hung;
      pending.insert(pending.end(), substitutes.begin(), substitutes.end());
    }
  }
  runner_.unload(model.file);
  for (const auto& [description, tally] : tallies) {
    if (tally.too_slow > 0) {
      runs.unused.push_back({fmt::format("{}: the original is far slower than usual on {} of {}", description,
                                         tally.too_slow, tally.tried),
                             tally.source, tally.source.empty()});
    }
    if (tally.past_budget > 0) {
      runs.unused.push_back({fmt::format("{}: the original is slow, so {} of {} were left out; --verify runs them",
                                         description, tally.past_budget, tally.tried)});
    }
    if (tally.refused == 0) continue;
    const std::string share =
        tally.refused < tally.tried ? fmt::format(" on {} of {}", tally.refused, tally.tried) : "";
    runs.unused.push_back({fmt::format("{}: the original fails{}: {}", description, share, tally.first_error),
                           tally.source, tally.source.empty()});
  }
  return runs;
}

void Reference::find_a_way_to_run(const std::vector<Example>& examples) {
  runs_ = try_examples(original_, examples);
  // Only a SavedModel has tags, and only a SavedModel has other ways to run.
  if (original_.file.tags.empty() || original_.file.as_object) return;
  Callable as_object = original_;
  as_object.file.as_object = true;
  // Some functions run only once Grappler has chosen their implementation for the CPU.
  Callable optimized = original_;
  optimized.file.optimized = true;
  for (const Callable& other : {optimized, as_object}) {
    if (runs_.hopeless || signatures_among(runs_.examples) == signatures_among(examples)) return;
    Runs runs = try_examples(other, examples);
    if (signatures_among(runs.examples) <= signatures_among(runs_.examples)) continue;
    runs_ = std::move(runs);
    original_ = other;
  }
}

void Reference::find_random_outputs() {
  original_.is_pure &= std::ranges::all_of(runs_.answers, repeats);
  // A run that was set aside may have changed state, so the rest start over.
  if (!runs_.unused.empty() && !original_.is_pure) runs_.answers = answers_of(original_, runs_.examples);
  // A model that answers otherwise the second time either keeps state, and does the same again from a fresh start,
  // or is random.
  const Answers again =
      std::ranges::all_of(runs_.answers, repeats) ? runs_.answers : answers_of(original_, runs_.examples);
  if (again.size() != runs_.examples.size()) {
    runs_ = {.unused = {{"the original fails on inputs that it took a moment before"}}};
    return;
  }
  std::set<std::pair<std::string_view, size_t>> ever_random;
  for (size_t example = 0; example < again.size(); ++example) {
    std::vector<bool>& random = random_.emplace_back();
    for (size_t output = 0; output < again[example].size(); ++output) {
      random.push_back(relative_error(again[example][output], runs_.answers[example][output]) > kRunToRunNoise);
      if (random.back()) ever_random.emplace(runs_.examples[example].signature, output);
    }
  }
  for (size_t example = 0; example < again.size(); ++example) {
    for (size_t output = 0; output < again[example].size(); ++output) {
      const Tensor& tensor = again[example][output].first;
      const bool may_repeat = !is_float(tensor.dtype()) || tensor.size() < kFewestTellingElements;
      if (may_repeat && ever_random.contains({runs_.examples[example].signature, output}))
        random_[example][output] = true;
    }
  }
}

Answers Reference::answers_of(const Callable& model, const std::vector<Example>& examples) {
  try {
    return answer_all(runner_, model, examples);
  } catch (const RunError&) {
    return {};
  }
}

double Reference::movement(size_t example, size_t output, bool with_weights) {
  std::optional<Answers>& moved = with_weights ? with_nudged_weights_ : with_nudged_inputs_;
  if (!moved) moved = answers_of(with_weights ? nudge_weights_() : original_, with_nudged_inputs(runs_.examples));
  return moved->empty() ? 0 : relative_error((*moved)[example][output], runs_.answers[example][output]);
}

void Reference::set_narrow_layers(DType type, std::function<Callable()> widen) {
  narrow_layer_type_ = type;
  widen_layers_ = std::move(widen);
}

const Answers* Reference::unrounded_answers() {
  if (!widen_layers_) return nullptr;
  if (!unrounded_) unrounded_ = answers_of(widen_layers_(), runs_.examples);
  return unrounded_->empty() ? nullptr : &*unrounded_;
}

const Answers* Reference::served_answers() {
  if (!served_) {
    Callable served = original_;
    served.file.optimized = true;
    served_ = answers_of(served, runs_.examples);
  }
  return served_->empty() ? nullptr : &*served_;
}

}  // namespace tfgraft
