// A HashTable can be filled only once. So if it is filled with known contents before anything reads it, a lookup is a
// pure function of constants:
//
//   t = HashTableV2()    init: LookupTableImportV2(t, keys, values)    y = LookupTableFindV2(t, x, default)
//   becomes              init: NoOp()                                  y = TfGraftLookup(x, default, keys, values)

#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

#include <algorithm>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/analysis/checkpoint_reads.h"
#include "tfgraft/analysis/loops.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/passes/table_contents.h"
#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/files.h"

namespace tfgraft {
namespace {

bool declares_static_table(const Node& node) { return node.op().is_any({op::HashTable, op::HashTableV2}); }
bool counts_table(const Node& node) { return node.op().is_any({op::LookupTableSize, op::LookupTableSizeV2}); }
bool searches_table(const Node& node) { return node.op().is_any({op::LookupTableFind, op::LookupTableFindV2}); }
bool fills_table_from_file(const Node& node) {
  return node.op().is_any({op::InitializeTableFromTextFile, op::InitializeTableFromTextFileV2});
}
bool fills_table(const Node& node) {
  return fills_table_from_file(node) ||
         node.op().is_any({op::InitializeTable, op::InitializeTableV2, op::LookupTableImport, op::LookupTableImportV2});
}

/// Nodes that share a name are one table. Empty for a table that only its own node knows.
std::string shared_name_of_table(const Node& table) {
  const std::string& shared = table.text("shared_name");
  if (shared.empty() && !table.flag("use_node_name_sharing")) return "";
  return table.text("container") + '/' + (shared.empty() ? table.name() : shared);
}

struct TableUse {
  Graph* graph;
  Node* node;
  /// The handle came through a Switch, so the node may be dead though its other inputs are not.
  bool is_switched = false;
};

struct FoundTable {
  const Node* declaration = nullptr;
  std::vector<TableUse> reads;
  std::vector<TableUse> fills;
  std::string refusal;
};

/// Follows the handle of each HashTable through loops and branches, to the nodes that use it.
class TableFinder {
 public:
  explicit TableFinder(const Model& model) : model_(model) {}

  std::vector<FoundTable> find() {
    std::set<const Graph*> seen;
    for (const Region& region : regions_of(model_)) {
      seen.insert(region.graph);
      for (const Node* node : region.graph->nodes()) {
        if (declares_static_table(*node)) follow(table_of(*node), {region.graph, node->output()});
      }
    }
    for (const auto& [name, function] : model_.functions) {
      for (const Node* node : seen.contains(&function.body) ? std::vector<Node*>() : function.body.nodes()) {
        if (declares_static_table(*node)) table_of(*node).refusal = fmt::format("function '{}' declares it too", name);
      }
    }
    return std::move(tables_);
  }

 private:
  struct Handle {
    Graph* graph;
    Value value;
    bool is_switched = false;
    /// In the body of a loop that keeps the handle, the result that hands it on.
    const Node* loop_result = nullptr;
  };

  FoundTable& table_of(const Node& declaration) {
    const std::string name = shared_name_of_table(declaration);
    const size_t position = name.empty() ? tables_.size() : positions_.try_emplace(name, tables_.size()).first->second;
    if (position == tables_.size()) tables_.push_back({&declaration});
    return tables_[position];
  }

  void follow(FoundTable& table, const Handle& first) const {
    for (std::vector<Handle> pending = {first}; !pending.empty();) {
      const Handle handle = pending.back();
      pending.pop_back();
      if (handle.value.node->fed || (handle.graph == &model_.graph && handle.value.node->pinned))
        table.refusal = "a signature names its handle";
      for (const Use use : handle.value.uses()) {
        Node& user = *use.user;
        if (use.slot == 0 && (searches_table(user) || counts_table(user))) {
          table.reads.push_back({handle.graph, &user, handle.is_switched});
        } else if (use.slot == 0 && fills_table(user)) {
          table.fills.push_back({handle.graph, &user});
        } else if (&user != handle.loop_result && !pass_on(handle, use, pending)) {
          table.refusal = fmt::format("'{}' ({}) needs the table itself", user.name(), user.op().str());
        }
      }
    }
  }

  /// Adds the values that the use makes of the handle. False if it does more than pass the handle on.
  bool pass_on(const Handle& handle, Use use, std::vector<Handle>& pending) const {
    const Node& user = *use.user;
    const auto add_output = [&](int index) {
      pending.push_back({handle.graph, user.output(index), handle.is_switched || is_switch(user), handle.loop_result});
    };
    if (user.op() == op::IdentityN) {
      add_output(use.slot);
      return true;
    }
    if (user.op().is_any({op::Identity, op::RefIdentity}) || is_enter(user) || is_switch(user)) {
      for (int index = 0; index < user.num_outputs(); ++index) add_output(index);
      return true;
    }
    const std::optional<CallSite> site = call_site(model_, user);
    if (!site || use.slot < site->first_argument()) return false;
    const int index = use.slot - site->first_argument();
    const bool is_loop = site->kind == CallSite::Kind::Loop;
    if (is_loop && !is_invariant(*site->bodies.front(), index)) return false;
    if (is_loop) add_output(index);
    const Node* loop_result = is_loop ? site->bodies.front()->results[index] : nullptr;
    for (Function* body : site->bodies)
      pending.push_back({&body->body, body->arguments[index]->output(), false, loop_result});
    return true;
  }

  const Model& model_;
  std::vector<FoundTable> tables_;
  std::map<std::string, size_t> positions_;
};

/// Learns what a table holds by the time it is read.
class TableReader {
 public:
  explicit TableReader(const Model& model)
      : model_(model), loads_(ancestors(model.graph, model.package ? model.loading_ops() : std::vector<Node*>())) {
    loading_branches_ = std::ranges::any_of(
        model.graph.nodes(), [this](const Node* node) { return is_switch(*node) && loads_[node->id()]; });
    for (const Region& region : regions_of(model)) {
      if (!region.function) continue;
      const CallSite site = call_site(model, *region.caller).value();
      for (int i = 0; i < std::ssize(region.function->arguments); ++i) {
        if (site.kind != CallSite::Kind::Loop || is_invariant(*site.bodies.front(), i))
          operands_[region.function->arguments[i]] = region.caller->input(i + site.first_argument());
      }
    }
  }

  /// A lookup that was decomposed fills its own table, and waits for that.
  bool is_filled_before_reads(const FoundTable& table) const {
    const auto waits_for_a_fill = [&](const TableUse& read) {
      return std::ranges::any_of(table.fills, [&](const TableUse& fill) {
        return fill.graph == read.graph && read.node->has_control(*fill.node);
      });
    };
    return std::ranges::any_of(table.fills, [this](const TableUse& fill) { return runs_at_loading(fill); }) ||
           (!table.fills.empty() && std::ranges::all_of(table.reads, waits_for_a_fill));
  }

  /// Nothing unless every fill is known, and they agree.
  std::optional<TableContents> contents_of(const FoundTable& table) const {
    const std::optional<TableContents> first = contents_of(*table.fills.front().node, *table.declaration);
    for (const TableUse& fill : std::span(table.fills).subspan(1)) {
      if (contents_of(*fill.node, *table.declaration) != first) return std::nullopt;
    }
    return first;
  }

 private:
  bool runs_at_loading(const TableUse& fill) const {
    if (fill.graph != &model_.graph || !loads_[fill.node->id()]) return false;
    if (!loading_branches_) return true;
    const std::vector<bool> before = ancestors(model_.graph, {fill.node});
    return std::ranges::none_of(model_.graph.nodes(),
                                [&](const Node* node) { return is_switch(*node) && before[node->id()]; });
  }

  std::optional<TableContents> contents_of(const Node& fill, const Node& table) const {
    const DType key_type = table.attr<DType>("key_dtype");
    const DType value_type = table.attr<DType>("value_dtype");
    if (fills_table_from_file(fill)) {
      const std::optional<fs::path> path = asset_named_by(fill.input(1));
      if (!path || !fs::is_regular_file(*path)) return std::nullopt;
      return contents_of_text_file(read_file(*path), fill, key_type, value_type);
    }
    const TableContents contents{known_value(fill.input(1)), known_value(fill.input(2))};
    const auto is_column = [](const Tensor& column, DType type) {
      return column && !column.is_opaque() && column.dtype() == type && column.rank() == 1;
    };
    const bool fits = is_column(contents.keys, key_type) && is_column(contents.values, value_type) &&
                      contents.keys.size() == contents.values.size();
    return fits ? std::optional(contents) : std::nullopt;
  }

  Tensor known_value(Value value) const {
    for (value = behind_identities(value);; value = behind_identities(value)) {
      if (value.produced_by(op::Enter) && value.node->flag("is_constant")) {
        value = value.node->input(0);
      } else if (operands_.contains(value.node)) {
        value = operands_.at(value.node);
      } else {
        break;
      }
    }
    const std::optional<CheckpointRead> read = checkpoint_read(value);
    return read && is_own_checkpoint(*value.node) ? read_from_checkpoint(*model_.package, *read) : literal_value(value);
  }

  bool is_own_checkpoint(const Node& restore) const {
    return model_.package &&
           behind_identities(restore.input(0)) == model_.graph.find_value(model_.package->checkpoint_prefix_tensor);
  }

  /// The loader feeds the path of each asset. TensorFlow 2 keeps that in a variable, which only the init op assigns.
  std::optional<fs::path> asset_named_by(Value name) const {
    if (!model_.package) return std::nullopt;
    name = behind_identities(name);
    if (const Node* read = name.produced_by(op::ReadVariableOp)) name = only_value_assigned_to(read->input(0));
    for (const Asset& asset : model_.package->assets) {
      if (name && model_.graph.find_value(asset.tensor) == name) return model_.package->folder / "assets" / asset.file;
    }
    return std::nullopt;
  }

  static Value only_value_assigned_to(Value variable) {
    if (!variable.produced_by(op::VarHandleOp)) return {};
    Value assigned;
    for (const Use use : variable.uses()) {
      if (use.user->op().is_any({op::ReadVariableOp, op::VarIsInitializedOp})) continue;
      if (assigned || use.user->op() != op::AssignVariableOp) return {};
      assigned = behind_identities(use.user->input(1));
    }
    return assigned;
  }

  const Model& model_;
  /// By id, the nodes of the main graph that a loader runs.
  std::vector<bool> loads_;
  bool loading_branches_;
  /// What the caller passes for each argument that never changes.
  absl::flat_hash_map<const Node*, Value> operands_;
};

void freeze_read(GraphEditor& editor, const TableUse& read, const TableContents& contents, const std::string& name) {
  Node& node = *read.node;
  if (read.is_switched) editor.wait_for(node.input(0), node, node.name() + "/table");
  const NodeBuilder build = editor.beside(node);
  if (counts_table(node)) return editor.become(node, op::Identity, {build.integer(contents.keys.size(), DType::I64)});
  editor.become(node, op::TfGraftLookup,
                {node.input(1), node.input(2), build.constant(contents.keys), build.constant(contents.values)},
                {{"shared_name", name}});
}

/// Why the table must stay, or else nothing, and then `contents` is set.
std::string_view judge_table(const FoundTable& table, const TableReader& reader, TableContents& contents) {
  if (!table.refusal.empty()) return table.refusal;
  if (!reader.is_filled_before_reads(table)) return "loading the model does not fill it";
  std::optional<TableContents> found = reader.contents_of(table);
  if (!found) return "its contents are not constants, or an asset that tfgraft can read";
  found = without_repeats(*found);
  if (!found) return "it is empty, or gives a key two values";
  contents = *found;
  const bool types_match = std::ranges::all_of(table.reads, [&](const TableUse& read) {
    return counts_table(*read.node) || (read.node->input(1).dtype() == contents.keys.dtype() &&
                                        read.node->output().dtype() == contents.values.dtype());
  });
  return types_match ? "" : "a lookup has other types than the table";
}

}  // namespace

int freeze_tables(Model& model, Refusals& refusals) {
  for (const Node* node : model.graph.nodes()) {
    if (has_trait(*node, Trait::HashTable) && !declares_static_table(*node))
      refusals.push_back({node->name(), "it is not a static table with a name"});
  }
  const std::vector<FoundTable> tables = TableFinder(model).find();
  if (tables.empty()) return 0;
  const TableReader reader(model);
  std::map<Graph*, GraphEditor> editors;
  const auto editor_of = [&](Graph* graph) -> GraphEditor& { return editors.try_emplace(graph, *graph).first->second; };
  int frozen = 0;
  for (const FoundTable& table : tables) {
    if (table.reads.empty() && table.fills.empty()) continue;
    TableContents contents;
    if (const std::string_view refusal = judge_table(table, reader, contents); !refusal.empty()) {
      refusals.push_back({table.declaration->name(), std::string(refusal)});
      continue;
    }
    const std::string name = name_for_table(contents);
    for (const TableUse& read : table.reads) freeze_read(editor_of(read.graph), read, contents, name);
    for (const TableUse& fill : table.fills) {
      // Without its inputs, only a control edge keeps it in its TensorFlow 1 loop.
      GraphEditor& editor = editor_of(fill.graph);
      const Place place = editor.place_of(*fill.node);
      editor.become(*fill.node, op::NoOp, {});
      editor.put(*fill.node, place);
    }
    ++frozen;
  }
  if (frozen > 0) trim_saver(model);
  return frozen;
}

}  // namespace tfgraft
