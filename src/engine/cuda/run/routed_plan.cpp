#include "engine/cuda/run/routed_plan.h"

#include <utility>

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/driver/loaded_kernels.h"
#include "engine/cuda/error.h"
#include "engine/cuda/run/travelling_buffer.h"

namespace tfgraft::native::cuda {

/// One run of the plan, in a workspace of its own.
class RoutedPlan::Call {
 public:
  Call(const RoutedPlan& routed, std::span<char* const> tensors, std::span<StepClock> clocks)
      : routed_(routed),
        route_(routed.route_),
        clocks_(clocks),
        workspace_(routed.workspaces_, route_.arena_bytes, route_.pinned_bytes),
        addresses_{routed.weight_addresses_, reinterpret_cast<FaultKind*>(workspace_->pinned.data())} {
    *addresses_.fault_word = FaultKind::None;
    const std::vector<Buffer>& buffers = route_.resources.buffers;
    for (size_t id = 0; id < buffers.size(); ++id) {
      if (buffers[id].home == Buffer::Home::Scratch) addresses_.buffers[id] = arena() + buffers[id].position;
    }
    for (const SharedBuffer& shared : route_.shared) add_traveller(shared, tensors);
  }

  void start_kernels(const Leg& leg, const KernelSequence& kernels) {
    addresses_.fetches.clear();
    for (const Leg::Use use : leg.uses) {
      if (const std::optional<Transfer> fetch = travellers_[use.shared].send_to_kernels())
        addresses_.fetches.push_back(*fetch);
      if (use.writes) travellers_[use.shared].note_written_by_kernels();
    }
    for (size_t i = 0; &leg == &route_.legs.back() && i < travellers_.size(); ++i) {
      if (const std::optional<Transfer> delivery = travellers_[i].deliver_by_kernel())
        addresses_.deliveries.push_back(*delivery);
    }
    if (!clocks_.empty()) return kernels.run_timed(addresses_, workspace_->stream, clocks_);
    running_graph_ = kernels.start(addresses_, workspace_->stream);
  }

  PreparedPlan::Outcome run_on_cpu(const Leg& leg, const PreparedPlan& part) {
    for (const Leg::Use use : leg.uses) travellers_[use.shared].start_fetching();
    await_gpu();
    std::vector<char*> by_buffer(routed_.plan_.buffers.size());
    for (const Leg::Use use : leg.uses) {
      TravellingBuffer& traveller = travellers_[use.shared];
      traveller.finish_fetching();
      if (use.writes) traveller.note_written_by_host();
      by_buffer[route_.shared[use.shared].id] = traveller.host_address();
    }
    std::vector<char*> tensors;
    for (const BufferId id : leg.part->caller_buffers) tensors.push_back(by_buffer[id]);
    return part.run(tensors, clocks_);
  }

  void return_outputs() {
    for (TravellingBuffer& traveller : travellers_) traveller.start_returning();
    await_gpu();
    for (TravellingBuffer& traveller : travellers_) traveller.finish_returning();
  }

 private:
  char* arena() const { return workspace_->arena.data(); }

  void add_traveller(const SharedBuffer& shared, std::span<char* const> tensors) {
    const Buffer& buffer = routed_.plan_.buffers[shared.id];
    char* const pinned = workspace_->pinned.data() + shared.pinned_offset;
    TravellingBuffer& traveller =
        travellers_.emplace_back(buffer.bytes, pinned, shared.arena_offset ? arena() + *shared.arena_offset : pinned,
                                 workspace_->stream, Workers{routed_.threads_});
    if (buffer.home == Buffer::Home::Caller) traveller.belong_to(tensors[buffer.position], shared.is_given);
    if (buffer.home == Buffer::Home::Known) {
      // No launch writes a known value.
      auto* words = const_cast<int64_t*>(routed_.plan_.known_values[buffer.position].data());
      traveller.belong_to(reinterpret_cast<char*>(words), true);
    }
    addresses_.buffers[shared.id] = traveller.device_address();
  }

  void await_gpu() const {
    workspace_->stream.await();
    if (*addresses_.fault_word == FaultKind::BadValue) throw BadValue();
    if (*addresses_.fault_word == FaultKind::Overflow)
      throw GpuError("a number between two layers is too large for float16");
  }

  const RoutedPlan& routed_;
  const Route& route_;
  std::span<StepClock> clocks_;
  ContextScope scope_;
  /// It outlives the lease, which may have to await the stream.
  std::shared_ptr<const KernelGraph> running_graph_;
  WorkspacePool::Lease workspace_;
  CallAddresses addresses_;
  /// For each of the route's shared buffers.
  std::vector<TravellingBuffer> travellers_;
};

RoutedPlan::RoutedPlan(const Plan& plan, Route route, Device& cpu, Weights& weights, WorkspacePool& workspaces,
                       int threads)
    : plan_(plan),
      route_(std::move(route)),
      threads_(threads),
      functions_(load_kernels(route_.resources.sources, threads)),
      weight_addresses_(route_.resources.buffers.size()),
      steps_with_kernels_(plan.costs.size()),
      workspaces_(workspaces) {
  for (const Leg& leg : route_.legs) {
    for (const KernelCall& call : leg.calls) {
      for (const size_t step : call.steps) steps_with_kernels_[step] = true;
    }
    ReadyLeg& ready = legs_.emplace_back();
    if (leg.part) {
      ready.on_cpu = cpu.prepare(leg.part->plan, threads);
    } else {
      ready.kernels = std::make_unique<KernelSequence>(leg.calls, functions_, route_.copy_kernel);
    }
  }
  const ContextScope scope;
  for (const auto& [buffer, form] : route_.resources.weights) {
    try {
      weight_addresses_[buffer] = weights.address_of(form);
    } catch (const GpuError&) {
      // Earlier calls may have left idle the memory that the weights need.
      workspaces.free_idle();
      weight_addresses_[buffer] = weights.address_of(form);
    }
  }
}

PreparedPlan::Outcome RoutedPlan::run(std::span<char* const> tensors, std::span<StepClock> clocks) const {
  Call call(*this, tensors, clocks);
  for (size_t i = 0; i < legs_.size(); ++i) {
    if (legs_[i].kernels) {
      call.start_kernels(route_.legs[i], *legs_[i].kernels);
      continue;
    }
    const PreparedPlan::Outcome outcome = call.run_on_cpu(route_.legs[i], *legs_[i].on_cpu);
    if (outcome != PreparedPlan::Outcome::Done) return outcome;
  }
  call.return_outputs();
  return PreparedPlan::Outcome::Done;
}

}  // namespace tfgraft::native::cuda
