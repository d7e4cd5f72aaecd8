#include <algorithm>

#include "tfgraft/ir/error.h"
#include "tfgraft/offload/restore.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

constexpr double kLooseClusterBound = 0.1;

using Clusters = std::vector<const CompiledCluster*>;

/// Writes the model with as many of its clusters as give the right answers.
class Assembler {
 public:
  Assembler(Offloader& offloader, Output& output, Checker* checker, const Console& console)
      : offloader_(offloader), output_(output), checker_(checker), console_(console) {}

  Verdict write(const Clusters& clusters) {
    Model model = offloader_.build(clusters);
    const Callable written = output_.write(
        model, {.warn = std::exchange(warned_, true) ? Console().warn : console_.warn, .progress = console_.progress});
    if (!checker_) return {};
    console_.progress("checking the result in TensorFlow");
    Verdict verdict = checker_->judge(written);
    // A step function turns the last bits of a cluster into large changes, which a nudge of integer inputs cannot show.
    for (const CompiledCluster* cluster : clusters) {
      if (cluster->real_inputs && cluster->widened) verdict.bound = std::max(verdict.bound, cluster->bound);
    }
    if (verdict.status == Verdict::Status::Failed && verdict.error <= verdict.bound)
      verdict.status = Verdict::Status::Passed;
    return verdict;
  }

  /// Adds to `kept` those of the suspects that the model's answers can bear. They are known to fail together.
  void sift(const Clusters& suspects, Clusters& kept, const Verdict& failure) {
    if (suspects.size() == 1) {
      return offloader_.withdraw(*suspects.front(),
                                 fmt::format("with its cluster the model is off by {:.2g}, where {:.2g} is allowed: {}",
                                             failure.error, failure.bound, failure.detail));
    }
    const auto middle = suspects.begin() + (std::ssize(suspects) / 2);
    for (const Clusters& half : {Clusters(suspects.begin(), middle), Clusters(middle, suspects.end())}) {
      Clusters trying = kept;
      trying.insert(trying.end(), half.begin(), half.end());
      const Verdict verdict = write(trying);
      verdict.status == Verdict::Status::Failed ? sift(half, kept, verdict) : static_cast<void>(kept = trying);
    }
  }

 private:
  Offloader& offloader_;
  Output& output_;
  Checker* checker_;
  const Console& console_;
  bool warned_ = false;
};

Report describe_result(const Offloader& offloader, const Clusters& clusters, const CompileOptions& options) {
  std::vector<const Cluster*> sources;
  sources.reserve(clusters.size());
  for (const CompiledCluster* each : clusters) sources.push_back(&each->job.cluster);
  Report report{{"backend", options.backend}, {"batch_sizes", options.backend_options.batch_sizes}};
  report.update(describe_offload(offloader, sources));
  for (size_t i = 0; i < clusters.size(); ++i) {
    const CompiledCluster& cluster = *clusters[i];
    Report& check = report["clusters"][i]["check"] = {{"status", cluster.error ? "passed" : "unchecked"}};
    if (cluster.error)
      check.update({{"error", *cluster.error},
                    {"bound", cluster.bound},
                    {"inputs", cluster.real_inputs ? "from the model" : "made up"}});
  }
  return report;
}

}  // namespace

Report compile(const CompileOptions& options, const Console& console) {
  Output output(options.output, options.source.path);
  const ScratchFolder scratch;
  const std::unique_ptr<Backend> backend = make_backend(options.backend, options.backend_options, scratch.path());
  std::optional<Checker> checker;
  if (options.check.enabled) checker.emplace(options.check);
  Source source = load_source(options.source, console);
  Model& model = source.model;
  Report report{{"command", "compile"}, {"input", describe_source(options.source, source)}};
  if (count_clusters(model) > 0) {
    inline_and_freeze(model);
    restore_clusters(model, {.all = true, .warn = console.warn});
  }
  if (options.narrow) {
    report.update(optimize_and_narrow(source, options, options.check.max_error.value_or(kDefaultMaxError), output,
                                      checker ? &*checker : nullptr, console));
  } else {
    console.progress("optimising");
    report["passes"] = run_pipeline(model, options.passes, options.dump_folder);
    if (checker) checker->prepare(model, source.original, console);
  }

  std::optional<Trials> trials;
  if (checker) trials.emplace(checker->tensorflow(), model, checker->usable_examples(), scratch.path());
  Offloader offloader(model, *backend,
                      {.claims = options.claims,
                       .jobs = options.jobs,
                       .timeout = options.timeout,
                       // TensorFlow rounds to 16 bits after every op and a backend need not, so a narrowed cluster is
                       // only held to a loose bound, and the model to the budget.
                       .max_error = std::max(options.check.max_error.value_or(kDefaultMaxError),
                                             options.narrow ? kLooseClusterBound : 0),
                       .widen_error = !options.check.max_error,
                       .must_compile = options.must_compile,
                       .folder = options.workdir.empty() ? scratch.path() : fs::absolute(options.workdir),
                       .progress = console.progress},
                      trials ? &*trials : nullptr);
  Clusters clusters = offloader.compile();

  Assembler assembler(offloader, output, checker ? &*checker : nullptr, console);
  Verdict verdict = assembler.write(backend->runs_here() ? clusters : Clusters());
  if (verdict.status == Verdict::Status::Failed && backend->runs_here() && !clusters.empty() && !options.must_compile) {
    require_same_answers(assembler.write({}));
    Clusters kept;
    assembler.sift(clusters, kept, verdict);
    verdict = assembler.write(clusters = kept);
  }
  require_same_answers(verdict);
  if (!backend->runs_here() && !clusters.empty()) {
    Assembler(offloader, output, nullptr, console).write(clusters);
    verdict = {.unchecked = {fmt::format("{} clusters cannot run on this machine{}", backend->name(),
                                         verdict.status == Verdict::Status::Passed
                                             ? "; the graph they were cut from gives the original's answers"
                                             : "")}};
  }
  report["offload"] = describe_result(offloader, clusters, options);
  if (checker) report["check"] = describe(verdict);
  report["output"] = output.publish();
  return report;
}

}  // namespace tfgraft
