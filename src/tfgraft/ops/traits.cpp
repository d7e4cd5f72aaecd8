// The traits of families in which many ops have no entry.
#include <optional>

#include "tfgraft/ops/families.h"

namespace tfgraft {
namespace {

constexpr std::pair<Trait, std::string_view> kOpsByTrait[] = {
    {Trait::FakeQuant,
     "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsGradient "
     "FakeQuantWithMinMaxVarsPerChannel FakeQuantWithMinMaxVarsPerChannelGradient"},
    {Trait::SparseSegmentReduction,
     "SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments "
     "SparseSegmentSum SparseSegmentSumWithNumSegments"},
    {Trait::Suppression,
     "CombinedNonMaxSuppression NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 "
     "NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps"},
    {Trait::TensorList,
     "TensorListConcat TensorListConcatLists TensorListConcatV2 TensorListElementShape TensorListFromTensor "
     "TensorListGather TensorListGetItem TensorListLength TensorListPopBack TensorListPushBack TensorListPushBackBatch "
     "TensorListReserve TensorListResize TensorListScatter TensorListScatterIntoExistingList TensorListScatterV2 "
     "TensorListSetItem TensorListSplit TensorListStack"},
    {Trait::HashTable,
     "AnonymousHashTable AnonymousMutableDenseHashTable AnonymousMutableHashTable AnonymousMutableHashTableOfTensors "
     "HashTable HashTableV2 MutableDenseHashTable MutableDenseHashTableV2 MutableHashTable MutableHashTableOfTensors "
     "MutableHashTableOfTensorsV2 MutableHashTableV2"},
    {Trait::RowScatter,
     "ResourceScatterAdd ResourceScatterDiv ResourceScatterMax ResourceScatterMin ResourceScatterMul "
     "ResourceScatterSub ResourceScatterUpdate"},
    {Trait::SparseApply,
     "ResourceSparseApplyAdadelta ResourceSparseApplyAdagrad ResourceSparseApplyAdagradDA ResourceSparseApplyAdagradV2 "
     "ResourceSparseApplyCenteredRMSProp ResourceSparseApplyFtrl ResourceSparseApplyFtrlV2 "
     "ResourceSparseApplyKerasMomentum ResourceSparseApplyMomentum ResourceSparseApplyProximalAdagrad "
     "ResourceSparseApplyProximalGradientDescent ResourceSparseApplyRMSProp"},
    {Trait::PassesReference, "RefEnter RefExit RefIdentity RefMerge RefNextIteration RefSelect RefSwitch"},
};

/// These families have dozens of ops, and grow with TensorFlow's releases. A list would miss the newest.
constexpr std::pair<Trait, std::string_view> kPrefixesByTrait[] = {{Trait::Quantization, "Quantize"},
                                                                   {Trait::NeedsXla, "Xla"}};

Trait look_up_trait(Symbol op) {
  for (const auto& [trait, names] : kOpsByTrait) {
    if (is_listed(op, names)) return trait;
  }
  for (const auto& [trait, prefix] : kPrefixesByTrait) {
    if (op.str().starts_with(prefix)) return trait;
  }
  return entry_of(op).trait;
}

}  // namespace

Trait trait_of(Symbol op) {
  thread_local std::vector<std::optional<Trait>> found;
  if (op.id() >= found.size()) found.resize(op.id() + 1);
  if (!found[op.id()]) found[op.id()] = look_up_trait(op);
  return *found[op.id()];
}

}  // namespace tfgraft
