#include "tfgraft/backends/native/lower/translation.h"

#include <algorithm>
#include <numeric>

#include "tfgraft/analysis/loops.h"
#include "tfgraft/analysis/weights.h"
#include "tfgraft/backends/native/claims/claims.h"
#include "tfgraft/backends/native/claims/operations.h"
#include "tfgraft/backends/native/lower/host_steps.h"
#include "tfgraft/backends/native/lower/plain_steps.h"
#include "tfgraft/offload/rounding_hazards.h"
#include "tfgraft/ops/einsum.h"
#include "tfgraft/ops/views.h"
#include "tfgraft/support/error.h"

namespace tfgraft::lowering {
namespace {

/// Only shapes are assumed of the inputs, since the program also serves clusters that are equal in those alone.
Facts::Assumptions shapes_of_arguments(const Cluster& cluster) {
  Facts::Assumptions assumptions;
  for (size_t i = 0; i < cluster.inputs.size(); ++i) {
    Fact fact = Fact::of(cluster.input_shapes[i]);
    if (fact.dims)
      std::ranges::transform(*fact.dims, fact.dims->begin(),
                             [](const Dim& dim) { return dim.known() ? dim : Dim::fresh(); });
    assumptions[cluster.source.arguments[i]->output()] = fact;
  }
  return assumptions;
}

/// [0, 1, ..., rank - 1], with the last two swapped if `swaps`.
Sizes matrix_order(size_t rank, bool swaps) {
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (swaps && rank >= 2) std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

std::optional<Operation> row_reduction_of(Symbol op) {
  if (op == op::Sum) return Operation::Sum;
  if (op == op::Mean) return Operation::Mean;
  if (op == op::Max) return Operation::Max;
  if (op == op::Min) return Operation::Min;
  return std::nullopt;
}

class Translator {
 public:
  explicit Translator(const Job& job) : model_(job.portable.model), cluster_(job.cluster) {}

  Draft run() {
    const Function& source = cluster_.source;
    Facts facts(model_, source.body, shapes_of_arguments(cluster_));
    facts.infer_all();
    facts_ = &facts;
    for (const Node* argument : source.arguments) draft_.inputs.push_back(value_for(argument->output()));
    for (int64_t index = 0; const Node* weight : weights_in(source.body))
      draft_.values[value_for(weight->output())].weight = index++;
    draft_.set_outputs(translate_nodes(source));
    return std::move(draft_);
  }

 private:
  using Mark = step::Flow::Mark;

  /// Returns the function's results.
  ValueIds translate_nodes(const Function& function) {
    const auto is_constant = [this](Value output) { return static_cast<bool>((*facts_)[output].constant); };
    const RoundingHazards hazards(function.body, *facts_, true);
    for (const Node* node : topological_order(function.body)) {
      const bool may_refuse = node->num_outputs() == 0 || !body_attrs(*node).empty();
      // A weight that is handed on must stay the one value that knows where it is stored.
      const bool is_folded =
          !may_refuse && !only_forwards(node->op()) && std::ranges::all_of(node->outputs(), is_constant);
      if (is_function_boundary(*node) || is_folded) continue;
      const bool has_op = supports(node->op()) || is_fake_quant(node->op());
      const std::string_view reason = has_op ? refusal(*node, *facts_) : "it does not have the op";
      if (!reason.empty()) throw Failure("the native engine cannot take '{}': {}", node->name(), reason);
      node_ = node;
      inputs_.clear();
      for (const Value input : node->inputs()) inputs_.push_back(value_for(input));
      if (needs_library_function(*node, hazards)) {
        finish_with(host_step_of(*node), inputs_);
      } else {
        translate_node();
      }
    }
    ValueIds results;
    for (const Node* result : function.results) results.push_back(value_for(result->input(0)));
    return results;
  }

  /// A scalar's claim may rest on that. A larger node whose last bits matter is here only if the model must run alone.
  bool needs_library_function(const Node& node, const RoundingHazards& hazards) const {
    return is_library_function(node) &&
           ((*facts_)[node.output()].rank() == 0 ||
            (!hazards.refusal(node).empty() && !hazards.is_safe_in_exact_arithmetic(node)));
  }

  /// Adds the steps of a loop's or a branch's function, and returns its results.
  ValueIds translate_body(const Function& body, const ValueIds& arguments) {
    Facts inner(model_, body.body, facts_->arguments_of(body));
    inner.infer_all();
    const Facts* outer = std::exchange(facts_, &inner);
    const Node* caller = node_;
    ++nesting_;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Value argument = body.arguments[i]->output();
      const bool is_given_constant = static_cast<bool>(draft_.values[arguments[i]].constant);
      if (is_given_constant || !inner[argument].constant) values_[argument] = arguments[i];
      if (!is_given_constant) draft_.mark_captured(arguments[i]);
    }
    ValueIds results = translate_nodes(body);
    --nesting_;
    node_ = caller;
    facts_ = outer;
    return results;
  }

  void add_mark(Mark mark, const ValueIds& inputs, ValueIds outputs = {}) {
    add_step(step::Flow{.mark = mark}, inputs, std::move(outputs));
  }

  /// What the loop does not change is not carried round it, so its weights stay constants.
  void translate_loop() {
    const CallSite site = call_site(model_, *node_).value();
    const Function& body = *site.bodies[0];
    const Values outputs = node_->outputs();
    ValueIds arguments = inputs_;
    std::vector<size_t> changing;
    ValueIds first_values;
    ValueIds carried;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (is_invariant(body, i)) continue;
      changing.push_back(i);
      first_values.push_back(arguments[i]);
      arguments[i] = carried.emplace_back(add_result_like(outputs[i]));
    }
    add_mark(Mark::BeginWhile, first_values, carried);
    add_mark(Mark::TestWhile, translate_body(*site.bodies[1], arguments));
    const ValueIds results = translate_body(body, arguments);
    ValueIds next_values;
    ValueIds last_values;
    for (const size_t i : changing) {
      next_values.push_back(results[i]);
      arguments[i] = last_values.emplace_back(add_result_like(outputs[i]));
    }
    add_mark(Mark::EndWhile, next_values, last_values);
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (is_invariant(body, i) || !(*facts_)[outputs[i]].constant) values_[outputs[i]] = arguments[i];
    }
  }

  void translate_branches() {
    const CallSite site = call_site(model_, *node_).value();
    const ValueIds arguments(inputs_.begin() + 1, inputs_.end());
    add_mark(node_->op().is_any({op::If, op::StatelessIf}) ? Mark::BeginIf : Mark::BeginCase, {inputs_.front()});
    for (const Function* branch : std::span(site.bodies).first(site.bodies.size() - 1))
      add_mark(Mark::NextBranch, translate_body(*branch, arguments));
    const ValueIds results = translate_body(*site.bodies.back(), arguments);
    add_mark(Mark::EndBranches, results, outputs_of_node());
  }

  DraftValue describe(Value value) const {
    const std::optional<Type> type = type_of(value.dtype());
    const Fact& fact = (*facts_)[value];
    // Nothing asks for the rank of a list, nor for anything of an output that is not read.
    if (type == Type::List || (value.uses().empty() && !type)) return {Type::List};
    if (!type) throw Failure("the native engine lacks the type of '{}'", value.node->name());
    return {
        .type = *type, .dims = fact.dims.value_or(Dims()), .constant = fact.constant, .is_ranked = fact.rank() >= 0};
  }

  int value_for(Value value) {
    if (!values_.contains(value)) values_[value] = draft_.add_value(describe(value));
    return values_[value];
  }

  /// A value that a step makes, even if its elements are known.
  ValueId add_result_like(Value value) {
    DraftValue result = describe(value);
    result.constant = {};
    return draft_.add_value(std::move(result));
  }

  int constant(const Tensor& tensor) { return draft_.add_constant_value(type_of(tensor.dtype()).value(), tensor); }
  const DraftValue& input(int slot) const { return draft_.values[inputs_.at(slot)]; }

  StepId add_step(step::Kind kind, const ValueIds& inputs, ValueIds outputs) {
    DraftStep step{{std::move(kind), node_->name()}, std::move(outputs), draft_.steps().size()};
    step.is_nested = nesting_ > 0;
    step.set_inputs(inputs);
    return draft_.add(std::move(step));
  }

  void add_instruction(Operation operation, const ValueIds& operands, ValueId result,
                       ShapeRule rule = ShapeRule::Broadcast) {
    const Instruction instruction{operation, draft_.values[result].type, {0, 1, 2}, rule};
    add_step(step::Elementwise{.formula = {instruction}}, operands, {result});
  }

  ValueIds outputs_of_node() {
    ValueIds outputs;
    for (const Value output : node_->outputs()) {
      // A batch norm's statistics are not computed.
      if (output.index > 0 && has_trait(*node_, Trait::BatchNorm)) break;
      const ValueId result = outputs.emplace_back(add_result_like(output));
      // Readers take an output whose elements are known as a constant, since their claims may rest on that.
      if (!(*facts_)[output].constant) values_[output] = result;
    }
    return outputs;
  }

  /// These add the step that gives the node's outputs.
  void finish_with(step::Kind kind, const ValueIds& inputs) { add_step(std::move(kind), inputs, outputs_of_node()); }
  void finish_with(Operation operation, const ValueIds& operands, ShapeRule rule = ShapeRule::Broadcast) {
    add_instruction(operation, operands, outputs_of_node().front(), rule);
  }

  /// An instruction on the way to the node's result. It has the type and the shape of its first operand.
  int compute(Operation operation, const ValueIds& operands, ShapeRule rule = ShapeRule::Broadcast) {
    const DraftValue first = draft_.values[operands.front()];
    const int result = draft_.add_value({.type = first.type, .dims = first.dims, .is_ranked = first.is_ranked});
    add_instruction(operation, operands, result, rule);
    return result;
  }

  /// A Dense would take data of any rank, where a MatMul refuses all but matrices.
  void ensure_ranks_of_operands() {
    const int rank = entry_of(node_->op()).operand_rank;
    for (int slot = 0; rank >= 0 && slot < 2; ++slot) {
      if (input(slot).is_ranked) continue;
      Dims dims(rank);
      std::ranges::generate(dims, Dim::fresh);
      const ValueId ranked = draft_.add_value({input(slot).type, dims});
      add_step(step::EnsureShape{.sizes = Sizes(rank, -1)}, {inputs_[slot]}, {ranked});
      inputs_[slot] = ranked;
    }
  }

  void translate_node() {
    const Node& node = *node_;
    if (only_forwards(node.op())) {
      for (const Value output : node.outputs()) values_[output] = inputs_[output.index];
      return;
    }
    if (is_loop(node.op())) return translate_loop();
    if (is_branching(node.op())) return translate_branches();
    if (!is_planned(node, *facts_)) return finish_with(host_step_of(node), inputs_);
    ensure_ranks_of_operands();
    if (const auto convolution = ConvView::of(node)) return translate_convolution(*convolution);
    if (const auto product = MatMulView::of(node))
      return finish_with(product_of(product->transposes(0), product->transposes(1)), inputs_);
    if (node.op() == op::FusedMatMul) return translate_fused_product();
    if (node.op() == op::Einsum) return translate_einsum();
    if (has_trait(node, Trait::BatchNorm)) return translate_batch_norm();
    if (node.op().is_any({op::BlockLSTM, op::BlockLSTMV2})) return translate_block_lstm();
    if (is_fake_quant(node.op())) return translate_fake_quant();
    if (node.op() == op::AddN) return translate_sum();
    if (node.op() == op::Pow) return translate_power();
    if (node.op().is_any({op::ZerosLike, op::OnesLike})) return translate_filled_like();
    if (node.op() == op::LeakyRelu)
      return finish_with(Operation::LeakyRelu,
                         {inputs_[0], constant(Tensor::scalar(DType::F32, node.attr<float>("alpha")))});
    if (node.op() == op::ClipByValue)
      return finish_with(Operation::Maximum, {compute(Operation::Minimum, {inputs_[0], inputs_[2]}), inputs_[1]});
    if (node.op() == op::BiasAdd) return finish_with(Operation::Add, inputs_, ShapeRule::Bias);
    if (node.op() == op::Select) return finish_with(Operation::Select, inputs_, ShapeRule::Equal);
    if (const ElementwiseOp* elementwise = find_elementwise(node.op()))
      return finish_with(elementwise->operation, inputs_);
    if (const auto reduction = row_reduction_of(node.op()); reduction && keeps_all_but_last_axis())
      return finish_with(*reduction, {inputs_[0]});
    finish_with(plain_step_of(node), inputs_);
  }

  /// Such a reduction can be part of a formula, as those of a layer norm are.
  bool keeps_all_but_last_axis() const {
    const Tensor& axes = input(1).constant;
    const auto rank = std::ssize(input(0).dims);
    return input(0).type == Type::Float32 && node_->flag("keep_dims") && rank > 0 && axes &&
           (axes.ints() == Ints{-1} || axes.ints() == Ints{rank - 1});
  }

  void translate_convolution(ConvView view) {
    const native::Sliding sliding = sliding_of(*node_);
    if (view.is_transposed())
      return finish_with(step::TransposedConvolution{.sliding = sliding}, {inputs_[2], inputs_[1], inputs_[0]});
    finish_with(step::Convolution{.sliding = sliding, .is_depthwise = node_->op() == op::DepthwiseConv2dNative},
                inputs_);
  }

  /// Of the node's first two inputs.
  step::Kind product_of(bool transposes_left, bool transposes_right) const {
    const size_t left_rank = input(0).dims.size();
    const size_t right_rank = input(1).dims.size();
    if (input(1).constant && right_rank == 2 && !transposes_left)
      return step::Dense{.transposes_weights = transposes_right};
    return step::BatchProduct{.left_order = matrix_order(left_rank, transposes_left),
                              .right_order = matrix_order(right_rank, transposes_right),
                              .result_order = matrix_order(std::max(left_rank, right_rank), false),
                              .broadcasts_batches = node_->op() != op::BatchMatMul};
  }

  /// With nothing to sum over, TensorFlow gives zeros, and adds no bias.
  void translate_fused_product() {
    const int product = draft_.add_value(describe(node_->output()));
    add_step(product_of(node_->flag("transpose_a"), node_->flag("transpose_b")), {inputs_[0], inputs_[1]}, {product});
    const int sum = compute(Operation::Add, {product, inputs_[2]}, ShapeRule::Bias);
    const Operation activation = fused_activation(*node_).value();
    if (input(1).constant && input(1).constant.size() > 0) return finish_with(activation, {sum});
    const int size = draft_.add_value({Type::Int64, {}});
    add_step(step::Size{.type = Type::Int64}, {inputs_[1]}, {size});
    const int has_terms = draft_.add_value({Type::Bool, {}});
    add_instruction(Operation::Cast, {size}, has_terms);
    finish_with(Operation::Select, {has_terms, compute(activation, {sum}), constant(Tensor::scalar(DType::F32, 0))});
  }

  /// "abcd,cde->abe" with constant weights is a dense layer over the two axes "cd".
  void translate_einsum() {
    const std::vector<int> ranks{static_cast<int>(input(0).dims.size()), static_cast<int>(input(1).dims.size())};
    const Equation equation = parse_equation(node_->text("equation"), ranks).value();
    const std::string& left = equation.inputs[0];
    const std::string& right = equation.inputs[1];
    const size_t depth_axes = (left.size() + right.size() - equation.output.size()) / 2;
    const bool is_dense = input(1).constant && depth_axes > 0 && depth_axes < right.size() &&
                          left.ends_with(right.substr(0, depth_axes)) &&
                          equation.output == left.substr(0, left.size() - depth_axes) + right.substr(depth_axes);
    if (is_dense) return finish_with(step::Dense{.depth_axes = static_cast<int64_t>(depth_axes)}, inputs_);
    finish_with(step::Einsum{.left_labels = left, .right_labels = right, .result_labels = equation.output}, inputs_);
  }

  /// (x - mean) * (rsqrt(variance + epsilon) * scale) + offset
  void translate_batch_norm() {
    const int epsilon = constant(Tensor::scalar(DType::F32, node_->attr<float>("epsilon")));
    const int inverse = compute(Operation::Rsqrt, {compute(Operation::Add, {inputs_[4], epsilon})});
    const int factor = compute(Operation::Mul, {inverse, inputs_[1]}, ShapeRule::Equal);
    const int centred = compute(Operation::Sub, {inputs_[0], inputs_[3]}, ShapeRule::Bias);
    finish_with(Operation::Add, {compute(Operation::Mul, {centred, factor}, ShapeRule::Bias), inputs_[2]},
                ShapeRule::Bias);
  }

  void translate_block_lstm() {
    const float forget_bias = node_->op() == op::BlockLSTM ? node_->attr<float>("forget_bias") : 0;
    for (const float number : {forget_bias, node_->attr<float>("cell_clip")})
      inputs_.push_back(constant(Tensor::scalar(DType::F32, number)));
    finish_with(plain_step_of(*node_), inputs_);
  }

  void translate_fake_quant() {
    const native::Quantization quantization = quantization_of(*node_, *facts_).value();
    const int bytes = draft_.add_value({Type::UInt8, input(0).dims});
    add_step(step::Quantize{.quantization = quantization}, {inputs_[0]}, {bytes});
    finish_with(step::Dequantize{.quantization = quantization}, {bytes});
  }

  void translate_sum() {
    if (inputs_.size() == 1) return finish_with(Operation::Cast, inputs_);
    int total = inputs_.front();
    for (size_t i = 1; i + 1 < inputs_.size(); ++i)
      total = compute(Operation::Add, {total, inputs_[i]}, ShapeRule::Equal);
    finish_with(Operation::Add, {total, inputs_.back()}, ShapeRule::Equal);
  }

  /// Squares and cubes, as in a GELU, are far cheaper as products.
  void translate_power() {
    const Tensor exponent = input(1).constant;
    const double power = exponent && exponent.rank() == 0 ? exponent.doubles().front() : 0;
    if (power == 2) return finish_with(Operation::Square, {inputs_[0]});
    if (power == 3) return finish_with(Operation::Mul, {compute(Operation::Square, {inputs_[0]}), inputs_[0]});
    finish_with(Operation::Pow, inputs_);
  }

  void translate_filled_like() {
    const int sizes = draft_.add_value({Type::Int64, {Dim::fresh()}});
    add_step(step::Shape{.type = Type::Int64}, inputs_, {sizes});
    finish_with(step::Fill(),
                {sizes, constant(Tensor::scalar(node_->output().dtype(), node_->op() == op::OnesLike ? 1 : 0))});
  }

  const Model& model_;
  const Cluster& cluster_;
  /// Of the function that is being translated, and how many loops and branches it lies in.
  const Facts* facts_ = nullptr;
  int nesting_ = 0;
  Draft draft_;
  absl::flat_hash_map<Value, int> values_;
  /// The node that is being translated.
  const Node* node_ = nullptr;
  std::vector<int> inputs_;
};

}  // namespace

Draft translate(const Job& job) { return Translator(job).run(); }

}  // namespace tfgraft::lowering
