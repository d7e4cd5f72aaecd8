#include "engine/cpu/products/float_product.h"

namespace tfgraft::native {

/// The right operand comes in whichever form is at hand: unpacked, packed floats, or packed and narrow.
void FloatMultiplier::multiply(const GemmTile& tile) const {
  const DepthBlock& block = tile.depth;
  const int64_t column = tile.first_column;
  const int64_t corner = (tile.rows.begin * out_stride) + column;
  PanelProduct product{.left = operands.left,
                       .row_offsets = tile.row_offsets,
                       .rows = tile.rows.end - tile.rows.begin,
                       .segments = block.segments.data(),
                       .segment_count = std::ssize(block.segments),
                       .columns = tile.columns,
                       .out = operands.out + corner,
                       .out_stride = out_stride,
                       .accumulates = block.first > 0};
  if (tile.ends_depth) {
    if (operands.bias) product.bias = operands.bias + column;
    if (operands.residual) product.residual = operands.residual + corner;
    product.clamp = activation.clamp();
  }
  const auto scratch = [&] {
    return reinterpret_cast<float*>(
        thread_scratch(Scratch::Product, kMostDepth * kernels.panel_columns * width_of(Type::Float32)));
  };
  if (!operands.packed.elements) {
    MatrixView part = operands.right;
    part.data += block.length == 0 ? 0 : (block.first * part.row_stride) + (column * part.column_stride);
    if (block.length > 0) kernels.pack(part, block.length, tile.columns, scratch());
    product.right = scratch();
    return micro_kernel(product);
  }
  NarrowPanel part = operands.packed;
  part.elements += encoded_bytes((column * depth) + (block.first * tile.padded_columns), part.encoding);
  // Blocks, panels and layers lie in the order in which they are used.
  const int64_t bytes = encoded_bytes(block.length * tile.padded_columns, part.encoding);
  product.upcoming = reinterpret_cast<const float*>(part.elements + bytes);
  product.upcoming_count = bytes / width_of(Type::Float32);
  if (part.encoding == Encoding::Float32) {
    product.right = reinterpret_cast<const float*>(part.elements);
    product.row_scales = row_scales;
    if (row_scales) product.column_scales = part.scales + column;
    return micro_kernel(product);
  }
  part.scales += column;
  if (product.rows <= kMostNarrowRows) return kernels.multiply_narrow(product, part);
  kernels.widen(part, block.length, tile.padded_columns, scratch());
  product.right = scratch();
  micro_kernel(product);
}

void FloatMultiplier::finish(Range rows, Range columns) const {
  activation.apply(operands.out + (rows.begin * out_stride) + columns.begin, rows.end - rows.begin,
                   columns.end - columns.begin, out_stride);
}

}  // namespace tfgraft::native
