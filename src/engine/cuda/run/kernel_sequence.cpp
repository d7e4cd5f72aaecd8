#include "engine/cuda/run/kernel_sequence.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace tfgraft::native::cuda {

void KernelSequence::bind(const KernelCall& call, const CallAddresses& addresses, const auto& use) const {
  ArgumentWords words;
  call.write_arguments({addresses.buffers, {addresses.fault_word}}, words);
  void* arguments[] = {words.data()};
  use(KernelNode{.function = functions_[call.kernel],
                 .grid = {static_cast<unsigned>(call.grid.blocks), 1, 1},
                 .block = {static_cast<unsigned>(call.grid.threads), 1, 1},
                 .shared_bytes = static_cast<unsigned>(call.grid.shared_bytes),
                 .arguments = arguments});
}

std::shared_ptr<const KernelGraph> KernelSequence::graph_for(const CallAddresses& addresses) const {
  // Each caller that runs at the same time needs one.
  constexpr size_t kMostMeetings = 32;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(meetings_, addresses, &Meeting::addresses);
  if (found == meetings_.end()) {
    if (meetings_.size() == kMostMeetings) meetings_.pop_back();
    meetings_.push_front({addresses});
    return nullptr;
  }
  meetings_.splice(meetings_.begin(), meetings_, found);
  if (found->graph) return found->graph;
  const auto graph = std::make_shared<KernelGraph>();
  for (const KernelCall& call : calls_) bind(call, addresses, [&](const KernelNode& node) { graph->append(node); });
  graph->finish();
  return found->graph = graph;
}

std::shared_ptr<const KernelGraph> KernelSequence::start(const CallAddresses& addresses, const Stream& stream) const {
  std::shared_ptr<const KernelGraph> graph = calls_.size() > 1 ? graph_for(addresses) : nullptr;
  if (graph) {
    graph->launch(stream);
  } else {
    for (const KernelCall& call : calls_) bind(call, addresses, [&](const KernelNode& node) { stream.launch(node); });
  }
  return graph;
}

void KernelSequence::run_timed(const CallAddresses& addresses, const Stream& stream,
                               std::span<StepClock> clocks) const {
  std::vector<Moment> moments;
  moments.emplace_back(stream);
  for (const KernelCall& call : calls_) {
    bind(call, addresses, [&](const KernelNode& node) { stream.launch(node); });
    moments.emplace_back(stream);
  }
  stream.await();
  for (size_t i = 0; i < calls_.size(); ++i) {
    const int64_t each = moments[i + 1].nanoseconds_since(moments[i]) / std::ssize(calls_[i].launches);
    for (const Launch& launch : calls_[i].launches) {
      // A clock at 0 means that its step has not run.
      if (launch.step) clocks[*launch.step] += std::max<int64_t>(each, 1);
    }
  }
}

}  // namespace tfgraft::native::cuda
