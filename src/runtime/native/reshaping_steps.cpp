// Steps that read shapes, or give elements another shape or order.
#include <algorithm>

#include "runtime/native/copying.h"
#include "runtime/native/steps.h"

namespace tfgraft::native {
namespace {

Tensors plan_shape(Planner& planner) {
  const Tensor x = planner.input(0);
  return {planner.known_ints(planner.step().type("out_type"), {x.rank()}, x.sizes)};
}

Tensors plan_size(Planner& planner) {
  return {planner.known_ints(planner.step().type("out_type"), {}, {planner.input(0).count()})};
}

int64_t product_of_positive(Sizes sizes) {
  std::erase_if(sizes, [](int64_t size) { return size <= 0; });
  return count_of(sizes);
}

/// Beside a 0, TensorFlow works out a -1 from the sizes that are not 0: [0,5,8] to [0,-1,4] is [0,10,4].
Tensors plan_reshape(Planner& planner) {
  const Tensor x = planner.input(0);
  require(planner.input(1).rank() <= 1, "the new shape is not a vector");
  Sizes sizes = planner.ints(1);
  const auto free = std::ranges::find(sizes, -1);
  if (free != sizes.end()) {
    const bool has_zero = std::ranges::count(sizes, 0) > 0;
    const bool is_empty = x.count() == 0;
    const int64_t elements = has_zero && is_empty ? product_of_positive(x.sizes) : x.count();
    *free = elements / product_of_positive(sizes);
  }
  return {x.reshaped(sizes)};
}

Tensors plan_expand_dims(Planner& planner) {
  Tensor x = planner.input(0);
  x.sizes.insert(x.sizes.begin() + axis_of(planner.integer(1), x.rank() + 1), 1);
  return {x};
}

Tensors plan_squeeze(Planner& planner) {
  Tensor x = planner.input(0);
  const Sizes& axes = planner.step().list("squeeze_dims");
  constexpr int64_t kGone = -1;
  for (const int64_t axis : axes) {
    int64_t& size = x.sizes[axis_of(axis, x.rank())];
    require(size == 1 || size == kGone, "a squeezed size is not 1");
    size = kGone;
  }
  std::erase(x.sizes, axes.empty() ? 1 : kGone);
  return {x};
}

Tensors plan_transpose(Planner& planner) { return {transposed(planner, planner.input(0), planner.ints(1))}; }

Tensors plan_reverse(Planner& planner) {
  const Tensor x = planner.input(0);
  if (x.rank() == 0 || x.count() == 0) return {x};
  Layout layout = Layout::dense(x.sizes);
  std::vector<bool> reversed(x.rank());
  for (const int64_t each : planner.ints(1)) {
    const int axis = axis_of(each, x.rank());
    require(!reversed[axis], "an axis is reversed twice");
    reversed[axis] = true;
    layout = layout.sliced(axis, x.sizes[axis] - 1, x.sizes[axis], -1);
  }
  return {gathered(planner, x, layout)};
}

/// Each axis gets another before it, along which nothing moves.
Tensors plan_tile(Planner& planner) {
  const Tensor x = planner.input(0);
  const Sizes multiples = planner.ints(1);
  require(std::ssize(multiples) == x.rank(), "the multiples do not fit the rank");
  const Layout dense = Layout::dense(x.sizes);
  Layout repeated;
  Sizes sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    repeated.sizes.insert(repeated.sizes.end(), {multiples[axis], x.sizes[axis]});
    repeated.strides.insert(repeated.strides.end(), {0, dense.strides[axis]});
    sizes.push_back(count_of({multiples[axis], x.sizes[axis]}));
  }
  return {gathered(planner, x, repeated).reshaped(sizes)};
}

Tensors plan_broadcast(Planner& planner) {
  const Tensor x = planner.input(0);
  return {gathered(planner, x, Layout::dense(x.sizes).broadcast(planner.ints(1)))};
}

Tensors plan_fill(Planner& planner) {
  const Tensor value = planner.input(1).reshaped({});
  return {gathered(planner, value, Layout().broadcast(planner.ints(0)))};
}

int64_t block_size_of(Planner& planner) {
  const int64_t block = planner.step().number("block_size");
  require(planner.input(0).rank() == 4 && block > 0 && block <= kLargestSize,
          "the input is not an image, or the block is too large");
  return block;
}

Tensors plan_depth_to_space(Planner& planner) {
  const int64_t block = block_size_of(planner);
  const Tensor x = planner.input(0);
  const Sizes& s = x.sizes;
  require(s[3] % (block * block) == 0, "the depth is not a multiple of the block");
  const int64_t depth = s[3] / (block * block);
  const Tensor moved = transposed(planner, x.reshaped({s[0], s[1], s[2], block, block, depth}), {0, 1, 3, 2, 4, 5});
  return {moved.reshaped({s[0], s[1] * block, s[2] * block, depth})};
}

Tensors plan_space_to_depth(Planner& planner) {
  const int64_t block = block_size_of(planner);
  const Tensor x = planner.input(0);
  const Sizes& s = x.sizes;
  require(s[1] % block == 0 && s[2] % block == 0, "the image is not a multiple of the block");
  const Tensor moved =
      transposed(planner, x.reshaped({s[0], s[1] / block, block, s[2] / block, block, s[3]}), {0, 1, 3, 2, 4, 5});
  return {moved.reshaped({s[0], s[1] / block, s[2] / block, count_of({block, block, s[3]})})};
}

Sizes blocks_of(Planner& planner) {
  const Sizes blocks = planner.ints(1);
  require(std::ssize(blocks) < planner.input(0).rank() && planner.ints(2).size() == 2 * blocks.size() &&
              count_of(blocks) > 0,
          "the blocks do not fit the input");
  return blocks;
}

/// [n, h/a, a, w/b, b, rest] becomes [a, b, n, h/a, w/b, rest].
Tensors plan_space_to_batch(Planner& planner) {
  const Sizes blocks = blocks_of(planner);
  const auto count = std::ssize(blocks);
  Tensor x = planner.input(0);
  Sizes margins = joined({{0, 0}, planner.ints(2)});
  margins.resize(2L * x.rank());
  x = padded(planner, x, margins, scalar_of_bytes(planner, x.type, 0));
  Sizes split{x.sizes[0]};
  Sizes order((2 * count) + 2);
  Sizes sizes = x.sizes;
  sizes[0] = count_of({x.sizes[0], count_of(blocks)});
  for (int64_t i = 0; i < count; ++i) {
    require(x.sizes[i + 1] % blocks[i] == 0, "a padded size is not a multiple of its block");
    sizes[i + 1] /= blocks[i];
    split.insert(split.end(), {sizes[i + 1], blocks[i]});
    order[i] = (2 * i) + 2;
    order[count + 1 + i] = (2 * i) + 1;
  }
  split.push_back(count_of(part_of(x.sizes, count + 1, x.rank())));
  order.back() = (2 * count) + 1;
  return {transposed(planner, x.reshaped(split), order).reshaped(sizes)};
}

/// [a, b, n, h, w, rest] becomes [n, h, a, w, b, rest], and is then cropped.
Tensors plan_batch_to_space(Planner& planner) {
  const Sizes blocks = blocks_of(planner);
  const Sizes crops = planner.ints(2);
  const auto count = std::ssize(blocks);
  const Tensor x = planner.input(0);
  require(x.sizes[0] % count_of(blocks) == 0, "the batch is not a multiple of the blocks");
  Sizes sizes = x.sizes;
  sizes[0] /= count_of(blocks);
  const Sizes split = joined({blocks, part_of(sizes, 0, count + 1), {count_of(part_of(sizes, count + 1, x.rank()))}});
  Sizes order{count};
  for (int64_t i = 0; i < count; ++i) {
    order.insert(order.end(), {count + 1 + i, i});
    sizes[i + 1] = count_of({sizes[i + 1], blocks[i]});
  }
  order.push_back((2 * count) + 1);
  const Tensor whole = transposed(planner, x.reshaped(split), order).reshaped(sizes);
  Layout cropped = Layout::dense(sizes);
  for (int axis = 1; axis <= count; ++axis) {
    const int64_t before = crops[(2L * axis) - 2];
    const int64_t after = crops[(2L * axis) - 1];
    require(before >= 0 && after >= 0 && before <= sizes[axis] - after, "a crop is negative or too large");
    cropped = cropped.sliced(axis, before, sizes[axis] - before - after);
  }
  return {gathered(planner, whole, cropped)};
}

constexpr StepPlanner kReshapingSteps[] = {
    {"Shape", plan_shape},
    {"Size", plan_size},
    {"Reshape", plan_reshape},
    {"ExpandDims", plan_expand_dims},
    {"Squeeze", plan_squeeze},
    {"Transpose", plan_transpose},
    {"ReverseV2", plan_reverse},
    {"Tile", plan_tile},
    {"BroadcastTo", plan_broadcast},
    {"Fill", plan_fill},
    {"DepthToSpace", plan_depth_to_space},
    {"SpaceToDepth", plan_space_to_depth},
    {"SpaceToBatchND", plan_space_to_batch},
    {"BatchToSpaceND", plan_batch_to_space},
};

}  // namespace

StepFamily reshaping_steps() { return kReshapingSteps; }

}  // namespace tfgraft::native
