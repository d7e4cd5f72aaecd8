// Calls of kernels/layer.cuh, and of the kernel that prepares its operand.
#include <algorithm>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/formula_source.h"
#include "engine/cuda/launching/layer_tiles.h"
#include "engine/cuda/launching/matrix_product.h"

namespace tfgraft::native::cuda {
namespace {

constexpr WindowAxis unchanged_axis(int64_t size) {
  return {.input = size, .window = 1, .stride = 1, .dilation = 1, .before = 0, .output = size};
}

/// The operand as the kernel reads it, which kernels/unfold.cuh makes unless x is already so.
struct Operand {
  Operand(const WindowProduct& product, const GpuTraits& gpu)
      : multiplier(multiplier_for(product.arithmetic, gpu)), sizes(product.x.sizes), axes(product.axes) {
    // With more, filling each pixel's channels up to whole vectors wastes less than repeating them for each tap.
    constexpr int64_t kMostChannelsToUnfold = 15;
    const int64_t channels = product.channels();
    has_taps_unfolded =
        !axes.empty() && axes.back().window > 1 && channels % run() != 0 && channels <= kMostChannelsToUnfold;
    if (has_taps_unfolded) {
      unfolded = std::exchange(axes.back(), unchanged_axis(axes.back().output));
      sizes[axes.size()] = unfolded.output;
    }
    sizes.back() = divide_up(unfolded.window * channels, run()) * run();
    depth = product.depth() / (unfolded.window * channels) * sizes.back();
  }

  Type type() const { return operand_type_of(multiplier); }
  int64_t run() const { return kVectorBytes / width_of(type()); }
  int64_t depth_tiles() const { return divide_up(depth, kVectorsOfLine * run()); }

  Multiplier multiplier;
  Sizes sizes;
  WindowAxes axes;
  bool has_taps_unfolded;
  WindowAxis unfolded = unchanged_axis(1);
  int64_t depth;
};

int64_t padded_columns(const WindowProduct& product) {
  return divide_up(product.columns(), kColumnGroup) * kColumnGroup;
}

bool is_ready(const View& x, const Operand& operand) {
  return !operand.has_taps_unfolded && x.type == operand.type() && has_whole_runs(x, operand.run());
}

Kernel unfold_kernel(const View& x, const Operand& operand) {
  return {"unfold.cuh", class_of("UnfoldKernel", {stored_type(x.type), stored_type(operand.type())})};
}

View prepared(const View& x, const Operand& operand, Builder& builder) {
  if (is_ready(x, operand)) return x;
  const View result = builder.allocate(operand.type(), operand.sizes);
  const UnfoldArguments sizes{.count = to_int(result.count() / operand.run()),
                              .side = side_of(operand.unfolded),
                              .channels = divisor_of(x.sizes.back()),
                              .vectors_of_pixel = divisor_of(operand.sizes.back() / operand.run())};
  builder.add(unfold_kernel(x, operand), grid_of_threads(sizes.count), [=](const Addresses& at) {
    UnfoldArguments all = sizes;
    all.x = at.of(x);
    all.result = at.of(result);
    all.fault = at.fault;
    return all;
  });
  return result;
}

Kernel layer_kernel(Siblings products, const Operand& operand, const LayerTile& tile) {
  const LayerOutput& output = products.front().output;
  const bool are_runs_whole = std::ranges::all_of(
      products, [&](const WindowProduct& product) { return product.output.has_whole_runs(operand.run()); });
  const std::string tile_class = class_of("TileOf", {std::to_string(tile.rows), std::to_string(tile.columns),
                                                     std::to_string(tile.groups), std::to_string(tile.teams)});
  return output.kernel(
      "layer.cuh",
      opening_of("LayerKernel", {tile_class, name_of(operand.multiplier), stored_type(output.residual_type()),
                                 stored_type(output.result.type), name_of(are_runs_whole)}));
}

}  // namespace

bool suits_layer_kernel(const WindowProduct& product, const GpuTraits& gpu) {
  if (gpu.capability != kHopper || product.groups() != 1 || product.axes.size() > 2 || !product.output.is_dense() ||
      product.x.count() == 0 || product.depth() == 0)
    return false;
  const Operand operand(product, gpu);
  return count_of(operand.sizes) <= kMostElements &&
         fits_packed(padded_columns(product), parts_of(operand.multiplier) * (operand.depth + kLineBytes));
}

View weights_in_tiles(const WindowProduct& product, Builder& builder) {
  const Operand operand(product, builder.gpu());
  const Packing packing{.walk = product.weights,
                        .line_axes = operand.has_taps_unfolded ? 2 : 1,
                        .pitch = operand.sizes.back(),
                        .multiplier = operand.multiplier,
                        .tiled_columns = product.columns()};
  return builder.packed(
      product.weights, packing,
      {operand.depth_tiles(), parts_of(operand.multiplier), padded_columns(product), kVectorsOfLine * operand.run()});
}

void add_layers(Siblings products, const Views& weights, Builder& builder) {
  const WindowProduct& first = products.front();
  const Operand operand(first, builder.gpu());
  const LayerSizes sizes{operand.multiplier,   first.rows(),          first.columns(),
                         std::ssize(products), operand.depth_tiles(), !first.output.activation.is_only_clamp()};
  for (const LayerTile& tile : tiles_for(sizes)) builder.load_ahead(layer_kernel(products, operand, tile));
  if (!is_ready(first.x, operand)) builder.load_ahead(unfold_kernel(first.x, operand));
  if (has_few_rows(first)) return;

  const View left = prepared(first.x, operand, builder);
  const LayerCut cut = best_cut(sizes, builder.gpu());
  const LayerArguments fixed{.window = window_of(operand.axes, left, first.output.result),
                             .rows = to_int(sizes.rows),
                             .columns = to_int(sizes.columns),
                             .padded_columns = to_int(padded_columns(first)),
                             .depth = to_int(operand.depth),
                             .depth_tiles = to_int(sizes.depth_tiles),
                             .channels = divisor_of(operand.sizes.back()),
                             .tiles = to_int(cut.tiles),
                             .column_tiles = divisor_of(divide_up(sizes.columns, cut.tile.columns)),
                             .sibling_count = divisor_of(sizes.siblings),
                             .splits = cut.splits,
                             .clusters = to_int(cut.clusters),
                             .stages = divisor_of(cut.stages)};
  const Grid grid{cut.clusters * cut.splits, cut.tile.threads(), cut.shared_bytes, cut.splits};
  builder.add(layer_kernel(products, operand, cut.tile), grid,
              [=, outputs = outputs_of(products)](const Addresses& at) {
                LayerArguments all = fixed;
                all.left = at.of(left);
                fill_siblings(all.siblings, weights, outputs, at);
                return all;
              });
}

}  // namespace tfgraft::native::cuda
