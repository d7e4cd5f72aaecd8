// The time steps of LSTM and GRU layers. Another kernel has multiplied all steps of the input beforehand.
//
// A team multiplies the state by the weights of one unit's gates, and a cell then makes that unit's next state. If one
// block or one cluster has all units of its rows, it runs every round by itself: the weights stay in registers, and
// the state goes back and forth between two places in shared memory. Otherwise the host starts the kernel for each
// round.
#pragma once

#include "cells.cuh"
#include "hopper.cuh"
#include "team.cuh"

namespace tfgraft::native::cuda {

/// A block takes kRows rows, so that each weight serves them all; member i of a team has the cell of row i % kRows. A
/// thread holds the weights of kHeld vectors of the state, and loads any others in each round.
template <class Cell, int kTeamSize, int kHeld, int kRows, int kClusterBlocks>
class RecurrenceKernel : public KernelOf<typename Cell::Arguments> {
  static_assert(kRows <= kTeamSize && kTeamSize <= kWarpLanes);
  using Layer = typename Cell::Arguments;
  /// Those of all gates, for one vector of the state.
  using Weights = Floats[kVectorFloats];

 public:
  static constexpr bool kStartsEarly = true;

  static TFGRAFT_INLINE void run(const Layer& layer) {
    const RecurrentRounds& rounds = layer.rounds;
    const RecurrenceKernel own(rounds);
    Weights held[kHeld];
    TFGRAFT_UNROLL
    for (int i = 0; i < kHeld; ++i) own.load_weights(i, held[i]);
    own.open_exchange();
    follow_previous_kernel();

    const CellUnit first = own.cell_unit(rounds.first_round);
    Cell cell(layer, first);
    GateSums next = load_inputs(first);
    own.load_state(Cell::multiplied(layer, first.time, first.phase));
    for (int round = rounds.first_round; round < rounds.end_round; ++round) {
      const int turn = round - rounds.first_round;
      const bool is_last = round + 1 == rounds.end_round;
      GateSums sums = next;
      if (!is_last) next = load_inputs(own.cell_unit(round + 1));
      own.await_state(turn, is_last);
      sums.from_h = own.multiply(own.state(turn), held);
      const float result = cell.advance(layer, own.cell_unit(round), sums);
      if (!is_last) own.share_state(turn + 1, own.unit_ < rounds.units ? result : 0);
    }
  }

 private:
  explicit TFGRAFT_INLINE RecurrenceKernel(const RecurrentRounds& rounds) : rounds_(rounds) {
    const auto [row_group, unit_group] = divide(block_index(), rounds.blocks_of_row);
    first_row_ = row_group * kRows;
    unit_ = ((unit_group * kBlockThreads) + thread_index()) / kTeamSize;
  }

  static TFGRAFT_INLINE int member() { return thread_index() % kTeamSize; }
  /// Where the thread's i-th vector of a row of the state starts.
  static TFGRAFT_INLINE int start_of(int i) { return (member() + (i * kTeamSize)) * kVectorFloats; }

  /// A row or a unit past the last repeats the last, and is not stored.
  TFGRAFT_INLINE CellUnit cell_unit(int round) const {
    const int row = first_row_ + (member() % kRows);
    const bool stores = member() < kRows && row < rounds_.rows && unit_ < rounds_.units;
    return {rounds_,
            round / Cell::kPhases,
            round % Cell::kPhases,
            smaller(row, rounds_.rows - 1),
            smaller(unit_, rounds_.units - 1),
            stores};
  }

  /// All but `from_h`. They are loaded a round ahead.
  static TFGRAFT_INLINE GateSums load_inputs(const CellUnit& at) {
    const int line = (at.time * at.rounds.rows) + at.row;
    GateSums sums{};
    TFGRAFT_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate)
      sums.from_x.at[gate] = at.rounds.from_x[(((line * Cell::kGates) + gate) * at.rounds.units) + at.unit];
    sums.live = 1;
    if (at.rounds.live) sums.live = at.rounds.live[line];
    return sums;
  }

  TFGRAFT_INLINE void load_weights(int vector, Weights& weights) const {
    TFGRAFT_UNROLL
    for (int i = 0; i < kVectorFloats; ++i) {
      const int k = start_of(vector) + i;
      const bool exists = k < rounds_.units && unit_ < rounds_.units;
      weights[i] = exists ? reinterpret_cast<const Floats*>(rounds_.weights)[(k * rounds_.units) + unit_] : Floats{};
    }
  }

  /// The sums of the row of this thread's cell.
  TFGRAFT_INLINE Floats multiply(const float* state, const Weights (&held)[kHeld]) const {
    Floats sums[kRows] = {};
    const auto add_products = [&](int vector, const Weights& weights) {
      TFGRAFT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Floats numbers = load_run<kVectorFloats>(state + (row * rounds_.state_pitch) + start_of(vector));
        TFGRAFT_UNROLL
        for (int i = 0; i < kVectorFloats * Cell::kGates; ++i) {
          float& sum = sums[row].at[i % Cell::kGates];
          sum = fmaf(numbers.at[i / Cell::kGates], weights[i / Cell::kGates].at[i % Cell::kGates], sum);
        }
      }
    };
    TFGRAFT_UNROLL
    for (int vector = 0; vector < kHeld; ++vector) add_products(vector, held[vector]);
    for (int vector = kHeld; kClusterBlocks == 1 && start_of(vector) < rounds_.units; ++vector) {
      Weights weights;
      load_weights(vector, weights);
      add_products(vector, weights);
    }
    // Neighbours first swap the rows that are not their own, which halves their number each time.
    TFGRAFT_UNROLL
    for (int distance = 1; distance < kRows; distance *= 2) {
      const bool has_second = (member() & distance) != 0;
      TFGRAFT_UNROLL
      for (int row = 0; row < kRows; row += 2 * distance) {
        const Floats first = sums[row];
        const Floats second = sums[row + distance];
        sums[row] = (has_second ? second : first) + from_lane(has_second ? first : second, lane_index() ^ distance);
      }
    }
    return combine_in_team(sums[0], Team{kTeamSize / kRows, kRows}, [](Floats a, Floats b) { return a + b; });
  }

  // Shared memory holds two barriers, and then the two places of the state.

  static TFGRAFT_INLINE Barrier& received(unsigned turn) {
    return reinterpret_cast<Barrier*>(shared_memory())[turn % 2];
  }
  TFGRAFT_INLINE int state_floats() const { return kRows * rounds_.state_pitch; }
  TFGRAFT_INLINE float* state(unsigned turn) const {
    return reinterpret_cast<float*>(shared_memory() + kVectorBytes) + (turn % 2 * state_floats());
  }

  TFGRAFT_INLINE void open_exchange() const {
    if constexpr (kClusterBlocks > 1) {
      if (thread_index() < 2) open_barrier(received(thread_index()), 1);
      publish_barriers();
      sync_cluster();
    } else if (rounds_.end_round - rounds_.first_round > 1) {
      for (int i = thread_index(); i < state_floats(); i += kBlockThreads) state(1)[i] = 0;
    }
  }

  TFGRAFT_INLINE void load_state(const float* all_rows) const {
    for (int k = thread_index(); k < rounds_.state_pitch; k += kBlockThreads) {
      TFGRAFT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const int row = smaller(first_row_ + i, rounds_.rows - 1);
        state(0)[(i * rounds_.state_pitch) + k] = k < rounds_.units ? all_rows[(row * rounds_.units) + k] : 0;
      }
    }
  }

  /// No thread can be two rounds ahead of another, since each round needs the results of all. So two places suffice.
  TFGRAFT_INLINE void await_state(int turn, bool is_last) const {
    if (kClusterBlocks == 1 || turn == 0) sync_block();
    if constexpr (kClusterBlocks > 1) {
      if (turn > 0) await_phase(received(turn), (turn - 1) / 2);
      if (!is_last && thread_index() == 0) arrive_and_expect(received(turn + 1), state_floats() * sizeof(float));
    }
  }

  TFGRAFT_INLINE void share_state(int turn, float number) const {
    float* const place = state(turn) + (member() % kRows * rounds_.state_pitch) + unit_;
    if constexpr (kClusterBlocks > 1) {
      // The members that have worked out one cell divide the blocks between them.
      TFGRAFT_UNROLL
      for (int first = 0; first < kClusterBlocks; first += kTeamSize / kRows) {
        const int rank = first + (member() / kRows);
        if (rank < kClusterBlocks) send<1>(rank, place, &number, received(turn));
      }
    } else if (member() < kRows) {
      *place = number;
    }
  }

  const RecurrentRounds& rounds_;
  int first_row_;
  int unit_;
};

}  // namespace tfgraft::native::cuda
