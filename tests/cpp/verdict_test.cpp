// The checker against a stand-in for TensorFlow, in which a model is a function.
#include "tfgraft/check/verdict.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

namespace tfgraft {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Status = Verdict::Status;

/// One element's way through a stand-in model.
struct Call {
  float x;
  const ModelFile& file;
  /// Runs since the model was loaded.
  int earlier_runs;
};

/// Gives the outputs "a" and "b".
using StandInModel = std::function<std::pair<float, float>(const Call&)>;

class StandInRunner : public ModelRunner {
 public:
  StandInRunner() : ModelRunner(Seconds(60)) {}

  std::vector<Tensor> run(const ModelFile& model, const NamedTensors& feeds, const std::vector<std::string>& fetches,
                          const std::vector<std::string>& /*targets*/) override {
    const StandInModel& function = models.at(model.path);
    if (!function) throw RunError("no such op", RunError::Cause::NotLoaded);
    if (fetches.empty()) return {};
    clock += Seconds(1e-3);
    const int earlier_runs = runs_[model.path]++;
    std::vector<double> a;
    std::vector<double> b;
    for (const float x : feeds.at("x").as<float>()) {
      const auto [first, second] = function({x, model, earlier_runs});
      a.push_back(first);
      b.push_back(second);
    }
    return {Tensor::from_doubles(DType::F32, {std::ssize(a)}, a), Tensor::from_doubles(DType::F32, {std::ssize(b)}, b)};
  }
  void unload(const ModelFile& model) override { runs_.erase(model.path); }
  Seconds now() const override { return clock; }

  std::map<std::string, StandInModel> models;
  /// Each run takes a millisecond, and a slow model adds more.
  Seconds clock{0};

 private:
  std::map<std::string, int> runs_;
};

/// Sixteen numbers from `first` on.
Example example_from(double first) {
  std::vector<double> numbers(16);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = first + (0.0613 * static_cast<double>(i));
  return {.signature = "serve", .inputs = {Tensor::from_doubles(DType::F32, {16}, numbers)}};
}

class Checking : public ::testing::Test {
 protected:
  static Callable callable(const std::string& name) {
    const Signature signature{.name = "serve", .inputs = {{"x", {"x"}}}, .outputs = {{"a", {"a"}}, {"b", {"b"}}}};
    return {{.path = name, .tags = {"serve"}}, {signature}};
  }

  Verdict check(const StandInModel& original, const StandInModel& rewritten, const Tolerance& tolerance = {}) {
    runner.models = {{"original", original}, {"rewritten", rewritten}, {"nudged", nudged ? nudged : original}};
    Reference reference(runner, callable("original"), examples, [] { return callable("nudged"); });
    return judge(runner, reference, callable("rewritten"), tolerance);
  }

  StandInRunner runner;
  std::vector<Example> examples{example_from(1), example_from(-2)};
  StandInModel nudged;
};

std::pair<float, float> plain_model(const Call& call) { return {call.x, 2 * call.x}; }

/// Output "b" moves by about `frequency` * 1e-7 for one ulp of x.
StandInModel wavy_model(double frequency, double phase = 0, float scale = 1) {
  return [=](const Call& call) {
    return std::pair(scale * call.x, static_cast<float>(std::sin((frequency * call.x) + phase)));
  };
}

TEST_F(Checking, PassesEqualModelsWithNothingToSay) {
  const Verdict verdict = check(plain_model, plain_model);
  EXPECT_EQ(verdict.status, Status::Passed);
  EXPECT_EQ(verdict.error, 0);
  EXPECT_EQ(verdict.examples, 2);
  EXPECT_THAT(verdict.unchecked, IsEmpty());
}

TEST_F(Checking, NamesTheOutputAndExampleThatDiffer) {
  const Verdict verdict = check(plain_model, [](const Call& call) { return std::pair(call.x, 2 * std::abs(call.x)); });
  EXPECT_EQ(verdict.status, Status::Failed);
  EXPECT_EQ(verdict.example, 1);
  EXPECT_THAT(verdict.detail, HasSubstr("output 'b'"));
  EXPECT_EQ(verdict.outputs.at(0).status, Status::Passed);
}

TEST_F(Checking, PassesNothingOnAnExampleThatTellsNothing) {
  const auto constant = [](const Call&) { return std::pair(1.F, 2.F); };
  for (const Example& example : {example_from(NAN), Example{"serve", {Tensor::from_doubles(DType::F32, {0}, {})}}}) {
    examples = {example};
    examples.front().source = "samples.npz";
    const Verdict verdict = check(constant, constant);
    EXPECT_EQ(verdict.status, Status::Unchecked);
    EXPECT_THAT(verdict.unchecked, Contains(HasSubstr("empty or all NaN")));
  }
  examples = {example_from(NAN)};
  EXPECT_EQ(check(plain_model, constant).status, Status::Failed);
}

/// Eight rows of columns with these scales and both signs. The last column is off by `error`.
Tensor columns_of(const std::vector<double>& scales, double error = 0) {
  std::vector<double> numbers;
  for (int row = 0; row < 8; ++row) {
    for (const double scale : scales) numbers.push_back(row % 2 == 0 ? scale : -scale);
    numbers.back() *= 1 + error;
  }
  return Tensor::from_doubles(DType::F32, {8, std::ssize(scales)}, numbers);
}

TEST(Comparison, MeasuresColumnsOfAFarSmallerScaleApart) {
  for (const std::vector<double>& scales : {std::vector{200., 1.}, {200., 2., 0.001}})
    EXPECT_NEAR(l2_error(columns_of(scales, 0.5), columns_of(scales)), 0.5, 1e-6);
  EXPECT_LT(l2_error(columns_of({10, 1}, 0.5), columns_of({10, 1})), 0.05);
}

TEST(Comparison, TakesARareClassForNoOtherScale) {
  const auto probabilities = [](double rare) {
    return Tensor::from_doubles(DType::F32, {4, 2}, std::vector{1., rare, 1., rare, 1., rare, 1., rare});
  };
  EXPECT_LT(l2_error(probabilities(2e-6), probabilities(1e-6)), 1e-5);
}

TEST(Comparison, LetsNoHugeTimeStepsHideAnErrorInTheOthers) {
  EXPECT_NEAR(relative_error(columns_of({1e5, 3e3, 1}, 0.08), columns_of({1e5, 3e3, 1})), 0.08, 1e-6);
}

TEST_F(Checking, WidensOnlyTheSensitiveOutput) {
  const Verdict widened = check(wavy_model(2e4), wavy_model(2e4, 0.004));
  EXPECT_EQ(widened.status, Status::Passed);
  EXPECT_FALSE(widened.outputs.at(0).widened);
  EXPECT_TRUE(widened.outputs.at(1).widened);
  EXPECT_EQ(widened.outputs.at(0).bound, kDefaultMaxError);
  EXPECT_EQ(check(wavy_model(2e4), wavy_model(2e4, 0.004, 1.003F)).status, Status::Failed);
}

TEST_F(Checking, NeverWidensABoundThatWasGiven) {
  EXPECT_EQ(check(wavy_model(2e4), wavy_model(2e4, 0.004), {.may_widen = false}).status, Status::Failed);
}

TEST_F(Checking, LeavesAnOutputPastTheCeilingUncheckedAndJudgesTheOthers) {
  const Verdict verdict = check(wavy_model(1e7), wavy_model(1e7, 1));
  EXPECT_EQ(verdict.status, Status::Passed);
  EXPECT_LE(verdict.bound, kWidestBound);
  EXPECT_EQ(verdict.outputs.at(1).status, Status::Unchecked);
  EXPECT_THAT(verdict.unchecked,
              Contains(HasSubstr("output 'b' of signature 'serve' on made-up inputs: too sensitive")));
  EXPECT_FALSE(verdict.upholds_every_output());
  EXPECT_EQ(check(wavy_model(1e7), wavy_model(1e7, 0, 0)).status, Status::Failed);
}

TEST_F(Checking, FailsAnErrorThatSensitivityDoesNotExplain) {
  EXPECT_EQ(check(wavy_model(1e5), wavy_model(1e5, 3)).status, Status::Failed);
}

TEST_F(Checking, AsksTheWeightsWhereInputsMoveNothing) {
  const auto stepped = [](float weight) {
    return [=](const Call& call) { return std::pair(call.x, weight * std::floor(call.x)); };
  };
  examples = {example_from(1.01)};
  EXPECT_EQ(check(stepped(1), stepped(1.004F)).status, Status::Failed);
  nudged = stepped(1.001F);
  EXPECT_TRUE(check(stepped(1), stepped(1.004F)).outputs.at(1).widened);
}

TEST_F(Checking, ARandomOutputUnchecksOnlyItself) {
  float noise = 0;
  const auto noisy = [&](float scale) {
    return [&noise, scale](const Call& call) { return std::pair(scale * call.x, noise += 1); };
  };
  const Verdict verdict = check(noisy(1), noisy(1));
  EXPECT_EQ(verdict.status, Status::Passed);
  EXPECT_THAT(verdict.unchecked, ::testing::ElementsAre(HasSubstr("output 'b'")));
  EXPECT_EQ(check(noisy(1), noisy(2)).status, Status::Failed);
}

TEST_F(Checking, SeesLostState) {
  const auto counter = [](const Call& call) { return std::pair(call.x, static_cast<float>(1 + call.earlier_runs)); };
  EXPECT_THAT(check(counter, counter).unchecked, IsEmpty());
  examples.resize(1);
  const Verdict verdict = check(counter, [](const Call& call) { return std::pair(call.x, 1.F); });
  EXPECT_EQ(verdict.status, Status::Failed);
  EXPECT_THAT(verdict.detail, HasSubstr("second run"));
}

TEST_F(Checking, AMaskedElementHidesNoOther) {
  const auto masked = [](float scale) {
    return [=](const Call& call) { return std::pair(call.x, call.x > 1.5 ? -1e9F : scale * call.x); };
  };
  examples.resize(1);
  EXPECT_EQ(check(masked(1), masked(-1)).status, Status::Failed);
  EXPECT_EQ(check(masked(1), masked(1.0001F)).status, Status::Passed);
}

TEST_F(Checking, FailsANanInPlaceOfANumber) {
  EXPECT_EQ(check(plain_model, [](const Call& call) { return std::pair(call.x, NAN); }).status, Status::Failed);
}

TEST_F(Checking, FailsAResultThatDoesNotRunWhateverTheBound) {
  const auto broken = [](const Call&) -> std::pair<float, float> { throw RunError("no kernel"); };
  const Verdict verdict = check(plain_model, broken, {.max_error = INFINITY});
  EXPECT_EQ(verdict.status, Status::Failed);
  EXPECT_FALSE(verdict.ran);
  // With no example that the original takes, the result must still load.
  EXPECT_EQ(check(broken, plain_model).status, Status::Unchecked);
  EXPECT_EQ(check(broken, nullptr).status, Status::Failed);
}

std::pair<float, float> wrong_when_served(const Call& call) { return {call.x, call.file.optimized ? 0 : 2 * call.x}; }

TEST_F(Checking, FailsAResultThatIsWrongOnlyAsServed) {
  const Verdict verdict = check(plain_model, wrong_when_served);
  EXPECT_EQ(verdict.status, Status::Failed);
  EXPECT_THAT(verdict.detail, HasSubstr("with Grappler on"));
}

TEST_F(Checking, ExcusesWhatGrapplerDoesToTheOriginalToo) {
  EXPECT_EQ(check(wrong_when_served, wrong_when_served).status, Status::Passed);
  EXPECT_EQ(check(wrong_when_served, plain_model).status, Status::Passed);
  const auto always_wrong = [](const Call& call) { return std::pair(call.x, 0.F); };
  EXPECT_EQ(check(wrong_when_served, always_wrong).status, Status::Failed);
}

TEST_F(Checking, SaysHowAnOriginalHadToBeRun) {
  for (const auto& [way, words] :
       {std::pair{&ModelFile::as_object, "tf.saved_model.load"}, std::pair{&ModelFile::optimized, "Grappler on"}}) {
    const auto particular = [needed = way](const Call& call) {
      if (!(call.file.*needed)) throw RunError("cannot run so");
      return plain_model(call);
    };
    const Verdict verdict = check(particular, plain_model);
    EXPECT_EQ(verdict.status, Status::Passed);
    EXPECT_THAT(verdict.notes, ::testing::ElementsAre(HasSubstr(words)));
    EXPECT_EQ(check(particular, wavy_model(1)).status, Status::Failed);
  }
}

TEST_F(Checking, TriesASubstituteForAnExampleThatTheOriginalRefuses) {
  const auto positive_only = [](const Call& call) {
    if (call.x < 0) throw RunError("negative");
    return plain_model(call);
  };
  examples[1].substitutes = {example_from(100)};
  const auto capped = [](const Call& call) { return std::pair(call.x, std::min(2 * call.x, 6.F)); };
  const Verdict verdict = check(positive_only, capped);
  EXPECT_EQ(verdict.status, Status::Failed);
  EXPECT_THAT(verdict.unchecked, Contains(HasSubstr("the original fails on 1 of 3: negative")));
}

TEST_F(Checking, LeavesOutAnExampleThatIsFarSlowerThanTheFirst) {
  const auto slow_below_zero = [this](const Call& call) {
    if (call.x == -2) runner.clock += Seconds(1.25);
    return plain_model(call);
  };
  const Verdict verdict = check(slow_below_zero, plain_model);
  EXPECT_EQ(verdict.status, Status::Passed);
  EXPECT_EQ(verdict.examples, 1U);
  EXPECT_THAT(verdict.unchecked, Contains(HasSubstr("far slower than usual on 1 of 2")));
}

TEST_F(Checking, RepeatsOnlyTheFirstExampleOfAPureOriginalAndKeepsToItsBudget) {
  int runs = 0;
  runner.models["original"] = [&](const Call& call) {
    runs = std::max(runs, call.earlier_runs + 1);
    return plain_model(call);
  };
  Callable original = callable("original");
  original.is_pure = true;
  const Reference reference(runner, original, {example_from(0), example_from(1), example_from(2)}, {}, Seconds(0));
  EXPECT_EQ(runs, 3);
  EXPECT_THAT(reference.unused().at(0).reason, HasSubstr("1 of 3 were left out"));
}

TEST_F(Checking, GivesUpOnASignatureThatHangs) {
  int calls = 0;
  const auto hanging = [&](const Call&) -> std::pair<float, float> {
    ++calls;
    throw RunError("took too long", RunError::Cause::TimedOut);
  };
  EXPECT_EQ(check(hanging, plain_model).status, Status::Unchecked);
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace tfgraft
