// A dense layer on so few rows that tensor cores would idle. A team makes one result with ordinary multiply-adds, from
// numbers that are rounded as the multiplier would round them.
#pragma once

#include "layer_end.cuh"
#include "multiplier.cuh"

namespace tfgraft::native::cuda {

/// With `kHasWholeRuns`, a row of the left operand is whole and aligned runs.
template <class Multiplier, class Left, class Residual, class Result, bool kHasWholeRuns, class Activation>
class FewRowsKernel : public KernelOf<FewRowsArguments> {
  using Weight = typename Multiplier::Weight;
  static constexpr int kRun = kVectorBytes / sizeof(Weight);
  using Weights = StoredRun<Weight, kRun>[kFewRowsVectors];

 public:
  static constexpr bool kStartsEarly = true;
  /// Left to itself, the compiler saves registers by having loads wait for each other.
  static constexpr int kBlocksOfMultiprocessor = 2;

  static TFGRAFT_INLINE void run(const Arguments& layer) {
    const FewRowsKernel own(layer);
    const int step = kFewRowsVectors * layer.team.size;
    int first = member_of(layer.team);
    Weights weights;
    own.load_weights(first, weights);
    follow_previous_kernel();
    const float start = own.bias_and_residual();
    Floats sums{};
    while (true) {
      own.add_products(first, weights, sums);
      first += step;
      if (first >= own.vectors()) break;
      own.load_weights(first, weights);
    }
    const float sum = (sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3]);
    own.finish(combine_in_team(sum, layer.team, [](float a, float b) { return a + b; }) + start);
  }

 private:
  /// A team past the last result repeats that one.
  explicit TFGRAFT_INLINE FewRowsKernel(const Arguments& layer) : layer_(layer) {
    const auto [line, row] = divide(smaller(team_in_grid(layer.team), layer.count - 1), layer.rows);
    const auto [sibling, column] = divide(line, layer.columns);
    row_ = row;
    column_ = column;
    sibling_ = layer.siblings[sibling];
  }

  TFGRAFT_INLINE int vectors() const { return (layer_.depth + kRun - 1) / kRun; }
  TFGRAFT_INLINE int offset() const { return (row_ * layer_.columns.value) + column_; }
  /// Past the depth a thread loads the last vector again, so that no branch stands between its loads.
  TFGRAFT_INLINE int vector_at(int first, int i) const {
    return smaller(first + (i * layer_.team.size), vectors() - 1);
  }

  TFGRAFT_INLINE void load_weights(int first, Weights& weights) const {
    const int line = layer_.is_tiled ? line_of_column(column_, kRun) : column_;
    TFGRAFT_UNROLL
    for (int i = 0; i < kFewRowsVectors; ++i) {
      const int vector = vector_at(first, i);
      const int place = (line * layer_.column_stride) + (vector / kVectorsOfLine * layer_.line_stride) +
                        swizzled(layer_.is_tiled ? line : 0, vector % kVectorsOfLine);
      weights[i] = stored_run_at<kRun>(static_cast<const Weight*>(sibling_.right) + (Int64{place} * kRun));
    }
  }

  /// A number that is too large for the multiplier's type stays as it is.
  template <class Stored>
  static TFGRAFT_INLINE float rounded(float x) {
    if constexpr (kIsNarrow<Stored>) return x;
    const float near = Multiplier::rounded(x);
    return is_finite(near) ? near : x;
  }

  TFGRAFT_INLINE void add_products(int first, const Weights& weights, Floats& sums) const {
    const Left* const row = static_cast<const Left*>(layer_.left) + (row_ * layer_.depth);
    Vector<float, kRun> numbers[kFewRowsVectors];
    TFGRAFT_UNROLL
    for (int i = 0; i < kFewRowsVectors; ++i) {
      const int k = vector_at(first, i) * kRun;
      numbers[i] = load_run<kRun, kHasWholeRuns>(row + k, layer_.depth - k);
    }
    TFGRAFT_UNROLL
    for (int i = 0; i < kFewRowsVectors; ++i) {
      float sum = 0;
      TFGRAFT_UNROLL
      for (int j = 0; j < kRun; ++j)
        sum = fmaf(rounded<Left>(numbers[i].at[j]), rounded<Weight>(widened(weights[i][j])), sum);
      sums.at[i % kVectorFloats] += first + (i * layer_.team.size) < vectors() ? sum : 0;
    }
  }

  TFGRAFT_INLINE float bias_and_residual() const {
    const LayerEnd& end = sibling_.end;
    const Residual residual = end.residual ? static_cast<const Residual*>(end.residual)[offset()] : Residual{};
    return (end.bias ? end.bias[column_] : 0) + widened(residual);
  }

  TFGRAFT_INLINE void finish(float sum) const {
    if (member_of(layer_.team) != 0 || team_in_grid(layer_.team) >= layer_.count) return;
    const LayerEnd& end = sibling_.end;
    store_run(static_cast<Result*>(end.result) + offset(), activated(Activation{}, end, Vector<float, 1>{{sum}}),
              end.fault);
  }

  const Arguments& layer_;
  int row_;
  int column_;
  Sibling sibling_;
};

}  // namespace tfgraft::native::cuda
