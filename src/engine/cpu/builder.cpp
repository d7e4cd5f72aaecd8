#include "engine/cpu/builder.h"

#include <cstring>
#include <numeric>

namespace tfgraft::native {

Builder::Builder(const Plan& plan, const Machine& machine, int threads, PackedWeights& weights)
    : plan_(plan),
      machine_(machine),
      threads_(threads),
      weights_(weights),
      actions_{.buffers = plan.buffers, .fixed_addresses = std::vector<char*>(plan.buffers.size())},
      lifetimes_(lifetimes_of(plan)) {}

const NarrowWeights* Builder::narrow(const View& view) const {
  if (plan_.buffers[view.buffer].home != Buffer::Home::Constant) return nullptr;
  const Constant& constant = weights_.constant(constant_index_of(view));
  return constant.narrow && !constant.widens_at_load ? &*constant.narrow : nullptr;
}

void Builder::start(const Launch& launch) {
  end_launch();
  launch_ = &launch;
  ++launch_number_;
  for (const auto [view, access] : operands_of(launch)) {
    const Buffer& buffer = plan_.buffers[view->buffer];
    const void* address = nullptr;
    if (buffer.home == Buffer::Home::Known) {
      address = plan_.known_values[buffer.position].data();
    } else if (buffer.home == Buffer::Home::Constant) {
      if (access == LaunchOperand::Access::Weights && narrow(*view)) continue;
      address = weights_.floats(buffer.position);
    }
    actions_.fixed_addresses[view->buffer] = static_cast<char*>(const_cast<void*>(address));
  }
}

/// A chain keeps only a band of each tensor between its stages. This drops from an action's `sources` every buffer that
/// the launch reads twice or in part, and all of them unless each of its actions reads what the one before it made.
void Builder::end_launch() {
  const auto own = std::span(pending_).subspan(std::exchange(first_action_of_launch_, pending_.size()));
  if (own.empty()) return;
  bool is_pipeline = std::ranges::all_of(own, [](const PendingAction& each) { return each.piecewise.has_value(); });
  for (size_t i = 1; is_pipeline && i < own.size(); ++i)
    is_pipeline = own[i].piecewise->sources.contains(own[i - 1].piecewise->result.buffer);
  const std::vector<LaunchOperand> operands = operands_of(*launch_);
  const auto must_stay_whole = [&](const auto& source) {
    int uses = 0;
    for (const LaunchOperand operand : operands) {
      if (operand.view->buffer == source.first && (++uses > 1 || !plan_.is_whole(*operand.view))) return true;
    }
    return !is_pipeline;
  };
  for (PendingAction& action : own) {
    if (action.piecewise) std::erase_if(action.piecewise->sources, must_stay_whole);
  }
}

View Builder::add_buffer(Type type, Sizes sizes, Buffer::Home home, char* address) {
  actions_.buffers.push_back({.home = home, .bytes = count_of(sizes) * width_of(type)});
  actions_.fixed_addresses.push_back(address);
  lifetimes_.push_back({launch_number_, launch_number_});
  return {Layout::dense(std::move(sizes)), static_cast<BufferId>(actions_.buffers.size()) - 1, type};
}

View Builder::allocate(Type type, Sizes sizes) {
  return add_buffer(type, std::move(sizes), Buffer::Home::Scratch, nullptr);
}

View Builder::scalar_of_bytes(Type type, uint8_t byte) {
  auto* bytes = reinterpret_cast<char*>(&actions_.scalars.emplace_back());
  std::memset(bytes, byte, sizeof(Text));
  return add_buffer(type, {}, Buffer::Home::Known, bytes);
}

void Builder::add(Action action) {
  // The copies of outputs, and launches that run while the plan is made, have no step. They are not timed or chained.
  if (!launch_->step) return pending_.push_back({std::move(action), launch_number_});
  auto timed = [action = std::move(action), step = *launch_->step](const Context& context) {
    const StepTimer timer(context, step);
    action(context);
  };
  pending_.push_back({std::move(timed), launch_number_});
}

void Builder::add(Action action, Piecewise piecewise) {
  add(std::move(action));
  if (!launch_->step || piecewise.result.count() == 0) return;
  piecewise.run = [run = std::move(piecewise.run), step = *launch_->step](const Context& context, Range pieces) {
    const StepTimer timer(context, step);
    run(context, pieces);
  };
  pending_.back().piecewise = std::move(piecewise);
}

void Builder::add(const Piecewise& piecewise) {
  if (piecewise.result.count() == 0) return;
  // Cost each element as a float read and a float written, even in uint8, which takes as long to compute.
  const int64_t bytes_each = 2 * piecewise.result.count() / piecewise.pieces * width_of(Type::Float32);
  const auto whole = [bytes_each, pieces = piecewise.pieces, run = piecewise.run](const Context& context) {
    parallel_ranges(context.threads, pieces, bytes_each,
                    [&](int64_t begin, int64_t end) { run(context, {begin, end}); });
  };
  add(whole, piecewise);
}

const Launch* Builder::next_if_only_reader(const View& view) const {
  const bool ends_with_next = lifetimes_[view.buffer].last == launch_number_ + 1;
  return ends_with_next && plan_.buffers[view.buffer].home == Buffer::Home::Scratch
             ? &plan_.launches[launch_number_ + 1]
             : nullptr;
}

void Builder::absorb_next_launch(const View& between) {
  absorbed_ = launch_number_ + 1;
  actions_.buffers[between.buffer].bytes = 0;
  for (const LaunchOperand operand : operands_of(plan_.launches[launch_number_ + 1])) {
    Lifetime& lifetime = lifetimes_[operand.view->buffer];
    lifetime.first = std::min(lifetime.first, launch_number_);
  }
}

void Builder::count_weights(const Sizes& factors) {
  weights_read_ += std::accumulate(factors.begin(), factors.end(), 1.0, std::multiplies<double>());
}

Actions Builder::finish() {
  end_launch();
  actions_.in_order = link_chains(std::move(pending_), actions_.buffers, lifetimes_, threads_, cache_bytes());
  actions_.arena_bytes = place_scratch(actions_.buffers, lifetimes_, kAlignment);
  if (weights_read_ * sizeof(float) > static_cast<double>(cache_bytes())) actions_.weights_fetched = weights_read_;
  return std::move(actions_);
}

}  // namespace tfgraft::native
