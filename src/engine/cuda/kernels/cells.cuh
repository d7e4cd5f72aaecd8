// What LSTM and GRU layers do with the sums of one unit's gates. A cell keeps that unit's state in registers.
//
// Each has `multiplied`, which is where the state that a round multiplies lies in global memory, and `advance`, which
// makes one round and returns the unit's part of what the next one multiplies.
#pragma once

#include "operations.cuh"

namespace tfgraft::native::cuda {

/// One unit of one row in one round.
struct CellUnit {
  const RecurrentRounds& rounds;
  int time;
  int phase;
  int row;
  int unit;
  /// Several threads may work a cell out, but only one stores it.
  bool stores;

  /// In [rows, units].
  TFGRAFT_INLINE int in_state() const { return (row * rounds.units) + unit; }
  TFGRAFT_INLINE void store_in_state(float* state, float x) const {
    if (stores) state[in_state()] = x;
  }
  /// In [steps, rows, units].
  TFGRAFT_INLINE void store_in_sequence(float* sequence, float x) const {
    store_in_state(sequence + (time * rounds.rows * rounds.units), x);
  }
};

/// What a cell gets in one round.
struct GateSums {
  Floats from_x;
  Floats from_h;
  /// With 0, the row keeps its state. Making a bool of it would wait for its load.
  unsigned live;

  TFGRAFT_INLINE float total(int gate) const { return from_h.at[gate] + from_x.at[gate]; }
};

/// Each step waits for its gates, so they do without a division.
TFGRAFT_INLINE float opening(float sum) { return quick_reciprocal(1 + quick_exp(-sum)); }

/// [rows, units] of a state that is kept for every step.
TFGRAFT_INLINE const float* state_before(const RecurrentRounds& rounds, int time, const float* first,
                                         const float* all) {
  return time == 0 ? first : all + ((time - 1) * rounds.rows * rounds.units);
}
TFGRAFT_INLINE const float* h_before(const RecurrentRounds& rounds, int time) {
  return state_before(rounds, time, rounds.first_h, rounds.all_h);
}

/// The base of every cell. Most multiply h once in each step.
template <class ItsArguments, int kItsGates>
struct CellOf {
  using Arguments = ItsArguments;
  static constexpr int kGates = kItsGates;
  static constexpr int kPhases = 1;

  explicit TFGRAFT_INLINE CellOf(const CellUnit& at) : h(h_before(at.rounds, at.time)[at.in_state()]) {}

  static TFGRAFT_INLINE const float* multiplied(const Arguments& layer, int time, int /*phase*/) {
    return h_before(layer.rounds, time);
  }

  TFGRAFT_INLINE float take_h(const CellUnit& at, const GateSums& sums, float next) {
    if (sums.live != 0) h = next;
    at.store_in_sequence(at.rounds.all_h, h);
    return h;
  }

  float h;
};

struct Lstm : CellOf<RecurArguments, 4> {
  enum Gate { kForget, kInput, kCandidate, kOutput };

  TFGRAFT_INLINE Lstm(const Arguments& layer, const CellUnit& at) : CellOf(at), c(layer.c[at.in_state()]) {}

  TFGRAFT_INLINE float advance(const Arguments& layer, const CellUnit& at, const GateSums& sums) {
    const float next_c =
        (opening(sums.total(kForget)) * c) + (opening(sums.total(kInput)) * op::Tanh(sums.total(kCandidate)));
    if (sums.live != 0) c = next_c;
    at.store_in_state(layer.c, c);
    return take_h(at, sums, opening(sums.total(kOutput)) * op::Tanh(next_c));
  }

  float c;
};

struct GruCell : CellOf<RecurArguments, 3> {
  enum Gate { kUpdate, kReset, kCandidate };
  using CellOf::CellOf;

  TFGRAFT_INLINE float blend(const CellUnit& at, const GateSums& sums, float update, float candidate_from_h) {
    const float candidate = op::Tanh(sums.from_x.at[kCandidate] + candidate_from_h);
    return take_h(at, sums, (update * h) + ((1 - update) * candidate));
  }
};

struct GruResetAfter : GruCell {
  TFGRAFT_INLINE GruResetAfter(const Arguments& layer, const CellUnit& at)
      : GruCell(at), candidate_bias(layer.candidate_bias[at.unit]) {}

  TFGRAFT_INLINE float advance(const Arguments& /*layer*/, const CellUnit& at, const GateSums& sums) {
    const float candidate_from_h = sums.from_h.at[kCandidate] + candidate_bias;
    return blend(at, sums, opening(sums.total(kUpdate)), opening(sums.total(kReset)) * candidate_from_h);
  }

  float candidate_bias;
};

/// The first phase multiplies h for the two gates. The second multiplies reset * h for the candidate.
struct Gru : GruCell {
  static constexpr int kPhases = 2;

  TFGRAFT_INLINE Gru(const Arguments& layer, const CellUnit& at)
      : GruCell(at), update(at.phase == 1 ? layer.update[at.in_state()] : 0) {}

  static TFGRAFT_INLINE const float* multiplied(const Arguments& layer, int time, int phase) {
    return phase == 0 ? h_before(layer.rounds, time) : layer.reset_h;
  }

  TFGRAFT_INLINE float advance(const Arguments& layer, const CellUnit& at, const GateSums& sums) {
    if (at.phase == 1) return blend(at, sums, update, sums.from_h.at[kCandidate]);
    update = opening(sums.total(kUpdate));
    const float reset_h = opening(sums.total(kReset)) * h;
    at.store_in_state(layer.update, update);
    at.store_in_state(layer.reset_h, reset_h);
    return reset_h;
  }

  float update;
};

/// TensorFlow's BlockLSTM. Steps past its length are zeros.
struct BlockLstm : CellOf<BlockLstmArguments, 4> {
  TFGRAFT_INLINE BlockLstm(const Arguments& layer, const CellUnit& at)
      : CellOf(at),
        c(state_before(at.rounds, at.time, layer.first_c, layer.c)[at.in_state()]),
        length(*layer.length),
        forget_bias(*layer.forget_bias),
        limit(*layer.cell_limit > 0 ? *layer.cell_limit : infinity()) {
    if (length < 0 || length > layer.steps) report(layer.fault);
  }

  TFGRAFT_INLINE float advance(const Arguments& layer, const CellUnit& at, const GateSums& sums) {
    const auto open = [&](float sum, const float* peephole) {
      return opening(peephole ? sum + (c * peephole[at.unit]) : sum);
    };
    const auto store = [&](float* sequence, float x) { at.store_in_sequence(sequence, at.time < length ? x : 0); };

    const float forget_sum = (layer.forget_comes_second ? sums.total(1) : sums.total(2)) + forget_bias;
    const float input = open(sums.total(0), layer.input_peephole);
    const float forget = open(forget_sum, layer.forget_peephole);
    const float candidate = op::Tanh(layer.forget_comes_second ? sums.total(2) : sums.total(1));
    c = clamped((input * candidate) + (forget * c), -limit, limit);
    const float output = open(sums.total(3), layer.output_peephole);
    store(layer.input_gate, input);
    store(layer.c, c);
    store(layer.forget_gate, forget);
    store(layer.output_gate, output);
    store(layer.candidate, candidate);
    store(layer.squashed_c, op::Tanh(c));
    return take_h(at, sums, at.time < length ? output * op::Tanh(c) : 0);
  }

  float c;
  Int64 length;
  float forget_bias;
  float limit;
};

}  // namespace tfgraft::native::cuda
