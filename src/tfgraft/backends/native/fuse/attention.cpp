#include <algorithm>
#include <cmath>

#include "tfgraft/backends/native/fuse/formulas.h"
#include "tfgraft/backends/native/fuse/rules.h"

namespace tfgraft::lowering {
namespace {

/// A product of two tensors, with a label for each axis of the three.
struct LabelledProduct {
  ValueId left;
  ValueId right;
  std::string left_labels;
  std::string right_labels;
  std::string result_labels;
};

/// The labels of a tensor's own axes, if they are `labels` once it is put in `order`.
std::string labels_before(const Sizes& order, const std::string& labels) {
  std::string own(order.size(), ' ');
  for (size_t i = 0; i < order.size(); ++i) own.at(order[i]) = labels[i];
  return own;
}

/// Nothing unless the step is an Einsum, or a batched product of tensors of one rank, whose batches may broadcast.
std::optional<LabelledProduct> labelled_product(StepId id, const Draft& draft) {
  if (const auto* einsum = draft.as<step::Einsum>(id))
    return LabelledProduct{einsum->left, einsum->right, einsum->left_labels, einsum->right_labels,
                           einsum->result_labels};
  const auto* product = draft.as<step::BatchProduct>(id);
  constexpr std::string_view kBatchLabels = "abcdefgh";
  if (!product || !product->broadcasts_batches || product->left_order.size() != product->right_order.size() ||
      product->left_order.size() > kBatchLabels.size())
    return std::nullopt;
  const std::string batches(kBatchLabels.substr(0, product->left_order.size() - 2));
  std::string result;
  for (const int64_t axis : product->result_order) result += (batches + "mn").at(axis);
  return LabelledProduct{product->left, product->right, labels_before(product->left_order, batches + "mk"),
                         labels_before(product->right_order, batches + "kn"), result};
}

/// The order that takes axes with the labels `own` to `wanted`. Nothing unless both have the same labels.
std::optional<Sizes> order_from(const std::string& own, const std::string& wanted) {
  if (!std::ranges::is_permutation(own, wanted)) return std::nullopt;
  Sizes order;
  for (const char label : wanted) order.push_back(static_cast<int64_t>(own.find(label)));
  return order;
}

/// The labels of `some` that `others` lacks.
std::string labels_outside(std::string some, const std::string& others) {
  std::erase_if(some, [&](char label) { return others.find(label) != std::string::npos; });
  return some;
}

bool has_columns(ValueId value, const Sizes& order, const Draft& draft) {
  const Dim& columns = draft.values[value].dims.at(order.back());
  return columns.is_number() && columns.number() > 0;
}

/// Sets the query and the key from the product that makes the scores, [batches..., rows, length].
bool read_scores(LabelledProduct product, const Draft& draft, step::Attention& attention) {
  const std::string& scores = product.result_labels;
  if (scores.size() < 2) return false;
  if (product.left_labels.find(scores.back()) != std::string::npos) {
    std::swap(product.left, product.right);
    std::swap(product.left_labels, product.right_labels);
  }
  const std::string batches = scores.substr(0, scores.size() - 2);
  const std::string depth = labels_outside(product.left_labels, scores);
  const auto query_order = order_from(product.left_labels, batches + scores[batches.size()] + depth);
  const auto key_order = order_from(product.right_labels, batches + scores.back() + depth);
  if (depth.size() != 1 || !query_order || !key_order || !has_columns(product.left, *query_order, draft)) return false;
  attention.query = product.left;
  attention.key = product.right;
  attention.query_order = *query_order;
  attention.key_order = *key_order;
  return true;
}

/// Sets the value and the order of the result from the product that reads the shares.
bool read_mixing(const LabelledProduct& product, ValueId shares, const Draft& draft, step::Attention& attention) {
  const std::string& labels = product.left_labels;
  if (product.left != shares || product.right == shares || labels.size() != attention.query_order.size()) return false;
  const std::string width = labels_outside(product.right_labels, labels);
  const auto value_order =
      order_from(product.right_labels, labels.substr(0, labels.size() - 2) + labels.back() + width);
  const auto result_order = order_from(labels.substr(0, labels.size() - 1) + width, product.result_labels);
  if (width.size() != 1 || !value_order || !result_order || !has_columns(product.right, *value_order, draft))
    return false;
  attention.value = product.right;
  attention.value_order = *value_order;
  attention.result_order = *result_order;
  return true;
}

/// An Einsum refuses batches that differ, where attention would broadcast them.
bool has_equal_batches(const step::Attention& attention, const Draft& draft) {
  for (size_t axis = 0; axis + 2 < attention.query_order.size(); ++axis) {
    const Dim& size = draft.values[attention.query].dims[attention.query_order[axis]];
    if (size != draft.values[attention.key].dims[attention.key_order[axis]] ||
        size != draft.values[attention.value].dims[attention.value_order[axis]])
      return false;
  }
  return true;
}

/// Follows the scores through the one instruction that reads them.
class ScorePath {
 public:
  ScorePath(StepId product, const Draft& draft) : draft_(draft), steps{product} {}

  ValueId scores() const { return draft_[steps.back()].result(); }

  /// The instruction's other operand, if the next is of this operation.
  std::optional<ValueId> other_operand_of(Operation operation) const {
    const Instruction* instruction = instruction_of(next(), draft_);
    if (!instruction || instruction->operation != operation || instruction->shape_rule != ShapeRule::Broadcast)
      return std::nullopt;
    const ValueIds inputs = draft_[next()].inputs();
    const bool is_in_order = inputs.front() == scores() || operation != Operation::Div;
    const ValueId other = inputs.front() == scores() ? inputs.back() : inputs.front();
    const bool adds_no_axis = draft_.values[other].dims.size() <= draft_.values[scores()].dims.size();
    return is_in_order && adds_no_axis && (other != scores() || inputs.size() == 1) ? std::optional(other)
                                                                                    : std::nullopt;
  }

  std::optional<float> scalar_of(Operation operation) const {
    const std::optional<ValueId> other = other_operand_of(operation);
    const Tensor constant = other ? draft_.values[*other].constant : Tensor();
    if (!constant || constant.size() != 1) return std::nullopt;
    const float number = constant.as<float>().front();
    return std::isnormal(number) && std::isnormal(1 / number) ? std::optional(number) : std::nullopt;
  }

  StepId next() const { return draft_.only_reader(scores()); }
  void advance() { steps.push_back(next()); }

 private:
  const Draft& draft_;

 public:
  std::vector<StepId> steps;
};

}  // namespace

void fuse_attention(StepId id, Draft& draft) {
  step::Attention attention{};
  const std::optional<LabelledProduct> first = labelled_product(id, draft);
  if (!first || !read_scores(*first, draft, attention)) return;
  ScorePath path(id, draft);
  const std::optional<float> factor = path.scalar_of(Operation::Mul);
  const std::optional<float> divisor = path.scalar_of(Operation::Div);
  if (factor || divisor) {
    attention.scale = factor ? *factor : 1 / *divisor;
    path.advance();
  }
  attention.mask = path.other_operand_of(Operation::Add);
  const std::optional<ValueId> subtracted = path.other_operand_of(Operation::Sub);
  const bool subtracts = subtracted && draft[path.next()].inputs().front() == path.scores();
  if (attention.mask || subtracts) path.advance();
  if (!path.other_operand_of(Operation::Softmax)) return;
  path.advance();
  const StepId last = path.next();
  const std::optional<LabelledProduct> second = labelled_product(last, draft);
  if (!second || !read_mixing(*second, path.scores(), draft, attention)) return;
  const bool has_einsum = draft.as<step::Einsum>(id) || draft.as<step::Einsum>(last);
  if (has_einsum && !has_equal_batches(attention, draft)) return;

  if (subtracts) {
    // The subtraction becomes the negation of the mask, which a later rule joins with whatever makes that.
    const StepId subtraction = path.steps[path.steps.size() - 2];
    attention.mask = draft.add_value({Type::Float32, draft.values[*subtracted].dims});
    draft.edit(subtraction, [&](DraftStep& step) {
      step.kind = step::Elementwise{{*subtracted}, {{Operation::Neg, Type::Float32}}};
      step.outputs = {*attention.mask};
    });
    std::erase(path.steps, subtraction);
  }
  for (const StepId member : path.steps) draft.remove(member);
  draft.edit(last, [&](DraftStep& step) { step.kind = attention; });
}

}  // namespace tfgraft::lowering
