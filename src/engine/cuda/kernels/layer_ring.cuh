// What the warp groups of layer.cuh share: the block's list of tiles, and a ring of stages in shared memory.
#pragma once

#include "hopper.cuh"
#include "product_arguments.h"
#include "team.cuh"

namespace tfgraft::native::cuda {

/// The tiles of this block, and its part of their depth.
struct BlockWork {
  explicit TFGRAFT_INLINE BlockWork(const LayerArguments& layer)
      : first_tile(over(block_index(), layer.splits)),
        rank(block_index() & (layer.splits - 1)),
        first_step(over(layer.depth_tiles * rank, layer.splits)),
        steps(over(layer.depth_tiles * (rank + 1), layer.splits) - first_step) {}

  /// The others follow at distances of `clusters`.
  int first_tile;
  /// In the cluster.
  int rank;
  /// A step is one line deep.
  int first_step;
  int steps;
};

struct TilePlace {
  TFGRAFT_INLINE TilePlace(const LayerArguments& layer, int tile, int tile_rows, int tile_columns) {
    const auto [strip, column_tile] = divide(tile, layer.column_tiles);
    const auto [row_tile, own_sibling] = divide(strip, layer.sibling_count);
    first_row = row_tile * tile_rows;
    first_column = column_tile * tile_columns;
    sibling = own_sibling;
  }

  int first_row;
  int first_column;
  int sibling;
};

struct LayerBarriers {
  /// A phase of these is one lap of the ring.
  Barrier filled[kMostStages];
  Barrier emptied[kMostStages];
  /// A team arrives at its own when it has started the last step of a tile.
  Barrier turn_ended[kMostTeams];
  Barrier sums_received;
};
static_assert(sizeof(LayerBarriers) == kLayerBarrierBytes);

/// One thread's place in the ring. Shared memory holds the stages, then the barriers, and then the sums that a cluster
/// exchanges.
template <int kStageBytes>
class Ring {
 public:
  /// `step` counts the steps of all the block's tiles.
  TFGRAFT_INLINE Ring(const LayerArguments& layer, int step) : stages_(layer.stages.value) {
    const auto [lap, stage] = divide(step, layer.stages);
    lap_ = lap;
    stage_ = stage;
  }

  TFGRAFT_INLINE LayerBarriers& barriers() const {
    return *reinterpret_cast<LayerBarriers*>(shared_memory() + (stages_ * kStageBytes));
  }
  TFGRAFT_INLINE Floats* inbox() const {
    constexpr int kBarrierVectors = (kLayerBarrierBytes + kVectorBytes - 1) / kVectorBytes;
    return reinterpret_cast<Floats*>(&barriers()) + kBarrierVectors;
  }

  TFGRAFT_INLINE char* stage() const { return shared_memory() + (stage_ * kStageBytes); }
  TFGRAFT_INLINE Barrier& filled() const { return barriers().filled[stage_]; }
  TFGRAFT_INLINE Barrier& emptied() const { return barriers().emptied[stage_]; }
  TFGRAFT_INLINE bool is_in_first_lap() const { return lap_ == 0; }

  TFGRAFT_INLINE void await_filled() const { await_phase(filled(), lap_); }
  TFGRAFT_INLINE void await_emptied() const { await_phase(emptied(), lap_ - 1); }

  TFGRAFT_INLINE void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    ++lap_;
  }

 private:
  int stages_;
  int lap_;
  int stage_;
};

TFGRAFT_INLINE void arrive_for_warp(Barrier& barrier) {
  sync_warp();
  if (lane_index() == 0) arrive(barrier);
}

}  // namespace tfgraft::native::cuda
