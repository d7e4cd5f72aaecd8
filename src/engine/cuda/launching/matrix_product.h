// Products with constant weights, and the three kernels that make them.
#pragma once

#include <cstdint>
#include <span>

#include "engine/cuda/kernels/product_arguments.h"
#include "engine/cuda/launching/layer_output.h"

namespace tfgraft::native::cuda {

/// A GPU before Ampere multiplies float32, whatever the arithmetic allows.
Multiplier multiplier_for(const Arithmetic& arithmetic, const GpuTraits& gpu);

/// Whether weights of these sizes can still be counted in 32 bits once they are packed.
bool fits_packed(int64_t columns, int64_t depth);

/// Multiplies each pixel's window by constant weights.
struct WindowProduct {
  int64_t groups() const { return weights.sizes[0]; }
  int64_t columns() const { return weights.sizes[1]; }
  int64_t channels() const { return weights.sizes.back(); }
  int64_t depth() const { return weights.axes(2, weights.rank()).count(); }
  int64_t rows() const { return output.result.axes(0, output.result.rank() - 1).count(); }

  /// [images, a size for each axis..., groups * channels]
  View x;
  /// [groups, columns, taps along each axis..., channels], as a strided view of a constant.
  View weights;
  WindowAxes axes;
  Arithmetic arithmetic;
  /// Its result is [images, a size for each axis..., groups * columns], and may be strided.
  LayerOutput output;
};

WindowProduct as_window_product(const launch::Product& product);
/// Nothing for a depthwise convolution.
std::optional<WindowProduct> as_window_product(const launch::Convolve& convolution);

/// One product, or dense layers that `count_sibling_layers` has accepted.
using Siblings = std::span<const WindowProduct>;

/// Picks the kernel.
void add_products(Siblings products, Builder& builder);
inline void add_product(const WindowProduct& product, Builder& builder) { add_products({&product, 1}, builder); }

/// For `weights` of each sibling.
void fill_siblings(Sibling* filled, const Views& weights, const std::vector<LayerOutput>& outputs, const Addresses& at);
std::vector<LayerOutput> outputs_of(Siblings products);

// general_product.cpp

/// [groups, columns, the depth and then zeros up to a whole vector].
View weights_in_lines(const WindowProduct& product, Builder& builder);
void add_general_products(Siblings products, const Views& weights, Builder& builder);

// layers.cpp

/// Whether kernels/layer.cuh can make the product. Its tensors may then be stored in 16 bits.
bool suits_layer_kernel(const WindowProduct& product, const GpuTraits& gpu);
/// [tiles of the depth, parts, padded columns, a line].
View weights_in_tiles(const WindowProduct& product, Builder& builder);
/// With few rows, it only has the kernels loaded that more rows would need.
void add_layers(Siblings products, const Views& weights, Builder& builder);

// few_rows.cpp

bool has_few_rows(const WindowProduct& product);
/// The weights are in lines or in tiles.
void add_few_rows(Siblings products, const Views& weights, Builder& builder);

}  // namespace tfgraft::native::cuda
