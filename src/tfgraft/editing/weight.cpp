#include "tfgraft/editing/weight.h"

#include <algorithm>

#include "tfgraft/analysis/checkpoint_reads.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

Value before_copies(Value value) {
  while (!value.node->fed) {
    const Node& node = *value.node;
    const bool is_invariant = is_enter(node) && node.flag("is_constant");
    if (node.op() == op::IdentityN) {
      value = node.input(value.index);
    } else if (is_invariant || is_switch(node) || node.op().is_any({op::Identity, op::ReadVariableOp})) {
      value = node.input(0);
    } else {
      break;
    }
  }
  return value;
}

/// What the caller passes for an argument of a body. Null for any other value, and for one that a loop changes.
Value passed_for(const Model& model, const EditableGraph& graph, Value value) {
  if (value.node->op() != op::Arg || !graph.function()) return {};
  const std::vector<Node*>& arguments = graph.function()->arguments;
  const auto position = static_cast<int>(std::ranges::find(arguments, value.node) - arguments.begin());
  const CallSite site = call_site(model, *graph.caller()).value();
  const Function& body = *site.bodies.front();
  if (site.kind == CallSite::Kind::Loop &&
      before_copies(body.results.at(position)->input(0)) != body.arguments.at(position)->output())
    return {};
  return graph.caller()->input(site.first_argument() + position);
}

Tensor* checkpoint_tensor_of(Model& model, const Node& variable) {
  if (!model.package) return nullptr;
  for (const Use use : variable.output().uses()) {
    const auto read = has_trait(*use.user, Trait::Assignment) ? checkpoint_read(use.user->input(1)) : std::nullopt;
    if (read && read->slice.empty() && model.package->checkpoint.contains(read->key))
      return &model.package->checkpoint[read->key];
  }
  return nullptr;
}

}  // namespace

Weight::Weight(Model& model, EditableGraph& graph, Value value) : graph_(&graph) {
  Value source = before_copies(value);
  while (const Value passed = passed_for(model, *graph_, source)) {
    source = before_copies(passed);
    graph_ = graph_->parent();
  }
  source_ = source.node;
  if (source.produced_by(op::Const)) return;
  if (!produced_by(source, Trait::Variable)) {
    throw BadInput("'{}' is not a constant or a variable: it comes from '{}' ({})", value.name(), source_->name(),
                   source_->op().str());
  }
  in_checkpoint_ = checkpoint_tensor_of(model, *source_);
  if (!in_checkpoint_) throw BadInput("the variable '{}' is not one whole tensor of a checkpoint", source_->name());
}

Tensor Weight::read() const { return in_checkpoint_ ? *in_checkpoint_ : source_->attr<Tensor>("value"); }

void Weight::assign(const Tensor& value) const {
  const Tensor old = read();
  if (value.dtype() != old.dtype())
    throw BadInput("'{}' holds {}, not {}", source_->name(), long_name(old.dtype()), long_name(value.dtype()));
  if (!in_checkpoint_) return graph_->set_constant(*source_, value);
  if (value.dims() != old.dims()) {
    throw BadInput("the variable '{}' has the shape {}, not {}", source_->name(), to_string(Shape{old.dims()}),
                   to_string(Shape{value.dims()}));
  }
  *in_checkpoint_ = value;
}

}  // namespace tfgraft
