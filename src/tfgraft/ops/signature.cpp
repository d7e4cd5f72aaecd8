#include "tfgraft/ops/signature.h"

#include <algorithm>
#include <memory>

#include "tfgraft/ir/literal.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

constexpr int kMostTensorsInList = 1 << 20;

constexpr std::string_view kTable[] = {
#include "tfgraft/ops/signature_table.inc"
    "TfGraftCluster(inputs: list Tin, stored: list Tstored) (outputs: list Tout) {}",
    ("TfGraftRecurrence(steps: f32, weights: f32, recurrent: f32, bias: f32, states: N * f32) "
     "(all: f32, last: N * f32) {}"),
    ("TfGraftMaskedRecurrence(steps: f32, weights: f32, recurrent: f32, bias: f32, states: N * f32, live: bool) "
     "(all: f32, last: N * f32) {}"),
    "TfGraftLookup(queries: $Tin, default_value: $Tout, keys: $Tin, values: $Tout) (found: $Tout) {}",
    "NeuronOp(input_tensors: list input_dtypes) (output_tensors: list output_dtypes) {} stateful",
};

std::vector<Argument> parse_arguments(Scanner& scanner) {
  std::vector<Argument> arguments;
  scanner.expect("(");
  scanner.items(")", [&] {
    Argument& argument = arguments.emplace_back(Argument{.name = scanner.word()});
    scanner.expect(":");
    argument.is_ref = scanner.accept("ref");
    if (scanner.accept("list")) {
      argument.type_list_attr = scanner.word();
      return;
    }
    if (scanner.peek() != '$' && !parse_dtype(scanner.peek_word())) {
      argument.count_attr = scanner.word();
      scanner.expect("*");
    }
    if (scanner.accept("$")) {
      argument.type_attr = scanner.word();
    } else {
      argument.fixed_type = parse_dtype(scanner.word()).value();
    }
  });
  return arguments;
}

std::unique_ptr<OpSignature> parse_signature(const std::string& op) {
  const std::string start = op + '(';
  const auto* line = std::ranges::find_if(kTable, [&](std::string_view each) { return each.starts_with(start); });
  if (line == std::end(kTable)) return nullptr;
  Scanner scanner(line->substr(op.size()));
  return std::make_unique<OpSignature>(
      OpSignature{parse_arguments(scanner), parse_arguments(scanner), scanner.attrs(), scanner.accept("stateful")});
}

DTypes types_of(const std::vector<Argument>& arguments, const Node& node) {
  DTypes types;
  for (const Argument& argument : arguments) {
    const auto append = [&](DType type, int count) {
      types.insert(types.end(), count, argument.is_ref ? ref_type(type) : type);
    };
    if (argument.type_list_attr.empty()) {
      append(argument.type_attr.empty() ? argument.fixed_type : node.attr<DType>(argument.type_attr),
             argument.count(node));
    } else {
      for (const DType type : node.list<DType>(argument.type_list_attr)) append(type, 1);
    }
  }
  return types;
}

const OpSignature& known_signature(const Node& node) {
  const OpSignature* signature = signature_of(node);
  if (!signature) throw BadInput("node '{}': '{}' is not a known op", node.name(), node.op().str());
  return *signature;
}

}  // namespace

int Argument::count(const Node& node) const {
  if (!type_list_attr.empty()) return static_cast<int>(node.attr<Attr::List>(type_list_attr).size());
  const int64_t count = count_attr.empty() ? 1 : node.integer(count_attr);
  if (count < 0 || count > kMostTensorsInList) {
    throw BadInput("node '{}': attr '{}' is {}, outside 0 to {}", node.name(), count_attr, count, kMostTensorsInList);
  }
  return static_cast<int>(count);
}

DTypes OpSignature::input_types(const Node& node) const { return types_of(inputs, node); }
DTypes OpSignature::output_types(const Node& node) const { return types_of(outputs, node); }

const OpSignature* built_in_signature(Symbol op) {
  // Each thread parses the same constant table, and so needs no lock.
  thread_local std::vector<std::optional<std::unique_ptr<OpSignature>>> parsed;
  if (op.id() >= parsed.size()) parsed.resize(op.id() + 1);
  auto& slot = parsed[op.id()];
  if (!slot) slot = parse_signature(op.str());
  return slot->get();
}

void complete_from_signature(Graph& graph, Node& node) {
  const OpSignature& signature = known_signature(node);
  for (const auto& [name, value] : signature.defaults) {
    if (!node.attrs.find(name.str())) node.attrs.set(name, value);
  }
  graph.mutate(node, node.op(), signature.output_types(node));
}

void connect(Graph& graph, Node& node, const Values& inputs) {
  graph.set_inputs(node, inputs);
  const std::vector<Argument>& arguments = known_signature(node).inputs;
  const auto is_list = [](const Argument& each) { return !each.count_attr.empty() || !each.type_list_attr.empty(); };
  // Lists share the spare inputs equally, unless there are several and the attrs already say how.
  const auto lists = std::ranges::count_if(arguments, is_list);
  const int64_t share = lists == 0 ? 0 : (std::ssize(inputs) - std::ssize(arguments) + lists) / lists;
  std::span<const Value> rest = inputs;
  for (const Argument& argument : arguments) {
    const bool counted = lists > 1 && node.attrs.find(argument.count_attr + argument.type_list_attr);
    const int64_t count = is_list(argument) && !counted ? share : argument.count(node);
    if (count < 0 || count > std::ssize(rest)) throw BadInput("node '{}' has too few inputs", node.name());
    if (!argument.count_attr.empty()) node.attrs.set(argument.count_attr, count);
    if (!argument.type_attr.empty() && count > 0) node.attrs.set(argument.type_attr, base_type(rest.front().dtype()));
    if (!argument.type_list_attr.empty()) {
      Attr::List types;
      for (const Value input : rest.first(count)) types.emplace_back(base_type(input.dtype()));
      node.attrs.set(argument.type_list_attr, types);
    }
    rest = rest.subspan(count);
  }
  if (!rest.empty()) throw BadInput("node '{}' has too many inputs", node.name());
  complete_from_signature(graph, node);
}

Node& add_op(Graph& graph, std::string_view name, std::string_view op, const Values& inputs, Attrs attrs) {
  Node& node = graph.add(name, Symbol(op), {}, std::move(attrs));
  connect(graph, node, inputs);
  return node;
}

Node& add_constant(Graph& graph, std::string_view name, const Tensor& value) {
  static const Symbol kConst(op::Const);
  static const Symbol kDtype("dtype");
  static const Symbol kValue("value");
  const DType dtype = value.dtype();
  Node& node = graph.add(name, kConst, {&dtype, 1});
  node.attrs.reserve(2);
  node.attrs.set(kDtype, dtype);
  node.attrs.set(kValue, value);
  return node;
}

Tensor literal_value(Value value) {
  while (const Node* identity = value.produced_by(op::Identity)) value = identity->input(0);
  const Node* constant = value.produced_by(op::Const);
  return constant ? constant->attr<Tensor>("value") : Tensor();
}

}  // namespace tfgraft
