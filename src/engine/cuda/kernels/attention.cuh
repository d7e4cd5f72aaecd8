// softmax(query * key^T * scale + mask) * value in one pass, which stores no scores.
//
// A block stages keys and values in shared memory, and a warp takes 16 queries through them, 32 at a time. For each
// query it keeps the highest score so far, the sum of exp(score - highest), and the sum of the values weighted by
// those. When a higher score comes, both sums shrink:
//
//   scores 1, 3     highest 3    total e^-2 + 1
//   then 4          highest 4    total (e^-2 + 1) * e^-1 + 1
#pragma once

#include "attention_row.cuh"
#include "multiplier.cuh"

namespace tfgraft::native::cuda {

/// `kDepth` and `kWidth` are those of an AttentionTile. With `kHasVectors`, every row of the operands and of the result
/// is whole and aligned vectors.
template <class Multiplier, class Result, int kDepth, int kWidth, bool kHasVectors, int kBatchAxes>
class AttentionKernel : public KernelOf<AttentionArguments, kAttentionWarps * kWarpLanes> {
  using Stored = typename Multiplier::Weight;
  using Query = AttentionRow<Stored, kBatchAxes>;
  static constexpr int kKeyPitch = AttentionTile{kDepth, kWidth, sizeof(Stored)}.key_pitch();
  static constexpr int kValuePitch = AttentionTile{kDepth, kWidth, sizeof(Stored)}.value_pitch();
  static constexpr int kKeyFragments = kAttentionKeys / kFragmentColumns;
  static constexpr int kValueFragments = kWidth / kFragmentColumns;
  static constexpr int kHeldQuarters = kDepth > 0 ? kDepth / kFragmentDepth : 1;
  using Scores = Floats[kKeyFragments];

 public:
  static TFGRAFT_INLINE void run(const Arguments& attention) {
    const auto [strip, column_tile] = divide(block_index(), attention.column_tiles);
    const auto [batch, row_tile] = divide(strip, attention.row_tiles);
    const int row_fragment = attention.divides_keys ? row_tile : (row_tile * kAttentionWarps) + warp_index();
    AttentionKernel warp(attention, batch, row_fragment * kFragmentRows, column_tile * kWidth);
    for (int first_key = 0; first_key < attention.length; first_key += attention.staged_keys) {
      const int keys = smaller(attention.staged_keys, attention.length - first_key);
      if (first_key > 0) sync_block();
      warp.start_staging(first_key, keys);
      if (first_key == 0) warp.hold_queries();
      await_copies<0>();
      sync_block();
      if (warp.first_row_ < attention.rows) warp.attend(first_key, keys);
    }
    if (attention.divides_keys) {
      warp.join_warps();
      if (warp_index() > 0) return;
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

  static TFGRAFT_INLINE Stored* staged_key(int place) {
    return reinterpret_cast<Stored*>(shared_memory()) + (place * kKeyPitch);
  }
  TFGRAFT_INLINE Stored* staged_value(int place) const {
    return staged_key(attention_.staged_keys) + (place * kValuePitch);
  }

  /// Zeros fill up the rows, and their number to a multiple of kAttentionKeys.
  template <int kColumns, int kPitch>
  static TFGRAFT_INLINE void stage(Stored* to, const Stored* from, int stride, int rows, int columns) {
    constexpr int kRun = kHasVectors ? kVectorBytes / sizeof(Stored) : 1;
    constexpr unsigned kRunsOfRow = kColumns / kRun;
    const unsigned runs = (rows + kAttentionKeys - 1) / kAttentionKeys * kAttentionKeys * kRunsOfRow;
    for (unsigned run = thread_index(); run < runs; run += kThreads) {
      const int row = run / kRunsOfRow;
      const int column = run % kRunsOfRow * kRun;
      const bool is_read = row < rows && column < columns;
      copy_async<kRun * sizeof(Stored)>(to + (row * kPitch) + column, from + (is_read ? (row * stride) + column : 0),
                                        is_read);
    }
  }

  TFGRAFT_INLINE void start_staging(int first_key, int keys) const {
    if constexpr (kDepth > 0)
      stage<kDepth, kKeyPitch>(staged_key(0), rows_[0].key(first_key), attention_.key.row_stride, keys,
                               attention_.depth);
    stage<kWidth, kValuePitch>(staged_value(0), rows_[0].value(first_key) + first_column_, attention_.value.row_stride,
                               keys, attention_.width - first_column_);
    commit_copies();
  }

  /// The lane's quarter of a fragment of a line in global memory.
  TFGRAFT_INLINE Vector<Stored, 4> quarter_of(const Stored* line, int fragment) const {
    const int k = (fragment * kFragmentDepth) + (4 * lane_quarter());
    if constexpr (kHasVectors) {
      const StoredRun<Stored, 4> run = k < attention_.depth ? stored_run_at<4>(line + k) : StoredRun<Stored, 4>{};
      return {{run[0], run[1], run[2], run[3]}};
    } else {
      return load_run<4, false>(line + k, attention_.depth - k);
    }
  }

  TFGRAFT_INLINE void hold_queries() {
    TFGRAFT_UNROLL
    for (int i = 0; i < 2 * kDepth / kFragmentDepth; ++i)
      queries_[i % 2][i / 2] = quarter_of(rows_[i % 2].query(), i / 2);
  }

  TFGRAFT_INLINE void attend(int first_key, int keys) {
    const int step = attention_.divides_keys ? kAttentionWarps * kAttentionKeys : kAttentionKeys;
    for (int place = attention_.divides_keys ? warp_index() * kAttentionKeys : 0; place < keys; place += step) {
      Scores scores = {};
      if constexpr (kDepth > 0) {
        multiply_staged_keys(place, scores);
      } else {
        multiply_deep_keys(first_key + place, scores);
      }
      scale_and_mask(first_key + place, scores);
      weigh<0>(scores);
      weigh<1>(scores);
      add_values(place, scores);
    }
  }

  TFGRAFT_INLINE void multiply_staged_keys(int place, Scores& scores) const {
    TFGRAFT_UNROLL
    for (int i = 0; i < kHeldQuarters; ++i) {
      const auto upper = Multiplier::prepare(queries_[0][i]);
      const auto lower = Multiplier::prepare(queries_[1][i]);
      TFGRAFT_UNROLL
      for (int j = 0; j < kKeyFragments; ++j) {
        const Stored* const key = staged_key(place + (j * kFragmentColumns) + lane_line()) + (i * kFragmentDepth);
        const auto& quarter = reinterpret_cast<const Vector<Stored, 4>*>(key)[lane_quarter()];
        Multiplier::add_product(scores[j], upper, lower, Multiplier::prepare(quarter));
      }
    }
  }

  TFGRAFT_INLINE void multiply_deep_keys(int first_key, Scores& scores) const {
    for (int i = 0; i * kFragmentDepth < attention_.depth; ++i) {
      const auto upper = Multiplier::prepare(quarter_of(rows_[0].query(), i));
      const auto lower = Multiplier::prepare(quarter_of(rows_[1].query(), i));
      TFGRAFT_UNROLL
      for (int j = 0; j < kKeyFragments; ++j) {
        const int key = smaller(first_key + (j * kFragmentColumns) + lane_line(), attention_.length - 1);
        Multiplier::add_product(scores[j], upper, lower, Multiplier::prepare(quarter_of(rows_[0].key(key), i)));
      }
    }
  }

  TFGRAFT_INLINE void scale_and_mask(int first_key, Scores& scores) const {
    const auto for_each_score = [&](auto change) {
      TFGRAFT_UNROLL
      for (int i = 0; i < 4 * kKeyFragments; ++i)
        change(scores[i / 4].at[i % 4], i % 4 / 2, first_key + (i / 4 * kFragmentColumns) + column_of_sum(i));
    };
    const int last = attention_.length - 1;
    for_each_score([&](float& score, int /*row*/, int /*key*/) { score *= attention_.scale; });
    if (attention_.mask.data)
      for_each_score([&](float& score, int row, int key) { score += rows_[row].mask(smaller(key, last)); });
    if (first_key + kAttentionKeys > attention_.length)
      for_each_score([&](float& score, int /*row*/, int key) { score = key <= last ? score : -infinity(); });
  }

  /// Shrinks what the lane's upper (0) or lower (1) row has summed so far.
  template <int kRow>
  TFGRAFT_INLINE void raise_highest(float highest) {
    const float shrink = quick_exp(highest_[kRow] - highest);
    highest_[kRow] = highest;
    total_[kRow] *= shrink;
    TFGRAFT_UNROLL
    for (int i = 0; i < 2 * kValueFragments; ++i) sums_[i / 2].at[(2 * kRow) + (i % 2)] *= shrink;
  }

  /// Turns the scores of that row into exp(score - highest).
  template <int kRow>
  TFGRAFT_INLINE void weigh(Scores& scores) {
    float highest = highest_[kRow];
    TFGRAFT_UNROLL
    for (int i = 0; i < 2 * kKeyFragments; ++i) highest = fmaxf(highest, scores[i / 2].at[(2 * kRow) + (i % 2)]);
    raise_highest<kRow>(along_row(highest, [](float a, float b) { return fmaxf(a, b); }));
    TFGRAFT_UNROLL
    for (int i = 0; i < 2 * kKeyFragments; ++i) {
      float& score = scores[i / 2].at[(2 * kRow) + (i % 2)];
      score = quick_exp(score - highest_[kRow]);
      total_[kRow] += score;
    }
  }

  /// The lane's quarters of two neighbouring fragments of the values, for 16 keys.
  TFGRAFT_INLINE void load_values(int place, int fragment, typename Multiplier::Quarter (&quarters)[2]) const {
    if constexpr (kIsNarrow<Stored>) {
      const int column = (fragment + (lane_index() / kFragmentDepth)) * kFragmentColumns;
      unsigned words[4];
      load_blocks<true>(words, staged_value(place + (lane_index() % kFragmentDepth)) + column);
      quarters[0] = {{words[0], words[1]}};
      quarters[1] = {{words[2], words[3]}};
    } else {
      TFGRAFT_UNROLL
      for (int j = 0; j < 2; ++j) {
        Floats values;
        TFGRAFT_UNROLL
        for (int i = 0; i < 4; ++i) {
          const Stored* const value = staged_value(place + (i / 2 * kFragmentColumns) + column_of_sum(i));
          values.at[i] = value[((fragment + j) * kFragmentColumns) + lane_line()];
        }
        quarters[j] = Multiplier::prepare(values);
      }
    }
  }

  /// The keys are now the depth. A lane's quarter is the four keys whose weights it holds in two fragments of scores.
  TFGRAFT_INLINE void add_values(int place, const Scores& weights) {
    TFGRAFT_UNROLL
    for (int j = 0; j < kKeyFragments; j += 2) {
      const float* const first = weights[j].at;
      const float* const second = weights[j + 1].at;
      const auto upper = Multiplier::prepare(Floats{{first[0], first[1], second[0], second[1]}});
      const auto lower = Multiplier::prepare(Floats{{first[2], first[3], second[2], second[3]}});
      TFGRAFT_UNROLL
      for (int fragment = 0; fragment < kValueFragments; fragment += 2) {
        typename Multiplier::Quarter values[2];
        load_values(place + (j * kFragmentColumns), fragment, values);
        Multiplier::add_product(sums_[fragment], upper, lower, values[0]);
        Multiplier::add_product(sums_[fragment + 1], upper, lower, values[1]);
      }
    }
  }

  /// The first warp takes in what the others have made of their keys, through the memory that those were staged in.
  TFGRAFT_INLINE void join_warps() {
    const auto slot = [](int warp, int vector) -> Floats& {
      return reinterpret_cast<Floats*>(
          shared_memory())[(((vector * kAttentionWarps) + warp) * kWarpLanes) + lane_index()];
    };
    sync_block();
    TFGRAFT_UNROLL
    for (int i = 0; i < kValueFragments; ++i) slot(warp_index(), i) = sums_[i];
    slot(warp_index(), kValueFragments) = {{highest_[0], highest_[1], total_[0], total_[1]}};
    sync_block();
    if (warp_index() > 0) return;
    TFGRAFT_KEEP_LOOP
    for (int warp = 1; warp < kAttentionWarps; ++warp) {
      const Floats other = slot(warp, kValueFragments);
      raise_highest<0>(fmaxf(highest_[0], other.at[0]));
      raise_highest<1>(fmaxf(highest_[1], other.at[1]));
      const float shrinks[] = {quick_exp(other.at[0] - highest_[0]), quick_exp(other.at[1] - highest_[1])};
      total_[0] += other.at[2] * shrinks[0];
      total_[1] += other.at[3] * shrinks[1];
      TFGRAFT_UNROLL
      for (int i = 0; i < kValueFragments; ++i) {
        const Floats sums = slot(warp, i);
        TFGRAFT_UNROLL
        for (int j = 0; j < 4; ++j) sums_[i].at[j] = fmaf(sums.at[j], shrinks[j / 2], sums_[i].at[j]);
      }
    }
  }

  /// Makes the lane's results of one row again, so that NaN and infinities come out as the separate ops give them.
  static TFGRAFT_OUT_OF_LINE void store_plainly(const Arguments& attention, int batch, int row, int first_column,
                                                Result* results) {
    const Query query(attention, {attention.batch_axes, batch}, row);
    const float highest = query.plain_highest();
    TFGRAFT_KEEP_LOOP
    for (int i = 0; i < 2 * kValueFragments; ++i) {
      const int column = first_column + (i / 2 * kFragmentColumns) + column_of_sum(i);
      if (column < attention.width)
        store_run(results + column, Vector<float, 1>{{query.plain_result(column, highest)}}, attention.fault);
    }
  }

  template <int kRow>
  TFGRAFT_INLINE void store() const {
    const float scale = 1 / along_row(total_[kRow], [](float a, float b) { return a + b; });
    const int row = first_row_ + row_of_sum(2 * kRow);
    if (row >= attention_.rows) return;
    Result* const results =
        static_cast<Result*>(attention_.result) + (row * attention_.result_row_stride) +
        CoordinatesIn<kBatchAxes>(attention_.batch_axes, batch_).offset(attention_.result_batch_strides);
    bool are_all_finite = true;
    TFGRAFT_UNROLL
    for (int i = 0; i < kValueFragments; ++i) {
      const int column = first_column_ + (i * kFragmentColumns) + column_of_sum(0);
      const Vector<float, 2> pair{{sums_[i].at[2 * kRow] * scale, sums_[i].at[(2 * kRow) + 1] * scale}};
      are_all_finite &= is_finite(pair.at[0]) && is_finite(pair.at[1]);
      if (column < attention_.width)
        store_run<kHasVectors>(results + column, pair, attention_.fault, attention_.width - column);
    }
    if (!are_all_finite) store_plainly(attention_, batch_, row, first_column_, results);
  }

  const Arguments& attention_;
  int batch_;
  int first_row_;
  int first_column_;
  /// The lane's upper and lower row.
  Query rows_[2];
  Vector<Stored, 4> queries_[2][kHeldQuarters];
  /// Finite from the start, so that keys which are masked with -infinity weigh 0 even if they come first.
  float highest_[2] = {-kLargestFloat, -kLargestFloat};
  /// Of this lane's keys alone.
  float total_[2] = {};
  Floats sums_[kValueFragments] = {};
};

}  // namespace tfgraft::native::cuda
