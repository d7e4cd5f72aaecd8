#include <algorithm>
#include <list>
#include <thread>

#include "tfgraft/backends/registry.h"
#include "tfgraft/check/made_up_examples.h"
#include "tfgraft/check/standalone_runner.h"
#include "tfgraft/offload/restore.h"
#include "tfgraft/ops/kernels.h"
#include "tfgraft/support/error.h"
#include "tfgraft/workflows/profile_report.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

/// The models take turns, so that a change in the machine's load falls on all alike.
constexpr int kTurns = 8;
constexpr Seconds kRunTimeout{600};
/// Lets the last model's threads stop spinning.
constexpr std::chrono::milliseconds kRest{50};

struct Contender {
  Contender(const SourceOptions& options, const BenchOptions& bench, const Console& console)
      : source(load_source(options, console)),
        tensorflow(scratch.path(), kRunTimeout, {fmt::format("TF_NUM_INTRAOP_THREADS={}", bench.threads)}) {
    source.original.file.optimized = true;
    source.original.file.setup = bench.setup;
    source.original.file.target = target_of(bench.server);
    if (bench.standalone && fs::exists(source.original.file.path / native::kIndexFile))
      standalone.emplace(source.original, nullptr, kRunTimeout, bench.threads);
  }

  Timing time(const Example& example, Seconds duration, int callers) {
    const Signature& signature = signature_named(source.original.signatures, example.signature);
    const NamedTensors feeds = feeds_of(signature, example);
    if (standalone) return standalone->time(feeds, fetches_of(signature), duration, callers);
    return tensorflow.time(source.original.file, feeds, fetches_of(signature), duration, callers);
  }

  Source source;
  ScratchFolder scratch;
  TensorFlow tensorflow;
  std::optional<StandaloneRunner> standalone;
  Timing total;
};

/// Repeats the rows that there are.
Tensor with_rows(const Tensor& input, int64_t rows) {
  if (input.dims().front() == 0) throw BadInput("--batch-size: the samples have no rows");
  if (input.dtype() == DType::String) {
    Ints dims = input.dims();
    dims.front() = rows;
    std::vector<std::string> strings;
    for (int64_t i = 0; i < checked_product(dims); ++i) strings.emplace_back(input.string_at(i % input.size()));
    return Tensor::from_strings(dims, strings);
  }
  Ints positions(rows);
  for (int64_t row = 0; row < rows; ++row) positions[row] = row % input.dims().front();
  return take(input, 0, positions);
}

Example choose_example(Contender& baseline, const BenchOptions& options) {
  Model& model = baseline.source.model;
  reveal_inputs(model);
  std::vector<Example> examples = with_made_up(sampled_examples(model, options.samples, baseline.tensorflow),
                                               made_up_examples(model, Spread::Mild));
  if (examples.empty()) throw BadInput("{} has no outputs to time", options.models.front().path.string());
  Example example = std::ranges::max(examples, {}, [](const Example& each) {
    return std::pair(!each.source.empty(), each.signature == "serving_default");
  });
  const std::optional<int64_t> rows = options.samples.empty() ? options.batch_size.value_or(1) : options.batch_size;
  if (!rows) return example;
  const Signature& signature = signature_named(model.signatures, example.signature);
  for (size_t i = 0; i < std::min(example.inputs.size(), signature.inputs.size()); ++i) {
    const auto& declared = signature.inputs[i].shape.dims;
    const bool free_rows = !declared || (!declared->empty() && declared->front() < 0);
    if (example.inputs[i] && example.inputs[i].rank() > 0 && free_rows)
      example.inputs[i] = with_rows(example.inputs[i], *rows);
  }
  return example;
}

Report profile_of(Contender& contender, const Example& example, Seconds duration) {
  std::this_thread::sleep_for(kRest);
  if (contender.standalone) {
    StandaloneRunner::start_profile();
    const Timing timing = contender.time(example, duration, 1);
    return describe_profile(contender.standalone->finish_profile(), timing);
  }
  contender.tensorflow.start_profile();
  const Timing timing = contender.time(example, duration, 1);
  Report profile = describe_profile(contender.tensorflow.finish_profile(), timing);
  const Callable& model = contender.source.original;
  const Signature& signature = signature_named(model.signatures, example.signature);
  if (const auto ops =
          contender.tensorflow.time_ops(model.file, feeds_of(signature, example), fetches_of(signature), duration / 4))
    profile["tensorflow_ops"] = describe(*ops, profile["seconds"]);
  return profile;
}

/// Steps are named after the nodes inside the clusters.
void show_with_clusters_opened(Model& model, const Console& console) {
  inline_and_freeze(model);
  restore_clusters(model, cluster_readers(), {.all = true, .warn = console.warn});
  console.show(model);
}

}  // namespace

Report bench(const BenchOptions& options, const Console& console) {
  if (options.profile && !target_of(options.server).empty())
    throw BadInput("--profile: the steps of a model that runs on a server cannot be timed");
  std::list<Contender> contenders;
  for (const SourceOptions& model : options.models) contenders.emplace_back(model, options, console);
  if (options.standalone && !contenders.back().standalone) {
    throw BadInput("--standalone: {} needs TensorFlow; compile it with --for standalone",
                   options.models.back().path.string());
  }
  const Example example = choose_example(contenders.front(), options);
  for (int turn = 0; turn < kTurns; ++turn) {
    console.progress(fmt::format("timing: turn {} of {}", turn + 1, kTurns));
    for (Contender& each : contenders) {
      const Callable& callable = each.source.original;
      const Signature& signature = signature_named(callable.signatures, example.signature);
      if (signature.inputs.size() !=
          signature_named(contenders.front().source.original.signatures, example.signature).inputs.size()) {
        throw BadInput("{} has other inputs than the first model", callable.file.path.string());
      }
      std::this_thread::sleep_for(kRest);
      try {
        Timing timing = each.time(example, options.duration / kTurns, options.callers);
        timing.latencies.insert(timing.latencies.end(), each.total.latencies.begin(), each.total.latencies.end());
        timing.calls_per_second = each.total.calls_per_second + (timing.calls_per_second / kTurns);
        each.total = std::move(timing);
      } catch (const RunError& error) {
        throw Failure("{} does not run{}: {}", callable.file.path.string(),
                      options.samples.empty() ? " on made-up inputs; give --samples" : "", error.what());
      }
    }
  }
  Report report{{"command", "bench"},
                {"signature", example.signature},
                {"callers", options.callers},
                {"threads", options.threads}};
  const Timing& baseline = contenders.front().total;
  for (size_t i = 0; Contender & each : contenders) {
    const double median = quantile(each.total.latencies, 0.5);
    report["models"].push_back({{"path", options.models[i++].path},
                                {"standalone", each.standalone.has_value()},
                                {"median_seconds", median},
                                {"p99_seconds", quantile(each.total.latencies, 0.99)},
                                {"calls_per_second", each.total.calls_per_second},
                                {"load_seconds", each.total.load_seconds + each.total.first_call_seconds},
                                {"peak_bytes", each.total.peak_bytes},
                                {"latency_ratio", quantile(baseline.latencies, 0.5) / median},
                                {"throughput_ratio", each.total.calls_per_second / baseline.calls_per_second}});
    if (options.profile) report["models"].back()["profile"] = profile_of(each, example, options.duration / 2);
  }
  if (options.profile) show_with_clusters_opened(contenders.back().source.model, console);
  return report;
}

}  // namespace tfgraft
