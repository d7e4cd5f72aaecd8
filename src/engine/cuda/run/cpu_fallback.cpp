#include "engine/cuda/run/cpu_fallback.h"

#include <map>
#include <vector>

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/driver/resources.h"

namespace tfgraft::native::cuda {

const PreparedPlan& CpuFallback::prepared() const {
  const std::scoped_lock lock(mutex_);
  if (!prepared_) prepared_ = cpu_.prepare(plan_, threads_);
  return *prepared_;
}

PreparedPlan::Outcome CpuFallback::run(std::span<char* const> tensors, std::span<StepClock> clocks) const {
  // By buffer, for each tensor in device memory. In words, so that any element is aligned.
  std::map<BufferId, std::vector<int64_t>> copies;
  const Gpu* gpu = Gpu::if_usable();
  for (BufferId id = 0; gpu && id < std::ssize(plan_.buffers); ++id) {
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.home == Buffer::Home::Caller && buffer.bytes > 0 &&
        gpu->memory_at(tensors[buffer.position]) != Memory::Host)
      copies[id].resize(divide_up(buffer.bytes, sizeof(int64_t)));
  }
  if (copies.empty()) return prepared().run(tensors, clocks);

  const ContextScope scope;
  const Stream stream;
  std::vector<char*> on_host(tensors.begin(), tensors.end());
  for (auto& [id, words] : copies) {
    const Buffer& buffer = plan_.buffers[id];
    on_host[buffer.position] = reinterpret_cast<char*>(words.data());
    stream.copy(words.data(), tensors[buffer.position], buffer.bytes);
  }
  stream.await();
  const PreparedPlan::Outcome outcome = prepared().run(on_host, clocks);
  std::vector<bool> is_written(plan_.buffers.size());
  for (const Launch& launch : plan_.launches) {
    for (const auto [view, access] : operands_of(launch)) {
      if (access == LaunchOperand::Access::Write) is_written[view->buffer] = true;
    }
  }
  for (const auto& [id, words] : copies) {
    if (is_written[id]) stream.copy(tensors[plan_.buffers[id].position], words.data(), plan_.buffers[id].bytes);
  }
  stream.await();
  return outcome;
}

}  // namespace tfgraft::native::cuda
