#pragma once

#include <deque>

#include "engine/cpu/chains.h"
#include "engine/cpu/packed_weights.h"
#include "engine/system/machine.h"

namespace tfgraft::native {

/// All that a call needs.
struct Actions {
  std::vector<Action> in_order;
  /// The plan's, and then those that launches need for themselves. Scratch buffers are placed in an arena.
  std::vector<Buffer> buffers;
  /// By buffer, for constants and known values.
  std::vector<char*> fixed_addresses;
  /// The elements of the scalars that the builder made, each as wide as the widest type.
  std::deque<Text> scalars;
  int64_t arena_bytes = 0;
  double weights_fetched = 0;
};

/// Collects the actions of a plan, launch by launch.
class Builder {
 public:
  Builder(const Plan& plan, const Machine& machine, int threads, PackedWeights& weights);

  /// The actions that are added next belong to this launch. Launches come in the plan's order.
  void start(const Launch& launch);
  /// Whether the actions of the launch before did this one's work too.
  bool is_absorbed() const { return launch_number_ == absorbed_; }
  Actions finish();

  // For the functions in launching.h.

  const Kernels& kernels() const { return *machine_.kernels; }
  int64_t cache_bytes() const { return machine_.cache_bytes; }
  int threads() const { return threads_; }
  Workers workers() const { return {threads_, machine_.run_tasks}; }
  /// The node of the launch's step, for errors. Empty if it has none.
  std::string node() const { return launch_->step ? plan_.costs[*launch_->step].step->node : ""; }

  /// Null unless the view is of a constant that stays narrow. The view then has no address.
  const NarrowWeights* narrow(const View& view) const;
  /// The elements of a whole float32 constant, which are widened if it is narrow.
  const float* constant_floats(const View& constant) { return weights_.floats(constant_index_of(constant)); }
  /// The constant in a form that a kernel reads. `pack` writes `count` elements, unless that was done before.
  template <class Element>
  const Element* find_or_pack(const Views& constants, PackedForm form, int64_t count, const auto& pack) {
    std::vector<int64_t> numbers;
    for (const View& constant : constants) numbers.push_back(constant_index_of(constant));
    const auto pack_bytes = [&](char* out) { pack(reinterpret_cast<Element*>(out)); };
    return reinterpret_cast<const Element*>(
        weights_.find_or_pack(numbers, std::move(form), count * sizeof(Element), pack_bytes));
  }

  /// Working memory for this launch alone.
  View allocate(Type type, Sizes sizes);
  /// A scalar in which each byte is this one.
  View scalar_of_bytes(Type type, uint8_t byte);

  void add(Action action);
  /// For an action that could also be taken piece by piece.
  void add(Action action, Piecewise piecewise);
  /// For one whose threads can simply split the pieces.
  void add(const Piecewise& piecewise);

  /// The next launch, if the view is working memory that no later one uses. Otherwise null.
  const Launch* next_if_only_reader(const View& view) const;
  /// The actions of this launch will write the next one's results, and `between` needs no memory.
  void absorb_next_launch(const View& between);

  /// For a launch whose products read so many weights, however many rows they have.
  void count_weights(const Sizes& factors);

 private:
  int64_t constant_index_of(const View& constant) const { return plan_.buffers[constant.buffer].position; }
  View add_buffer(Type type, Sizes sizes, Buffer::Home home, char* address);
  void end_launch();

  const Plan& plan_;
  Machine machine_;
  int threads_;
  PackedWeights& weights_;
  Actions actions_;
  std::vector<Lifetime> lifetimes_;
  std::vector<PendingAction> pending_;
  const Launch* launch_ = nullptr;
  int64_t launch_number_ = -1;
  std::optional<int64_t> absorbed_;
  size_t first_action_of_launch_ = 0;
  double weights_read_ = 0;
};

}  // namespace tfgraft::native
