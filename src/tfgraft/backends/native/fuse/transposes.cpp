#include <algorithm>

#include "tfgraft/backends/native/fuse/rules.h"

namespace tfgraft::lowering {
namespace {

/// The order that is `first` and then `second`.
Sizes composed(const Sizes& first, const Sizes& second) {
  Sizes order;
  for (const int64_t axis : second) order.push_back(first.at(axis));
  return order;
}

/// Nothing unless the step is a Transpose with a constant order.
std::optional<Sizes> order_of_transpose(StepId id, const Draft& draft) {
  const auto* transpose = draft.as<step::Transpose>(id);
  if (!transpose || !draft.values[transpose->order.value].constant || !draft.values[transpose->x].is_ranked)
    return std::nullopt;
  const Sizes order = draft.values[transpose->order.value].constant.ints();
  const auto is_axis = [&](int64_t axis) { return axis >= 0 && axis < std::ssize(order); };
  return std::ranges::all_of(order, is_axis) ? std::optional(order) : std::nullopt;
}

}  // namespace

void absorb_transposes(StepId id, Draft& draft) {
  using step::BatchProduct;
  const auto* product = draft.as<BatchProduct>(id);
  if (!product) return;
  const auto absorb_before = [&](ValueId BatchProduct::* operand, Sizes BatchProduct::* own_order) {
    const StepId before = draft.producer(product->*operand);
    const std::optional<Sizes> order = order_of_transpose(before, draft);
    if (!order || draft.only_reader(product->*operand) != id || product->left == product->right) return;
    draft.edit(id, [&](DraftStep& step) {
      step.as<BatchProduct>()->*own_order = composed(*order, product->*own_order);
      step.as<BatchProduct>()->*operand = draft.as<step::Transpose>(before)->x;
    });
    draft.remove(before);
  };
  absorb_before(&BatchProduct::left, &BatchProduct::left_order);
  absorb_before(&BatchProduct::right, &BatchProduct::right_order);
  const StepId after = draft.only_reader(draft[id].result());
  if (const std::optional<Sizes> order = order_of_transpose(after, draft)) {
    draft.edit(id, [&](DraftStep& step) { step.as<BatchProduct>()->result_order = *order; });
    draft.take_over(id, after);
  }
}

}  // namespace tfgraft::lowering
