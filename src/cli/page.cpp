#include "cli/page.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "cli/summary.h"
#include "tfgraft/analysis/signature_graph.h"
#include "tfgraft/ops/unknown_namer.h"
#include "tfgraft/support/json.h"

namespace tfgraft::cli {
namespace {

constexpr const char* kTemplate =
#include "page.inc"
    ;

std::string describe_type(Value value, const Facts& facts, UnknownNamer& namer) {
  const auto& dims = facts[value].dims;
  const auto append = [&](std::string* out, const Dim& dim) { out->append(namer(dim)); };
  return fmt::format("{}[{}]", long_name(value.dtype()), dims ? absl::StrJoin(*dims, ",", append) : "*");
}

/// For each node of the main graph that the main signature does not run, the name of the box that it is folded into.
absl::flat_hash_map<const Node*, std::string> set_aside(const Model& model) {
  constexpr const char* kLoading = "loading and saving";
  absl::flat_hash_map<const Node*, std::string> boxes;
  if (model.signatures.empty()) return boxes;
  for (const Node* node : model.graph.nodes()) boxes[node] = kLoading;
  const auto mark = [&](const Signature& signature, const std::string& box) {
    for (const Node* node : evaluation_order(model.graph, signature)) boxes[node] = box;
    for (const Port& port : signature.inputs) {
      for (const std::string& tensor : port.tensors) boxes[model.graph.find_value(tensor).node] = box;
    }
  };
  for (const Signature& signature : model.signatures) mark(signature, "other signatures");
  const auto usual = std::ranges::find(model.signatures, "serving_default", &Signature::name);
  mark(usual == model.signatures.end() ? model.signatures.front() : *usual, "");
  for (auto& [node, box] : boxes) {
    if (has_trait(*node, Trait::HashTable)) box = kLoading;
  }
  return boxes;
}

}  // namespace

Report describe_graph(const Model& model) {
  const ModelFacts facts(model);
  std::vector<std::pair<const Region*, const Node*>> nodes;
  absl::flat_hash_map<const Node*, size_t> positions;
  for (const Region& region : facts.regions()) {
    for (const Node* node : topological_order(*region.graph)) {
      if (node->op() == op::Effects) continue;
      positions[node] = nodes.size();
      nodes.emplace_back(&region, node);
    }
  }
  UnknownNamer namer;
  auto boxes = set_aside(model);
  Report graph = Report::array();
  for (const auto& [region, node] : nodes) {
    std::vector<std::string> outputs;
    for (const Value output : node->outputs())
      outputs.push_back(describe_type(output, facts.of(*region->graph), namer));
    std::vector<std::pair<size_t, int>> inputs;
    for (const Value input : node->inputs()) inputs.emplace_back(positions.at(input.node), input.index);
    std::vector<size_t> controls;
    for (const Node* control : node->controls()) controls.push_back(positions.at(control));
    graph.push_back({{"name", node->name()},
                     {"op", node->op().str()},
                     {"function", region->name},
                     {"caller", region->caller ? Report(positions.at(region->caller)) : Report()},
                     {"aside", boxes[node]},
                     {"device", node->device.str()},
                     {"computes", is_computation(*node)},
                     {"outputs", outputs},
                     {"inputs", inputs},
                     {"controls", controls}});
  }
  return graph;
}

std::string make_page(Report graph, const Report& report) {
  const std::string data =
      to_json_text({{"graph", std::move(graph)}, {"report", report}, {"summary", summarize_in_rows(report)}});
  // With no '<' left, nothing in the model can end the element that holds the data.
  return absl::StrReplaceAll(kTemplate, {{"{{data}}", absl::StrReplaceAll(data, {{"<", "\\u003c"}})}});
}

}  // namespace tfgraft::cli
