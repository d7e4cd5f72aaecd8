#include "engine/cuda/launching/layer_tiles.h"

#include <algorithm>
#include <optional>
#include <span>

#include "engine/plan/layout.h"

namespace tfgraft::native::cuda {
namespace {

// Each is a kernel to compile, so they are few. With twice as many, the best tile of a layer was 1% quicker on average.
constexpr LayerTile kTilesIn16Bits[] = {{64, 32, 1, 1},  {64, 64, 1, 1},   {64, 128, 1, 1}, {128, 64, 1, 2},
                                        {128, 96, 1, 2}, {128, 128, 1, 2}, {256, 128, 2, 1}};
/// A group leaves the tensor cores idle while it rounds or splits its rows, so in a large tile two work at once.
constexpr LayerTile kTilesOfFloats[] = {{64, 32, 1, 1},  {64, 64, 1, 1},  {64, 128, 1, 1}, {64, 128, 1, 2},
                                        {128, 64, 2, 1}, {128, 96, 2, 1}, {128, 128, 2, 1}};
constexpr int kMostSplits = 8;

int64_t blocks_of_multiprocessor(const LayerTile& tile) { return tile.threads() == 2 * kGroupThreads ? 2 : 1; }

/// Nothing if the ring would be too short.
std::optional<LayerCut> cut_of(const LayerSizes& sizes, const LayerTile& tile, int splits, const GpuTraits& gpu) {
  // The driver keeps so much of a multiprocessor's shared memory for each block.
  constexpr int64_t kReservedBytes = 1 << 10;
  const int64_t tiles = sizes.siblings * divide_up(sizes.rows, tile.rows) * divide_up(sizes.columns, tile.columns);
  const int64_t at_once = blocks_of_multiprocessor(tile);
  if (splits > 1 && (!tile.can_split() || splits > sizes.depth_tiles || tiles * splits > at_once * gpu.multiprocessors))
    return std::nullopt;
  const int64_t clusters = std::min(tiles, at_once * gpu.multiprocessors);
  const int64_t steps = divide_up(tiles, clusters) * divide_up(sizes.depth_tiles, splits);
  const int64_t stage_bytes = tile.stage_bytes(parts_of(sizes.multiplier));
  const int64_t other_bytes = kLayerBarrierBytes + kVectorBytes + (splits > 1 ? tile.sum_bytes() : 0);
  const int64_t room = ((gpu.shared_bytes + kReservedBytes) / at_once) - kReservedBytes - other_bytes;
  const int64_t stages = std::min({steps, room / stage_bytes, int64_t{kMostStages}});
  if (stages < std::min<int64_t>(steps, 2)) return std::nullopt;
  return LayerCut{
      tile, tiles, splits, clusters, static_cast<int>(stages), static_cast<int>((stages * stage_bytes) + other_bytes)};
}

/// A part of a layer's time: how much of it there is, and the nanoseconds that each unit takes.
struct Cost {
  double amount;
  double in_16_bits;
  double in_float32;
};

/// Areas count 64 x 32 results, and sizes KiB. The prices were fitted on an H200, to the time of every cut of each
/// layer of the benchmark's networks, at four batch sizes.
std::vector<Cost> costs_of(const LayerSizes& sizes, const LayerCut& cut, const GpuTraits& gpu) {
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const LayerTile& tile = cut.tile;
  // Large clusters leave a tenth of the multiprocessors without a block.
  const int64_t multiprocessors = gpu.multiprocessors - (cut.splits > 2 ? gpu.multiprocessors / 11 : 0);
  const int64_t turns = divide_up(cut.tiles * cut.splits, multiprocessors);
  const int64_t waves = divide_up(turns, blocks_of_multiprocessor(tile));
  const double steps = real(divide_up(sizes.depth_tiles, cut.splits));
  const double area = real(tile.rows * tile.columns) / (kGroupRows * kColumnGroup);
  const double stage = real(tile.stage_bytes(parts_of(sizes.multiplier))) / 1024;
  const double finish = area / cut.splits * (sizes.has_formula ? 4 : 1);
  const double is_split = cut.splits > 1 ? 1 : 0;
  return {
      // What the tiles of one multiprocessor share: its tensor cores, its loads, and its instructions.
      {real(turns) * steps * area, 54, 130},
      {real(turns) * steps * stage, 0, 2},
      {real(turns) * finish, 250, 0},
      {real(turns), 510, 700},
      // What one block does in a row: steps, waits for a free stage, and finishing.
      {real(waves) * steps, 160, 220},
      {real(waves) * steps * area / tile.groups, 0, 4.1},
      {real(waves) * std::max(steps - cut.stages, 0.0) / cut.stages, 0, 250},
      {real(divide_up(waves, tile.teams)) * finish / tile.groups, 280, 170},
      {area / tile.groups, 12, 140},
      // What all share: the L2 cache.
      {real(cut.tiles * sizes.depth_tiles) * stage / real(gpu.multiprocessors), 8.5, 8.4},
      // A cluster's exchange.
      {is_split, 370, 230},
      {is_split * real(turns) * area, 440, 480},
      {is_split * cut.splits, 14, 16},
      // A large block keeps the next kernel from starting early.
      {real(cut.shared_bytes) / 1024, 0.36, 9.8},
      {real(tile.groups * tile.teams) - 1, 580, 1300},
  };
}

double nanoseconds_of(const LayerSizes& sizes, const LayerCut& cut, const GpuTraits& gpu) {
  double total = 0;
  for (const Cost& cost : costs_of(sizes, cut, gpu))
    total += cost.amount * (parts_of(sizes.multiplier) == 1 ? cost.in_16_bits : cost.in_float32);
  return total;
}

}  // namespace

std::vector<LayerTile> tiles_for(const LayerSizes& sizes) {
  const auto all =
      operand_type_of(sizes.multiplier) == Type::Float32 ? std::span<const LayerTile>(kTilesOfFloats) : kTilesIn16Bits;
  std::vector<LayerTile> tiles;
  std::ranges::copy_if(all, std::back_inserter(tiles),
                       [&](const LayerTile& tile) { return tile.columns - kColumnGroup < sizes.columns; });
  return tiles;
}

LayerCut best_cut(const LayerSizes& sizes, const GpuTraits& gpu) {
  std::vector<LayerCut> cuts;
  for (const LayerTile& tile : tiles_for(sizes)) {
    for (int splits = 1; splits <= kMostSplits; splits *= 2) {
      if (const std::optional<LayerCut> cut = cut_of(sizes, tile, splits, gpu)) cuts.push_back(*cut);
    }
  }
  return std::ranges::min(cuts, {}, [&](const LayerCut& cut) { return nanoseconds_of(sizes, cut, gpu); });
}

}  // namespace tfgraft::native::cuda
