// Variables, tables and checks.

#include <fmt/core.h>

#include <algorithm>

#include "tfgraft/ir/literal.h"
#include "tfgraft/ops/families.h"

namespace tfgraft {
namespace {

/// One value for each key, where the default shows that values are scalars.
void find_shape(const Site& site) {
  if (site.rank(2) == 0 && site.node.input(0).node->op().is_any({op::HashTable, op::HashTableV2})) {
    site.outputs[0].dims = site.in(1).dims;
  }
}

/// A table of its own, which it fills before each lookup. TensorFlow does that work only the first time, and the
/// table's name stands for its contents.
std::string lookup_in_stock_ops(const Node& node) {
  return fmt::format(R"(
      graph(queries: {0}, fallback: {1}, keys: {0}, values: {1}) {{
        table = HashTableV2() {{key_dtype={0}, value_dtype={1}, shared_name={2}}}
        filled = LookupTableImportV2(table, keys, values)
        found = LookupTableFindV2(table, queries, fallback, ^filled)
        return found
      }})",
                     short_name(node.attr<DType>("Tin")), short_name(node.attr<DType>("Tout")),
                     to_literal(node.text("shared_name"), 1));
}

void handle_shape(const Site& site) {
  site.outputs[0] = {.dims = Dims(), .item = std::make_shared<const Fact>(Fact::of(site.node.attr<Shape>("shape")))};
}

/// The declared shape holds unless an assignment may change it. Old graphs wrote "unknown" as a scalar shape.
void variable_shape(const Site& site) {
  const auto& declared = site.node.attr<Shape>("shape");
  const auto may_reshape = [](Use use) {
    return use.user->op() == op::Assign ? !use.user->flag("validate_shape")
                                        : has_trait(*use.user, Trait::PassesReference);
  };
  if (declared.is_fixed() && !declared.dims->empty() && std::ranges::none_of(site.node.output().uses(), may_reshape)) {
    site.outputs[0] = Fact::of(declared);
  }
}

void resource_gather_shape(const Site& site) {
  const auto& table = site.in(0).item;
  if (!table || table->rank() <= 0) return;
  // TensorFlow's kernel does not check this, and then reads and writes out of bounds.
  require_same_batches(*table->dims, site.dims(1), site.node.integer("batch_dims"));
  if (site.node.integer("batch_dims") == 0) site.set(concat({site.dims(1), std::span(*table->dims).subspan(1)}));
}

constexpr OpEntry kStateOps[] = {
    {.names = "VarHandleOp", .trait = Trait::Variable, .effects = Effects::Unrepeatable, .shape = handle_shape},
    {.names = "HashTable HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2", .effects = Effects::Unrepeatable},
    {.names = "Variable VariableV2", .trait = Trait::Variable, .effects = Effects::Reads, .shape = variable_shape},
    {.names = "ResourceGatherNd", .trait = Trait::Lookup, .effects = Effects::Reads},
    {.names = "RestoreV2 LookupTableExportV2", .effects = Effects::Reads},
    {.names = "ResourceGather",
     .trait = Trait::Lookup,
     .effects = Effects::Reads,
     .ranked = {1},
     .shape = resource_gather_shape},
    {.names = "VariableShape",
     .effects = Effects::Reads,
     .shape =
         [](const Site& site) {
           const auto dims = site.in(0).item ? site.in(0).item->dims : std::nullopt;
           site.set({dims ? Dim(std::ssize(*dims)) : Dim()});
           if (dims) site.set_elements(*dims);
         }},
    {.names = "ReadVariableOp",
     .effects = Effects::Reads,
     .shape = [](const Site& site) { site.outputs[0].dims = site.in(0).item ? site.in(0).item->dims : std::nullopt; }},
    {.names = "VarIsInitializedOp IsVariableInitialized LookupTableSize LookupTableSizeV2",
     .effects = Effects::Reads,
     .shape = scalar_shape},
    {.names = "LookupTableFind LookupTableFindV2",
     .effects = Effects::Reads,
     .shape = find_shape,
     .follow = [](const Site&, int input, int axis) { return input == 1 ? axis : kMixes; }},
    {.names = "TfGraftLookup", .shape = same_shape, .follow = same_axis, .decompose = lookup_in_stock_ops},
    {.names = "Assign",
     .trait = Trait::Assignment,
     .effects = Effects::Writes,
     .shape = [](const Site& site) { site.outputs[0].dims = site.in(1).dims; }},
    {.names = "AssignVariableOp", .trait = Trait::Assignment, .effects = Effects::Writes},
    {.names = "AssignAdd AssignSub", .effects = Effects::Writes, .shape = same_shape},
    {.names = "CheckNumerics CheckNumericsV2", .effects = Effects::Writes, .shape = same_shape, .follow = same_axis},
};

}  // namespace

OpFamily state_ops() { return kStateOps; }

}  // namespace tfgraft
