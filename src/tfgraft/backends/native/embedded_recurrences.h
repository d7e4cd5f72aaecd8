#pragma once

#include "tfgraft/backends/native/draft.h"

namespace tfgraft::lowering {

/// A recurrent layer that reads rows of a small table can look up their products with its input weights, which the
/// engine works out once. That is often half of the layer's work. What moved the rows moves their ids instead:
///
///   Gather(table, ids) -> Transpose -> Recurrence     becomes     ids -> Transpose -> Recurrence with the table
void look_up_input_products(Draft& draft);

}  // namespace tfgraft::lowering
