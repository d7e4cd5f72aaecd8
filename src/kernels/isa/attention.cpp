// Turns attention's scores into weights, in three passes over rows that lie in the first cache:
//
//   x = score * scale + mask, and its greatest     e = exp(x - greatest), and its sum     weight = e / sum
//
// A row's passes wait for each other, so several rows go together.
#include "kernels/isa/functions.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

template <int Rows>
void weigh_rows(const AttentionScores& given, int64_t first_row) {
  // A copy, which no store can change, stays in registers.
  const AttentionScores job = given;
  const auto for_each_score = [&](auto visit) TFGRAFT_INLINE_LAMBDA {
    for_each_vector(job.columns, [&](int64_t column, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
      TFGRAFT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        float* scores = job.scores + ((first_row + i) * job.columns) + column;
        store(scores, visit(i, load(scores, lanes), column, lanes), lanes);
      }
    });
  };
  // A NaN does not reach a peak, but it does reach its row's sum.
  const auto greater = [](Vector a, Vector b) TFGRAFT_INLINE_LAMBDA { return at_least(a, b); };
  Vector peaks[Rows];
  for (Vector& peak : peaks) peak = broadcast(-INFINITY);
  for_each_score([&](int i, Vector x, int64_t column, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    x *= job.scale;
    if (job.mask) x += load(job.mask + ((first_row + i) * job.mask_stride) + column, lanes);
    peaks[i] = greater(peaks[i], only_first_lanes(x, lanes, -INFINITY));
    return x;
  });
  TFGRAFT_UNROLL
  for (Vector& peak : peaks) peak = across_lanes(peak, greater);

  Vector sums[Rows] = {};
  for_each_score([&](int i, Vector x, int64_t /*column*/, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    const Vector power = power_of_two((x - peaks[i]) * kLog2OfE);
    sums[i] += only_first_lanes(power, lanes, 0);
    return power;
  });
  Vector inverses[Rows];
  TFGRAFT_UNROLL
  for (int i = 0; i < Rows; ++i) inverses[i] = broadcast(1 / sum_of_lanes(sums[i]));
  for_each_score([&](int i, Vector x, int64_t /*column*/, int64_t /*lanes*/)
                     TFGRAFT_INLINE_LAMBDA { return x * inverses[i]; });
}

}  // namespace

void weigh_scores(const AttentionScores& job) {
  constexpr int kRowsAtOnce = 4;
  int64_t row = 0;
  for (; row + kRowsAtOnce <= job.rows; row += kRowsAtOnce) weigh_rows<kRowsAtOnce>(job, row);
  for (; row < job.rows; ++row) weigh_rows<1>(job, row);
}

}  // namespace tfgraft::native::TFGRAFT_ISA
