// The time steps of LSTM and GRU layers. The product kernel has multiplied all steps of the input beforehand.
//
// A team multiplies the state by the weights of one unit's gates, and a cell then makes that unit's next state. If one
// block holds all units of its rows, it runs every round by itself. Otherwise the host starts the kernel for each.
#pragma once

#include "operations.cuh"
#include "team.cuh"

namespace tfgraft::native::cuda {

/// One unit of one row at one time step.
struct CellUnit {
  const RecurrentRounds& rounds;
  int time;
  int row;
  int unit;

  /// In [rows, units].
  TFGRAFT_INLINE int in_state() const { return (row * rounds.units) + unit; }
  /// In [steps, rows, units].
  TFGRAFT_INLINE int in_sequence() const { return (time * rounds.rows * rounds.units) + in_state(); }
  TFGRAFT_INLINE float from_x(int gate, int gates) const {
    return rounds.from_x[(((((time * rounds.rows) + row) * gates) + gate) * rounds.units) + unit];
  }
};

/// [rows, units] of a state that is kept for every step.
TFGRAFT_INLINE const float* state_before(const RecurrentRounds& rounds, int time, const float* first,
                                         const float* all) {
  return time == 0 ? first : all + ((time - 1) * rounds.rows * rounds.units);
}
TFGRAFT_INLINE const float* h_before(const RecurrentRounds& rounds, int time) {
  return state_before(rounds, time, rounds.first_h, rounds.all_h);
}

/// The base of a cell that multiplies h once in each step.
template <class ItsArguments>
struct CellOfOnePhase {
  using Arguments = ItsArguments;
  static constexpr int kPhases = 1;

  static TFGRAFT_INLINE const float* multiplied(const Arguments& layer, int time, int /*phase*/) {
    return h_before(layer.rounds, time);
  }
};

TFGRAFT_INLINE bool is_live(const RecurArguments& layer, const CellUnit& at) {
  return !layer.live || layer.live[(at.time * at.rounds.rows) + at.row] != 0;
}

/// A row that is not live keeps its h.
TFGRAFT_INLINE void store_h(const RecurArguments& layer, const CellUnit& at, float h) {
  at.rounds.all_h[at.in_sequence()] = is_live(layer, at) ? h : h_before(at.rounds, at.time)[at.in_state()];
}

struct Lstm : CellOfOnePhase<RecurArguments> {
  enum Gate { kForget, kInput, kCandidate, kOutput, kGates };

  static TFGRAFT_INLINE void update(const Arguments& layer, const CellUnit& at, int /*phase*/, const Floats& from_h) {
    const auto total = [&](Gate gate) { return from_h.at[gate] + at.from_x(gate, kGates); };
    const float c = (op::Sigmoid(total(kForget)) * layer.c[at.in_state()]) +
                    (op::Sigmoid(total(kInput)) * op::Tanh(total(kCandidate)));
    store_h(layer, at, op::Sigmoid(total(kOutput)) * op::Tanh(c));
    if (is_live(layer, at)) layer.c[at.in_state()] = c;
  }
};

struct GruGates {
  enum Gate { kUpdate, kReset, kCandidate, kGates };

  static TFGRAFT_INLINE float open(Gate gate, const CellUnit& at, const Floats& from_h) {
    return op::Sigmoid(from_h.at[gate] + at.from_x(gate, kGates));
  }

  static TFGRAFT_INLINE void blend(const RecurArguments& layer, const CellUnit& at, float update,
                                   float candidate_from_h) {
    const float candidate = op::Tanh(at.from_x(kCandidate, kGates) + candidate_from_h);
    store_h(layer, at, (update * h_before(at.rounds, at.time)[at.in_state()]) + ((1 - update) * candidate));
  }
};

struct GruResetAfter : CellOfOnePhase<RecurArguments>, GruGates {
  static TFGRAFT_INLINE void update(const Arguments& layer, const CellUnit& at, int /*phase*/, const Floats& from_h) {
    const float candidate_from_h = from_h.at[kCandidate] + layer.candidate_bias[at.unit];
    blend(layer, at, open(kUpdate, at, from_h), open(kReset, at, from_h) * candidate_from_h);
  }
};

/// The first phase multiplies h for the two gates. The second multiplies reset * h for the candidate.
struct Gru : GruGates {
  using Arguments = RecurArguments;
  static constexpr int kPhases = 2;

  static TFGRAFT_INLINE const float* multiplied(const Arguments& layer, int time, int phase) {
    return phase == 0 ? h_before(layer.rounds, time) : layer.reset_h;
  }

  static TFGRAFT_INLINE void update(const Arguments& layer, const CellUnit& at, int phase, const Floats& from_h) {
    if (phase == 1) return blend(layer, at, layer.update[at.in_state()], from_h.at[kCandidate]);
    layer.update[at.in_state()] = open(kUpdate, at, from_h);
    layer.reset_h[at.in_state()] = open(kReset, at, from_h) * h_before(at.rounds, at.time)[at.in_state()];
  }
};

/// TensorFlow's BlockLSTM. Steps past its length are zeros.
struct BlockLstm : CellOfOnePhase<BlockLstmArguments> {
  static TFGRAFT_INLINE void update(const Arguments& layer, const CellUnit& at, int /*phase*/, const Floats& from_h) {
    const Int64 length = *layer.length;
    if (length < 0 || length > layer.steps) return report(layer.fault);
    const auto total = [&](int gate) { return from_h.at[gate] + at.from_x(gate, 4); };
    const auto open = [&](float sum, const float* peephole, float c) {
      return op::Sigmoid(peephole ? sum + (c * peephole[at.unit]) : sum);
    };
    const auto store = [&](float* sequence, float x) { sequence[at.in_sequence()] = at.time < length ? x : 0; };

    const float last_c = state_before(at.rounds, at.time, layer.first_c, layer.c)[at.in_state()];
    const float forget_sum = (layer.forget_comes_second ? total(1) : total(2)) + *layer.forget_bias;
    const float input = open(total(0), layer.input_peephole, last_c);
    const float forget = open(forget_sum, layer.forget_peephole, last_c);
    const float candidate = op::Tanh(layer.forget_comes_second ? total(2) : total(1));
    const float limit = *layer.cell_limit > 0 ? *layer.cell_limit : infinity();
    const float c = clamped((input * candidate) + (forget * last_c), -limit, limit);
    const float output = open(total(3), layer.output_peephole, c);
    store(layer.input_gate, input);
    store(layer.c, c);
    store(layer.forget_gate, forget);
    store(layer.output_gate, output);
    store(layer.candidate, candidate);
    store(layer.squashed_c, op::Tanh(c));
    store(at.rounds.all_h, output * op::Tanh(c));
  }
};

/// A block takes kRows rows, so that each weight that it loads serves them all.
template <class Cell, int kRows>
struct RecurrenceKernel : KernelOf<typename Cell::Arguments> {
  /// This thread's share of the products. A row past the last repeats the last.
  static TFGRAFT_INLINE void multiply(const RecurrentRounds& rounds, const float* state, int first_row, int unit,
                                      Floats (&sums)[kRows]) {
    for (int k = member_of(rounds.team); k < rounds.units; k += rounds.team.size) {
      const Floats weights = reinterpret_cast<const Floats*>(rounds.weights)[(k * rounds.units) + unit];
      TFGRAFT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const float number = state[(smaller(first_row + i, rounds.rows - 1) * rounds.units) + k];
        TFGRAFT_UNROLL
        for (int gate = 0; gate < 4; ++gate) sums[i].at[gate] = fmaf(number, weights.at[gate], sums[i].at[gate]);
      }
    }
  }

  static TFGRAFT_INLINE void run(const typename Cell::Arguments& layer) {
    const RecurrentRounds& rounds = layer.rounds;
    const auto [row_group, unit_group] = divide(block_index(), rounds.blocks_of_row);
    const int first_row = row_group * kRows;
    const int unit = (unit_group * teams_of_block(rounds.team)) + team_in_block(rounds.team);
    const bool updates = unit < rounds.units && member_of(rounds.team) == 0;
    for (int round = rounds.first_round; round < rounds.end_round; ++round) {
      const int time = round / Cell::kPhases;
      const int phase = round % Cell::kPhases;
      Floats sums[kRows] = {};
      if (unit < rounds.units) multiply(rounds, Cell::multiplied(layer, time, phase), first_row, unit, sums);
      TFGRAFT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Floats from_h = combine_in_team(sums[i], rounds.team, [](Floats a, Floats b) { return a + b; });
        const CellUnit at{rounds, time, first_row + i, unit};
        if (updates && at.row < rounds.rows) Cell::update(layer, at, phase, from_h);
      }
      // The next round reads what every team of the block has just written.
      sync_block();
    }
  }
};

}  // namespace tfgraft::native::cuda
