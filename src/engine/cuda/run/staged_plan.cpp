#include "engine/cuda/run/staged_plan.h"

#include <utility>

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/driver/loaded_kernels.h"
#include "engine/cuda/run/travelling_buffer.h"

namespace tfgraft::native::cuda {

/// One run of the plan, in a workspace of its own.
class StagedPlan::Call {
 public:
  Call(const StagedPlan& staged, std::span<char* const> tensors, std::span<StepClock> clocks)
      : staged_(staged),
        schedule_(staged.schedule_),
        clocks_(clocks),
        workspace_(staged.workspaces_, schedule_.arena_bytes, schedule_.pinned_bytes),
        addresses_{staged.weight_addresses_, reinterpret_cast<int*>(workspace_->pinned.data())} {
    *addresses_.fault_word = 0;
    const std::vector<Buffer>& buffers = schedule_.resources.buffers;
    for (size_t id = 0; id < buffers.size(); ++id) {
      if (buffers[id].home == Buffer::Home::Scratch) addresses_.buffers[id] = arena() + buffers[id].position;
    }
    for (const SharedBuffer& shared : schedule_.shared) add_traveller(shared, tensors);
  }

  void start_kernels(const Stage& stage, const KernelSequence& kernels) {
    for (const Stage::Use use : stage.uses) {
      travellers_[use.shared].send_to_device();
      if (use.writes) travellers_[use.shared].note_written_by_kernels();
    }
    if (!clocks_.empty()) return kernels.run_timed(addresses_, workspace_->stream, staged_.plan_, clocks_);
    running_graph_ = kernels.start(addresses_, workspace_->stream);
  }

  PreparedPlan::Outcome run_on_cpu(const Stage& stage, const PreparedPlan& part) {
    for (const Stage::Use use : stage.uses) travellers_[use.shared].start_fetching();
    await_gpu();
    std::vector<char*> by_buffer(staged_.plan_.buffers.size());
    for (const Stage::Use use : stage.uses) {
      TravellingBuffer& traveller = travellers_[use.shared];
      traveller.finish_fetching();
      if (use.writes) traveller.note_written_by_host();
      by_buffer[schedule_.shared[use.shared].id] = traveller.host_address();
    }
    std::vector<char*> tensors;
    for (const BufferId id : stage.part->caller_buffers) tensors.push_back(by_buffer[id]);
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
    const Buffer& buffer = staged_.plan_.buffers[shared.id];
    char* const pinned = workspace_->pinned.data() + shared.pinned_offset;
    TravellingBuffer& traveller =
        travellers_.emplace_back(buffer.bytes, pinned, shared.arena_offset ? arena() + *shared.arena_offset : pinned,
                                 workspace_->stream, Workers{staged_.threads_});
    if (buffer.home == Buffer::Home::Caller) traveller.belong_to(tensors[buffer.position], shared.is_given);
    if (buffer.home == Buffer::Home::Known) {
      // No launch writes a known value.
      auto* words = const_cast<int64_t*>(staged_.plan_.known_values[buffer.position].data());
      traveller.belong_to(reinterpret_cast<char*>(words), true);
    }
    addresses_.buffers[shared.id] = traveller.device_address();
  }

  void await_gpu() const {
    workspace_->stream.await();
    if (*addresses_.fault_word != 0) throw BadValue();
  }

  const StagedPlan& staged_;
  const Schedule& schedule_;
  std::span<StepClock> clocks_;
  ContextScope scope_;
  /// It outlives the lease, which awaits the stream.
  std::shared_ptr<const KernelGraph> running_graph_;
  WorkspacePool::Lease workspace_;
  CallAddresses addresses_;
  /// For each of the schedule's shared buffers.
  std::vector<TravellingBuffer> travellers_;
};

StagedPlan::StagedPlan(const Plan& plan, Schedule schedule, Device& cpu, Weights& weights, WorkspacePool& workspaces,
                       int threads)
    : plan_(plan),
      schedule_(std::move(schedule)),
      threads_(threads),
      functions_(load_kernels(schedule_.resources.sources, threads)),
      weight_addresses_(schedule_.resources.buffers.size()),
      steps_with_kernels_(plan.costs.size()),
      workspaces_(workspaces) {
  for (const Stage& stage : schedule_.stages) {
    for (const KernelCall& call : stage.calls) {
      if (const std::optional<size_t> step = plan.launches[call.launch].step) steps_with_kernels_[*step] = true;
    }
    ReadyStage& ready = stages_.emplace_back();
    if (stage.part) {
      ready.on_cpu = cpu.prepare(stage.part->plan, threads);
    } else {
      ready.kernels = std::make_unique<KernelSequence>(stage.calls, functions_);
    }
  }
  const ContextScope scope;
  for (const auto& [buffer, form] : schedule_.resources.weights) weight_addresses_[buffer] = weights.address_of(form);
}

PreparedPlan::Outcome StagedPlan::run(std::span<char* const> tensors, std::span<StepClock> clocks) const {
  Call call(*this, tensors, clocks);
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (stages_[i].kernels) {
      call.start_kernels(schedule_.stages[i], *stages_[i].kernels);
      continue;
    }
    const PreparedPlan::Outcome outcome = call.run_on_cpu(schedule_.stages[i], *stages_[i].on_cpu);
    if (outcome != PreparedPlan::Outcome::Done) return outcome;
  }
  call.return_outputs();
  return PreparedPlan::Outcome::Done;
}

}  // namespace tfgraft::native::cuda
