// Attention in one kernel, in float32.
#include "engine/cuda/launching/addressing.h"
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

}  // namespace

bool takes(const launch::Attend& attend) { return batches_of(attend).has_value(); }

void add_calls(const launch::Attend& attend, Builder& builder) {
  const auto& [query, key, value, mask, result, scale] = attend;
  const int rank = result.rank();
  const int64_t row_tiles = divide_up(result.sizes[rank - 2], kFragmentRows);
  const int64_t column_tiles = divide_up(result.sizes.back(), kAttentionColumns);
  const int64_t warps = result.axes(0, rank - 2).count() * row_tiles * column_tiles;
  const std::string multiplier = name_of(multiplier_for(FloatArithmetic(), builder.gpu()));
  const Kernel kernel{"attention.cuh", "AttentionKernel<" + multiplier + '>'};
  const Grid grid{divide_up(warps, kAttentionThreads / kWarpLanes), kAttentionThreads};
  builder.add(kernel, grid, [=, batches = *batches_of(attend)](const Addresses& at) {
    const auto matrices = [&](const View& view, Attended which) {
      return Matrices{at.of<float>(view), batches.strides[which], row_stride_of(view)};
    };
    return AttentionArguments{.query = matrices(query, kQuery),
                              .key = matrices(key, kKey),
                              .value = matrices(value, kValue),
                              .mask = mask ? matrices(*mask, kMask) : Matrices{},
                              .mask_column_stride = mask ? to_int(mask->strides.back()) : 0,
                              .result = at.of<float>(result),
                              .result_batch_strides = batches.strides[kResult],
                              .result_row_stride = row_stride_of(result),
                              .batch_axes = batches.axes,
                              .rows = to_int(result.sizes[rank - 2]),
                              .length = to_int(key.sizes[rank - 2]),
                              .depth = to_int(key.sizes.back()),
                              .width = to_int(result.sizes.back()),
                              .scale = scale,
                              .warps = to_int(warps),
                              .row_tiles = divisor_of(row_tiles),
                              .column_tiles = divisor_of(column_tiles)};
  });
}

}  // namespace tfgraft::native::cuda
