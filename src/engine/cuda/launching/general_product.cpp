// Calls of kernels/product.cuh: products of two tensors, and the layers that no other kernel takes.
#include <algorithm>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/matrix_product.h"

namespace tfgraft::native::cuda {
namespace {

struct ProductSizes {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;

  int64_t blocks_for(const ProductTile& tile) const {
    return batches * divide_up(rows, tile.rows) * divide_up(columns, tile.columns);
  }
  /// The results that the blocks work out, with those that hang over the edges.
  int64_t area_for(const ProductTile& tile) const { return blocks_for(tile) * tile.rows * tile.columns; }
};

/// A larger tile loads less for each product. So this is the largest that fits the GPU, gives each multiprocessor a
/// block, and does at most a third more work than the smallest would.
size_t tile_for(const ProductSizes& sizes, const GpuTraits& gpu) {
  const size_t smallest = std::size(kProductTiles) - 1;
  for (size_t i = 0; i < smallest; ++i) {
    const ProductTile& tile = kProductTiles[i];
    if (tile.shared_bytes() <= gpu.shared_bytes && sizes.blocks_for(tile) >= gpu.multiprocessors &&
        3 * sizes.area_for(tile) <= 4 * sizes.area_for(kProductTiles[smallest]))
      return i;
  }
  return smallest;
}

/// A product with too few blocks to fill the GPU has several share its depth, if that saves more than the kernel that
/// then joins their sums costs. Returns the depth of each.
int64_t depth_of_split(int64_t depth, int64_t blocks, const GpuTraits& gpu) {
  constexpr int64_t kLeastTilesToSplit = 16;
  constexpr int64_t kLeastTilesOfSplit = 4;
  constexpr int64_t kBlocksOfMultiprocessor = 2;
  const int64_t tiles = std::max<int64_t>(divide_up(depth, kTileDepth), 1);
  if (tiles < kLeastTilesToSplit || blocks >= gpu.multiprocessors) return tiles * kTileDepth;
  const int64_t splits = std::min(kBlocksOfMultiprocessor * gpu.multiprocessors / blocks, tiles / kLeastTilesOfSplit);
  return divide_up(tiles, splits) * kTileDepth;
}

/// A product as the kernel sees it.
struct GeneralProduct {
  Multiplier multiplier;
  ProductSizes sizes;
  View left;
  /// [batches..., columns, depth]. Packed weights have a longer last axis, which ends in zeros. There is one, or else
  /// one for each batch, all with equal layouts.
  Views rights;
  /// For each of those. They have one activation but for its clamp.
  std::vector<LayerOutput> outputs;
  Window window;
  /// Of each tap.
  int64_t channels;
  /// Through the batches of the left operand, the right one and the result.
  Walk batches;
};

/// All but the addresses.
ProductArguments arguments_for(const GeneralProduct& product, const ProductTile& tile, const GpuTraits& gpu) {
  const ProductSizes& sizes = product.sizes;
  const View& right = product.rights.front();
  const int64_t split_depth = depth_of_split(sizes.depth, sizes.blocks_for(tile), gpu);
  return {.has_siblings = product.rights.size() > 1,
          .window = product.window,
          .batches = to_int(sizes.batches),
          .batch_axes = product.batches.axes,
          .left_strides = product.batches.strides[0],
          .right_strides = product.batches.strides[1],
          .result_strides = product.batches.strides[2],
          .rows = divisor_of(sizes.rows),
          .columns = to_int(sizes.columns),
          .depth = to_int(sizes.depth),
          .channels = divisor_of(product.channels),
          .right_depth_stride = to_int(right.strides.back()),
          .right_column_stride = to_int(right.strides[right.rank() - 2]),
          .left_has_vectors = has_whole_runs(product.left, kVectorFloats) && product.channels % kVectorFloats == 0,
          .right_has_vectors = has_whole_runs(right, kVectorFloats),
          .row_tiles = divisor_of(divide_up(sizes.rows, tile.rows)),
          .column_tiles = divisor_of(divide_up(sizes.columns, tile.columns)),
          .vectors_of_row = divisor_of(divide_up(sizes.columns, kVectorFloats)),
          .splits = divisor_of(divide_up(sizes.depth, split_depth)),
          .depth_of_split = to_int(split_depth)};
}

void add_general_product(const GeneralProduct& product, Builder& builder) {
  const ProductSizes& sizes = product.sizes;
  const LayerOutput& output = product.outputs.front();
  if (output.result.count() == 0) return;
  const size_t tile_number = tile_for(sizes, builder.gpu());
  const ProductTile& tile = kProductTiles[tile_number];
  const ProductArguments fixed = arguments_for(product, tile, builder.gpu());
  const int64_t splits = fixed.splits.value;
  std::optional<View> partial_sums;
  if (splits > 1) partial_sums = builder.allocate(Type::Float32, {splits, sizes.batches, sizes.rows, sizes.columns});

  const auto arguments = [=, left = product.left, rights = product.rights,
                          outputs = product.outputs](const Addresses& at) {
    ProductArguments all = fixed;
    all.left = at.of<float>(left);
    fill_siblings(all.siblings, rights, outputs, at);
    all.partial_sums = at.of<float>(partial_sums);
    return all;
  };
  // Partial sums have no activation, so that kernel is shared with other layers.
  const LayerOutput& finished = partial_sums ? LayerOutput{} : output;
  const std::string opening = opening_of("ProductKernel", {name_of(product.multiplier), std::to_string(tile_number)});
  builder.add(finished.kernel("product.cuh", opening),
              {splits * sizes.blocks_for(tile), tile.threads(), tile.shared_bytes()}, arguments);
  if (!partial_sums) return;
  builder.add(output.kernel("product.cuh", "JoinSplitsKernel<"),
              grid_of_threads(sizes.batches * sizes.rows * fixed.vectors_of_row.value), arguments);
}

std::optional<Walk> batches_of(const launch::BatchProduct& product) {
  const int rank = product.result.rank() - 2;
  return walk_of({product.left.axes(0, rank), product.right.axes(0, rank), product.result.axes(0, rank)});
}

}  // namespace

View weights_in_lines(const WindowProduct& product, Builder& builder) {
  const Multiplier multiplier = multiplier_for(product.arithmetic, builder.gpu());
  const int64_t run = kVectorBytes / width_of(operand_type_of(multiplier));
  const int64_t pitch = divide_up(product.depth(), run) * run;
  return builder.packed(product.weights, {product.weights, product.weights.rank() - 2, pitch, multiplier},
                        {product.groups(), product.columns(), pitch});
}

/// The batches are the siblings, or else the groups.
void add_general_products(Siblings products, const Views& weights, Builder& builder) {
  const WindowProduct& first = products.front();
  const bool has_siblings = products.size() > 1;
  const int64_t batches = has_siblings ? std::ssize(products) : first.groups();
  const auto by_group = [&](int64_t stride) { return Layout{{batches}, {has_siblings ? 0 : stride}}; };
  add_general_product({.multiplier = multiplier_for(first.arithmetic, builder.gpu()),
                       .sizes = {batches, first.rows(), first.columns(), first.depth()},
                       .left = first.x,
                       .rights = weights,
                       .outputs = outputs_of(products),
                       .window = window_of(first.axes, first.x, first.output.result),
                       .channels = first.channels(),
                       .batches = *walk_of({by_group(first.channels()), by_group(weights.front().strides[0]),
                                            by_group(first.columns())})},
                      builder);
}

bool takes(const launch::BatchProduct& product) {
  const auto is_float = [](const View& view) { return view.type == Type::Float32; };
  return is_float(product.left) && is_float(product.right) && is_float(product.result) && batches_of(product);
}

void add_calls(const launch::BatchProduct& product, Builder& builder) {
  const auto& [left, right, result] = product;
  const int rank = result.rank();
  const int64_t depth = left.sizes.back();
  View by_column = right;
  std::swap(by_column.sizes[rank - 2], by_column.sizes[rank - 1]);
  std::swap(by_column.strides[rank - 2], by_column.strides[rank - 1]);
  add_general_product({.multiplier = multiplier_for(FloatArithmetic(), builder.gpu()),
                       .sizes = {result.axes(0, rank - 2).count(), result.sizes[rank - 2], result.sizes.back(), depth},
                       .left = left,
                       .rights = {by_column},
                       .outputs = {{result}},
                       .window = window_of({}, left.axes(rank - 2, rank), result.axes(rank - 2, rank)),
                       .channels = depth,
                       .batches = *batches_of(product)},
                      builder);
}

}  // namespace tfgraft::native::cuda
