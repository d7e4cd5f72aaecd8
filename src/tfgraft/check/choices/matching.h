#pragma once

#include <optional>

#include "tfgraft/check/comparison.h"

namespace tfgraft {

/// For the outputs that a top-k or a non-maximum suppression decides, such as boxes [images, n, 4], scores and classes
/// [images, n], and a count [images]. Each box is paired with the most similar one of the same class, wherever that is
/// in its image's list. An output's error is that of the pairs, or if it is more, the share of boxes that have no pair,
/// by their scores. With Metric::Max every box needs a pair.
///
/// Gives nothing for an output that is no such list. Only `has_boxes` lets lists without scores be matched.
std::vector<std::optional<double>> matching_errors(Metric metric, const std::vector<Tensor>& actual,
                                                   const std::vector<Tensor>& expected, bool has_boxes);

}  // namespace tfgraft
