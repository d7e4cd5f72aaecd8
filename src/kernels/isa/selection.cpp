// The loops of a top-k.
#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

/// A bit for each lane in which x is not below the bar.
TFGRAFT_INLINE uint32_t lanes_not_below(Vector x, Vector bar) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(x, bar, _CMP_NLT_UQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(_mm256_cmp_ps(x, bar, _CMP_NLT_UQ));
#else
  uint32_t bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= x[i] < bar[i] ? 0 : 1U << i;
  return bits;
#endif
}

}  // namespace

int64_t find_not_below(const float* scores, int64_t count, float bar, int32_t* positions) {
  // One word of bits at a time, since whether any is set is a branch that is hard to predict.
  constexpr int64_t kWord = 64;
  const Vector bars = broadcast(bar);
  int64_t found = 0;
  int64_t first = 0;
  for (; first + kWord <= count; first += kWord) {
    uint64_t bits = 0;
    TFGRAFT_UNROLL
    for (int at = 0; at < kWord; at += kLanes) bits |= uint64_t{lanes_not_below(load(scores + first + at), bars)} << at;
    for (; bits != 0; bits &= bits - 1) positions[found++] = static_cast<int32_t>(first + __builtin_ctzll(bits));
  }
  for (; first < count; ++first) {
    positions[found] = static_cast<int32_t>(first);
    found += scores[first] < bar ? 0 : 1;
  }
  return found;
}

/// Counts the scores that beat each one. That takes count^2 comparisons, but no branch depends on them.
void rank_scores(const float* scores, int64_t count, int32_t* ranks) {
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t lanes = smaller(kLanes, count - first);
    const Vector own = load(scores + first, lanes);
    // A comparison gives -1 where it holds.
    IntVector rank{};
    for (int64_t i = 0; i < first; ++i) rank -= broadcast(scores[i]) >= own;
    for (int64_t i = 0; i < lanes; ++i) rank -= (broadcast(scores[first + i]) == own) & ~first_lanes(i + 1);
    for (int64_t i = first; i < count; ++i) rank -= broadcast(scores[i]) > own;
    for (int64_t i = 0; i < lanes; ++i) ranks[first + i] = rank[i];
  }
}

}  // namespace tfgraft::native::TFGRAFT_ISA
