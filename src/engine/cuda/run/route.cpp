#include "engine/cuda/run/route.h"

#include <algorithm>
#include <map>
#include <utility>
#include <variant>

#include "engine/cuda/error.h"
#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/rewriting.h"

namespace tfgraft::native::cuda {
namespace {

using Home = Buffer::Home;
using Access = LaunchOperand::Access;

/// As the driver aligns an allocation.
constexpr int64_t kBufferAlignment = 256;

/// The launches of one leg.
struct Run {
  int64_t first;
  int64_t end;
  bool is_for_gpu;
};

/// It has the buffers of the plan, and leaves the known values with that.
SharedOutPlan shared_out(const Plan& plan, const GpuTraits& gpu) {
  SharedOutPlan work{
      {.buffers = plan.buffers, .launches = plan.launches, .outputs = plan.outputs, .costs = plan.costs}};
  for (const Launch& launch : plan.launches) work.is_for_gpu.push_back(takes(launch, plan));
  skip_copies(work);
  narrow_tensors(work, gpu);
  return work;
}

std::vector<Run> runs_of(const SharedOutPlan& work) {
  std::vector<Run> runs;
  for (int64_t i = 0; i < std::ssize(work.is_for_gpu); ++i) {
    const bool is_for_gpu = work.is_for_gpu[i];
    if (runs.empty() || runs.back().is_for_gpu != is_for_gpu) runs.push_back({i, i, is_for_gpu});
    ++runs.back().end;
  }
  return runs;
}

/// How the launches use one buffer.
struct Usage {
  /// From the start of the first leg that uses it to the end of the last, since copies happen between legs.
  Lifetime legs;
  /// By leg, whether that writes it.
  std::map<size_t, bool> is_written_in;
  bool is_used_by_cpu = false;
  bool is_used_by_gpu = false;
  int gpu_reads = 0;
  /// Whether a kernel that uses it comes back to its elements.
  bool is_revisited = false;
  /// Whether a kernel writes it in pieces that are too small for the bus.
  bool is_scattered = false;

  bool is_written() const {
    return std::ranges::any_of(is_written_in, [](const auto& leg) { return leg.second; });
  }
  bool is_shared(const Buffer& buffer) const {
    if (is_written_in.empty() || buffer.home == Home::Constant) return false;
    return buffer.home != Home::Scratch || (is_used_by_cpu && is_written_in.size() > 1);
  }
};

bool revisits(const Launch& launch, Access access) {
  const auto is = [&]<class... Kinds>() { return (std::holds_alternative<Kinds>(launch.kind) || ...); };
  if (access == Access::Write) return is.operator()<launch::Recur, launch::BlockLstm>();
  // Each word of a slice loads its index, which matters once they are many.
  constexpr int64_t kFewIndices = 1024;
  if (const auto* gather = std::get_if<launch::Gather>(&launch.kind))
    return access == Access::Weights || gather->indices.count() > kFewIndices;
  return access == Access::Weights || !is.operator()<launch::Copy, launch::Pad>();
}

bool scatters(const Launch& launch) {
  const auto is = [&]<class... Kinds>() { return (std::holds_alternative<Kinds>(launch.kind) || ...); };
  return !is.operator()<launch::Copy, launch::Gather, launch::Map>();
}

std::vector<Usage> usages_of(const Plan& plan, const std::vector<Run>& runs) {
  std::vector<Usage> usages(plan.buffers.size());
  for (size_t leg = 0; leg < runs.size(); ++leg) {
    const Run& run = runs[leg];
    for (int64_t i = run.first; i < run.end; ++i) {
      for (const auto [view, access] : operands_of(plan.launches[i])) {
        Usage& usage = usages[view->buffer];
        usage.legs = {std::min(usage.legs.first, run.first), run.end - 1};
        usage.is_written_in[leg] |= access == Access::Write;
        (run.is_for_gpu ? usage.is_used_by_gpu : usage.is_used_by_cpu) = true;
        if (!run.is_for_gpu) continue;
        usage.gpu_reads += access == Access::Write ? 0 : 1;
        usage.is_revisited |= revisits(plan.launches[i], access);
        usage.is_scattered |= access == Access::Write && scatters(plan.launches[i]);
      }
    }
  }
  return usages;
}

/// Kernels can use pinned memory across the bus. For a small tensor that they pass over once, that is quicker than to
/// start a copy.
bool stays_in_pinned_memory(const Buffer& buffer, const Usage& usage) {
  constexpr int64_t kMostScatteredBytes = int64_t{8} << 10;
  return buffer.bytes <= (usage.is_scattered ? kMostScatteredBytes : kMostBytesOverBus) && !usage.is_revisited &&
         usage.gpu_reads <= (usage.is_written() ? 0 : 1);
}

/// The part's launches keep their steps, for errors and profiles. What only this leg uses is the CPU's to place.
PlanPart part_for_cpu(const Plan& plan, const Run& run, const std::vector<Usage>& usages) {
  const auto launches = std::span(plan.launches).subspan(run.first, run.end - run.first);
  PlanPart part = cut_out(plan, launches);
  part.plan.costs = plan.costs;
  for (size_t i = 0; i < launches.size(); ++i) part.plan.launches[i].step = launches[i].step;
  for (Buffer& buffer : part.plan.buffers) {
    if (buffer.home != Home::Caller) continue;
    const BufferId whole = part.caller_buffers[buffer.position];
    if (!usages[whole].is_shared(plan.buffers[whole])) buffer = {Home::Scratch, 0, buffer.bytes};
  }
  return part;
}

/// A stage of a program may give one of its inputs as an output, and then writes nothing to it.
bool is_given(const Plan& plan, BufferId buffer, const Usage& usage) {
  const auto is_all_of_it = [&](const View& output) { return output.buffer == buffer && plan.is_whole(output); };
  const bool is_made = usage.is_written() && std::ranges::any_of(plan.outputs, is_all_of_it);
  return plan.buffers[buffer].home != Home::Scratch && !is_made;
}

/// Lists the shared buffers, and gives every buffer its offsets.
void place_buffers(const Plan& plan, const std::vector<Usage>& usages, Route& route) {
  // Each block of memory is planned as the scratch of its own list of buffers. One with no lifetime takes no room.
  std::vector<Buffer> in_arena = route.resources.buffers;
  std::vector<Lifetime> arena_lifetimes = route.resources.lifetimes;
  std::vector<Buffer> in_pinned(plan.buffers.size(), {Home::Scratch});
  std::vector<Lifetime> pinned_lifetimes(plan.buffers.size());
  for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    const Usage& usage = usages[id];
    if (usage.is_shared(buffer)) {
      const Lifetime whole_call{0, std::ssize(plan.launches)};
      in_arena[id] = in_pinned[id] = {Home::Scratch, 0, buffer.bytes};
      pinned_lifetimes[id] = buffer.home == Home::Scratch ? usage.legs : whole_call;
      arena_lifetimes[id] = stays_in_pinned_memory(buffer, usage) ? Lifetime() : pinned_lifetimes[id];
      route.shared.push_back({.id = id, .is_given = is_given(plan, id, usage)});
    }
    if (!usage.is_used_by_gpu) arena_lifetimes[id] = {};
  }
  // A kernel that fetches a buffer moves whole vectors, even of the last one.
  const auto in_vectors = [](int64_t bytes) { return divide_up(bytes, kVectorBytes) * kVectorBytes; };
  route.arena_bytes = in_vectors(place_scratch(in_arena, arena_lifetimes, kBufferAlignment));
  route.pinned_bytes = kBufferAlignment + in_vectors(place_scratch(in_pinned, pinned_lifetimes, kBufferAlignment));

  for (size_t id = 0; id < in_arena.size(); ++id) {
    Buffer& buffer = route.resources.buffers[id];
    if (buffer.home == Home::Scratch) buffer.position = in_arena[id].position;
  }
  for (size_t i = 0; i < route.shared.size(); ++i) {
    SharedBuffer& shared = route.shared[i];
    shared.pinned_offset = kBufferAlignment + in_pinned[shared.id].position;
    if (arena_lifetimes[shared.id].last >= 0) shared.arena_offset = in_arena[shared.id].position;
    for (const auto& [leg, writes] : usages[shared.id].is_written_in) route.legs[leg].uses.push_back({i, writes});
  }
}

}  // namespace

bool Route::uses_gpu() const {
  return std::ranges::any_of(legs, [](const Leg& leg) { return !leg.calls.empty(); });
}

Route route_of(const Plan& given, const GpuTraits& gpu) {
  // A calibrated program is nearly all integer layers, and must be judged by its ranges as a whole.
  if (!given.trusted_ranges.empty()) throw GpuError("the GPU has no kernels for int8 arithmetic");
  const SharedOutPlan work = shared_out(given, gpu);
  const Plan& plan = work.plan;
  const std::vector<Run> runs = runs_of(work);
  const std::vector<Usage> usages = usages_of(plan, runs);
  Route route;
  Builder builder(plan, gpu);
  for (const Run& run : runs) {
    Leg& leg = route.legs.emplace_back();
    if (!run.is_for_gpu) {
      leg.part = part_for_cpu(plan, run, usages);
      continue;
    }
    add_calls(std::span(plan.launches).subspan(run.first, run.end - run.first), builder);
    leg.calls = builder.take_calls();
  }
  route.copy_kernel = builder.load_ahead(copy_kernel());
  route.resources = std::move(builder).finish();
  place_buffers(plan, usages, route);
  return route;
}

}  // namespace tfgraft::native::cuda
