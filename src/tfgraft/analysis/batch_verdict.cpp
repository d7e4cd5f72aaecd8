#include <algorithm>

#include "tfgraft/analysis/batch.h"
#include "tfgraft/analysis/signature_graph.h"
#include "tfgraft/analysis/signature_rows.h"
#include "tfgraft/ops/op.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

using Kind = RowState::Kind;

/// Empty if the output has rows.
std::string complaint(const RowState& state, std::string_view output) {
  if (state.kind == Kind::Mixed)
    return fmt::format("'{}' ({}) {}", state.culprit->name(), state.culprit->op().str(), state.cause);
  return state.kind == Kind::Rows ? "" : fmt::format("output '{}' has no rows", output);
}

/// Takes the rows to be wherever `size` appears, or else on a free first axis.
BatchVerdict try_split(const Model& model, const Function& function, std::vector<Fact> arguments, const Dim& size) {
  BatchVerdict verdict;
  Facts::Assumptions assumptions;
  BatchAnalysis::Given given;
  for (size_t i = 0; i < arguments.size(); ++i) {
    Dims dims = arguments[i].dims.value_or(Dims());
    auto rows = std::ranges::find(dims, size);
    if (rows == dims.end() && !dims.empty() && !dims.front().is_number()) rows = dims.begin();
    const auto axis = static_cast<int>(rows == dims.end() ? -1 : rows - dims.begin());
    // Outside the function, the other free sizes may be tied to the number of rows. The runtime cannot enforce such
    // ties, so they are forgotten.
    dims = to_dims(to_sizes(dims));
    if (axis >= 0) dims[axis] = Dim::batch();
    const Value argument = function.arguments[i]->output();
    if (arguments[i].dims) assumptions[argument] = {dims};
    if (axis >= 0) given[argument] = {Kind::Rows, axis};
    verdict.input_axes.push_back(axis);
  }
  Facts facts(model, function.body, std::move(assumptions));
  facts.infer_all();
  const BatchAnalysis analysis(model, function.body, facts, std::move(given));
  for (const Node* result : function.results) {
    const RowState state = analysis[result->input(0)];
    std::string reason = complaint(state, result->input(0).name());
    if (reason.empty() && state.outer * state.inner != 1)
      reason = fmt::format("output '{}' merges the rows with another axis", result->input(0).name());
    if (!reason.empty()) return {.reason = reason};
    verdict.output_axes.push_back(state.axis);
  }
  verdict.splittable = true;
  return verdict;
}

}  // namespace

Shape assumed_shape(const Graph& graph, const Port& input) {
  const Node& node = *graph.find_value(input.tensors.front()).node;
  const Attr* attr = has_trait(node, Trait::Placeholder) ? node.attrs.find("shape") : nullptr;
  const Shape* declared = attr ? attr->get_if<Shape>() : nullptr;
  return declared && declared->dims ? *declared : input.shape;
}

std::string judge_signature(const Model& model, const Signature& signature) {
  // Only what this signature runs may count against it.
  const Graph graph = graph_of_signature(model, signature);
  Facts::Assumptions assumptions;
  BatchAnalysis::Given given;
  for (const Port& port : signature.inputs) {
    const Value input = port.tensors.size() == 1 ? graph.find_value(port.tensors[0]) : Value();
    if (!input) return fmt::format("input '{}' is not a dense tensor", port.key);
    Fact fact = Fact::of(assumed_shape(graph, port));
    if (!fact.dims) return fmt::format("input '{}' has an unknown rank", port.key);
    if (fact.dims->empty() || fact.dims->front().is_number())
      return fmt::format("input '{}' has no free first dimension", port.key);
    fact.dims->front() = Dim::batch();
    assumptions[input] = fact;
    given[input] = {Kind::Rows};
  }
  if (given.empty()) return "it has no inputs";

  Facts facts(model, graph, std::move(assumptions));
  facts.infer_all();
  const BatchAnalysis analysis(model, graph, facts, std::move(given));
  if (!signature.targets.empty()) return fmt::format("it runs '{}', which gives no rows", signature.targets.front());
  for (const Port& port : signature.outputs) {
    const Value output = port.tensors.size() == 1 ? graph.find_value(port.tensors[0]) : Value();
    if (!output) return fmt::format("output '{}' is not a dense tensor", port.key);
    const RowState state = analysis[output];
    if (std::string reason = complaint(state, port.key); !reason.empty()) return reason;
    if (state.axis != 0 || state.outer != 1 || facts[output].item)
      return fmt::format("the rows of output '{}' are not in order on axis 0", port.key);
  }
  return "";
}

BatchVerdict judge_model(const Model& model) {
  for (const Signature& signature : model.signatures) {
    // A server batches requests for signatures, so methods count only where there is none.
    if (signature.is_method && !model.signatures.front().is_method) break;
    const std::string reason = judge_signature(model, signature);
    if (!reason.empty())
      return {.reason =
                  model.signatures.size() > 1 ? fmt::format("signature '{}': {}", signature.name, reason) : reason};
  }
  return {true, "each row of the outputs depends on the same row of the inputs alone"};
}

BatchVerdict judge_function(const Model& model, const Function& function, const std::vector<Fact>& arguments) {
  const auto has_free_size = [](const Fact& fact) { return fact.dims && !to_numbers(*fact.dims); };
  const auto first = std::ranges::find_if(arguments, has_free_size);
  if (first == arguments.end()) return {.reason = "its inputs have no free dimension"};
  std::optional<BatchVerdict> first_refusal;
  for (const Dim& size : *first->dims) {
    if (size.is_number()) continue;
    BatchVerdict verdict = try_split(model, function, arguments, size);
    if (verdict.splittable) return verdict;
    if (!first_refusal) first_refusal = verdict;
  }
  return *first_refusal;
}

}  // namespace tfgraft
