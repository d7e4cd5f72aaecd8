#include "tfgraft/export/standalone_form.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

#include <algorithm>

#include "program/checksum.h"
#include "program/stored_form.h"
#include "tfgraft/analysis/checkpoint_reads.h"
#include "tfgraft/analysis/loops.h"
#include "tfgraft/analysis/signature_graph.h"
#include "tfgraft/export/finish.h"
#include "tfgraft/formats/checkpoint.h"
#include "tfgraft/formats/method_structure.h"
#include "tfgraft/interface/twins.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/dim.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

using native::IndexedOp;

/// An index spells out a constant that the graph stores as one repeated number.
constexpr int64_t kLargestRepeatedConstant = int64_t{16} << 20;

std::optional<native::Type> engine_type_of(DType dtype) {
  return dtype == DType::Variant ? std::nullopt : native::type_of_dtype(static_cast<int64_t>(dtype));
}

bool can_be_indexed(const Tensor& tensor) {
  return !tensor.is_opaque() && engine_type_of(tensor.dtype()) &&
         tensor.size() - tensor.stored_size() <= kLargestRepeatedConstant;
}

Tensor packed_strings(const Tensor& strings) {
  std::vector<std::string_view> each;
  for (int64_t i = 0; i < strings.size(); ++i) each.push_back(strings.string_at(i));
  const std::string bytes = stored_form::pack(each);
  return Tensor::from_bytes(DType::U8, {std::ssize(bytes)}, bytes);
}

/// Numbers what the entry points share: blobs, constants, variables and clusters.
class SharedParts {
 public:
  SharedParts(const Model& model, StandaloneForm& form) : model_(model), form_(form) {
    // The init op may assign a variable again, after the checkpoint has.
    const std::vector<Node*> loading = model.loading_ops();
    for (const Node* node : model.package ? nodes_run_by(loading) : std::vector<Node*>()) {
      if (node->op() != op::AssignVariableOp || node->input(0).node->op() != op::VarHandleOp) continue;
      const auto read = checkpoint_read(node->input(1));
      const auto [entry, is_first] = first_values_.try_emplace(variable_name(*node->input(0).node));
      entry->second = read && is_first ? read_from_checkpoint(*model.package, *read) : Tensor();
    }
  }

  int64_t constant(const Tensor& tensor) {
    form_.index.constants.push_back(indexed(tensor));
    return std::ssize(form_.index.constants) - 1;
  }

  /// Nothing unless the handle is of a variable of numbers that the checkpoint fills.
  std::optional<int64_t> variable(Value handle) {
    handle = behind_identities(handle);
    if (!handle.produced_by(op::VarHandleOp)) return std::nullopt;
    const std::string name = variable_name(*handle.node);
    const Tensor& first_value = first_values_[name];
    if (!first_value || !first_value.is_plain() || !can_be_indexed(first_value)) return std::nullopt;
    const auto [entry, is_new] = variables_.try_emplace(name, form_.index.variables.size());
    if (is_new) form_.index.variables.push_back(indexed(first_value));
    return entry->second;
  }

  /// Equal clusters, as those of twins are, get one number, and so one runner.
  int64_t cluster(const Node& node) {
    const auto ints = [&](const char* attr) { return node.attrs.find(attr) ? node.ints(attr) : Ints(); };
    native::IndexedCluster cluster{.weight_layout = ints("weight_layout"),
                                   .input_axes = ints("input_batch_axes"),
                                   .output_axes = ints("output_batch_axes"),
                                   .batch_sizes = ints("batch_sizes"),
                                   .chunk_rows = node.attrs.find("chunk_rows") ? node.integer("chunk_rows") : 0,
                                   .one_core = node.integer("cores_per_call") == 1,
                                   .device = node.attrs.find("device") ? node.text("device") : ""};
    for (const Value input : stored_inputs_of(node)) {
      const bool is_source = cluster.stored.size() == stored_form::kSourceInput;
      cluster.stored.push_back(blob(is_source ? Tensor::vector(DType::U8, {}) : input.node->attr<Tensor>("value")));
    }
    std::vector<native::IndexedCluster>& all = form_.index.clusters;
    const int64_t position = std::ranges::find(all, cluster) - all.begin();
    if (position == std::ssize(all)) all.push_back(std::move(cluster));
    return position;
  }

  static std::span<const Value> stored_inputs_of(const Node& cluster) {
    return cluster.inputs().subspan(cluster.attr<Attr::List>("Tin").size());
  }

 private:
  std::vector<Node*> nodes_run_by(const std::vector<Node*>& targets) const {
    Signature loading;
    for (const Node* target : targets) loading.targets.push_back(target->name());
    return evaluation_order(model_.graph, loading);
  }

  static std::string variable_name(const Node& handle) {
    const std::string& shared = handle.text("shared_name");
    return handle.text("container") + '/' + (shared.empty() ? handle.name() : shared);
  }

  int64_t blob(const Tensor& tensor) {
    const auto [entry, is_new] = blobs_.try_emplace(tensor, form_.blobs.size());
    if (is_new) form_.blobs.push_back(tensor);
    return entry->second;
  }

  native::IndexedTensor indexed(const Tensor& tensor) {
    return {engine_type_of(tensor.dtype()).value(), tensor.dims(),
            blob(tensor.dtype() == DType::String ? packed_strings(tensor) : tensor)};
  }

  const Model& model_;
  StandaloneForm& form_;
  std::map<std::string, Tensor> first_values_;
  std::map<std::string, int64_t> variables_;
  absl::flat_hash_map<Tensor, int64_t, TensorHash> blobs_;
};

/// A tensor of an entry point, under the key that its callers know it by.
struct KeyedTensor {
  std::string key;
  std::string tensor;
  Shape shape;
};

/// A sparse or ragged port has several tensors, which get the keys "key/0", "key/1" and so on.
std::vector<KeyedTensor> tensors_of(const std::vector<Port>& ports) {
  std::vector<KeyedTensor> tensors;
  for (const Port& port : ports) {
    if (port.tensors.size() == 1) tensors.push_back({port.key, port.tensors.front(), port.shape});
    for (size_t i = 0; port.tensors.size() > 1 && i < port.tensors.size(); ++i)
      tensors.push_back({fmt::format("{}/{}", port.key, i), port.tensors[i]});
  }
  return tensors;
}

/// Turns the nodes of one entry point into an index's ops.
class EntryPointIndexer {
 public:
  EntryPointIndexer(const Model& model, SharedParts& shared) : graph_(model.graph), shared_(shared) {}

  /// The result is of no use unless `ops_left` is empty afterwards.
  native::EntryPoint index(const Signature& signature, const std::vector<KeyedTensor>& inputs,
                           const std::vector<KeyedTensor>& outputs) {
    for (const KeyedTensor& input : inputs) add_input(input);
    for (const Node* node : evaluation_order(graph_, signature)) {
      if (!add_node(*node)) ++ops_left[node->op().str()];
    }
    for (const KeyedTensor& output : outputs)
      entry_point_.outputs.emplace_back(port_of(output)).value = number_of(graph_.find_value(output.tensor));
    return std::move(entry_point_);
  }

  std::map<std::string, int> ops_left;

 private:
  native::IndexedPort port_of(const KeyedTensor& keyed) {
    const DType dtype = graph_.find_value(keyed.tensor).dtype();
    const std::optional<native::Type> type = engine_type_of(dtype);
    if (!type) ++ops_left[fmt::format("{} tensor", long_name(dtype))];
    return {keyed.key, type.value_or(native::Type::Float32), keyed.shape.dims};
  }

  void add_input(const KeyedTensor& input) {
    const Value value = graph_.find_value(input.tensor);
    native::IndexedPort& port = entry_point_.inputs.emplace_back(port_of(input));
    const Node& declaration = value.node->op() == op::IdentityN ? *value.node->input(value.index).node : *value.node;
    if (declaration.attrs.find(kSizeNamesAttr)) port.size_names = declaration.list<std::string>(kSizeNamesAttr);
    numbers_[value] = value_count_++;
  }

  /// A constant gets its op when it is first read, since most are stored inputs, which need none.
  int64_t number_of(Value value) {
    const bool is_constant = !numbers_.contains(value) && value.produced_by(op::Const);
    if (is_constant && can_be_indexed(value.node->attr<Tensor>("value")))
      append_op(IndexedOp::Kind::Constant, shared_.constant(value.node->attr<Tensor>("value")), {}, {value});
    // Another output of a node that is fed, for one.
    if (!numbers_.contains(value) && ops_left.empty()) ++ops_left[value.node->op().str()];
    return numbers_[value];
  }

  void append_op(IndexedOp::Kind kind, int64_t target, std::span<const Value> inputs, const Values& results) {
    IndexedOp op{kind, target};
    for (const Value input : inputs) op.inputs.push_back(number_of(input));
    entry_point_.ops.push_back(std::move(op));
    for (const Value result : results) numbers_[result] = value_count_++;
  }

  bool add_variable_op(const Node& node, IndexedOp::Kind kind) {
    const std::optional<int64_t> variable = shared_.variable(node.input(0));
    const bool does_arithmetic = kind == IndexedOp::Kind::AssignAdd || kind == IndexedOp::Kind::AssignSub;
    const DType dtype = node.attr<DType>("dtype");
    if (!variable || (does_arithmetic && !is_index(dtype) && dtype != DType::F32 && dtype != DType::F64)) return false;
    append_op(kind, *variable, node.inputs().subspan(1), node.outputs());
    return true;
  }

  /// False if only TensorFlow can run the node.
  bool add_node(const Node& node) {
    const Symbol op = node.op();
    if (op.is_any({op::NoOp, op::Const, op::VarHandleOp})) return true;
    if (op == op::ReadVariableOp) return add_variable_op(node, IndexedOp::Kind::Read);
    if (op == op::AssignVariableOp) return add_variable_op(node, IndexedOp::Kind::Assign);
    if (op == op::AssignAddVariableOp) return add_variable_op(node, IndexedOp::Kind::AssignAdd);
    if (op == op::AssignSubVariableOp) return add_variable_op(node, IndexedOp::Kind::AssignSub);
    if (op.is_any({op::Identity, op::IdentityN, op::StopGradient, op::PreventGradient, op::PlaceholderWithDefault})) {
      for (const Value output : node.outputs()) {
        if (output.dtype() == DType::Resource) continue;
        const int64_t same = number_of(node.input(output.index));
        numbers_[output] = same;
      }
      return true;
    }
    if (op != op::TfGraftCluster || node.text("backend") != stored_form::kNativeBackend) return false;
    const std::span<const Value> stored = SharedParts::stored_inputs_of(node);
    if (!std::ranges::all_of(stored, [](Value input) { return input.produced_by(op::Const); })) return false;
    append_op(IndexedOp::Kind::Cluster, shared_.cluster(node), node.inputs().first(node.num_inputs() - stored.size()),
              node.outputs());
    return true;
  }

  const Graph& graph_;
  SharedParts& shared_;
  native::EntryPoint entry_point_;
  absl::flat_hash_map<Value, int64_t> numbers_;
  int64_t value_count_ = 0;
};

/// A method's tensors have no keys of their own, so they go by their positions.
std::vector<KeyedTensor> tensors_of(const std::vector<Parameter>& parameters, const std::vector<Port>& ports) {
  std::vector<KeyedTensor> tensors;
  for (const Parameter& parameter : parameters) {
    const auto port = std::ranges::find(ports, std::vector{parameter.tensor}, &Port::tensors);
    const bool is_taken = std::ranges::count(tensors, parameter.name, &KeyedTensor::key) > 0;
    tensors.push_back({is_taken ? fmt::format("{}/{}", parameter.name, tensors.size()) : parameter.name,
                       parameter.tensor, port == ports.end() ? parameter.shape : port->shape});
  }
  return tensors;
}

class ModelIndexer {
 public:
  explicit ModelIndexer(const Model& model) : model_(model), shared_(model, form_) {}

  void add_signatures(bool with_bare_methods) {
    for (const Signature& signature : model_.signatures) {
      if (signature.is_method && !with_bare_methods) continue;
      add(signature.name, "", signature, tensors_of(signature.inputs), tensors_of(signature.outputs));
    }
  }

  void add_methods() {
    const SavedObjects& objects = model_.package->objects;
    for (const MethodPath& path : objects.empty() ? std::vector<MethodPath>() : methods_of(objects)) {
      for (int position = 0; Overload overload : objects[path.method].overloads) {
        // Its place in the file that is written, which has only the overloads that were kept.
        overload.position = position++;
        const auto signature = std::ranges::find(model_.signatures, overload.entry_point, &Signature::name);
        if (path.is_signature() || signature == model_.signatures.end()) continue;
        const std::string structure = describe_structure(path, objects[path.method], overload);
        if (structure.empty()) {
          ++form_.ops_left[path.text()]["argument or result that is a TensorFlow object"];
          continue;
        }
        add(path.text(), structure, *signature, tensors_of(overload.arguments, signature->inputs),
            tensors_of(overload.results, signature->outputs));
      }
    }
  }

  StandaloneForm take() { return std::move(form_); }

 private:
  void add(const std::string& name, const std::string& structure, const Signature& signature,
           const std::vector<KeyedTensor>& inputs, const std::vector<KeyedTensor>& outputs) {
    EntryPointIndexer indexer(model_, shared_);
    native::EntryPoint entry_point = indexer.index(signature, inputs, outputs);
    if (!indexer.ops_left.empty()) {
      form_.ops_left[name].merge(indexer.ops_left);
      return;
    }
    entry_point.name = name;
    entry_point.method = structure;
    form_.index.entry_points.push_back(std::move(entry_point));
  }

  const Model& model_;
  StandaloneForm form_;
  SharedParts shared_;
};

}  // namespace

StandaloneForm standalone_form_of(const Model& model) {
  // A first look spares a model that needs TensorFlow throughout the cost of a copy.
  ModelIndexer glance(model);
  glance.add_signatures(/*with_bare_methods=*/true);
  if (StandaloneForm form = glance.take(); form.index.entry_points.empty()) return form;

  Model whole = model.clone();
  bring_twins_back(whole);
  convert_to_saved_model(whole);
  ModelIndexer indexer(whole);
  indexer.add_signatures(/*with_bare_methods=*/false);
  indexer.add_methods();
  return indexer.take();
}

void write_index(const StandaloneForm& form, const Package& written, const fs::path& folder) {
  absl::flat_hash_map<Tensor, int64_t, TensorHash> offsets;
  if (!written.checkpoint.empty()) {
    for (const auto& [key, offset] : offsets_in_checkpoint(folder / "variables/variables")) {
      if (written.checkpoint.contains(key)) offsets[written.checkpoint.at(key)] = offset;
    }
  }
  native::ModelIndex index = form.index;
  index.graph_checksum = static_cast<int64_t>(stored_form::checksum_after(0, read_file(folder / native::kGraphFile)));
  for (const Tensor& tensor : form.blobs) {
    const std::string_view bytes = tensor.bytes();
    const auto found = offsets.find(tensor);
    index.blobs.push_back(found == offsets.end() || bytes.empty()
                              ? native::Blob{.bytes = std::string(bytes)}
                              : native::Blob{found->second, std::ssize(bytes),
                                             static_cast<int64_t>(stored_form::checksum_after(0, bytes))});
  }
  fs::create_directories((folder / native::kIndexFile).parent_path());
  write_file(folder / native::kIndexFile, native::encode_index(std::move(index)));
}

}  // namespace tfgraft
