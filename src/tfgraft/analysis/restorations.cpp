#include "tfgraft/analysis/restorations.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

#include <algorithm>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/analysis/checkpoint_reads.h"
#include "tfgraft/analysis/effects.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/signature.h"

namespace tfgraft {
namespace {

/// A saver calls one function for each table, and one more for each time the model was loaded and saved again.
constexpr int kDeepestSaverCall = 16;
constexpr int kMostSaverCalls = 1 << 16;

/// What a value inside a function stands for.
struct Provenance {
  Value value;
  std::string key;
};

using Provenances = absl::flat_hash_map<const Node*, Provenance>;

Provenance provenance_of(Value value, const Provenances& arguments) {
  while (value.node->op().is_any({op::Identity, op::IdentityN})) value = value.node->input(value.index);
  if (const auto argument = arguments.find(value.node); argument != arguments.end()) return argument->second;
  const auto read = checkpoint_read(value);
  return {value, read && read->slice.empty() ? read->key : ""};
}

}  // namespace

std::vector<Restoration> restorations_of(const Model& model) {
  if (!model.package || model.package->restore_op.empty() || !model.loading_ops().front()) return {};
  struct Scope {
    std::vector<Node*> nodes;
    Provenances arguments;
    int depth = 0;
  };
  const std::vector<bool> restoring = ancestors(model.graph, {model.loading_ops().front()});
  std::vector<Scope> pending{{topological_order(model.graph)}};
  std::erase_if(pending[0].nodes, [&](const Node* node) { return !restoring[node->id()]; });
  std::vector<Restoration> restorations;
  for (int calls = 0; !pending.empty(); ++calls) {
    const Scope scope = std::move(pending.back());
    pending.pop_back();
    for (const Node* node : scope.nodes) {
      const auto site = is_plain_call(*node) ? any_call_site(model, *node) : std::nullopt;
      if (site && scope.depth < kDeepestSaverCall && calls < kMostSaverCalls) {
        const Function& callee = *site->bodies.front();
        Scope& inner = pending.emplace_back(Scope{.nodes = topological_order(callee.body), .depth = scope.depth + 1});
        for (int i = 0; i < node->num_inputs(); ++i)
          inner.arguments[callee.arguments[i]] = provenance_of(node->input(i), scope.arguments);
        continue;
      }
      for (const Value input : node->inputs()) {
        if (input.dtype() != DType::Resource || effects_of(model, *node) != Effects::Writes) continue;
        Restoration& each =
            restorations.emplace_back(Restoration{provenance_of(input, scope.arguments).value, node->op()});
        for (const Value other : node->inputs().subspan(1))
          each.keys.push_back(provenance_of(other, scope.arguments).key);
      }
    }
  }
  return restorations;
}

bool makes_resource(const Node& node) {
  const auto is_literal = [](Value input) { return static_cast<bool>(literal_value(input)); };
  return node.num_outputs() == 1 && node.output().dtype() == DType::Resource &&
         (is_plain_call(node) || node.attrs.find("shared_name")) && std::ranges::all_of(node.inputs(), is_literal);
}

std::string shared_identity_of(const Node& node) {
  if (!node.attrs.find("shared_name") || node.text("shared_name").empty()) return "";
  return fmt::format("{}/{}/{}", node.op().str(), node.attrs.find("container") ? node.text("container") : "",
                     node.text("shared_name"));
}

}  // namespace tfgraft
