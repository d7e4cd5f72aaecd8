// Kernels that move elements without reading them as numbers.
#pragma once

#include "vectors.cuh"

namespace tfgraft::native::cuda {

/// Calls `use` with a word of that size.
template <class Use>
TFGRAFT_INLINE void with_word(int bytes, Use use) {
  switch (bytes) {
    case 1: return use(Byte{});
    case 2: return use(static_cast<unsigned short>(0));
    case 4: return use(0U);
    case 8: return use(Vector<unsigned, 2>{});
    default: return use(Vector<unsigned, 4>{});
  }
}

TFGRAFT_INLINE void move_word(int bytes, const void* from, Int64 source, void* to, int target) {
  with_word(bytes, [&](auto word) {
    static_cast<decltype(word)*>(to)[target] = static_cast<const decltype(word)*>(from)[source];
  });
}

/// The words of one thread, from among `count`. One past the last repeats the last, and is not stored.
class ThreadsWords {
 public:
  /// `locate` takes a word's number, and sets its source and its target.
  template <class Locate>
  TFGRAFT_INLINE ThreadsWords(int block, int count, Locate locate)
      : left_(count - (block * kBlockThreads * kWordsOfThread) - thread_index()) {
    TFGRAFT_UNROLL
    for (int i = 0; i < kWordsOfThread; ++i)
      locate(smaller(count - left_ + (i * kBlockThreads), count - 1), sources_[i], targets_[i]);
  }

  /// Writes zeros if `from` is null, or a source is negative while `kMayLack`.
  template <bool kMayLack>
  TFGRAFT_INLINE void move(int bytes, const void* from, void* to) const {
    with_word(bytes, [&](auto zero) {
      using Word = decltype(zero);
      Word words[kWordsOfThread];
      TFGRAFT_UNROLL
      for (int i = 0; i < kWordsOfThread; ++i)
        words[i] = from && !(kMayLack && sources_[i] < 0) ? static_cast<const Word*>(from)[sources_[i]] : zero;
      TFGRAFT_UNROLL
      for (int i = 0; i < kWordsOfThread; ++i) {
        if (i * kBlockThreads < left_) static_cast<Word*>(to)[targets_[i]] = words[i];
      }
    });
  }

 private:
  int left_;
  Int64 sources_[kWordsOfThread];
  int targets_[kWordsOfThread];
};

struct CopyKernel : KernelOf<CopyArguments> {
  static constexpr bool kStartsEarly = true;

  static TFGRAFT_INLINE void run(const Arguments& copies) {
    int part = 0;
    int first_block = 0;
    while (block_index() >= copies.parts[part].end_block) first_block = copies.parts[part++].end_block;
    const CopyPart& copy = copies.parts[part];
    const ThreadsWords words(block_index() - first_block, copy.count, [&](int number, Int64& source, int& target) {
      const Coordinates word(copy.axes, number);
      source = word.offset(copy.from_strides);
      target = word.offset(copy.to_strides);
    });
    follow_previous_kernel();
    words.move<false>(copy.word_bytes, copy.from, copy.to);
  }
};

struct GatherKernel : KernelOf<GatherArguments> {
  static TFGRAFT_INLINE void run(const Arguments& gather) {
    bool are_all_inside = true;
    const ThreadsWords words(block_index(), gather.count, [&](int number, Int64& source, int& target) {
      const auto [slice, word] = divide(number, gather.slice_words);
      const auto [outer, position] = divide(slice, gather.index_count);
      const Int64 index = index_at(gather.indices, position);
      const bool is_inside = index >= 0 && index < gather.table_length;
      are_all_inside &= is_inside;
      source = is_inside ? (((outer * gather.table_length) + index) * gather.slice_words.value) + word : -1;
      target = number;
    });
    if (!are_all_inside) report(gather.fault);
    words.move<true>(gather.word_bytes, gather.table, gather.result);
  }
};

struct IotaKernel : KernelOf<IotaArguments> {
  static TFGRAFT_INLINE void run(const Arguments& iota) {
    if (grid_thread() >= iota.count) return;
    // Unsigned, since the distance from the start may be past the largest int64.
    const auto distance = static_cast<unsigned long long>(iota.delta) * grid_thread();
    store_index(iota.result, iota.is_int64, grid_thread(), iota.start + distance);
  }
};

struct ScatterKernel : KernelOf<ScatterArguments> {
  static TFGRAFT_INLINE void run(const Arguments& scatter) {
    if (grid_thread() >= scatter.count) return;
    const Int64 index = index_at(scatter.indices, grid_thread());
    if (index < 0 || index >= scatter.depth) return;
    const auto [outer, inner] = divide(grid_thread(), scatter.inner);
    const int target = (((outer * scatter.depth) + static_cast<int>(index)) * scatter.inner.value) + inner;
    move_word(scatter.word_bytes, scatter.value, 0, scatter.result, target);
  }
};

/// The first threads also check one length each, even if there is nothing to move.
struct ReverseStepsKernel : KernelOf<ReverseStepsArguments> {
  static TFGRAFT_INLINE void run(const Arguments& reverse) {
    const int word = grid_thread();
    const auto is_valid = [&](Int64 length) { return length >= 0 && length <= reverse.most_length; };
    if (word < reverse.length_count && !is_valid(index_at(reverse.lengths, word))) report(reverse.fault);
    if (word >= reverse.count) return;
    const int row = divide(divide(word, reverse.row_stride).quotient, reverse.rows).remainder;
    const int step = divide(divide(word, reverse.step_stride).quotient, reverse.steps).remainder;
    const Int64 length = index_at(reverse.lengths, row);
    if (!is_valid(length)) return;
    const Int64 source_step = step < length ? length - 1 - step : step;
    const Int64 source = word + ((source_step - step) * reverse.step_stride.value);
    move_word(reverse.word_bytes, reverse.x, source, reverse.result, word);
  }
};

}  // namespace tfgraft::native::cuda
