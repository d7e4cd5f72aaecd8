// For a 1x1 convolution, a 3x3 depthwise one and another 1x1, in bands of 4 rows:
//
//   band 0   the first makes rows 0-4, the second 0-3, the third 0-3
//   band 1   rows 3-4 slide to the front of the window; the first makes rows 5-8, the second 4-7, the third 4-7
//
// A thread that starts in the middle makes the rows above its band again.
#include "engine/cpu/chains.h"

#include <cstring>

#include "engine/system/memory.h"

namespace tfgraft::native {
namespace {

constexpr int64_t kLongestChain = 8;

int64_t length_of(Range range) { return range.end - range.begin; }
int64_t piece_elements(const Piecewise& stage) { return stage.result.count() / stage.pieces; }

/// Stages, each of which reads the result of the one before, cut into bands.
class Bands {
 public:
  using EachStage = std::array<Range, kLongestChain>;

  explicit Bands(std::span<const PendingAction> pending) {
    for (const PendingAction& action : pending) {
      const Piecewise& stage = action.piecewise.value();
      stages_.push_back({&stage, stages_.empty() ? nullptr : &stage.sources.at(stages_.back().action->result.buffer),
                         piece_elements(stage)});
    }
  }

  int64_t last() const { return std::ssize(stages_) - 1; }
  const Piecewise& stage(int64_t i) const { return *stages_[i].action; }
  int64_t piece_bytes(int64_t i) const { return stages_[i].piece_elements * stage(i).result.width(); }

  /// The pieces of the stage before that these need.
  Range needed_before(int64_t i, Range pieces) const {
    if (length_of(pieces) == 0) return {0, 0};
    const Range elements = (*stages_[i].reads)(pieces);
    if (length_of(elements) <= 0) return {0, 0};
    return {elements.begin / stages_[i - 1].piece_elements, divide_up(elements.end, stages_[i - 1].piece_elements)};
  }

  Range band(int64_t index, int64_t count) const {
    return {stage(last()).pieces * index / count, stage(last()).pieces * (index + 1) / count};
  }

  /// What each stage makes for these pieces of the last, when nothing is at hand.
  EachStage needs_of(Range pieces) const {
    EachStage needs{};
    needs.at(last()) = pieces;
    for (int64_t i = last(); i > 0; --i) needs.at(i - 1) = needed_before(i, needs.at(i));
    return needs;
  }

  /// How many bands make them fit the cache; 0 if a chain would not pay.
  int64_t best_count(int threads, int64_t cache_bytes) const {
    int64_t most = INT64_MAX;
    int64_t weight_bytes = 0;
    for (const Stage& each : stages_) {
      most = std::min(most, each.action->pieces / each.action->least_pieces);
      weight_bytes += each.action->weight_bytes;
    }
    most -= most % threads;
    if (most < std::max(threads, 2) || weight_bytes > cache_bytes || repeats_much(threads)) return 0;
    // Two for each thread, so that one that is held up can leave some work to the others.
    int64_t count = std::min<int64_t>(2L * threads, most);
    while (count < most && window_bytes(count) > cache_bytes / 2)
      count = std::min(count + (divide_up(count, 8L * threads) * threads), most);
    return window_bytes(count) <= 2 * cache_bytes ? count : 0;
  }

 private:
  struct Stage {
    const Piecewise* action;
    const Piecewise::Reads* reads;
    int64_t piece_elements;
  };

  /// Of a band in the middle.
  int64_t window_bytes(int64_t count) const {
    const EachStage needs = needs_of(band(count / 2, count));
    int64_t bytes = 0;
    for (int64_t i = 0; i < last(); ++i) bytes += length_of(needs.at(i)) * piece_bytes(i);
    return bytes;
  }

  /// Whether the rows that two threads both need add over an eighth to some stage.
  bool repeats_much(int threads) const {
    std::array<int64_t, kLongestChain> made{};
    for (int thread = 0; thread < threads; ++thread) {
      const EachStage needs = needs_of(band(thread, threads));
      for (int64_t i = 0; i < last(); ++i) made.at(i) += length_of(needs.at(i));
    }
    for (int64_t i = 0; i < last(); ++i) {
      if (8 * made.at(i) > 9 * stage(i).pieces) return true;
    }
    return false;
  }

  std::vector<Stage> stages_;
};

class Chain {
 public:
  Chain(std::span<PendingAction> pending, int64_t count)
      : actions_(std::make_move_iterator(pending.begin()), std::make_move_iterator(pending.end())),
        bands_(actions_),
        count_(count) {
    std::array<int64_t, kLongestChain> most_pieces{};
    for (int64_t index = 0; index < count_; ++index) {
      const Bands::EachStage needs = bands_.needs_of(bands_.band(index, count_));
      for (int64_t i = 0; i < bands_.last(); ++i)
        most_pieces.at(i) = std::max(most_pieces.at(i), length_of(needs.at(i)));
    }
    for (int64_t i = 0; i < bands_.last(); ++i)
      window_starts_.at(i + 1) = window_starts_.at(i) + aligned(most_pieces.at(i) * bands_.piece_bytes(i));
  }

  void run(const Context& context) const {
    static std::atomic<uint64_t> runs = 0;
    const uint64_t this_run = ++runs;
    parallel_for(context.threads, count_, [&](int64_t index) {
      thread_local Windows windows;
      if (windows.run != this_run) {
        windows.run = this_run;
        windows.held = {};
        windows.buffers = context.buffers;
        windows.memory = thread_scratch(Scratch::Chain, window_starts_.at(bands_.last()));
      }
      make(windows, {windows.buffers, Workers(), context.clocks, context.seen_ranges}, bands_.last(),
           bands_.band(index, count_));
    });
  }

 private:
  /// What a thread still holds of the last band that it made.
  struct Windows {
    uint64_t run = 0;
    Bands::EachStage held{};
    /// The context's, but for the tensors in windows.
    std::vector<char*> buffers;
    char* memory = nullptr;
  };

  void make(Windows& windows, const Context& context, int64_t stage, Range pieces) const {
    if (length_of(pieces) == 0) return;
    if (stage > 0) slide_window(windows, context, stage - 1, bands_.needed_before(stage, pieces));
    bands_.stage(stage).run(context, pieces);
  }

  void slide_window(Windows& windows, const Context& context, int64_t stage, Range wanted) const {
    char* window = windows.memory + window_starts_.at(stage);
    const int64_t piece_bytes = bands_.piece_bytes(stage);
    const Range held = std::exchange(windows.held.at(stage), wanted);
    int64_t kept = 0;
    if (wanted.begin >= held.begin && wanted.begin < held.end) {
      kept = std::min(held.end, wanted.end) - wanted.begin;
      std::memmove(window, window + ((wanted.begin - held.begin) * piece_bytes), kept * piece_bytes);
    }
    // Where the whole tensor would start, so that the stages need not know of the window.
    windows.buffers[bands_.stage(stage).result.buffer] = window - (wanted.begin * piece_bytes);
    make(windows, context, stage, {wanted.begin + kept, wanted.end});
  }

  std::vector<PendingAction> actions_;
  Bands bands_;
  int64_t count_;
  std::array<int64_t, kLongestChain> window_starts_{};
};

/// Whether the result of `first` is needed by `second` alone.
bool can_link(const PendingAction& first, const PendingAction& second, const std::vector<Buffer>& buffers,
              const std::vector<Lifetime>& lifetimes) {
  if (!first.piecewise || !second.piecewise || !first.piecewise->is_contiguous) return false;
  const BufferId between = first.piecewise->result.buffer;
  return second.piecewise->sources.contains(between) && buffers[between].home == Buffer::Home::Scratch &&
         lifetimes[between].first == first.launch && lifetimes[between].last == second.launch;
}

/// The best way to run the actions from one of them on.
struct ChainChoice {
  int64_t saved_bytes = 0;
  /// Of the chain that starts there.
  int64_t length = 1;
  int64_t bands = 0;
};

std::vector<ChainChoice> choose_chains(std::span<const PendingAction> pending, const std::vector<Buffer>& buffers,
                                       const std::vector<Lifetime>& lifetimes, int threads, int64_t cache_bytes) {
  std::vector<ChainChoice> choices(pending.size() + 1);
  for (int64_t first = std::ssize(pending) - 1; first >= 0; --first) {
    ChainChoice& best = choices[first];
    best.saved_bytes = choices[first + 1].saved_bytes;
    int64_t saved = 0;
    for (int64_t end = first + 2; end <= std::min(first + kLongestChain, std::ssize(pending)); ++end) {
      if (!can_link(pending[end - 2], pending[end - 1], buffers, lifetimes)) break;
      // What stays in the cache anyway is not saved.
      const int64_t bytes = buffers[pending[end - 2].piecewise.value().result.buffer].bytes;
      saved += bytes - (threads * cache_bytes / 4);
      if (saved + choices[end].saved_bytes <= best.saved_bytes) continue;
      const int64_t bands = Bands(pending.subspan(first, end - first)).best_count(threads, cache_bytes);
      if (bands > 0) best = {saved + choices[end].saved_bytes, end - first, bands};
    }
  }
  return choices;
}

void fit_buffers_to_chain(std::span<const PendingAction> chain, std::vector<Buffer>& buffers,
                          std::vector<Lifetime>& lifetimes) {
  for (const PendingAction& stage : chain.first(chain.size() - 1))
    buffers[stage.piecewise.value().result.buffer].bytes = 0;
  for (Lifetime& lifetime : lifetimes) {
    if (lifetime.last >= chain.front().launch) lifetime.last = std::max(lifetime.last, chain.back().launch);
  }
}

}  // namespace

std::vector<Action> link_chains(std::vector<PendingAction> pending, std::vector<Buffer>& buffers,
                                std::vector<Lifetime>& lifetimes, int threads, int64_t cache_bytes) {
  const std::vector<ChainChoice> choices = choose_chains(pending, buffers, lifetimes, threads, cache_bytes);
  std::vector<Action> actions;
  for (int64_t first = 0; first < std::ssize(pending); first += choices[first].length) {
    if (choices[first].length == 1) {
      actions.push_back(std::move(pending[first].whole));
      continue;
    }
    const auto stages = std::span(pending).subspan(first, choices[first].length);
    fit_buffers_to_chain(stages, buffers, lifetimes);
    const auto chain = std::make_shared<const Chain>(stages, choices[first].bands);
    actions.emplace_back([chain](const Context& context) { chain->run(context); });
  }
  return actions;
}

}  // namespace tfgraft::native
