// A rule looks at one step, and edits the draft if the step and its neighbours match. While a rule sweeps the draft,
// ids follow the order in which the steps ran before the sweep, so a producer has a lower id than its readers.
#pragma once

#include "tfgraft/backends/native/draft.h"

namespace tfgraft::lowering {

/// The transposes before and after a batched product become its orders.
void absorb_transposes(StepId id, Draft& draft);

/// A product, a scale, a mask that is added or subtracted, a Softmax and a second product become one Attention. The
/// products may be batched ones or Einsums, and the scale and the mask may be missing.
void fuse_attention(StepId id, Draft& draft);

/// Null unless the value is some rows of a matrix of floats, picked by a vector.
const step::Gather* row_lookup_behind(ValueId value, const Draft& draft);

/// A graph has more edges than nodes, so a layer on the ends of the edges multiplies each node once:
///
///   Concat(Gather(h, sources), Gather(h, targets)) * [A; B]     is     Gather(h * A, sources) + Gather(h * B, targets)
void multiply_nodes_before_edges(StepId id, Draft& draft);

/// A reduction by segment reads its rows straight from where a Gather found them, and scales them on the way:
///
///   UnsortedSegmentSum(Gather(nodes, sources) * weights, targets)     makes no row for each edge
void gather_in_segments(StepId id, Draft& draft);

/// A layer takes on a bias, a residual and an activation, in that order. None of them minds the shape, so the layer
/// may also take them from behind a Reshape:
///
///   Dense -> Reshape -> Add -> Relu     becomes     Dense with bias and Relu -> Reshape
void extend_layer(StepId id, Draft& draft);

/// Grows a formula backwards from its last instruction, over those whose results nothing else needs. A formula runs
/// on blocks of rows, so it may hold reductions along the rows too, if all its rows are equally long or of length 1.
/// Thus a whole layer norm is one formula, however it is spelt.
void join_formula(StepId id, Draft& draft);

/// A recurrent layer that reads rows of a small table takes the ids and the table. The engine then multiplies the
/// table by the input weights once, and looks the products up.
void look_up_input_products(StepId id, Draft& draft);

}  // namespace tfgraft::lowering
