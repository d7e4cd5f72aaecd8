#include "tfgraft/workflows/standalone.h"

#include <absl/strings/str_join.h>

#include "tfgraft/check/checker.h"
#include "tfgraft/support/error.h"
#include "tfgraft/workflows/output.h"

namespace tfgraft {
namespace {

/// The most nodes that any one entry point has of each op.
std::map<std::string, int> ops_left_in(const StandaloneForm& form) {
  std::map<std::string, int> all;
  for (const auto& [entry_point, ops] : form.ops_left) {
    for (const auto& [op, count] : ops) all[op] = std::max(all[op], count);
  }
  return all;
}

/// "2 Svd (the backend does not take the op)", for each op.
std::string explain_ops_left(const StandaloneForm& form, const Report& offload) {
  std::map<std::string, std::string> reasons;
  for (const Report& group : offload["in_tensorflow"]) {
    for (const Report& node : group["nodes"]) reasons.try_emplace(node["op"], group["reason"]);
  }
  std::vector<std::string> parts;
  for (const auto& [op, count] : ops_left_in(form))
    parts.push_back(fmt::format("{} {}{}", count, op, reasons[op].empty() ? "" : " (" + reasons[op] + ")"));
  return absl::StrJoin(parts, "; ");
}

}  // namespace

void require_standalone_flags(const CompileOptions& options, const Output& output) {
  if (!output.is_saved_model())
    throw BadInput("--for standalone: only a SavedModel runs without TensorFlow; give --format savedmodel");
  const BackendEntry& engine = backend_named(kAutomaticBackend);
  if (&backend_named(options.backend) != &engine)
    throw BadInput("--for standalone keeps to {}, so leave out --backend {}", engine.title, options.backend);
}

Report settle_standalone(const CompileOptions& options, const Output& output, const Callable& written, Checker* checker,
                         const Report& offload) {
  const StandaloneForm& form = output.standalone_form();
  const bool is_required = options.destination == Destination::Standalone;
  std::vector<std::string> needing_tensorflow;
  for (const auto& [name, ops] : form.ops_left) needing_tensorflow.push_back(name);
  if (is_required && !form.ops_left.empty()) {
    throw Failure("--for standalone: these ops are left in TensorFlow, for {}: {}{}",
                  absl::StrJoin(needing_tensorflow, ", "), explain_ops_left(form, offload),
                  form.index.entry_points.empty() ? "" : ". --signature keeps only the entry points that you name");
  }
  std::set<std::string> alone;
  for (const native::EntryPoint& entry_point : form.index.entry_points) alone.insert(entry_point.name);
  if (checker && !alone.empty()) {
    const Verdict verdict = checker->judge_standalone(written, /*wholly=*/false);
    if (verdict.status == Verdict::Status::Failed)
      throw Failure("without TensorFlow the result differs, so nothing was written: {}", verdict.detail);
  }
  return {{"runs_alone", !alone.empty() && form.ops_left.empty()},
          {"entry_points", alone},
          {"needs_tensorflow", needing_tensorflow},
          {"ops_left", ops_left_in(form)}};
}

}  // namespace tfgraft
