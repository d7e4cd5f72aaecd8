// The warp group of layer.cuh that fills the stages. A stage has a line for each row of the tile, and then one for each
// column of each part of the weights.
//
// Weights are stored as they are needed, so one instruction copies a part. Rows are gathered through the window, with
// zeros for the padding: thread t copies vector t % 8 of rows t / 8, t / 8 + 16 and so on.
#pragma once

#include "layer_ring.cuh"
#include "window.cuh"

namespace tfgraft::native::cuda {

template <class Operand, int kRows, int kColumns, int kParts>
class LayerLoader {
  static constexpr int kRowsAtOnce = kGroupThreads / kVectorsOfLine;
  static constexpr int kRowsOfThread = kRows / kRowsAtOnce;
  static constexpr int kRun = kVectorBytes / sizeof(Operand);
  using OwnRing = Ring<LayerTile{kRows, kColumns}.stage_bytes(kParts)>;

 public:
  static TFGRAFT_INLINE void run(const LayerArguments& layer) {
    const BlockWork work(layer);
    LayerLoader loader(layer);
    loader.locate(work.first_tile);
    const int early_steps = smaller(work.steps, layer.stages.value);
    loader.start_weights(work, early_steps);
    follow_previous_kernel();

    OwnRing ring(layer, 0);
    for (int tile = work.first_tile; tile < layer.tiles;) {
      TFGRAFT_KEEP_LOOP
      for (int step = 0; step < work.steps; ++step, ring.advance()) {
        if (!ring.is_in_first_lap()) ring.await_emptied();
        const bool has_weights = tile == work.first_tile && step < early_steps;
        if (!has_weights && thread_index() == 0) loader.copy_weights(work.first_step + step, ring);
        loader.copy_rows(work.first_step + step, ring);
      }
      tile += layer.clusters;
      if (tile < layer.tiles) loader.locate(tile);
    }
    // A thread must outlast its copies.
    commit_copies();
    await_copies<0>();
  }

 private:
  /// Where a row's window starts. The offset wraps, since that may be far into the padding.
  struct RowStart {
    unsigned offset;
    int top;
    int left;
  };

  explicit TFGRAFT_INLINE LayerLoader(const LayerArguments& layer) : layer_(layer) {}

  TFGRAFT_INLINE const WindowSide& down() const { return layer_.window.sides[1]; }
  TFGRAFT_INLINE const WindowSide& across() const { return layer_.window.sides[2]; }
  static TFGRAFT_INLINE int own_vector() { return thread_index() % kVectorsOfLine; }
  static TFGRAFT_INLINE int own_row(int i) { return (thread_index() / kVectorsOfLine) + (i * kRowsAtOnce); }

  TFGRAFT_INLINE unsigned offset_of(int top, int left) const {
    return (static_cast<unsigned>(top) * down().input_stride) + (static_cast<unsigned>(left) * across().input_stride);
  }

  TFGRAFT_INLINE RowStart start_of(int row) const {
    if (row >= layer_.rows) return {0, kFarOutside, 0};
    const Corner corner = output_pixel(layer_.window, row).corner;
    return {corner.image_offset + offset_of(corner.along[1], corner.along[2]), corner.along[1], corner.along[2]};
  }

  /// Eight lanes copy the same rows, so each finds one of those and tells the others.
  TFGRAFT_INLINE void locate(int tile) {
    const TilePlace place(layer_, tile, kRows, kColumns);
    weights_ =
        static_cast<const char*>(layer_.siblings[place.sibling].right) + (place.first_column * Int64{kLineBytes});
    part_bytes_ = smaller(kColumns, layer_.padded_columns - place.first_column) * kLineBytes;
    is_first_row_ = place.first_row == 0;
    RowStart found;
    TFGRAFT_UNROLL
    for (int i = 0; i < kRowsOfThread; ++i) {
      if (i % kVectorsOfLine == 0) found = start_of(place.first_row + own_row(i + own_vector()));
      rows_[i] = from_lane(found, lane_index() - own_vector() + (i % kVectorsOfLine));
    }
  }

  TFGRAFT_INLINE const char* weights_at(int step, int part) const {
    return weights_ + (((step * kParts) + part) * Int64{layer_.padded_columns} * kLineBytes);
  }

  TFGRAFT_INLINE void copy_weights(int step, const OwnRing& ring) const {
    arrive_and_expect(ring.filled(), kParts * part_bytes_);
    TFGRAFT_UNROLL
    for (int part = 0; part < kParts; ++part) {
      char* const lines = ring.stage() + ((kRows + (part * kColumns)) * kLineBytes);
      copy_in_bulk(lines, weights_at(step, part), part_bytes_, ring.filled());
    }
  }

  /// While the kernel before this one still runs, the first weights go to the ring and the others to the cache.
  TFGRAFT_INLINE void start_weights(const BlockWork& work, int early_steps) const {
    if (thread_index() < early_steps) copy_weights(work.first_step + thread_index(), OwnRing(layer_, thread_index()));
    if (!is_first_row_) return;
    TFGRAFT_KEEP_LOOP
    for (int i = (early_steps * kParts) + thread_index(); i < work.steps * kParts; i += kGroupThreads)
      prefetch_in_bulk(weights_at(work.first_step, i), part_bytes_);
  }

  TFGRAFT_INLINE void copy_rows(int step, const OwnRing& ring) const {
    const int k = ((step * kVectorsOfLine) + own_vector()) * kRun;
    const auto [tap, channel] = divide(k, layer_.channels);
    const auto [tap_down, tap_across] = divide(tap, across().taps);
    const bool is_in_depth = k < layer_.depth;
    const int below = is_in_depth ? tap_down * down().dilation : kFarOutside;
    const int beside = tap_across * across().dilation;
    const unsigned distance = offset_of(below, beside) + channel;
    char* const first = ring.stage() + (own_row(0) * kLineBytes) + (swizzled(own_row(0), own_vector()) * kVectorBytes);
    TFGRAFT_UNROLL
    for (int i = 0; i < kRowsOfThread; ++i) {
      const RowStart& row = rows_[i];
      const bool is_read = is_within(down(), row.top + below) && is_within(across(), row.left + beside);
      const Operand* const from = static_cast<const Operand*>(layer_.left) + (is_read ? row.offset + distance : 0);
      copy_async<kVectorBytes>(first + (i * kRowsAtOnce * kLineBytes), from, is_read);
    }
    arrive_after_copies(ring.filled());
  }

  const LayerArguments& layer_;
  // Of the present tile.
  RowStart rows_[kRowsOfThread];
  const char* weights_;
  int part_bytes_;
  bool is_first_row_;
};

}  // namespace tfgraft::native::cuda
