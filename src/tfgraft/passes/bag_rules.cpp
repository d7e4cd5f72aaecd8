// An embedding bag looks up rows of a table, and combines those of each segment. These rules bring its spellings to
// the two that the native engine runs in one pass, without ever storing the rows. With u = Unique(ids),
//
//   SparseSegmentSum(Gather(table, u:0), u:1, segments)  ==  SparseSegmentSum(table, ids, segments)
//   Gather(Gather(table, u:0), u:1)                      ==  Gather(table, ids)
//   SegmentSum(Gather(table, ids), segments)             ==  SparseSegmentSum(table, ids, segments)
//   SegmentSum(Gather(table, ids) * weights, segments)   ==  UnsortedSegmentSum(the same, and the number of segments)
#include <algorithm>

#include "tfgraft/ops/views.h"
#include "tfgraft/passes/rules.h"

namespace tfgraft {
namespace {

/// Gives the lookup if it takes rows of a tensor of floats by a vector of ids. The rows must not be empty, since a
/// Gather of empty rows checks no id.
std::optional<LookupView> as_row_lookup(Value value, const Rewriter& rw) {
  const auto lookup = LookupView::of_gather(*value.node);
  if (!lookup || value.node->fed || value.dtype() != DType::F32 || lookup->batch_dims() != 0) return std::nullopt;
  if (lookup->axis() && !rw.is_filled_with(lookup->axis(), 0)) return std::nullopt;
  if (rw.rank(lookup->table()) < 1 || rw.rank(lookup->indices()) != 1 || !is_index(lookup->indices().dtype()))
    return std::nullopt;
  const Dims sizes = rw.dims(lookup->table()).value();
  const auto is_positive = [](const Dim& size) { return size.is_number() && size.number() > 0; };
  return std::all_of(sizes.begin() + 1, sizes.end(), is_positive) ? lookup : std::nullopt;
}

/// The root picks among rows that were looked up once for each distinct id.
Outcome look_up_without_unique(Node& root, Rewriter& rw) {
  if (LookupView::of(root) && !as_row_lookup(root.output(), rw)) return kNoMatch;
  const Node* unique = root.input(1).produced_by(op::Unique);
  const auto distinct = as_row_lookup(root.input(0), rw);
  if (!unique || !distinct || root.input(1) != unique->output(1) || distinct->indices() != unique->output(0) ||
      rw.rank(unique->input(0)) != 1)
    return kNoMatch;
  Values inputs = root.input_values();
  inputs[0] = distinct->table();
  inputs[1] = unique->input(0);
  return rw.replace(root, rw.add_like(root, inputs));
}

Outcome look_up_in_segments(Node& root, Rewriter& rw) {
  const auto lookup = as_row_lookup(root.input(0), rw);
  if (!lookup || !Rewriter::has_one_reader(root.input(0))) return kNoMatch;
  const std::string_view sparse = root.op() == op::SegmentSum ? op::SparseSegmentSum : op::SparseSegmentMean;
  return rw.replace(root, rw.add(sparse, {lookup->table(), lookup->indices(), root.input(1)}));
}

Outcome count_weighted_segments(Node& root, Rewriter& rw) {
  const Node* product = root.input(0).produced_by(op::Mul);
  if (!product || !Rewriter::has_one_reader(root.input(0))) return kNoMatch;
  if (!split_operands(*product, [&](Value factor) { return as_row_lookup(factor, rw).has_value(); })) return kNoMatch;
  // This has one element for each segment, and refuses the ids that the root would.
  const Value segments = rw.add(op::SegmentMax, {root.input(1), root.input(1)});
  return rw.replace(root, rw.add(op::UnsortedSegmentSum, {root.input(0), root.input(1), rw.add(op::Size, {segments})}));
}

constexpr Rule kBags[] = {
    {"Gather GatherV2 SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments "
     "SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
     look_up_without_unique},
    {"SegmentSum SegmentMean", look_up_in_segments},
    {"SegmentSum", count_weighted_segments},
};

}  // namespace

Rules bag_rules() { return kBags; }

}  // namespace tfgraft
