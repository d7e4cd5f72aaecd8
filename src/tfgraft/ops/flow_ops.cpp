// Ops that pass values on unchanged, and the slices by which loops read and update their caches. Merge and the ops that
// run functions need a view of the graph, so the analyses have their rules.

#include "tfgraft/ops/families.h"

namespace tfgraft {
namespace {

void forward_first(const Site& site) {
  for (Fact& output : site.outputs) output = site.in(0);
}

void forward_each(const Site& site) {
  for (int i = 0; i < std::ssize(site.outputs); ++i) site.outputs[i] = site.in(i);
}

void ensure_shape(const Site& site) {
  const auto& declared = site.node.attr<Shape>("shape");
  same_shape(site);
  if (declared.dims) site.set(agree(site.dims(0, static_cast<int>(declared.dims->size())), to_dims(*declared.dims)));
}

constexpr OpEntry kFlowOps[] = {
    {.names = "Identity StopGradient PreventGradient Snapshot Switch Enter Exit NextIteration LoopCond",
     .shape = forward_first,
     .follow = same_axis,
     .precision = Precision::Clear},
    {.names = "RefIdentity RefSwitch RefEnter RefExit RefNextIteration",
     .effects = Effects::Unrepeatable,
     .shape = forward_first},
    {.names = "IdentityN", .shape = forward_each},
    {.names = "EnsureShape", .shape = ensure_shape, .follow = same_axis, .precision = Precision::Clear},
    {.names = "XlaDynamicUpdateSlice", .shape = same_shape},
    {.names = "XlaDynamicSlice", .shape = [](const Site& site) { shape_from(site, 2); }},
    {.names = "Merge", .precision = Precision::Clear},
    {.names = "_Arg", .effects = Effects::Unrepeatable},
    {.names = "NoOp _Retval _Effects"},
};

}  // namespace

OpFamily flow_ops() { return kFlowOps; }

}  // namespace tfgraft
