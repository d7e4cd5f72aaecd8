// Attention in one kernel.
#include <algorithm>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/formula_source.h"
#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/matrix_product.h"

namespace tfgraft::native::cuda {
namespace {

enum Attended : uint8_t { kQuery, kKey, kValue, kMask, kResult };

/// In the order of `Attended`. The result stands in for a missing mask.
std::optional<Walk> batches_of(const launch::Attend& attend) {
  std::vector<Layout> batches;
  for (const View& view : {attend.query, attend.key, attend.value, attend.mask.value_or(attend.result), attend.result})
    batches.push_back(view.axes(0, view.rank() - 2));
  return walk_of(batches);
}

int row_stride_of(const View& matrices) { return to_int(matrices.strides[matrices.rank() - 2]); }

bool has_vectors(const launch::Attend& attend, int64_t run) {
  return has_whole_runs(attend.query, run) && has_whole_runs(attend.key, run) && has_whole_runs(attend.value, run) &&
         has_whole_runs(attend.result, run);
}

AttentionTile tile_for(const launch::Attend& attend) {
  const auto in_fragments = [](int64_t size) { return to_int(divide_up(size, kFragmentDepth) * kFragmentDepth); };
  const int64_t depth = attend.key.sizes.back();
  return {depth <= kLargestHead ? in_fragments(depth) : 0,
          std::min(in_fragments(attend.value.sizes.back()), kLargestHead), to_int(attend.key.width())};
}

Multiplier multiplier_of(const launch::Attend& attend, const GpuTraits& gpu) {
  if (attend.key.type == Type::Float32) return multiplier_for(FloatArithmetic(), gpu);
  return attend.key.type == Type::Float16 ? Multiplier::Float16 : Multiplier::BFloat16;
}

}  // namespace

bool takes(const launch::Attend& attend) { return batches_of(attend).has_value(); }

bool takes_narrow_operands(const launch::Attend& attend) {
  return has_vectors(attend, kVectorBytes / width_of(Type::Float16));
}

void add_calls(const launch::Attend& attend, Builder& builder) {
  const auto& [query, key, value, mask, result, scale] = attend;
  const GpuTraits& gpu = builder.gpu();
  const int rank = result.rank();
  const int64_t length = key.sizes[rank - 2];
  const AttentionTile tile = tile_for(attend);
  const int64_t fragments = divide_up(result.sizes[rank - 2], kFragmentRows);
  const int64_t column_tiles = divide_up(result.sizes.back(), tile.width);
  const int64_t strips = result.axes(0, rank - 2).count() * column_tiles;
  // Then there are more blocks, which matters only if the GPU has room for them, or a block would have idle warps.
  const bool divides_keys = fragments == 1 || strips * fragments <= gpu.multiprocessors;
  const int64_t row_tiles = divides_keys ? fragments : divide_up(fragments, kAttentionWarps);
  // Several blocks on a multiprocessor hide each other's waits for their keys.
  const int64_t room = gpu.shared_bytes / (strips * row_tiles <= gpu.multiprocessors ? 1 : 4);
  const int64_t most_steps = std::max<int64_t>(room / tile.bytes_of_key() / kAttentionKeys, 1);
  const int64_t steps = divide_up(length, kAttentionKeys);
  const int staged_keys = to_int(divide_up(steps, divide_up(steps, most_steps))) * kAttentionKeys;

  const Walk batches = *batches_of(attend);
  const Kernel kernel{"attention.cuh",
                      class_of("AttentionKernel", {name_of(multiplier_of(attend, gpu)), stored_type(result.type),
                                                   std::to_string(tile.depth), std::to_string(tile.width),
                                                   name_of(has_vectors(attend, kVectorBytes / key.width())),
                                                   std::to_string(compiled_axes(batches.axes))})};
  const Grid grid{strips * row_tiles, kAttentionWarps * kWarpLanes,
                  std::max(staged_keys * tile.bytes_of_key(), divides_keys ? tile.joining_bytes() : 0)};
  builder.add(kernel, grid, [=](const Addresses& at) {
    const auto matrices = [&](const View& view, Attended which) {
      return Matrices{at.of(view), batches.strides[which], row_stride_of(view)};
    };
    return AttentionArguments{.query = matrices(query, kQuery),
                              .key = matrices(key, kKey),
                              .value = matrices(value, kValue),
                              .mask = mask ? matrices(*mask, kMask) : Matrices{},
                              .mask_column_stride = mask ? to_int(mask->strides.back()) : 0,
                              .result = at.of(result),
                              .fault = at.fault,
                              .result_batch_strides = batches.strides[kResult],
                              .result_row_stride = row_stride_of(result),
                              .batch_axes = batches.axes,
                              .rows = to_int(result.sizes[rank - 2]),
                              .length = to_int(length),
                              .depth = to_int(key.sizes.back()),
                              .width = to_int(result.sizes.back()),
                              .scale = scale,
                              .divides_keys = divides_keys,
                              .staged_keys = staged_keys,
                              .row_tiles = divisor_of(row_tiles),
                              .column_tiles = divisor_of(column_tiles)};
  });
}

}  // namespace tfgraft::native::cuda
