// Measures picks by the scores that the original gave to them and to their rivals.
#pragma once

#include <optional>

#include "tfgraft/check/comparison.h"

namespace tfgraft {

/// What the original could have picked. Each pick has a row, with the best candidate first.
struct Candidates {
  /// Both [rows, candidates]. The labels are what an output shows of a candidate: its position, id or name.
  Tensor labels;
  Tensor scores;
  /// The standard deviation of all scores around their rows' means, which errors are relative to.
  double spread;
};

/// For the best few labels of each row. With Metric::Max, it is the most by which a label's score differs from that of
/// the right label in its place, so only near-ties may swap. Otherwise it is the share of labels that are in one set
/// and not the other, or if that is more, the root mean square of those differences among the labels in both. Nothing
/// if `expected` is not made of these candidates.
std::optional<double> ranking_error(Metric metric, const Tensor& actual, const Tensor& expected,
                                    const Candidates& candidates);

/// Where the sequences of a decoder leave the original's. Both have the same prefix there, so the original's logits say
/// how close the call was. What comes later follows from another prefix, and cannot be compared.
struct Parting {
  double error;
  /// For each row, the position of the first token that differs, if any does.
  std::vector<std::optional<int64_t>> positions;
  /// The number of tokens that the original picked for each row, and the position of the first.
  int64_t steps;
  int64_t first_position;
};

/// The sequences are [rows, length] or [length], and the candidates have a row for each step and each of those rows.
/// The error is the gap between the logits of the two tokens: the largest with Metric::Max, and with Metric::L2 the
/// root mean square, which is about the logits' own error. With Metric::Top1 it is the share of the compared tokens
/// that differ. Nothing unless some row differs, and each only at a token that the original picked.
std::optional<Parting> find_parting(Metric metric, const Tensor& actual, const Tensor& expected,
                                    const Candidates& candidates);

/// For another output of such a decoder, the error of what does not follow from other tokens. `length` is that of the
/// original's sequences. Nothing if no part is left.
std::optional<double> error_before(const Parting& parting, int64_t length, Metric metric, const Tensor& actual,
                                   const Tensor& expected);

}  // namespace tfgraft
