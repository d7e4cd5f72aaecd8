#include "tfgraft/passes/passes.h"

#include "tfgraft/passes/names.h"
#include "tfgraft/passes/rules.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/passes/widen_layers.h"

namespace tfgraft {
namespace {

/// The passes, in the order in which they run.
constexpr Pass kPasses[] = {
    {.name = pass::kPrune,
     .summary = "remove what no output needs",
     .run = [](Model& model, Refusals&) { return prune(model); },
     .keeps_ops = true,
     .relies_on_sizes = false},
    {.name = pass::kInline,
     .summary = "inline function calls",
     .run = inline_calls,
     .keeps_ops = true,
     .relies_on_sizes = false},
    {.name = pass::kWidenLayers,
     .summary = "compute a model with float16 or bfloat16 layers in float32 (on for the native engine)",
     .run = widen_layers,
     .on_by_default = false,
     .exact = false,
     .reads_weights = true,
     .relies_on_sizes = false},
    {.name = pass::kUnmarkJit,
     .summary = "inline `jit_compile` functions that mean the same without XLA (on for the native engine)",
     .run = unmark_jit_calls,
     .on_by_default = false,
     .exact = false},
    {.name = pass::kUnmarkAllJit,
     .summary = "inline the other `jit_compile` functions too (on with --for standalone)",
     .run = unmark_all_jit_calls,
     .on_by_default = false},
    {.name = pass::kFreeze,
     .summary = "turn variables that nothing writes into constants",
     .run = freeze_variables,
     .keeps_ops = true,
     .relies_on_sizes = false},
    {.name = "freeze-tables",
     .summary = "turn lookups in tables that never change into ops of the native engine (on in `compile`)",
     .run = freeze_tables,
     .on_by_default = false,
     .makes_composites = true,
     .relies_on_sizes = false},
    {.name = pass::kClearDevices,
     .summary = "forget placements on other machines and accelerators",
     .run = clear_devices,
     .keeps_ops = true,
     .relies_on_sizes = false},
    {.name = pass::kLearnRanks, .summary = "give inputs the only rank that their consumers accept", .run = learn_ranks},
    {.name = pass::kFoldBranches, .summary = "remove branches whose predicate is constant", .run = fold_branches},
    {.name = pass::kTrimCalls,
     .summary = "remove unused arguments and results of loops and branches",
     .run = [](Model& model, Refusals&) { return trim_calls(model); },
     .relies_on_sizes = false},
    {.name = "recurrences",
     .summary = "find LSTM and GRU loops, and take their input products out (on in `compile`)",
     .run = find_recurrences,
     .on_by_default = false,
     .exact = false,
     .reads_weights = true,
     .makes_composites = true},
    {.name = pass::kRaiseFlow,
     .summary = "turn TensorFlow 1 loops, branches and arrays into While, If and lists (on for the native engine)",
     .run = raise_control_flow,
     .on_by_default = false,
     .waits_for_others = true},
    {.name = "push-slices",
     .summary = "compute only the positions that a slice keeps (moves last bits)",
     .run = push_slices,
     .exact = false},
    {.name = pass::kControlEdges,
     .summary = "remove control edges that order nothing",
     .rules = control_edge_rules,
     .relies_on_sizes = false},
    {.name = pass::kIdentities,
     .summary = "remove Identity nodes, and Asserts that always pass",
     .rules = identity_rules,
     .keeps_ops = true},
    {.name = "remove-checks",
     .summary = "remove every Assert and CheckNumerics",
     .rules = check_removal_rules,
     .on_by_default = false,
     .keeps_ops = true},
    {.name = pass::kWidenWeights,
     .summary = "turn weights behind a Cast or Dequantize into float32 constants (on for the native engine)",
     .rules = weight_widening_rules,
     .on_by_default = false,
     .exact = false,
     .reads_weights = true},
    {.name = "fold-constants",
     .summary = "compute what depends on no input",
     .rules = constant_folding_rules,
     .exact = false,
     .reads_weights = true},
    {.name = pass::kFoldShapes,
     .summary = "replace arithmetic on shapes, leaving the batch free",
     .rules = shape_folding_rules},
    {.name = pass::kAlgebra,
     .summary = "apply identities that are exact for every value",
     .rules = algebra_rules,
     .reads_weights = true},
    {.name = pass::kDropout, .summary = "remove dropout that keeps everything", .rules = dropout_rules},
    {.name = pass::kReshapes, .summary = "merge chains of reshapes", .rules = reshape_rules},
    {.name = pass::kRespell,
     .summary = "spell Keras 2's layer norm, MaxPoolV2 and BiasAddV1 in other ops (on for the native engine)",
     .rules = respelling_rules,
     .on_by_default = false,
     .exact = false},
    {.name = "channels-last",
     .summary = "turn NCHW layers into NHWC ones",
     .rules = channels_last_rules,
     .exact = false},
    {.name = "transposes", .summary = "merge and cancel transposes", .rules = transpose_rules, .reads_weights = true},
    {.name = pass::kConvolutions,
     .summary = "fold padding and SpaceToBatch into convolutions",
     .rules = convolution_rules,
     .exact = false},
    {.name = "push-strides",
     .summary = "compute only the pixels that a strided 1x1 convolution reads (moves last bits)",
     .rules = stride_rules,
     .exact = false},
    {.name = "matmuls",
     .summary = "turn batched products and Einsum into plain MatMul",
     .rules = matmul_rules,
     .exact = false,
     .reads_weights = true},
    {.name = "fold-scales",
     .summary = "fold batch norms, scales and shifts into weights (moves last bits)",
     .rules = scale_folding_rules,
     .exact = false,
     .reads_weights = true},
    {.name = "gelu",
     .summary = "compute GELU with Erf, not Erfc (absolute error near 1e-6)",
     .rules = gelu_rules,
     .exact = false},
    {.name = "lookups",
     .summary = "merge embedding lookups that are joined side by side",
     .rules = lookup_rules,
     .reads_weights = true},
    {.name = pass::kBags,
     .summary = "look up and combine each embedding bag in one pass (on for the native engine)",
     .rules = bag_rules,
     .on_by_default = false,
     .exact = false},
    {.name = pass::kDuplicates,
     .summary = "merge common subexpressions and equal weights",
     .reads_weights = true,
     .merges_duplicates = true,
     .relies_on_sizes = false},
};

}  // namespace

std::span<const Pass> all_passes() { return kPasses; }

std::vector<PassReport> run_passes(Model& model, const PipelineOptions& options) {
  return run_pipeline(model, kPasses, options);
}

PipelineOptions keep_passes(PipelineOptions options, bool (*wanted)(const Pass&)) {
  for (const std::span<const Pass> passes : {all_passes(), std::span<const Pass>(options.extra)}) {
    for (const Pass& pass : passes) {
      if (!wanted(pass)) options.disabled.emplace_back(pass.name);
    }
  }
  return options;
}

PipelineOptions exact_passes(PipelineOptions options) {
  return keep_passes(std::move(options), [](const Pass& pass) { return pass.exact; });
}

void inline_and_freeze(Model& model) { run_passes(model, {.only = {pass::kPrune, pass::kInline, pass::kFreeze}}); }

void reveal_inputs(Model& model) {
  run_passes(model, {.only = {pass::kPrune, pass::kInline, pass::kFreeze, pass::kLearnRanks}});
}

}  // namespace tfgraft
