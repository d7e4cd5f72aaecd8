#include "tfgraft/offload/plugin_cluster.h"

#include <algorithm>

#include "program/checksum.h"
#include "program/narrow_weights.h"
#include "program/stored_form.h"
#include "tfgraft/analysis/weights.h"
#include "tfgraft/export/finish.h"
#include "tfgraft/formats/graph_def.h"
#include "tfgraft/offload/restore.h"
#include "tfgraft/offload/weight_store.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/rewrite/call_edits.h"
#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

Tensor as_bytes(std::string bytes) {
  const auto size = std::ssize(bytes);
  return Tensor::from_bytes(DType::U8, {size}, std::move(bytes));
}

/// The cluster's nodes, with a numbered Placeholder for each weight.
std::string encode_source(const Cluster& cluster, const Artifact& artifact) {
  Function source = cluster.source.clone();
  for (int index = 0; Node * node : weights_in(source.body)) {
    const Tensor weight = node->attr<Tensor>("value");
    GraphEditor(source.body).become_placeholder(*node, weight.dtype(), {weight.dims()});
    if (const auto narrow = artifact.narrow_weights.find(index); narrow != artifact.narrow_weights.end()) {
      node->attrs.set(stored_form::kNarrowFormatAttr, narrow->second.format);
      node->attrs.set(stored_form::kRoundedAttr, narrow->second.is_rounded);
    }
    node->attrs.set(stored_form::kWeightIndexAttr, index++);
  }
  std::vector<std::string> bodies;
  for (const auto& [name, body] : cluster.bodies) bodies.insert(bodies.end(), {name, encode_function(body)});
  if (!bodies.empty()) source.attrs.set(stored_form::kBodiesAttr, bodies);
  return encode_function(source);
}

/// What the runtime gives to TensorFlow in place of the source. Its names are short, since nobody reads them.
std::string encode_fallback_graph(const PortableCluster& portable) {
  Model model = portable.model.clone();
  finish_for_writing(model);
  const Signature& signature = model.signatures.front();
  std::vector<std::pair<Node*, std::string>> ports;
  for (size_t i = 0; i < signature.inputs.size(); ++i)
    ports.emplace_back(model.graph.find(signature.inputs[i].key), stored_form::fallback_input(i));
  for (size_t i = 0; i < signature.outputs.size(); ++i)
    ports.emplace_back(model.graph.find(signature.outputs[i].key), stored_form::fallback_output(i));
  for (Node* node : model.graph.nodes()) model.graph.rename(*node, fmt::format("n{}", node->id()));
  for (const auto& [node, name] : ports) model.graph.rename(*node, name);
  return encode_graph_def(model);
}

Attrs attrs_of(const Backend& backend, const Installation& installation) {
  const Cluster& cluster = installation.job->cluster;
  const DTypes outputs = installation.node->output_types();
  Attrs attrs{{"backend", std::string(backend.entry().name)},
              {"Tin", std::vector<DType>(cluster.inputs.size())},
              {"Tout", std::vector(outputs.begin(), outputs.end())},
              {"cores_per_call", installation.schedule.one_core ? 1 : 0},
              {"_output_shapes", cluster.output_shapes}};
  if (const DeviceKind device = installation.schedule.device; device != DeviceKind::Cpu)
    attrs.set("device", std::string(name_of(device)));
  if (!cluster.batch.splittable) return attrs;
  attrs.set("input_batch_axes", cluster.batch.input_axes);
  attrs.set("output_batch_axes", cluster.batch.output_axes);
  attrs.set("batch_sizes", backend.options().batch_sizes);
  attrs.set("chunk_rows", installation.schedule.chunk_rows);
  return attrs;
}

struct StoredInputs {
  std::vector<Tensor> tensors;
  Ints weight_layout;
  int64_t checksum = 0;
};

StoredInputs stored_inputs_of(const Installation& installation, const WeightStore& store, bool strip,
                              bool needs_fallback) {
  const Job& job = *installation.job;
  StoredInputs stored{{as_bytes(installation.artifact->program),
                       as_bytes(strip ? "" : encode_source(job.cluster, *installation.artifact))}};
  std::map<int, int64_t> positions;
  const std::vector<Tensor> weights = installation.stored_weights();
  std::vector<std::string_view> bytes_of_weights;
  for (const Tensor& weight : weights) {
    bytes_of_weights.push_back(weight.bytes());
    const auto [segment, offset] = store.location_of(weight);
    const auto [position, added] = positions.try_emplace(segment, stored.tensors.size());
    if (added) stored.tensors.push_back(store.segment(segment));
    stored.weight_layout.insert(stored.weight_layout.end(), {position->second, offset, weight.dense_bytes()});
  }
  // The plugin can make a fallback graph only from a source of stock ops.
  const bool has_fallback_graph =
      needs_fallback && (strip || std::ranges::any_of(job.cluster.members, is_composite, &Node::op));
  if (has_fallback_graph) stored.tensors.push_back(as_bytes(encode_fallback_graph(job.portable)));
  stored.checksum = stored_form::checksum_of_cluster(
      stored.tensors[stored_form::kProgramInput].bytes(), stored.tensors[stored_form::kSourceInput].bytes(),
      bytes_of_weights, has_fallback_graph ? stored.tensors.back().bytes() : "");
  return stored;
}

/// `bytes` is a copy, and so aligned.
Tensor widened_weight(const Node& placeholder, const std::string& bytes) {
  const Ints dims = placeholder.attr<Shape>("shape").dims.value();
  try {
    const native::NarrowWeights narrow(placeholder.ints(stored_form::kNarrowFormatAttr),
                                       checked_product(dims).value_or(-1), bytes);
    return Tensor::build<float>(dims, [&](std::span<float> out) { narrow.widen(0, out); });
  } catch (const std::invalid_argument&) {
    throw BadInput("its weight '{}' is malformed", placeholder.name());
  }
}

Function stored_source(const Node& node, const Facts& facts, const RestoreOptions& options) {
  if (node.integer("format_version") > stored_form::kVersion)
    throw BadInput("it was written by a later tfgraft; upgrade to read it");
  if (std::ssize(node.attr<Attr::List>("Tin")) > node.num_inputs()) throw BadInput("it lacks inputs");
  std::vector<std::string_view> stored;
  for (const Value input : node.inputs().subspan(node.attr<Attr::List>("Tin").size())) {
    const Tensor& constant = facts[input].constant;
    if (!constant || !constant.is_plain()) throw BadInput("its stored input '{}' is not a constant", input.name());
    stored.push_back(constant.bytes());
  }
  if (stored.size() <= stored_form::kSourceInput || stored[stored_form::kSourceInput].empty()) {
    throw BadInput("it was compiled with --strip, so its nodes are gone; start again from the original model");
  }
  std::vector<std::string_view> weights;
  try {
    weights = stored_form::locate_weights(node.ints("weight_layout"), stored);
  } catch (const std::invalid_argument& error) {
    throw BadInput("{}", error.what());
  }
  if (node.integer("format_version") >= stored_form::kFirstVersionWithChecksum &&
      node.integer("checksum") !=
          stored_form::checksum_of_cluster(stored[stored_form::kProgramInput], stored[stored_form::kSourceInput],
                                           weights, stored_form::fallback_graph_in(node.ints("weight_layout"), stored)))
    throw BadInput("{}", stored_form::kChecksumComplaint);
  Function source = decode_function(stored[stored_form::kSourceInput]);
  for (Node* inner : source.body.nodes()) {
    if (!inner->attrs.find(stored_form::kWeightIndexAttr)) continue;
    const auto index = static_cast<size_t>(inner->integer(stored_form::kWeightIndexAttr));
    if (index >= weights.size() || inner->op() != op::Placeholder || !inner->attr<Shape>("shape").is_fixed())
      throw BadInput("its weight '{}' is malformed", inner->name());
    std::string bytes(weights[index]);
    const Tensor weight =
        inner->attrs.find(stored_form::kNarrowFormatAttr)
            ? widened_weight(*inner, bytes)
            : Tensor::from_bytes(inner->output().dtype(), *inner->attr<Shape>("shape").dims, std::move(bytes));
    if (inner->attrs.find(stored_form::kRoundedAttr) && inner->flag(stored_form::kRoundedAttr))
      options.on_rounded_weight();
    if (weight.stored_size() != weight.dense_bytes()) throw BadInput("its weight '{}' is cut short", inner->name());
    GraphEditor(source.body).become_constant(*inner, weight);
  }
  return source;
}

/// Adds the functions that the source carries to the model, under names that are free there.
void unpack_bodies(Function& source, Model& model) {
  const Attr* stored = source.attrs.find(stored_form::kBodiesAttr);
  if (!stored) return;
  const std::span<const Attr> items = stored->items();
  std::map<std::string, std::string> names;
  std::vector<Graph*> graphs{&source.body};
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    const auto* name = items[i].get_if<std::string>();
    const auto* encoded = items[i + 1].get_if<std::string>();
    if (!name || !encoded) throw BadInput("its stored functions are malformed");
    Function body = decode_function(*encoded);
    body.exclusive = true;
    names[*name] = model.add_function(*name, std::move(body));
    graphs.push_back(&model.find_function(names[*name])->body);
  }
  for (Graph* graph : graphs) {
    for (Node* node : graph->nodes()) {
      rename_bodies(*node, [&](const std::string& name) {
        // Each function has one caller, which also rules out recursion.
        const auto unused = names.extract(name);
        if (!unused) throw BadInput("its stored functions are malformed");
        return unused.mapped();
      });
    }
  }
}

class PluginClusterReader : public ClusterReader {
 public:
  bool recognizes(const Node& node) const override { return node.op() == op::TfGraftCluster; }
  std::string backend_of(const Node& cluster) const override { return cluster.text("backend"); }
  bool is_splittable(const Node& cluster) const override {
    return cluster.attrs.find("input_batch_axes") &&
           std::ranges::any_of(cluster.ints("input_batch_axes"), [](int64_t axis) { return axis >= 0; });
  }
  Function source_of(const Node& cluster, const Context& context) const override {
    Function source = stored_source(cluster, context.facts, context.options);
    unpack_bodies(source, context.model);
    return source;
  }
};

}  // namespace

void install_plugin_clusters(const Backend& backend, Model& model, const std::vector<Installation>& installations,
                             Fallback fallback) {
  prune(model);
  const WeightStore store(model, installations);
  // One constant serves each graph and loop, since a GraphDef has no checkpoint to store equal ones once.
  absl::flat_hash_map<std::pair<const Graph*, int>, absl::flat_hash_map<Tensor, Value, TensorHash>> constants;
  for (const Node* node : weights_in(model.graph)) {
    if (node->controls().empty()) constants[{&model.graph, 0}][node->attr<Tensor>("value")] = node->output();
  }
  for (const Installation& each : installations) {
    GraphEditor& editor = *each.editor;
    const Place place{.name = each.node->name() + "/stored", .frame = editor.frames().of(*each.node)};
    const StoredInputs stored = stored_inputs_of(each, store, backend.options().strip, fallback == Fallback::Sometimes);
    Values inputs = each.node->input_values();
    for (const Tensor& tensor : stored.tensors) {
      Value& constant = constants[{&editor.graph(), place.frame}][tensor];
      if (!constant) constant = editor.at(place).constant(tensor);
      inputs.push_back(constant);
    }
    Attrs attrs = attrs_of(backend, each);
    attrs.set("format_version", stored_form::kVersion);
    attrs.set("checksum", stored.checksum);
    attrs.set("weight_layout", stored.weight_layout);
    attrs.set("Tstored", std::vector<DType>(stored.tensors.size()));
    editor.become(*each.node, op::TfGraftCluster, inputs, attrs);
  }
}

const ClusterReader& plugin_cluster_reader() {
  static const PluginClusterReader kReader;
  return kReader;
}

}  // namespace tfgraft
