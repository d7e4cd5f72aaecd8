#include "tfgraft/offload/row_padding.h"

#include <algorithm>
#include <limits>

#include "tfgraft/ops/signature.h"

namespace tfgraft {

void pad_rows(Graph& graph, Node& cluster, const BatchVerdict& batch, const Ints& sizes, Node* pivot) {
  constexpr int64_t kMostRows = std::numeric_limits<int32_t>::max();
  const auto add = [&](std::string_view op, const Values& inputs, Attrs attrs = {}) {
    Node& node = add_op(graph, cluster.name() + "/rows", op, inputs, std::move(attrs));
    if (inputs.empty() && pivot) graph.add_control(*pivot, node);
    return node.output();
  };
  const auto constant = [&](const Tensor& value) {
    return add("Const", {}, {{"dtype", DType::I32}, {"value", value}});
  };
  const auto number = [&](int64_t value) { return constant(Tensor::from_ints(DType::I32, {}, {&value, 1})); };
  const Value zero = number(0);
  const Value one = number(1);
  const auto rows_of = [&](Value value, int64_t axis) {
    return add("GatherV2", {add("Shape", {value}), number(axis), zero});
  };
  const auto pick = [&](Value value, Value rows, int64_t axis) {
    return add("GatherV2", {value, rows, number(axis)}, {{kPaddingAttr, true}});
  };

  Values counts;
  for (int slot = 0; slot < cluster.num_inputs(); ++slot) {
    if (batch.input_axes[slot] >= 0) counts.push_back(rows_of(cluster.input(slot), batch.input_axes[slot]));
  }
  Ints allowed = sizes;
  for (int64_t size = 2 * std::ranges::max(sizes); size < kMostRows; size *= 2) allowed.push_back(size);
  allowed.push_back(0);
  const Value choices = constant(Tensor::vector(DType::I32, allowed));
  const Value all = add("Pack", counts);
  const Value rows = add("Max", {all, zero});
  const Value padded =
      add("Min", {add("SelectV2", {add("GreaterEqual", {choices, rows}), choices, number(kMostRows)}), zero});
  // Inputs whose rows differ either broadcast or are at fault, and go in as they are.
  const Value extra =
      add("SelectV2", {add("Equal", {add("Min", {all, zero}), rows}), add("Sub", {padded, rows}), zero});

  auto count = counts.begin();
  for (int slot = 0; slot < cluster.num_inputs(); ++slot) {
    if (batch.input_axes[slot] < 0) continue;
    // The last row is repeated: a real row is valid input, which zeros might not be.
    const Value repeated =
        add("Minimum", {add("Range", {zero, add("AddV2", {*count, extra}), one}), add("Sub", {*count, one})});
    graph.set_input(cluster, slot, pick(cluster.input(slot), repeated, batch.input_axes[slot]));
    ++count;
  }
  for (const Value output : cluster.outputs()) {
    const std::vector<Use> readers(output.uses().begin(), output.uses().end());
    const int64_t axis = batch.output_axes[output.index];
    const Value own = pick(output, add("Range", {zero, add("Sub", {rows_of(output, axis), extra}), one}), axis);
    for (const Use use : readers) graph.set_input(*use.user, use.slot, own);
  }
}

}  // namespace tfgraft
