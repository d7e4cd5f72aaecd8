// How kernels/layer.cuh cuts a layer into blocks.
#pragma once

#include <vector>

#include "engine/cuda/kernels/product_arguments.h"
#include "engine/cuda/launching/multiplier.h"
#include "engine/cuda/traits.h"

namespace tfgraft::native::cuda {

struct LayerSizes {
  Multiplier multiplier;
  int64_t rows;
  /// Of each sibling.
  int64_t columns;
  int64_t siblings;
  int64_t depth_tiles;
  /// Whether the activation is more than a clamp.
  bool has_formula;
};

struct LayerCut {
  LayerTile tile;
  int64_t tiles;
  int splits;
  int64_t clusters;
  int stages;
  int shared_bytes;
};

/// Those that the layer may take at any number of rows.
std::vector<LayerTile> tiles_for(const LayerSizes& sizes);

/// The one that should be quickest.
LayerCut best_cut(const LayerSizes& sizes, const GpuTraits& gpu);

}  // namespace tfgraft::native::cuda
