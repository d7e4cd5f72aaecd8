#include "engine/cuda/run/kernel_sequence.h"

#include <algorithm>
#include <functional>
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
                 .arguments = arguments},
      call.grid.cluster_blocks);
}

void KernelSequence::bind_transfers(std::span<const Transfer> transfers, const CallAddresses& addresses,
                                    const auto& use) const {
  for (std::span<const Transfer> left = transfers; !left.empty();) {
    const size_t count = std::min<size_t>(left.size(), kMostCopyParts);
    bind(call_of_transfers(copy_kernel_, left.first(count)), addresses, use);
    left = left.subspan(count);
  }
}

void KernelSequence::bind_all(const CallAddresses& addresses, const auto& use) const {
  bind_transfers(addresses.fetches, addresses, use);
  for (const KernelCall& call : calls_) bind(call, addresses, use);
  bind_transfers(addresses.deliveries, addresses, use);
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
  bind_all(addresses, std::bind_front(&KernelGraph::append, graph.get()));
  graph->finish();
  return found->graph = graph;
}

std::shared_ptr<const KernelGraph> KernelSequence::start(const CallAddresses& addresses, const Stream& stream) const {
  std::shared_ptr<const KernelGraph> graph =
      addresses.fetches.size() + calls_.size() + addresses.deliveries.size() > 1 ? graph_for(addresses) : nullptr;
  if (graph) {
    graph->launch(stream);
  } else {
    bind_all(addresses, std::bind_front(&Stream::launch, &stream));
  }
  return graph;
}

void KernelSequence::run_timed(const CallAddresses& addresses, const Stream& stream,
                               std::span<StepClock> clocks) const {
  const auto launch = std::bind_front(&Stream::launch, &stream);
  bind_transfers(addresses.fetches, addresses, launch);
  std::vector<Moment> moments;
  moments.emplace_back(stream);
  for (const KernelCall& call : calls_) {
    bind(call, addresses, launch);
    moments.emplace_back(stream);
  }
  bind_transfers(addresses.deliveries, addresses, launch);
  stream.await();
  for (size_t i = 0; i < calls_.size(); ++i) {
    const int64_t time = moments[i + 1].nanoseconds_since(moments[i]);
    // A clock at 0 means that its step has not run.
    for (const size_t step : calls_[i].steps) clocks[step] += std::max<int64_t>(time / std::ssize(calls_[i].steps), 1);
  }
}

}  // namespace tfgraft::native::cuda
