#include <algorithm>
#include <cmath>

#include "tfgraft/execution/comparison.h"
#include "tfgraft/execution/probe.h"
#include "tfgraft/formats/model_file.h"
#include "tfgraft/ir/error.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

/// Smaller constants are settings, such as a scale of exactly 1.
constexpr int64_t kFewestWeights = 8;

Callable with_nudged_weights(Callable original, const fs::path& folder) {
  Model model =
      read_model(original.file.path,
                 {.tags = fs::is_directory(original.file.path) ? original.file.tags : std::vector<std::string>()});
  inline_and_freeze(model, original.signatures);
  for (const Region& region : regions_of(model)) {
    for (Node* node : region.graph->nodes()) {
      const Tensor value = node->op() == "Const" ? node->attr<Tensor>("value") : Tensor();

      if (value && value.size() >= kFewestWeights && value.stored_size() == value.dense_bytes())
        node->attrs.set("value", nudged_by_one_ulp(value));
    }
  }
  fs::remove_all(folder);
  original.file = write_probe(std::move(model), folder);
  return original;
}

}  // namespace

Checker::Checker(CheckOptions options) : options_(std::move(options)), tensorflow_(scratch_.path(), options_.timeout) {}

Callable Checker::with_setup(Callable callable) const {
  callable.file.setup.insert(callable.file.setup.end(), options_.setup.begin(), options_.setup.end());
  for (Signature& signature : callable.signatures) {
    std::erase_if(signature.targets,
                  [&](const std::string& target) { return std::ranges::count(options_.setup, target) > 0; });
  }
  return callable;
}

void Checker::prepare(const Model& model, const Callable& original, const Console& console) {
  console.progress("running the original in TensorFlow");
  examples_ = make_examples(model, options_.samples, tensorflow_);
  reference_.emplace(tensorflow_, with_setup(original), examples_, [this, original] {
    return with_setup(with_nudged_weights(original, scratch_.path() / "nudged"));
  });
}

Verdict Checker::judge(const Callable& rewritten) {
  return reference_.value().judge(
      with_setup(rewritten), options_.max_error.value_or(kDefaultMaxError),
      options_.max_error ? Reference::Bound::Strict : Reference::Bound::WidenedForSensitiveModels);
}

std::string target_of(const ServerOptions& server) {
  if (!server.target.empty())
    return server.target.find("://") == std::string::npos ? "grpc://" + server.target : server.target;
  if (server.cluster.empty()) return "";
  const ClusterSpec cluster = read_cluster_spec(server.cluster, std::nullopt);
  return "grpc://" + cluster.tasks[cluster.worker].address;
}

Report describe(const Verdict& verdict) {
  constexpr std::array kStatus{"passed", "failed", "unchecked"};
  Report report{{"status", kStatus.at(static_cast<size_t>(verdict.status))}, {"unchecked", verdict.unchecked}};
  if (verdict.status != Verdict::Status::Unchecked)
    report.update({{"error", verdict.error}, {"bound", verdict.bound}, {"where", verdict.detail}});
  return report;
}

void require_same_answers(const Verdict& verdict) {
  if (verdict.status != Verdict::Status::Failed) return;
  const std::string size = std::isfinite(verdict.error)
                               ? fmt::format(" by {:.2g}, where {:.2g} is allowed", verdict.error, verdict.bound)
                               : "";
  throw Failure("the result differs from the original{}, so nothing was written: {}", size, verdict.detail);
}

}  // namespace tfgraft
