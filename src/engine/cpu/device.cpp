#include "engine/cpu/device.h"

#include "engine/cpu/launching.h"
#include "engine/system/float_mode.h"

namespace tfgraft::native {
namespace {

class CpuPlan : public PreparedPlan {
 public:
  CpuPlan(const Plan& plan, Actions actions, Workers workers)
      : trusted_ranges_(plan.trusted_ranges), actions_(std::move(actions)), workers_(workers) {}

  Outcome run(std::span<char* const> tensors, std::span<StepClock> clocks) const override {
    const ScopedFlushToZero flush;
    const Arena arena(actions_.arena_bytes);
    std::vector<char*> addresses = actions_.fixed_addresses;
    for (size_t i = 0; i < addresses.size(); ++i) {
      const Buffer& buffer = actions_.buffers[i];
      // An empty tensor of the caller may have no address.
      if (buffer.home == Buffer::Home::Caller)
        addresses[i] = buffer.bytes == 0 ? arena.data() : tensors[buffer.position];
      if (buffer.home == Buffer::Home::Scratch) addresses[i] = arena.data() + buffer.position;
    }
    std::vector<SeenRange> seen(trusted_ranges_.size());
    const Context context{addresses, workers_, clocks.empty() ? nullptr : clocks.data(), seen.data()};
    for (const Action& action : actions_.in_order) action(context);
    trim_thread_scratch();
    return is_trusted(seen, trusted_ranges_) ? Outcome::Done : Outcome::LeftTrustedRange;
  }

  double weights_fetched() const override { return actions_.weights_fetched; }

 private:
  std::span<const TrustedRange> trusted_ranges_;
  Actions actions_;
  Workers workers_;
};

class CpuDevice : public Device {
 public:
  CpuDevice(const Machine& machine, std::span<const Constant> constants)
      : machine_(machine), weights_(constants, *machine.kernels) {}

  std::unique_ptr<PreparedPlan> prepare(const Plan& plan, int threads) override {
    const ScopedFlushToZero flush;
    Builder builder(plan, machine_, threads, weights_);
    for (const Launch& launch : plan.launches) {
      try {
        builder.start(launch);
        if (builder.is_absorbed()) continue;
        std::visit([&](const auto& typed) { add_actions(typed, builder); }, launch.kind);
      } catch (const std::invalid_argument& error) {
        if (!launch.step) throw;
        blame(*plan.costs[*launch.step].step, error);
      }
    }
    return std::make_unique<CpuPlan>(plan, builder.finish(), builder.workers());
  }

 private:
  Machine machine_;
  PackedWeights weights_;
};

}  // namespace

OpenDevice cpu_device(const Machine& machine) {
  return [machine](std::span<const Constant> constants) { return std::make_unique<CpuDevice>(machine, constants); };
}

}  // namespace tfgraft::native
