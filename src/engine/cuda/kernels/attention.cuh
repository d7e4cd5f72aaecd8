// softmax(query * key^T * scale + mask) * value in one pass, which stores no scores.
//
// A warp takes 16 queries through the keys, 32 at a time. For each query it keeps the highest score so far, the sum of
// exp(score - highest), and the sum of the values weighted by those. When a higher score comes, both sums shrink:
//
//   scores 1, 3     highest 3    total e^-2 + 1
//   then 4          highest 4    total (e^-2 + 1) * e^-1 + 1
#pragma once

#include "multiplier.cuh"
#include "operations.cuh"

namespace tfgraft::native::cuda {

/// One query, with the keys and values of its batch.
class AttentionRow {
 public:
  TFGRAFT_INLINE AttentionRow(const AttentionArguments& attention, const Coordinates& batch, int row)
      : attention_(attention),
        query_(row_of(attention.query, batch, row)),
        keys_(row_of(attention.key, batch, 0)),
        values_(row_of(attention.value, batch, 0)),
        mask_(attention.mask.data ? row_of(attention.mask, batch, row) : nullptr) {}

  TFGRAFT_INLINE const float* query() const { return query_; }
  TFGRAFT_INLINE const float* key(int position) const { return keys_ + (position * attention_.key.row_stride); }
  TFGRAFT_INLINE float value(int position, int column) const {
    return values_[(position * attention_.value.row_stride) + column];
  }
  TFGRAFT_INLINE float score(float product, int position) const {
    const float scaled = product * attention_.scale;
    return mask_ ? scaled + mask_[position * attention_.mask_column_stride] : scaled;
  }

  TFGRAFT_INLINE float plain_highest() const {
    float highest = -infinity();
    for (int i = 0; i < attention_.length; ++i) highest = op::Maximum(highest, plain_score(i));
    return highest;
  }

  /// One result as the separate ops make it, in ordinary float32.
  TFGRAFT_INLINE float plain_result(int column, float highest) const {
    // Then every share is a NaN. A row that is all masked ends here.
    if (!is_finite(highest)) return highest - highest;
    float total = 0;
    for (int i = 0; i < attention_.length; ++i) total += expf(plain_score(i) - highest);
    float sum = 0;
    for (int i = 0; i < attention_.length; ++i)
      sum = fmaf(op::Softmax(plain_score(i), highest, total), value(i, column), sum);
    return sum;
  }

 private:
  static TFGRAFT_INLINE const float* row_of(const Matrices& matrices, const Coordinates& batch, int row) {
    return matrices.data + batch.offset(matrices.batch_strides) + (row * matrices.row_stride);
  }

  TFGRAFT_INLINE float plain_score(int position) const {
    float product = 0;
    for (int k = 0; k < attention_.depth; ++k) product = fmaf(query_[k], key(position)[k], product);
    return score(product, position);
  }

  const AttentionArguments& attention_;
  const float* query_;
  const float* keys_;
  const float* values_;
  const float* mask_;
};

template <class Multiplier>
class AttentionKernel {
  static constexpr int kKeyFragments = 4;
  static constexpr int kValueFragments = kAttentionColumns / kFragmentColumns;
  using Scores = Floats[kKeyFragments];

 public:
  using Arguments = AttentionArguments;
  static constexpr int kThreads = kAttentionThreads;

  static TFGRAFT_INLINE void run(const Arguments& attention) {
    const int number = (block_index() * (kThreads / kWarpLanes)) + (thread_index() / kWarpLanes);
    if (number >= attention.warps) return;
    const auto [strip, column_tile] = divide(number, attention.column_tiles);
    const auto [batch, row_tile] = divide(strip, attention.row_tiles);
    AttentionKernel warp(attention, batch, row_tile * kFragmentRows, column_tile * kAttentionColumns);
    for (int first_key = 0; first_key < attention.length; first_key += kKeyFragments * kFragmentColumns) {
      Scores scores = {};
      warp.multiply_keys(first_key, scores);
      warp.template weigh<0>(first_key, scores);
      warp.template weigh<1>(first_key, scores);
      warp.add_values(first_key, scores);
    }
    warp.template store<0>();
    warp.template store<1>();
  }

 private:
  /// A row past the last repeats the last, and is not stored.
  TFGRAFT_INLINE AttentionKernel(const Arguments& attention, int batch, int first_row, int first_column)
      : attention_(attention),
        batch_(batch),
        first_row_(first_row),
        first_column_(first_column),
        rows_{{attention, {attention.batch_axes, batch}, smaller(first_row + row_of_sum(0), attention.rows - 1)},
              {attention, {attention.batch_axes, batch}, smaller(first_row + row_of_sum(2), attention.rows - 1)}} {}

  /// Combines the values of the four lanes that share a row.
  template <class Combine>
  static TFGRAFT_INLINE float along_row(float value, Combine combine) {
    return combine_in_team(value, Team{4, 1}, combine);
  }

  TFGRAFT_INLINE void multiply_keys(int first_key, Scores& scores) const {
    for (int first_k = 0; first_k < attention_.depth; first_k += kFragmentDepth) {
      const int k = first_k + (4 * lane_quarter());
      const auto quarter_of = [&](const float* line) {
        return Multiplier::prepare(load_floats(line + k, attention_.depth - k));
      };
      const auto upper = quarter_of(rows_[0].query());
      const auto lower = quarter_of(rows_[1].query());
      TFGRAFT_UNROLL
      for (int j = 0; j < kKeyFragments; ++j) {
        const int key = smaller(first_key + (j * kFragmentColumns) + lane_line(), attention_.length - 1);
        Multiplier::add_product(scores[j], upper, lower, quarter_of(rows_[0].key(key)));
      }
    }
  }

  /// Turns the products of the lane's upper (0) or lower (1) row into exp(score - highest).
  template <int kRow>
  TFGRAFT_INLINE void weigh(int first_key, Scores& scores) {
    float highest = highest_[kRow];
    TFGRAFT_UNROLL
    for (int i = 0; i < 2 * kKeyFragments; ++i) {
      float& score = scores[i / 2].at[(2 * kRow) + (i % 2)];
      const int key = first_key + (i / 2 * kFragmentColumns) + column_of_sum(i);
      score = key < attention_.length ? rows_[kRow].score(score, key) : -infinity();
      highest = larger(highest, score);
    }
    highest = along_row(highest, [](float a, float b) { return larger(a, b); });
    const float shrink = expf(highest_[kRow] - highest);
    highest_[kRow] = highest;
    total_[kRow] *= shrink;
    TFGRAFT_UNROLL
    for (int i = 0; i < 2 * kValueFragments; ++i) sums_[i / 2].at[(2 * kRow) + (i % 2)] *= shrink;
    TFGRAFT_UNROLL
    for (int i = 0; i < 2 * kKeyFragments; ++i) {
      float& score = scores[i / 2].at[(2 * kRow) + (i % 2)];
      score = expf(score - highest);
      total_[kRow] += score;
    }
  }

  /// The keys are now the depth. A lane's quarter is the four keys whose weights it holds in two fragments of scores.
  TFGRAFT_INLINE void add_values(int first_key, const Scores& weights) {
    TFGRAFT_UNROLL
    for (int j = 0; j < kKeyFragments; j += 2) {
      const float* const first = weights[j].at;
      const float* const second = weights[j + 1].at;
      const auto upper = Multiplier::prepare(Floats{{first[0], first[1], second[0], second[1]}});
      const auto lower = Multiplier::prepare(Floats{{first[2], first[3], second[2], second[3]}});
      TFGRAFT_UNROLL
      for (int fragment = 0; fragment < kValueFragments; ++fragment) {
        const int first_column = first_column_ + (fragment * kFragmentColumns);
        if (first_column >= attention_.width) continue;
        const int column = smaller(first_column + lane_line(), attention_.width - 1);
        Floats values;
        TFGRAFT_UNROLL
        for (int i = 0; i < 4; ++i) {
          const int key = first_key + ((j + (i / 2)) * kFragmentColumns) + column_of_sum(i);
          values.at[i] = key < attention_.length ? rows_[0].value(key, column) : 0;
        }
        Multiplier::add_product(sums_[fragment], upper, lower, Multiplier::prepare(values));
      }
    }
  }

  static TFGRAFT_OUT_OF_LINE float plain_highest(const Arguments& attention, int batch, int row) {
    return AttentionRow(attention, {attention.batch_axes, batch}, row).plain_highest();
  }
  static TFGRAFT_OUT_OF_LINE float plain_result(const Arguments& attention, int batch, int row, int column,
                                                float highest) {
    return AttentionRow(attention, {attention.batch_axes, batch}, row).plain_result(column, highest);
  }

  /// A result that is not finite is made again, so that NaN and infinities come out as the separate ops give them.
  template <int kRow>
  TFGRAFT_INLINE void store() const {
    const float scale = 1 / along_row(total_[kRow], [](float a, float b) { return a + b; });
    const int row = first_row_ + row_of_sum(2 * kRow);
    if (row >= attention_.rows) return;
    float* const results = attention_.result + (row * attention_.result_row_stride) +
                           Coordinates(attention_.batch_axes, batch_).offset(attention_.result_batch_strides);
    bool knows_highest = false;
    float highest = 0;
    TFGRAFT_UNROLL
    for (int i = 0; i < 2 * kValueFragments; ++i) {
      const int column = first_column_ + (i / 2 * kFragmentColumns) + column_of_sum(i);
      if (column >= attention_.width) continue;
      const float result = sums_[i / 2].at[(2 * kRow) + (i % 2)] * scale;
      if (!is_finite(result) && !knows_highest) {
        highest = plain_highest(attention_, batch_, row);
        knows_highest = true;
      }
      results[column] = is_finite(result) ? result : plain_result(attention_, batch_, row, column, highest);
    }
  }

  const Arguments& attention_;
  int batch_;
  int first_row_;
  int first_column_;
  /// The lane's upper and lower row.
  AttentionRow rows_[2];
  /// Finite from the start, so that keys which are masked with -infinity weigh 0 even if they come first.
  float highest_[2] = {-kLargestFloat, -kLargestFloat};
  /// Of this lane's keys alone.
  float total_[2] = {};
  Floats sums_[kValueFragments] = {};
};

}  // namespace tfgraft::native::cuda
