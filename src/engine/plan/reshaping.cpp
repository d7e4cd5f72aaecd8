// Steps that read shapes, or give elements another shape or order.
#include <algorithm>

#include "engine/plan/step_planning.h"

namespace tfgraft::native {
namespace {

int64_t product_of_positive(Sizes sizes) {
  std::erase_if(sizes, [](int64_t size) { return size <= 0; });
  return count_of(sizes);
}

/// Splits the axes of a dense view into `split`, puts those in `order`, and joins them into `sizes`.
View rearranged(const View& x, const Sizes& split, const Sizes& order, const Sizes& sizes, Planner& planner) {
  return planner.dense(x.with(x.reshaped(split).transposed(order))).reshaped(sizes);
}

void require_image_and_block(const View& x, int64_t block) {
  require(x.rank() == 4 && block > 0 && block <= kLargestSize, "the input is not an image, or the block is too large");
}

void require_blocks(const View& x, const Sizes& blocks, const Sizes& margins) {
  require(std::ssize(blocks) < x.rank() && margins.size() == 2 * blocks.size() && count_of(blocks) > 0,
          "the blocks do not fit the input");
}

}  // namespace

Views plan(const step::Shape& step, Planner& planner) {
  const View& x = planner.view(step.x);
  return {planner.known_ints(step.type, {x.rank()}, x.sizes)};
}

Views plan(const step::Size& step, Planner& planner) {
  return {planner.known_ints(step.type, {}, {planner.view(step.x).count()})};
}

/// Beside a 0, TensorFlow works out a -1 from the sizes that are not 0: [0,5,8] to [0,-1,4] is [0,10,4].
Views plan(const step::Reshape& step, Planner& planner) {
  const View x = planner.dense(step.x);
  require(planner.view(step.sizes.value).rank() <= 1, "the new shape is not a vector");
  Sizes sizes = planner.ints(step.sizes);
  const auto free = std::ranges::find(sizes, -1);
  if (free != sizes.end()) {
    const bool has_zero = std::ranges::count(sizes, 0) > 0;
    const bool is_empty = x.count() == 0;
    const int64_t elements = has_zero && is_empty ? product_of_positive(x.sizes) : x.count();
    *free = elements / product_of_positive(sizes);
  }
  return {x.reshaped(sizes)};
}

Views plan(const step::ExpandDims& step, Planner& planner) {
  const View& x = planner.view(step.x);
  return {x.with(x.with_new_axis(axis_of(planner.integer(step.axis), x.rank() + 1)))};
}

Views plan(const step::Squeeze& step, Planner& planner) {
  const View x = planner.dense(step.x);
  Sizes sizes = x.sizes;
  constexpr int64_t kGone = -1;
  for (const int64_t axis : step.axes) {
    int64_t& size = sizes[axis_of(axis, x.rank())];
    require(size == 1 || size == kGone, "a squeezed size is not 1");
    size = kGone;
  }
  std::erase(sizes, step.axes.empty() ? 1 : kGone);
  return {x.reshaped(sizes)};
}

Views plan(const step::EnsureShape& step, Planner& planner) {
  const View& x = planner.view(step.x);
  require(fits(step.sizes, x.sizes), "the tensor does not have the shape that the node declares");
  return {x};
}

Views plan(const step::Transpose& step, Planner& planner) {
  const View& x = planner.view(step.x);
  return {x.with(x.transposed(planner.ints(step.order)))};
}

Views plan(const step::Reverse& step, Planner& planner) {
  View x = planner.view(step.x);
  if (x.rank() == 0 || x.count() == 0) return {x};
  std::vector<bool> is_reversed(x.rank());
  for (const int64_t each : planner.ints(step.axes)) {
    const int axis = axis_of(each, x.rank());
    require(!is_reversed[axis], "an axis is reversed twice");
    is_reversed[axis] = true;
    x = x.with(x.sliced(axis, x.sizes[axis] - 1, x.sizes[axis], -1));
  }
  return {x};
}

/// Each axis gets another before it, with a stride of 0.
Views plan(const step::Tile& step, Planner& planner) {
  const View& x = planner.view(step.x);
  const Sizes multiples = planner.ints(step.multiples);
  require(std::ssize(multiples) == x.rank(), "the multiples do not fit the rank");
  Layout repeated{.start = x.start};
  Sizes sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    repeated.sizes.insert(repeated.sizes.end(), {multiples[axis], x.sizes[axis]});
    repeated.strides.insert(repeated.strides.end(), {0, x.strides[axis]});
    sizes.push_back(count_of({multiples[axis], x.sizes[axis]}));
  }
  return {planner.dense(x.with(repeated)).reshaped(sizes)};
}

Views plan(const step::Broadcast& step, Planner& planner) {
  const View& x = planner.view(step.x);
  return {x.with(x.broadcast(planner.ints(step.sizes)))};
}

Views plan(const step::Fill& step, Planner& planner) {
  const View value = planner.dense(step.value).reshaped({});
  return {value.with(value.broadcast(planner.ints(step.sizes)))};
}

Views plan(const step::DepthToSpace& step, Planner& planner) {
  const View x = planner.dense(step.x);
  const int64_t block = step.block;
  require_image_and_block(x, block);
  const Sizes& s = x.sizes;
  require(s[3] % (block * block) == 0, "the depth is not a multiple of the block");
  const int64_t depth = s[3] / (block * block);
  return {rearranged(x, {s[0], s[1], s[2], block, block, depth}, {0, 1, 3, 2, 4, 5},
                     {s[0], s[1] * block, s[2] * block, depth}, planner)};
}

Views plan(const step::SpaceToDepth& step, Planner& planner) {
  const View x = planner.dense(step.x);
  const int64_t block = step.block;
  require_image_and_block(x, block);
  const Sizes& s = x.sizes;
  require(s[1] % block == 0 && s[2] % block == 0, "the image is not a multiple of the block");
  return {rearranged(x, {s[0], s[1] / block, block, s[2] / block, block, s[3]}, {0, 1, 3, 2, 4, 5},
                     {s[0], s[1] / block, s[2] / block, count_of({block, block, s[3]})}, planner)};
}

/// [n, h/a, a, w/b, b, rest] becomes [a, b, n, h/a, w/b, rest].
Views plan(const step::SpaceToBatch& step, Planner& planner) {
  View x = planner.dense(step.x);
  const Sizes blocks = planner.ints(step.blocks);
  require_blocks(x, blocks, planner.ints(step.margins));
  const auto count = std::ssize(blocks);
  Sizes margins = joined({{0, 0}, planner.ints(step.margins)});
  margins.resize(2L * x.rank());
  x = padded(x, margins, std::nullopt, planner);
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
  return {rearranged(x, split, order, sizes, planner)};
}

/// [a, b, n, h, w, rest] becomes [n, h, a, w, b, rest], and is then cropped.
Views plan(const step::BatchToSpace& step, Planner& planner) {
  const View x = planner.dense(step.x);
  const Sizes blocks = planner.ints(step.blocks);
  const Sizes crops = planner.ints(step.crops);
  require_blocks(x, blocks, crops);
  const auto count = std::ssize(blocks);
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
  View result = rearranged(x, split, order, sizes, planner);
  for (int axis = 1; axis <= count; ++axis) {
    const int64_t before = crops[(2L * axis) - 2];
    const int64_t after = crops[(2L * axis) - 1];
    require(before >= 0 && after >= 0 && before <= sizes[axis] - after, "a crop is negative or too large");
    result = result.with(result.sliced(axis, before, sizes[axis] - before - after));
  }
  return {result};
}

}  // namespace tfgraft::native
