// Dense layers and products of two tensors, and the choice of a tile for any product.
#include <algorithm>
#include <span>
#include <variant>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/matrix_product.h"

namespace tfgraft::native::cuda {
namespace {

Encoding weight_encoding_of(Multiplier multiplier) {
  if (multiplier == Multiplier::Float16) return Encoding::Float16;
  return multiplier == Multiplier::BFloat16 ? Encoding::BFloat16 : Encoding::Float32;
}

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

/// Whether all of these numbers of floats are whole vectors.
bool are_whole_vectors(const Sizes& counts) {
  return std::ranges::all_of(counts, [](int64_t count) { return count % kVectorFloats == 0; });
}

/// Whether each run along the last axis starts at a whole vector.
bool has_aligned_runs(const Layout& layout) {
  Sizes steps{layout.start};
  for (int axis = 0; axis + 1 < layout.rank(); ++axis)
    steps.push_back(layout.sizes[axis] > 1 ? layout.strides[axis] : 0);
  return (layout.strides.back() == 1 || layout.sizes.back() == 1) && are_whole_vectors(steps);
}

/// A right operand, and where its products go.
struct ProductSide {
  /// [batches..., columns, depth]. Packed weights have a longer last axis, which ends in zeros.
  View right;
  LayerOutput output;
};

/// A product as the kernel sees it.
struct GeneralProduct {
  Multiplier multiplier;
  ProductSizes sizes;
  View left;
  /// One, or else one for each batch, all with equal layouts and one activation but for its clamp.
  std::vector<ProductSide> sides;
  Window window;
  /// Of each tap.
  int64_t channels;
  /// Through the batches of the left operand, the right one and the result.
  Walk batches;
};

/// All but the addresses.
ProductArguments arguments_for(const GeneralProduct& product, const ProductTile& tile, const GpuTraits& gpu) {
  const ProductSizes& sizes = product.sizes;
  const View& right = product.sides.front().right;
  const int64_t split_depth = depth_of_split(sizes.depth, sizes.blocks_for(tile), gpu);
  return {.has_siblings = product.sides.size() > 1,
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
          .left_has_vectors = has_aligned_runs(product.left) && are_whole_vectors({product.channels}),
          .right_has_vectors = has_aligned_runs(right) && are_whole_vectors({right.sizes.back()}),
          .row_tiles = divisor_of(divide_up(sizes.rows, tile.rows)),
          .column_tiles = divisor_of(divide_up(sizes.columns, tile.columns)),
          .vectors_of_row = divisor_of(divide_up(sizes.columns, kVectorFloats)),
          .splits = divisor_of(divide_up(sizes.depth, split_depth)),
          .depth_of_split = to_int(split_depth)};
}

void add_general_product(const GeneralProduct& product, Builder& builder) {
  const ProductSizes& sizes = product.sizes;
  const LayerOutput& output = product.sides.front().output;
  if (output.result.count() == 0) return;
  const size_t tile_number = tile_for(sizes, builder.gpu());
  const ProductTile& tile = kProductTiles[tile_number];
  const ProductArguments fixed = arguments_for(product, tile, builder.gpu());
  const int64_t splits = fixed.splits.value;
  std::optional<View> partial_sums;
  if (splits > 1) partial_sums = builder.allocate(Type::Float32, {splits, sizes.batches, sizes.rows, sizes.columns});

  const auto arguments = [=, left = product.left, sides = product.sides](const Addresses& at) {
    ProductArguments all = fixed;
    all.left = at.of<float>(left);
    for (size_t i = 0; i < sides.size(); ++i) all.siblings[i] = {at.of(sides[i].right), sides[i].output.end(at)};
    all.partial_sums = at.of<float>(partial_sums);
    return all;
  };
  // Partial sums have no activation, so that kernel is shared with other layers.
  const LayerOutput& finished = partial_sums ? LayerOutput{} : output;
  const std::string opening =
      std::string("ProductKernel<") + name_of(product.multiplier) + ", " + std::to_string(tile_number) + ", ";
  builder.add(finished.kernel("product.cuh", opening),
              {splits * sizes.blocks_for(tile), tile.threads(), tile.shared_bytes()}, arguments);
  if (!partial_sums) return;
  builder.add(output.kernel("product.cuh", "JoinSplitsKernel<"),
              grid_of_threads(sizes.batches * sizes.rows * fixed.vectors_of_row.value), arguments);
}

GeneralProduct with_packed_weights(const WindowProduct& product, Builder& builder) {
  const auto& [x, weights, axes, arithmetic, output] = product;
  const int64_t groups = weights.sizes[0];
  const int64_t columns = weights.sizes[1];
  const int64_t channels = weights.sizes.back();
  const int64_t depth = count_of(part_of(weights.sizes, 2, weights.rank()));
  const Multiplier multiplier = multiplier_for(arithmetic, builder.gpu());
  const Encoding encoding = weight_encoding_of(multiplier);
  const int64_t vector = kVectorBytes / width_of(encoding);
  const int64_t pitch = divide_up(depth, vector) * vector;
  const auto by_group = [&](int64_t stride) { return Layout{{groups}, {stride}}; };
  return {.multiplier = multiplier,
          .sizes = {groups, output.result.axes(0, output.result.rank() - 1).count(), columns, depth},
          .left = x,
          .sides = {{builder.packed(weights, {weights, weights.rank() - 2, pitch, encoding}), output}},
          .window = window_of(axes, x, output.result),
          .channels = channels,
          .batches = *walk_of({by_group(channels), by_group(columns * pitch), by_group(columns)})};
}

WindowProduct as_window_product(const launch::Product& product) {
  const View weights = product.kernel.with(product.kernel.transposed({1, 0}).with_new_axis(0));
  return {product.x, weights, {}, product.arithmetic, output_of(product)};
}

/// A residual could be the other's result.
bool are_siblings(const Launch& first, const Launch& second) {
  const auto* a = std::get_if<launch::Product>(&first.kind);
  const auto* b = std::get_if<launch::Product>(&second.kind);
  const auto is_plain = [](const launch::Product* each) {
    return each && !each->residual && each->activation.is_only_clamp();
  };
  return is_plain(a) && is_plain(b) && a->x.buffer == b->x.buffer && a->x.start == b->x.start &&
         a->x.sizes == b->x.sizes && a->kernel.sizes == b->kernel.sizes &&
         a->arithmetic.index() == b->arithmetic.index() && a->result.count() <= kMostElements / kMostSiblings;
}

std::optional<Walk> batches_of(const launch::BatchProduct& product) {
  const int rank = product.result.rank() - 2;
  return walk_of({product.left.axes(0, rank), product.right.axes(0, rank), product.result.axes(0, rank)});
}

}  // namespace

const char* name_of(Multiplier multiplier) {
  constexpr const char* kNames[] = {"PlainFloat32", "SplitFloat32", "Tf32", "Float16", "BFloat16"};
  return kNames[static_cast<size_t>(multiplier)];
}

Multiplier multiplier_for(const Arithmetic& arithmetic, const GpuTraits& gpu) {
  if (gpu.capability < kAmpere) return Multiplier::PlainFloat32;
  if (std::holds_alternative<Tf32Arithmetic>(arithmetic)) return Multiplier::Tf32;
  if (std::holds_alternative<Float16Arithmetic>(arithmetic)) return Multiplier::Float16;
  return std::holds_alternative<BFloat16Arithmetic>(arithmetic) ? Multiplier::BFloat16 : Multiplier::SplitFloat32;
}

void add_product(const WindowProduct& product, Builder& builder) {
  add_general_product(with_packed_weights(product, builder), builder);
}

bool fits_packed(int64_t columns, int64_t depth) { return columns * (depth + kVectorBytes) <= kMostElements; }

bool takes(const launch::Product& product) {
  return takes_layer(product) && fits_packed(product.kernel.sizes[1], product.kernel.sizes[0]);
}

void add_calls(const launch::Product& product, Builder& builder) { add_product(as_window_product(product), builder); }

size_t count_sibling_layers(std::span<const Launch> launches) {
  size_t count = 1;
  while (count < std::min<size_t>(launches.size(), kMostSiblings) && are_siblings(launches.front(), launches[count]))
    ++count;
  return count;
}

void add_sibling_layers(std::span<const Launch> siblings, Builder& builder) {
  const auto product_of = [&](const Launch& launch) {
    return with_packed_weights(as_window_product(std::get<launch::Product>(launch.kind)), builder);
  };
  GeneralProduct all = product_of(siblings.front());
  for (const Launch& launch : siblings.subspan(1)) all.sides.push_back(product_of(launch).sides.front());
  all.sizes.batches = std::ssize(siblings);
  const Layout in_place{{all.sizes.batches}, {0}};
  all.batches = *walk_of({in_place, in_place, in_place});
  add_general_product(all, builder);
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
                       .sides = {{by_column, {result}}},
                       .window = window_of({}, left.axes(rank - 2, rank), result.axes(rank - 2, rank)),
                       .channels = depth,
                       .batches = *batches_of(product)},
                      builder);
}

}  // namespace tfgraft::native::cuda
