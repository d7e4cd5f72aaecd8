// Matrix products.

#include <algorithm>
#include <map>

#include "tfgraft/ops/einsum.h"
#include "tfgraft/ops/families.h"
#include "tfgraft/ops/recurrence.h"

namespace tfgraft {
namespace {

bool transposed(const Node& node, int input) {
  return input == 0 ? node.flag("transpose_a") || node.flag("adj_x") : node.flag("transpose_b") || node.flag("adj_y");
}

/// Of the last two axes of an operand, the one that is summed over, counted from the end.
int summed_from_end(const Node& node, int input) { return transposed(node, input) == (input == 0) ? 2 : 1; }

void product_shape(const Site& site, const Dims& a, const Dims& b) {
  require(a.size() >= 2 && b.size() >= 2);
  const int a_summed = summed_from_end(site.node, 0);
  const int b_summed = summed_from_end(site.node, 1);
  const Dim& a_depth = a.end()[-a_summed];
  const Dim& b_depth = b.end()[-b_summed];
  require(!a_depth.is_number() || !b_depth.is_number() || a_depth == b_depth);
  Dims dims = broadcast_dims({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  dims.insert(dims.end(), {a.end()[a_summed - 3], b.end()[b_summed - 3]});
  site.set(std::move(dims));
}

void matrix_shape(const Site& site) { product_shape(site, site.dims(0, 2), site.dims(1, 2)); }

int product_axis(const Site& site, int input, int axis) {
  if (input > 1) return kMixes;
  const int from_end = site.rank(input) - axis;
  if (from_end > 2) return broadcast_axis(site, input, axis);
  return from_end == summed_from_end(site.node, input) ? kMixes : site.outputs[0].rank() - 2 + input;
}

Dim product_work(const Site& site) {
  return site.rank(1) >= 2 ? site.dims(1).end()[-summed_from_end(site.node, 1)] : Dim();
}

Equation equation_of(const Site& site) {
  std::vector<int> ranks;
  for (const Fact* input : site.inputs) ranks.push_back(input->rank());
  const auto equation = parse_equation(site.node.text("equation"), ranks);
  require(equation.has_value());
  return equation.value();
}

std::map<char, Dim> label_sizes(const Site& site, const Equation& equation) {
  std::map<char, Dim> sizes;
  for (int input = 0; input < std::ssize(equation.inputs); ++input) {
    for (size_t axis = 0; const char label : equation.inputs[input]) {
      const Dim& size = site.dims(input)[axis++];
      const auto [entry, added] = sizes.emplace(label, size);
      if (!added) entry->second = std::isdigit(label) ? broadcast(entry->second, size) : either(entry->second, size);
    }
  }
  return sizes;
}

void einsum_shape(const Site& site) {
  const Equation equation = equation_of(site);
  auto sizes = label_sizes(site, equation);
  Dims dims;
  for (const char label : equation.output) dims.push_back(sizes[label]);
  site.set(std::move(dims));
}

int einsum_axis(const Site& site, int input, int axis) {
  const Equation equation = equation_of(site);
  const char label = equation.inputs[input][axis];
  const bool once =
      std::ranges::count(equation.inputs[input], label) == 1 && std::ranges::count(equation.output, label) == 1;
  return once ? static_cast<int>(equation.output.find(label)) : kMixes;
}

Dim einsum_work(const Site& site) {
  const Equation equation = equation_of(site);
  Dim work = 1;
  for (const auto& [label, size] : label_sizes(site, equation)) {
    if (equation.output.find(label) == std::string::npos) work = work * size;
  }
  return work;
}

void recurrence_shape(const Site& site) {
  Dims dims = site.dims(recurrence::kSteps, 3);
  dims[2] = site.dims(recurrence::kRecurrent, 2)[1];
  for (int output = 0; output < std::ssize(site.outputs); ++output) {
    site.set(dims, output);
    dims[0] = 1;
  }
}

int recurrence_axis(const Site& /*site*/, int input, int axis) {
  return (input == recurrence::kSteps && axis == 1) || (input >= recurrence::kFirstState && axis == 0) ? 1 : kMixes;
}

Dim recurrence_work(const Site& site) {
  const Dims weights = site.dims(recurrence::kWeights, 2);
  const Dim units = site.dims(recurrence::kRecurrent, 2)[1];
  return exact_div(weights[0], units) * (weights[1] + units);
}

constexpr OpEntry kMatrixOps[] = {
    {.names = "MatMul",
     .operand_rank = 2,
     .shape = matrix_shape,
     .follow = product_axis,
     .precision = Precision::Allow,
     .work = product_work},
    {.names = "_FusedMatMul", .operand_rank = 2, .shape = matrix_shape, .follow = product_axis, .work = product_work},
    {.names = "QuantizedMatMul", .shape = matrix_shape},
    {.names = "BatchMatMul BatchMatMulV2 BatchMatMulV3",
     .ranked = Slots::all(),
     .shape = [](const Site& site) { product_shape(site, site.dims(0), site.dims(1)); },
     .follow = product_axis,
     .precision = Precision::Allow,
     .work = product_work},
    {.names = "Einsum",
     .ranked = Slots::all(),
     .shape = einsum_shape,
     .follow = einsum_axis,
     .precision = Precision::Allow,
     .work = einsum_work},
    {.names = recurrence::kOp, .shape = recurrence_shape, .follow = recurrence_axis, .work = recurrence_work},
    {.names = "MatrixBandPart",
     .shape = same_shape,
     .follow = [](const Site& site, int input,
                  int axis) { return input == 0 && axis + 2 < site.rank(0) ? axis : kMixes; },
     .precision = Precision::Clear},
};

}  // namespace

OpFamily matrix_ops() { return kMatrixOps; }

}  // namespace tfgraft
