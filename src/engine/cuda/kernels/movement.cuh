// Kernels that move elements without reading them as numbers. A thread moves one word.
#pragma once

#include "vectors.cuh"

namespace tfgraft::native::cuda {

template <class Word>
TFGRAFT_INLINE void move(const void* from, Int64 source, void* to, int target) {
  static_cast<Word*>(to)[target] = from ? static_cast<const Word*>(from)[source] : Word{};
}

/// Writes zeros if `from` is null.
TFGRAFT_INLINE void move_word(int bytes, const void* from, Int64 source, void* to, int target) {
  switch (bytes) {
    case 1: return move<Byte>(from, source, to, target);
    case 2: return move<unsigned short>(from, source, to, target);
    case 4: return move<unsigned>(from, source, to, target);
    case 8: return move<Vector<unsigned, 2>>(from, source, to, target);
    default: return move<Vector<unsigned, 4>>(from, source, to, target);
  }
}

struct CopyKernel : KernelOf<CopyArguments> {
  static TFGRAFT_INLINE void run(const Arguments& copies) {
    int part = 0;
    int first_block = 0;
    while (block_index() >= copies.parts[part].end_block) first_block = copies.parts[part++].end_block;
    const CopyPart& copy = copies.parts[part];
    const int number = grid_thread() - (first_block * kThreads);
    if (number >= copy.count) return;
    const Coordinates word(copy.axes, number);
    move_word(copy.word_bytes, copy.from, word.offset(copy.from_strides), copy.to, word.offset(copy.to_strides));
  }
};

struct GatherKernel : KernelOf<GatherArguments> {
  static TFGRAFT_INLINE void run(const Arguments& gather) {
    if (grid_thread() >= gather.count) return;
    const auto [slice, word] = divide(grid_thread(), gather.slice_words);
    const auto [outer, position] = divide(slice, gather.index_count);
    const Int64 index = index_at(gather.indices, position);
    if (index < 0 || index >= gather.table_length) return report(gather.fault);
    const Int64 source = (((outer * gather.table_length) + index) * gather.slice_words.value) + word;
    move_word(gather.word_bytes, gather.table, source, gather.result, grid_thread());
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
