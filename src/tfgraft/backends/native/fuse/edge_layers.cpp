#include <algorithm>

#include "tfgraft/backends/native/fuse/rules.h"

namespace tfgraft::lowering {
namespace {

bool is_matrix_of_known_width(const DraftValue& value) {
  return value.dims.size() == 2 && value.dims.back().is_number() && value.dims.back().number() > 0;
}

/// The values that are joined side by side to make x, or else x alone.
ValueIds parts_of(ValueId x, StepId reader, const Draft& draft) {
  const auto* concat = draft.as<step::Concat>(draft.producer(x));
  const Tensor axis = concat ? draft.values[concat->axis.value].constant : Tensor();
  const bool joins_columns = axis && (axis.ints() == Ints{1} || axis.ints() == Ints{-1});
  return joins_columns && draft.only_reader(x) == reader ? concat->parts : ValueIds{x};
}

/// A sampled subgraph may have far fewer edges than its table has rows. If a layer multiplies all of those anyway,
/// another does not change the order of the cost.
bool can_afford_all_nodes(const step::Gather& gather, const Draft& draft) {
  const Dim& nodes = draft.values[gather.table].dims.front();
  const Dim& edges = draft.values[gather.indices].dims.front();
  if (nodes.is_number() && edges.is_number()) return nodes.number() <= edges.number();
  return std::ranges::any_of(draft.steps(), [&](const DraftStep& step) {
    const Dims* dims = step.as<step::Dense>() && !step.is_removed ? &draft.values[step.result()].dims : nullptr;
    return dims && !dims->empty() && dims->front() == nodes;
  });
}

/// Null unless the value is the rows of a graph's nodes, looked up for each edge. An embedding's table is no such
/// thing: it may have far more rows than are looked up.
const step::Gather* node_lookup_behind(ValueId value, const Draft& draft) {
  const step::Gather* gather = row_lookup_behind(value, draft);
  return gather && !draft.values[gather->table].constant && can_afford_all_nodes(*gather, draft) ? gather : nullptr;
}

/// Then the indices are an end of each edge.
bool names_segments(ValueId indices, const Draft& draft) {
  return std::ranges::any_of(draft.readers(indices), [&](StepId reader) {
    const auto* reduce = draft.as<step::SegmentReduce>(reader);
    return reduce && reduce->ids == indices;
  });
}

/// Adds its steps where the layer stands.
class EdgeLayerSplitter {
 public:
  EdgeLayerSplitter(StepId id, Draft& draft)
      : draft_(draft), layer_(draft[id]), weights_(draft.values[layer_.layer()->weights].constant) {}

  /// The product of the next part with its rows of the weights.
  ValueId multiply(ValueId part) {
    const ValueId rows = next_rows(draft_.values[part].dims.back().number());
    const step::Gather* found = node_lookup_behind(part, draft_);
    const std::optional<step::Gather> gather = found ? std::optional(*found) : std::nullopt;
    const ValueId x = gather ? gather->table : part;
    const ValueId product = add(step::Dense{{.x = x, .weights = rows}}, x);
    return gather ? add(step::Gather{product, gather->indices}, part) : product;
  }

  ValueId sum(ValueId a, ValueId b) {
    return add(step::Elementwise{{a, b}, {{Operation::Add, Type::Float32, {0, 1}, ShapeRule::Equal}}}, a);
  }

 private:
  /// A part of the weights is a copy within the program, which no precision narrows.
  ValueId next_rows(int64_t count) {
    if (count == weights_.dims().front()) return layer_.layer()->weights;
    const int64_t columns = weights_.dims().back();
    const size_t row_bytes = columns * sizeof(float);
    const std::string bytes(weights_.bytes().substr(done_ * row_bytes, count * row_bytes));
    done_ += count;
    return draft_.add_constant_value(Type::Float32, Tensor::from_bytes(DType::F32, {count, columns}, bytes));
  }

  /// The result has the rows of `like`.
  ValueId add(step::Kind kind, ValueId like) {
    DraftStep step = layer_;
    step.kind = std::move(kind);
    step.outputs = {draft_.add_value({Type::Float32, {draft_.values[like].dims.front(), weights_.dims().back()}})};
    return draft_[draft_.add(std::move(step))].result();
  }

  Draft& draft_;
  DraftStep layer_;
  Tensor weights_;
  int64_t done_ = 0;
};

}  // namespace

void multiply_nodes_before_edges(StepId id, Draft& draft) {
  const auto* dense = draft.as<step::Dense>(id);
  if (!dense || dense->transposes_weights || draft.values[dense->layer.weights].dims.size() != 2) return;
  const ValueId x = dense->layer.x;
  const ValueIds parts = parts_of(x, id, draft);
  const auto is_along_edges = [&](ValueId part) {
    const step::Gather* gather = row_lookup_behind(part, draft);
    return gather && names_segments(gather->indices, draft) && node_lookup_behind(part, draft);
  };
  int64_t depth = 0;
  for (const ValueId part : parts) {
    if (!is_matrix_of_known_width(draft.values[part])) return;
    depth += draft.values[part].dims.back().number();
  }
  if (std::ranges::none_of(parts, is_along_edges) || Dim(depth) != draft.values[dense->layer.weights].dims.front())
    return;

  EdgeLayerSplitter splitter(id, draft);
  ValueId total = splitter.multiply(parts.front());
  for (const ValueId part : std::span(parts).subspan(1)) total = splitter.sum(total, splitter.multiply(part));
  draft.take_over(draft.producer(total), id);
  ValueIds bypassed = parts;
  bypassed.insert(bypassed.begin(), x);
  for (const ValueId value : bypassed) {
    if (draft.readers(value).empty() && draft.producer(value) != kCaller) draft.remove(draft.producer(value));
  }
}

}  // namespace tfgraft::lowering
