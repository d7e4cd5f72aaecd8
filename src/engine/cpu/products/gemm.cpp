#include "engine/cpu/products/gemm.h"

namespace tfgraft::native {

std::vector<DepthBlock> cut_depth(std::span<const Segment> depth, int64_t length) {
  std::vector<DepthBlock> blocks(1);
  for (Segment rest : depth) {
    while (rest.length > 0) {
      if (blocks.back().length == length) blocks.push_back({blocks.back().first + length});
      DepthBlock& block = blocks.back();
      const int64_t part = std::min(rest.length, length - block.length);
      block.segments.push_back({rest.offset, part});
      block.length += part;
      rest = {rest.offset + part, rest.length - part};
    }
  }
  return blocks;
}

/// The blocks of the depth are about equal, and end where groups of int4 do.
Gemm::Gemm(ProductShape shape, std::span<const Segment> depth, int64_t most_depth, const Kernels& kernels, int threads)
    : tasks_(std::move(shape), kernels, threads) {
  int64_t total = 0;
  for (const Segment& segment : depth) total += segment.length;
  const int64_t equal = divide_up(total, std::max<int64_t>(divide_up(total, most_depth), 1));
  depth_blocks_ = cut_depth(depth, std::min(divide_up(equal, kInt4Group) * kInt4Group, most_depth));
}

}  // namespace tfgraft::native
