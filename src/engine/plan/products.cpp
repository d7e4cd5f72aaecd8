// Matrix products.
#include <algorithm>
#include <map>
#include <numeric>

#include "engine/plan/step_planning.h"

namespace tfgraft::native {
namespace {

/// A layer's tensor is bytes if its arithmetic gives it a quantisation.
Type type_in(const Layer& layer, std::optional<Quantization> IntegerArithmetic::* tensor) {
  const auto* integers = std::get_if<IntegerArithmetic>(&layer.arithmetic);
  return integers && integers->*tensor ? Type::UInt8 : Type::Float32;
}

Sizes in_order(int64_t rank) {
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Sizes inverse_of(const Sizes& order) {
  Sizes inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[axis_of(order[i], std::ssize(order))] = i;
  return inverse;
}

Sizes batches_of(const View& matrices) { return part_of(matrices.sizes, 0, std::max(matrices.rank() - 2, 0)); }

/// An operand of a product, which may be strided.
View operand_in_order(ValueId value, const Sizes& order, const Planner& planner) {
  const View& x = planner.view(value);
  require(x.type == Type::Float32, "an input is not float32");
  return x.with(x.transposed(order));
}

/// Repeats the matrices to these batches. Their own strides stay, since a stride of 1 lets a device copy whole rows.
View in_batches(const View& matrices, const Sizes& batches) {
  const int rank = matrices.rank();
  const Layout repeated = matrices.axes(0, rank - 2).broadcast(batches);
  const Layout matrix = matrices.axes(rank - 2, rank);
  return matrices.with(
      {joined({repeated.sizes, matrix.sizes}), joined({repeated.strides, matrix.strides}), matrices.start});
}

/// The result of a product, which is written straight in `order` if that leaves its last axis where it is.
struct OrderedResult {
  OrderedResult(const Sizes& sizes, const Sizes& order, Planner& planner) {
    const Sizes ordered_sizes = Layout{sizes, sizes}.transposed(order).sizes;
    if (order.back() == std::ssize(sizes) - 1) {
      ordered = planner.allocate(Type::Float32, ordered_sizes);
      matrices = ordered.with(ordered.transposed(inverse_of(order)));
    } else {
      matrices = planner.allocate(Type::Float32, sizes);
      ordered = matrices.with(matrices.transposed(order));
    }
  }

  View matrices;
  View ordered;
};

View with_contiguous_rows(const View& matrices, Planner& planner) {
  return matrices.strides.back() == 1 ? matrices : planner.dense(matrices);
}

/// The transposes around the products of attention are only strides. Returns the product in `result_order`.
View batch_product(View left, View right, const Sizes& result_order, Planner& planner) {
  require(left.rank() >= 2 && right.rank() >= 2, "an operand is not a matrix");
  left = with_contiguous_rows(left, planner);
  if (right.strides.back() != 1 && right.strides[right.rank() - 2] != 1) right = planner.dense(right);
  const int64_t rows = left.sizes[left.rank() - 2];
  const int64_t depth = left.sizes.back();
  const int64_t columns = right.sizes.back();
  require(depth == right.sizes[right.rank() - 2], "the matrices do not fit each other");
  const Sizes batches = broadcast_sizes(batches_of(left), batches_of(right));
  const OrderedResult result(joined({batches, {rows, columns}}), result_order, planner);
  planner.count_multiply_adds({result.matrices.count(), depth});
  if (result.matrices.count() > 0)
    planner.add(launch::BatchProduct{in_batches(left, batches), in_batches(right, batches), result.matrices});
  return result.ordered;
}

/// The labels of an Einsum, by where they appear.
struct Labels {
  Labels(const step::Einsum& einsum, const Sizes& left, const Sizes& right) {
    const auto has = [](const std::string& labels, char label) { return labels.find(label) != std::string::npos; };
    require(left.size() == einsum.left_labels.size() && right.size() == einsum.right_labels.size(),
            "an input has the wrong rank");
    for (size_t i = 0; const char label : einsum.left_labels) {
      size_of[label] = left[i++];
      if (!has(einsum.right_labels, label)) rows += label;
    }
    for (size_t i = 0; const char label : einsum.right_labels) {
      require(size_of.try_emplace(label, right[i]).first->second == right[i], "a label has two sizes");
      ++i;
      if (!has(einsum.left_labels, label)) {
        columns += label;
      } else if (has(einsum.result_labels, label)) {
        batches += label;
      } else {
        depth += label;
      }
    }
  }

  Sizes sizes_of(const std::string& some) const {
    Sizes sizes;
    for (const char label : some) sizes.push_back(size_of.at(label));
    return sizes;
  }

  std::string batches;
  std::string rows;
  std::string depth;
  std::string columns;
  std::map<char, int64_t> size_of;
};

/// The permutation that takes axes with the labels `own` to the order `wanted`.
Sizes order_of(const std::string& wanted, const std::string& own) {
  Sizes order;
  for (const char label : wanted) order.push_back(static_cast<int64_t>(std::min(own.find(label), own.size())));
  return order;
}

}  // namespace

View layer_data(const Layer& layer, Planner& planner) {
  require(planner.view(layer.x).type == type_in(layer, &IntegerArithmetic::data), "a layer's input has another type");
  return planner.dense(layer.x);
}

launch::Layer plan_layer(const Layer& layer, View x, View kernel, const Sizes& result_sizes, int64_t columns,
                         Planner& planner) {
  launch::Layer planned{.x = std::move(x),
                        .kernel = std::move(kernel),
                        .result = planner.allocate(type_in(layer, &IntegerArithmetic::result), result_sizes),
                        .activation = layer.activation,
                        .arithmetic = layer.arithmetic};
  if (layer.bias) {
    planned.bias = planner.floats(*layer.bias);
    require(planned.bias->count() == columns, "the bias is not as long as a row");
  }
  if (layer.residual) {
    planned.residual = planner.dense(*layer.residual);
    require(planned.residual->count() == planned.result.count(), "the residual is not as large as the result");
    require(planned.residual->type == type_in(layer, &IntegerArithmetic::residual), "the residual has another type");
    planned.residual = planned.residual->reshaped(result_sizes);
  }
  if (planned.result.type == Type::UInt8) {
    require(layer.activation.is_only_clamp(), "an activation is not for bytes");
    planned.range_slot = planner.watch(planned.integers()->trusted_range);
  }
  return planned;
}

Views plan(const step::Dense& step, Planner& planner) {
  const View x = layer_data(step.layer, planner);
  const View weights = planner.weights(step.layer.weights);
  const int64_t depth_axes = step.depth_axes;
  require(depth_axes > 0 && depth_axes <= std::min(x.rank(), weights.rank()), "an operand has too few axes");
  const Sizes leading = part_of(x.sizes, 0, x.rank() - depth_axes);
  const Sizes sides = step.transposes_weights ? weights.transposed({1, 0}).sizes : weights.sizes;
  require(part_of(x.sizes, x.rank() - depth_axes, x.rank()) == part_of(sides, 0, depth_axes),
          "the matrices do not fit each other");
  const Sizes trailing = part_of(sides, depth_axes, weights.rank());
  const int64_t rows = count_of(leading);
  const int64_t depth = count_of(part_of(sides, 0, depth_axes));
  const int64_t columns = count_of(trailing);
  const View matrix = weights.with(step.transposes_weights ? Layout::dense({columns, depth}).transposed({1, 0})
                                                           : Layout::dense({depth, columns}));
  const launch::Layer layer =
      plan_layer(step.layer, x.reshaped({rows, depth}), matrix, {rows, columns}, columns, planner);
  planner.count_multiply_adds({rows, depth, columns});
  if (layer.result.count() > 0) planner.add(launch::Product{layer});
  return {layer.result.reshaped(joined({leading, trailing}))};
}

Views plan(const step::BatchProduct& step, Planner& planner) {
  const View left = operand_in_order(step.left, step.left_order, planner);
  const View right = operand_in_order(step.right, step.right_order, planner);
  require(step.broadcasts_batches || batches_of(left) == batches_of(right), "the batches differ");
  return {batch_product(left, right, step.result_order, planner)};
}

Views plan(const step::Attention& step, Planner& planner) {
  const auto matrices = [&](ValueId value, const Sizes& order) {
    const View ordered = operand_in_order(value, order, planner);
    require(ordered.rank() >= 2 && ordered.sizes.back() > 0, "an operand is not a matrix with columns");
    return with_contiguous_rows(ordered, planner);
  };
  const auto rows_of = [](const View& view) { return view.sizes[view.rank() - 2]; };
  const View query = matrices(step.query, step.query_order);
  const View key = matrices(step.key, step.key_order);
  const View value = matrices(step.value, step.value_order);
  std::optional<View> mask;
  Sizes scores = joined({broadcast_sizes(batches_of(query), batches_of(key)), {rows_of(query), rows_of(key)}});
  if (step.mask) {
    mask = planner.floats(*step.mask);
    scores = broadcast_sizes(scores, mask->sizes);
  }
  const int64_t rows = scores[scores.size() - 2];
  const int64_t length = scores.back();
  const int64_t depth = query.sizes.back();
  const int64_t width = value.sizes.back();
  require(depth == key.sizes.back() && length == rows_of(value), "the matrices do not fit each other");
  const Sizes batches = broadcast_sizes(part_of(scores, 0, std::ssize(scores) - 2), batches_of(value));
  const OrderedResult result(joined({batches, {rows, width}}), step.result_order, planner);
  planner.count_multiply_adds({count_of(batches), rows, length, depth + width});
  if (result.matrices.count() == 0) return {result.ordered};
  if (length == 0) {
    const View zero = planner.known_zero(Type::Float32);
    planner.add_copy(zero.with(zero.broadcast(result.matrices.sizes)), result.matrices);
    return {result.ordered};
  }
  // A mask may repeat a single query or key.
  const auto repeated = [&](const View& view, int64_t count) {
    View all = in_batches(view, batches);
    if (rows_of(view) != count) all.strides[all.rank() - 2] = 0;
    all.sizes[all.rank() - 2] = count;
    return all;
  };
  if (mask) mask = mask->with(mask->broadcast(joined({batches, {rows, length}})));
  planner.add(launch::Attend{repeated(query, rows), repeated(key, length), in_batches(value, batches), mask,
                             result.matrices, step.scale});
  return {result.ordered};
}

/// "bqhd,bkhd->bhqk" is a product of [bh, q, d] and [bh, d, k].
Views plan(const step::Einsum& step, Planner& planner) {
  const Labels labels(step, planner.view(step.left).sizes, planner.view(step.right).sizes);
  // With one label on each side of a matrix, no axes need to be joined, and so none is moved.
  const auto as_matrices = [&](ValueId value, const std::string& own, const std::string& down,
                               const std::string& across) {
    const View ordered = operand_in_order(value, order_of(labels.batches + down + across, own), planner);
    if (down.size() == 1 && across.size() == 1) return ordered;
    const Sizes sides{count_of(labels.sizes_of(down)), count_of(labels.sizes_of(across))};
    return planner.dense(ordered).reshaped(joined({labels.sizes_of(labels.batches), sides}));
  };
  const View left = as_matrices(step.left, step.left_labels, labels.rows, labels.depth);
  const View right = as_matrices(step.right, step.right_labels, labels.depth, labels.columns);
  const std::string made = labels.batches + labels.rows + labels.columns;
  const Sizes result_order = order_of(step.result_labels, made);
  if (labels.rows.size() == 1 && labels.columns.size() == 1) return {batch_product(left, right, result_order, planner)};
  const View product = batch_product(left, right, in_order(left.rank()), planner).reshaped(labels.sizes_of(made));
  return {product.with(product.transposed(result_order))};
}

}  // namespace tfgraft::native
