// A layer whose only reader is a top-k never makes its whole result. It makes a band of columns at a time, in the
// cache, and only the best scores outlast their band. With 256 queries and a million candidates, a window of half a
// megabyte for each thread takes the place of a gigabyte.
#pragma once

#include "engine/cpu/builder.h"
#include "engine/cpu/products/product_tasks.h"

namespace tfgraft::native {

/// Between the rows of a band. Rows that are a power of two apart would meet in the same sets of the cache.
constexpr int64_t kBandStride = 512 + kMostLanes;

/// Whether the scores are too many for the caches, and few of them are wanted.
bool is_worth_selecting_by_bands(const launch::SelectTop& select, const Builder& builder);

/// Writes a block of a layer to the buffer of the selection's scores, with `kBandStride` between its rows.
using MakeScores = std::function<void(const Context&, const ProductBlock&)>;

void add_selection_by_bands(Builder& builder, const launch::SelectTop& select, const Panels& panels,
                            MakeScores make_scores);

}  // namespace tfgraft::native
