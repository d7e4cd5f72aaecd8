#include "runtime/native/product.h"

#include <algorithm>

namespace tfgraft::native {
namespace {

constexpr int64_t kMostBlockDepth = 512;

}  // namespace

ProductPlan::ProductPlan(const Planner& planner, ProductShape shape, Activation activation)
    : kernels_(&planner.kernels()),
      tasks_(std::move(shape), *kernels_, planner.threads()),
      activation_(std::move(activation)) {
  cut_depth();
}

/// Into equal blocks. Even no depth has one, which writes the zeros and the bias.
void ProductPlan::cut_depth() {
  const int64_t depth = tasks_.depth();
  const int64_t most_rows = divide_up(depth, std::max<int64_t>(divide_up(depth, kMostBlockDepth), 1));
  depth_blocks_.emplace_back();
  for (Segment rest : tasks_.shape().segments) {
    while (rest.length > 0) {
      if (depth_blocks_.back().rows == most_rows) depth_blocks_.push_back({depth_blocks_.back().first_row + most_rows});
      DepthBlock& block = depth_blocks_.back();
      const int64_t length = std::min(rest.length, most_rows - block.rows);
      block.segments.push_back({rest.offset, length});
      block.rows += length;
      rest = {rest.offset + length, rest.length - length};
    }
  }
}

/// Gives the product its right operand, in whichever form that is at hand, and runs it.
void ProductPlan::multiply(PanelProduct& product, const Operands& operands, const DepthBlock& block,
                           int64_t panel) const {
  const int64_t column = tasks_.panels().first_column(panel);
  const int64_t padded_columns = tasks_.panels().padded_columns(panel);
  const auto scratch = [&] {
    return reinterpret_cast<float*>(
        thread_scratch(Scratch::Product, kMostBlockDepth * kernels_->panel_columns * width_of(Type::Float32)));
  };
  if (!operands.packed.elements) {
    MatrixView part = operands.right;
    part.data += block.rows == 0 ? 0 : (block.first_row * part.row_stride) + (column * part.column_stride);
    if (block.rows > 0) kernels_->pack(part, block.rows, product.columns, scratch());
    product.right = scratch();
    return kernels_->multiply(product);
  }
  NarrowPanel part = operands.packed;
  const int64_t width = width_of(part.encoding);
  part.elements += ((column * tasks_.depth()) + (block.first_row * padded_columns)) * width;
  // Blocks, panels and layers lie in the order in which they are used.
  const int64_t bytes = block.rows * padded_columns * width;
  product.upcoming = reinterpret_cast<const float*>(part.elements + bytes);
  product.upcoming_count = bytes / width_of(Type::Float32);
  if (part.encoding == Encoding::Float32) {
    product.right = reinterpret_cast<const float*>(part.elements);
    return kernels_->multiply(product);
  }
  part.scales += column;
  if (product.rows <= kMostNarrowRows) return kernels_->multiply_narrow(product, part);
  kernels_->widen(part, block.rows, padded_columns, scratch());
  product.right = scratch();
  kernels_->multiply(product);
}

void ProductPlan::run_block(const Operands& operands, const ProductBlock& block) const {
  const int64_t first_row = block.rows.begin;
  const int64_t rows = block.rows.end - first_row;
  const int64_t out_stride = tasks_.shape().out_stride;
  std::array<int64_t, ProductTasks::kMostBlockRows> row_offsets;
  tasks_.shape().rows.offsets(first_row, rows, row_offsets.data());

  for (int64_t panel = block.panels.begin; panel < block.panels.end; ++panel) {
    const int64_t column = tasks_.panels().first_column(panel);
    const int64_t corner = (first_row * out_stride) + column;
    for (const DepthBlock& part : depth_blocks_) {
      PanelProduct product{.left = operands.left,
                           .row_offsets = row_offsets.data(),
                           .rows = rows,
                           .segments = part.segments.data(),
                           .segment_count = std::ssize(part.segments),
                           .columns = tasks_.panels().columns(panel),
                           .out = operands.out + corner,
                           .out_stride = out_stride,
                           .accumulates = part.first_row > 0};
      if (&part == &depth_blocks_.back()) {
        if (operands.bias) product.bias = operands.bias + column;
        if (operands.residual) product.residual = operands.residual + corner;
        product.clamp = activation_.clamp();
      }
      multiply(product, operands, part, panel);
    }
  }
  const Range columns = tasks_.columns_of(block);
  activation_.apply(operands.out + (first_row * out_stride) + columns.begin, rows, columns.end - columns.begin,
                    out_stride);
}

}  // namespace tfgraft::native
