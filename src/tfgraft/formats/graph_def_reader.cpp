#include <absl/container/flat_hash_map.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "tfgraft/formats/attr_codec.h"
#include "tfgraft/formats/graph_def.h"
#include "tfgraft/formats/wire.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/ops/verifier.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

constexpr int kDebugInfoFieldOfNode = 6;
constexpr int kDebugInfoFieldOfGraph = 5;
constexpr int kMostOutputsOfUnknownOp = 1 << 16;
/// A few bytes can give a node a million outputs. This bounds those of all nodes, past the first few of each.
constexpr int kMostExtraOutputs = 1 << 21;

bool is_generic(const proto::OpDef& signature) { return signature.attr_size() > 0; }

void collect_callees(const AttrEntries& attrs, std::vector<std::string>& names) {
  for (const proto::AttrEntry& entry : attrs) {
    const auto add = [&](const proto::NameAttrList& function) {
      names.push_back(function.name());
      collect_callees(function.attr(), names);
    };
    if (entry.value().has_func()) add(entry.value().func());
    std::ranges::for_each(entry.value().list().func(), add);
  }
}

class Reader {
 public:
  Reader(proto::GraphDef& header, const ReadOptions& options) : options_(options) {
    model_.producer = header.versions().producer();
    model_.min_consumer = header.versions().min_consumer();
    for (auto& function : *header.mutable_library()->mutable_function())
      library_.emplace(function.signature().name(), &function);
    for (const auto& entry : header.library().gradient())
      model_.gradients[entry.function_name()] = entry.gradient_func();
  }

  Model read(const std::vector<std::string_view>& encoded_nodes) {
    read_main_graph(encoded_nodes);
    for (const auto& [name, definition] : library_) {
      try {
        model_.functions.emplace(name, read_function(*definition));
      } catch (const BadInput& error) {
        throw BadInput("function '{}': {}", name, error.what());
      }
    }
    return std::move(model_);
  }

 private:
  /// The signature of the function that an op type names, if it can be called like any other.
  const proto::OpDef* called_directly(const std::string& op) const {
    const auto found = library_.find(op);
    return found == library_.end() || is_generic(found->second->signature()) ? nullptr : &found->second->signature();
  }

  static void spell_as_call(Graph& graph, Node& node, const proto::OpDef& callee) {
    const auto types = [](const auto& arguments) {
      Attr::List list;
      for (const auto& argument : arguments) list.emplace_back(decode(argument.type()));
      return list;
    };
    graph.mutate(node, Symbol(op::StatefulPartitionedCall), {});
    node.attrs.set("f", FunctionRef{callee.name(), {}});
    node.attrs.set("Tin", types(callee.input_arg()));
    node.attrs.set("Tout", types(callee.output_arg()));
  }

  void count_outputs(const Node& node, int added) {
    extra_outputs_ += past_ordinary_outputs(added);
    if (extra_outputs_ > kMostExtraOutputs)
      throw BadInput("with node '{}', lists of outputs pass the limit of {} tensors", node.name(), kMostExtraOutputs);
  }

  Node& add_node(Graph& graph, proto::NodeDef& def) {
    if (def.name().empty() || def.op().empty()) throw BadInput("a node ('{}') has no name or no op", def.name());
    Node& node = graph.add(def.name(), Symbol(def.op()), {});
    try {
      node.attrs = decode(*def.mutable_attr());
      node.attrs.mark_as_in_source();
      // Shape hints go stale with any rewrite, and TensorFlow refuses a graph with a wrong one. A cluster has no
      // others.
      if (node.op() != op::TfGraftCluster) node.attrs.erase("_output_shapes");
    } catch (const BadInput& error) {
      throw BadInput("node '{}': {}", def.name(), error.what());
    }
    if (!def.device().empty()) node.device = Symbol(def.device());
    if (const auto& unknown = def.GetReflection()->GetUnknownFields(def); !unknown.empty()) {
      unknown.SerializeToString(&node.foreign_fields);
      node.foreign_fields = split_field(node.foreign_fields, kDebugInfoFieldOfNode).rest;
    }
    if (const proto::OpDef* callee = called_directly(def.op())) spell_as_call(graph, node, *callee);
    if (find_signature(node.op())) complete_from_signature(graph, node);
    count_outputs(node, node.num_outputs());
    if (node.op() == op::Placeholder && model_.producer <= kLastWithoutScalarPlaceholders &&
        node.attr<Shape>("shape") == Shape{Ints()}) {
      node.attrs.set("shape", Shape());
    }
    return node;
  }

  /// `source` is null if the edge dangles.
  void add_edge(Graph& graph, Node& node, std::string_view input, Value source) const {
    const bool control = input.starts_with('^');
    if (!source) {
      const std::string reason = fmt::format("node '{}' has the input '{}', which does not exist", node.name(), input);
      if (!options_.skip_invalid_edges) throw BadInput("{} (--skip-invalid-edges drops such edges)", reason);
      options_.warn(reason);
      if (control) return;
      source = graph.add("missing", Symbol(op::Missing), DTypes{DType::Unknown}, {{"reason", reason}}).output();
    }
    if (control) {
      graph.add_control(*source.node, node);
    } else {
      graph.add_input(node, source);
    }
  }

  Value resolve(Graph& graph, std::string_view input) {
    if (input.starts_with('^')) return {graph.find(input.substr(1))};
    const auto [name, index] = split_tensor_name(input);
    Node* source = graph.find(name);
    if (!source) return {};
    if (index >= source->num_outputs()) {
      if (find_signature(source->op()) || index >= kMostOutputsOfUnknownOp) return {};
      count_outputs(*source, index + 1 - source->num_outputs());
      graph.mutate(*source, source->op(), DTypes(index + 1, DType::Unknown));
    }
    return source->output(index);
  }

  void read_main_graph(const std::vector<std::string_view>& encoded_nodes) {
    Graph& graph = model_.graph;
    graph.reserve(encoded_nodes.size());
    std::vector<std::pair<Node*, std::string>> later_inputs;
    proto::NodeDef def;
    for (const std::string_view encoded : encoded_nodes) {
      parse_into(def, encoded);
      Node& node = add_node(graph, def);
      if (node.name() != def.name()) throw BadInput("two nodes are named '{}'", def.name());
      for (const std::string& input : def.input()) {
        // A source is mostly just before its reader, and still in the cache. Once an edge has to wait for its source
        // the rest wait too, which keeps them in the file's order.
        if (const Value source = later_inputs.empty() ? resolve(graph, input) : Value()) {
          add_edge(graph, node, input, source);
        } else {
          later_inputs.emplace_back(&node, input);
        }
      }
    }
    for (const auto& [node, input] : later_inputs) add_edge(graph, *node, input, resolve(graph, input));
    check_nodes(graph);
  }

  /// A body names an output by its argument, so we must know each op to tell which output that is.
  bool can_import(const proto::FunctionDef& def) const {
    return !is_generic(def.signature()) && std::ranges::all_of(def.node_def(), [&](const proto::NodeDef& node) {
      return find_signature(Symbol(node.op())) || called_directly(node.op());
    });
  }

  struct BodyNames {
    absl::flat_hash_map<std::string, Node*> arguments;
    absl::flat_hash_map<std::string, std::pair<Node*, const proto::NodeDef*>> nodes;
  };

  /// Resolves "argument", "^node", or "node:output_argument:index".
  Value resolve_in_body(const BodyNames& names, const std::string& input) const {
    const bool control = input.starts_with('^');
    const std::vector<std::string> parts = absl::StrSplit(input.substr(control ? 1 : 0), ':');
    const auto argument = names.arguments.find(parts[0]);
    const auto found = names.nodes.find(parts[0]);
    if (found == names.nodes.end() || (parts.size() == 1 && !control)) {
      return {argument == names.arguments.end() ? nullptr : argument->second};
    }
    const auto [node, def] = found->second;
    int index = 0;
    if (control) return {node};
    if (parts.size() > 2 && (!absl::SimpleAtoi(parts[2], &index) || index < 0)) return {};
    int first = 0;
    if (const proto::OpDef* callee = called_directly(def->op())) {
      for (const auto& output : callee->output_arg()) {
        if (output.name() == parts[1]) return node->output(first);
        ++first;
      }
      return {};
    }
    for (const Argument& output : find_signature(node->op())->outputs) {
      if (output.name == parts[1]) return index < output.count(*node) ? node->output(first + index) : Value();
      first += output.count(*node);
    }
    return {};
  }

  static Function keep_verbatim(const proto::FunctionDef& def) {
    Function function;
    function.verbatim = def.SerializeAsString();
    for (const proto::NodeDef& node : def.node_def()) {
      function.verbatim_callees.push_back(node.op());
      collect_callees(node.attr(), function.verbatim_callees);
    }
    return function;
  }

  Function read_function(proto::FunctionDef& def) {
    if (!can_import(def)) return keep_verbatim(def);
    Function function;
    Graph& body = function.body;
    function.attrs = decode(*def.mutable_attr());
    function.attrs.erase("_input_shapes");
    function.stateful = def.signature().is_stateful();
    BodyNames names;
    for (const auto& argument : def.signature().input_arg()) {
      names.arguments[argument.name()] = &function.add_argument(argument.name(), decode(argument.type()));
    }
    for (auto& entry : *def.mutable_arg_attr()) {
      if (entry.key() >= function.arguments.size()) continue;
      Attrs& attrs = function.arguments[entry.key()]->attrs = decode(*entry.mutable_value()->mutable_attr());
      attrs.erase("_output_shapes");
    }
    for (proto::NodeDef& node : *def.mutable_node_def()) {
      if (!names.nodes.try_emplace(node.name(), &add_node(body, node), &node).second)
        throw BadInput("two nodes are named '{}'", node.name());
    }
    for (const proto::NodeDef& node : def.node_def()) {
      for (const std::string& input : node.input())
        add_edge(body, *names.nodes[node.name()].first, input, resolve_in_body(names, input));
    }
    absl::flat_hash_map<std::string, std::string> returned;
    for (const auto& entry : def.ret()) returned[entry.key()] = entry.value();
    for (const auto& output : def.signature().output_arg()) {
      const Value value = resolve_in_body(names, returned[output.name()]);
      if (!value) throw BadInput("result '{}' is '{}', which does not exist", output.name(), returned[output.name()]);
      function.add_result(output.name(), value);
    }
    for (const auto& entry : def.control_ret()) {
      add_edge(body, *function.effects, '^' + entry.value(), resolve_in_body(names, '^' + entry.value()));
    }
    check_nodes(body);
    return function;
  }

  const ReadOptions& options_;
  Model model_;
  std::map<std::string, proto::FunctionDef*> library_;
  int extra_outputs_ = 0;
};

}  // namespace

Function decode_function(std::string_view encoded) {
  proto::GraphDef header;
  header.mutable_versions()->set_producer(kLastWithoutScalarPlaceholders + 1);
  parse_into(*header.mutable_library()->add_function(), encoded);
  return std::move(Reader(header, {}).read({}).functions.begin()->second);
}

Model decode_graph_def(std::string_view encoded, const ReadOptions& options) {
  const SplitMessage split = split_field(encoded, proto::GraphDef::kNodeFieldNumber);
  auto header = parse<proto::GraphDef>(split_field(split.rest, kDebugInfoFieldOfGraph).rest);
  if (split.fields.empty()) throw BadInput("it holds no graph nodes");
  Model model = Reader(header, options).read(split.fields);
  header.GetReflection()->GetUnknownFields(header).SerializeToString(&model.foreign_fields);
  return model;
}

}  // namespace tfgraft
