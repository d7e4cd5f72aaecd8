#include "tfgraft/backends/native/fuse/fusion.h"

#include "tfgraft/backends/native/fuse/rules.h"

namespace tfgraft::lowering {
namespace {

struct FusionRule {
  enum class Sweep : uint8_t { Forwards, Backwards };
  void (*apply)(StepId id, Draft& draft);
  Sweep sweep;
};

/// Each sweeps the whole draft before the next starts.
constexpr FusionRule kFusionRules[] = {
    {absorb_transposes, FusionRule::Sweep::Forwards},
    {fuse_attention, FusionRule::Sweep::Forwards},
    {multiply_nodes_before_edges, FusionRule::Sweep::Forwards},
    {gather_in_segments, FusionRule::Sweep::Forwards},
    {extend_layer, FusionRule::Sweep::Forwards},
    {join_formula, FusionRule::Sweep::Backwards},
    {look_up_input_products, FusionRule::Sweep::Backwards},
};

}  // namespace

void fuse(Draft& draft) {
  for (const auto [apply, sweep] : kFusionRules) {
    const auto count = static_cast<StepId>(draft.steps().size());
    for (StepId i = 0; i < count; ++i) {
      const StepId id = sweep == FusionRule::Sweep::Forwards ? i : count - 1 - i;
      if (!draft[id].is_removed) apply(id, draft);
    }
    draft.put_in_order();
  }
}

}  // namespace tfgraft::lowering
