// Variables, tables and checks.

#include "tfgraft/ops/families.h"

namespace tfgraft {
namespace {

/// One value for each key, where the default shows that values are scalars.
void find_shape(const Site& site) {
  if (site.rank(2) == 0 && site.node.input(0).node->op().is_any({"HashTable", "HashTableV2"})) {
    site.outputs[0].dims = site.in(1).dims;
  }
}

// A variable's declared shape proves nothing: an assignment that does not validate may change it. The analysis gives
// shapes to the variables that no such assignment reaches.
constexpr OpEntry kEntries[] = {
    {.names = "VarHandleOp HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2",
     .effects = Effects::Unrepeatable,
     .shape = scalar_shape},
    {.names = "HashTable", .effects = Effects::Unrepeatable},
    {.names = "Variable VariableV2 ResourceGather ResourceGatherNd VariableShape RestoreV2 LookupTableExportV2",
     .effects = Effects::Reads},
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
    {.names = "Assign", .effects = Effects::Writes, .shape = [](const Site& site) { site.outputs[0].dims = site.in(1).dims; }},
    {.names = "AssignAdd AssignSub", .effects = Effects::Writes, .shape = same_shape},
    {.names = "CheckNumerics CheckNumericsV2", .effects = Effects::Writes, .shape = same_shape, .follow = same_axis},
};

}  // namespace

OpFamily state_ops() { return kEntries; }

}  // namespace tfgraft
