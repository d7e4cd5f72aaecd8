// Dense layers and convolutions on Hopper.
//
// A block takes tile after tile of the result. One warp group fills a ring of stages with their operands, and the
// others multiply. Where two teams take turns, one finishes its tile while the other has the tensor cores:
//
//   loader    a a a b b b c c c d d d
//   team 0      a a a finish a  c c c finish c
//   team 1            b b b finish b  d d d
//
// A layer with too few tiles to fill the GPU gives each to a cluster, whose blocks share the depth. Each then adds up
// and finishes some of the sums, always in the same order.
#pragma once

#include "group_multiplier.cuh"
#include "layer_end.cuh"
#include "layer_loader.cuh"

namespace tfgraft::native::cuda {

/// The numbers of a LayerTile.
template <int kItsRows, int kItsColumns, int kItsGroups, int kItsTeams>
struct TileOf {
  static constexpr int kRows = kItsRows;
  static constexpr int kColumns = kItsColumns;
  static constexpr int kGroups = kItsGroups;
  static constexpr int kTeams = kItsTeams;
  static constexpr LayerTile tile() { return {kRows, kColumns, kGroups, kTeams}; }
};

/// With `kHasWholeRuns`, the rows of the bias, the residual and the result are whole and aligned runs.
template <class Tile, class Multiplier, class Residual, class Result, bool kHasWholeRuns, class Activation>
class LayerKernel : public KernelOf<LayerArguments, Tile::tile().threads()> {
  using Operand = typename Multiplier::Weight;
  using Products = GroupMultiplier<Multiplier>;
  using OwnRing = Ring<Tile::tile().stage_bytes(Products::kParts)>;

  static constexpr int kWarpsOfTeam = Tile::kGroups * kGroupThreads / kWarpLanes;
  /// How many times 64 rows a group has.
  static constexpr int kSlabs = Tile::kRows / Tile::kGroups / kGroupRows;
  /// A lane has runs of so many neighbouring columns, in the upper and the lower row of each slab.
  static constexpr int kRun = kVectorBytes / sizeof(Operand);
  static constexpr int kRunsOfRow = Tile::kColumns / (4 * kRun);
  static constexpr int kRuns = kSlabs * 2 * kRunsOfRow;
  using Run = Vector<float, kRun>;
  using Sums = float[kSlabs][Tile::kColumns / 2];

 public:
  static constexpr bool kStartsEarly = true;
  static constexpr int kBlocksOfMultiprocessor = Tile::tile().threads() == 2 * kGroupThreads ? 2 : 1;

  static TFGRAFT_INLINE void run(const LayerArguments& layer) {
    if (thread_index() == 0) open_barriers(layer);
    if (layer.splits > 1) {
      sync_cluster();
    } else {
      sync_block();
    }
    // The loader needs few registers, and a group with many sums needs more than an even share.
    constexpr int kOfSums = (kSlabs + Products::kParts - 1) * Tile::kColumns / 2;
    constexpr bool kMovesRegisters = kOfSums >= (kBlocksOfMultiprocessor == 2 && !kIsNarrow<Operand> ? 64 : 96);
    constexpr int kOfLoader = Tile::kRows == kGroupRows ? 56 : (Tile::kRows == 2 * kGroupRows ? 72 : 104);
    constexpr int kOfOthers = kBlocksOfMultiprocessor == 2 ? 256 - kOfLoader : (504 - kOfLoader) / 2;
    // A shuffle shows the compiler that the whole warp takes one branch.
    const int group = from_lane(thread_index() / kGroupThreads, 0);
    if (group == 0) {
      if constexpr (kMovesRegisters) give_up_registers<kOfLoader>();
      LayerLoader<Operand, Tile::kRows, Tile::kColumns, Products::kParts>::run(layer);
    } else {
      if constexpr (kMovesRegisters) take_registers<kOfOthers>();
      make_tiles(layer, (group - 1) / Tile::kGroups, (group - 1) % Tile::kGroups);
    }
  }

 private:
  static TFGRAFT_INLINE void open_barriers(const LayerArguments& layer) {
    LayerBarriers& barriers = OwnRing(layer, 0).barriers();
    TFGRAFT_KEEP_LOOP
    for (int stage = 0; stage < layer.stages.value; ++stage) {
      // One more arrival announces the weights.
      open_barrier(barriers.filled[stage], kGroupThreads + 1);
      open_barrier(barriers.emptied[stage], kWarpsOfTeam);
    }
    for (Barrier& turn : barriers.turn_ended) open_barrier(turn, kWarpsOfTeam);
    open_barrier(barriers.sums_received, 1);
    publish_barriers();
    if (layer.splits > 1) arrive_and_expect(barriers.sums_received, Tile::tile().sum_bytes());
  }

  static TFGRAFT_INLINE void make_tiles(const LayerArguments& layer, int team, int group) {
    const BlockWork work(layer);
    const int warp = (group * 4) + (warp_index() % 4);
    LayerKernel(layer, work.first_tile).prefetch_bias();
    follow_previous_kernel();
    for (int turn = team; work.first_tile + (turn * layer.clusters) < layer.tiles; turn += Tile::kTeams) {
      const LayerKernel tile(layer, work.first_tile + (turn * layer.clusters));
      Sums sums = {};
      if (work.rank == 0) tile.start_sums(warp, sums);
      const OwnRing ring(layer, turn * work.steps);
      // A team that looked at the ring any sooner could take an earlier lap for its own.
      if (Tile::kTeams > 1 && turn > 0) await_phase(ring.barriers().turn_ended[1 - team], (turn - 1) / 2);
      multiply(ring, work.steps, team, group, sums);
      if constexpr (Tile::tile().can_split()) {
        if (layer.splits > 1) return tile.finish_in_cluster(ring, work.rank, warp, sums);
      }
      TFGRAFT_UNROLL
      for (int run = 0; run < kRuns; ++run) tile.finish(warp, run, run_of(sums, run));
    }
  }

  static TFGRAFT_INLINE void multiply(OwnRing ring, int steps, int team, int group, Sums& sums) {
    const auto pin_all = [&] {
      TFGRAFT_UNROLL
      for (auto& slab : sums) pin_sums(slab);
    };
    Barrier* last_emptied = nullptr;
    if constexpr (Products::kLeavesProductsRunning) pin_all();
    // Any other shape of loop has the compiler move the sums, and so wait for each product as soon as it starts.
    int step = 0;
    TFGRAFT_KEEP_LOOP
    do {
      ring.await_filled();
      if constexpr (Products::kLeavesProductsRunning) {
        show_copies_to_products();
        show_registers_to_products();
      }
      TFGRAFT_UNROLL
      for (int slab = 0; slab < kSlabs; ++slab) {
        const char* const rows = ring.stage() + (((group * kSlabs) + slab) * kGroupRows * kLineBytes);
        Products::add_product(sums[slab], rows, ring.stage() + (Tile::kRows * kLineBytes));
      }
      if constexpr (Products::kLeavesProductsRunning) {
        commit_products();
        await_products<1>();
        if (step > 0) arrive_for_warp(*last_emptied);
        last_emptied = &ring.emptied();
      } else {
        arrive_for_warp(ring.emptied());
      }
      ring.advance();
    } while (++step < steps);
    if constexpr (Tile::kTeams > 1) arrive_for_warp(ring.barriers().turn_ended[team]);
    if constexpr (Products::kLeavesProductsRunning) {
      await_products<0>();
      pin_all();
      arrive_for_warp(*last_emptied);
    }
  }

  TFGRAFT_INLINE LayerKernel(const LayerArguments& layer, int tile)
      : layer_(layer), place_(layer, tile, Tile::kRows, Tile::kColumns), end_(layer.siblings[place_.sibling].end) {}

  // A lane's runs are numbered along a row, then from the upper row to the lower, and then by slab.

  static TFGRAFT_INLINE float& sum_at(Sums& sums, int run, int i) {
    const int fragment = (run % kRunsOfRow * kRun / 2) + (i / 2);
    return sums[run / kRunsOfRow / 2][(4 * fragment) + (run / kRunsOfRow % 2 * 2) + (i % 2)];
  }
  static TFGRAFT_INLINE Run run_of(Sums& sums, int run) {
    Run numbers;
    TFGRAFT_UNROLL
    for (int i = 0; i < kRun; ++i) numbers.at[i] = sum_at(sums, run, i);
    return numbers;
  }
  TFGRAFT_INLINE int row_of(int warp, int run) const {
    const int slab = (warp / 4 * kSlabs) + (run / kRunsOfRow / 2);
    return place_.first_row + (slab * kGroupRows) + (warp % 4 * kFragmentRows) + row_of_sum(run / kRunsOfRow % 2 * 2);
  }
  TFGRAFT_INLINE int column_of(int run) const {
    return place_.first_column + (((run % kRunsOfRow * 4) + lane_quarter()) * kRun);
  }

  TFGRAFT_INLINE void prefetch_bias() const {
    const int column = place_.first_column + (thread_index() % Tile::kColumns);
    if (end_.bias && column < layer_.columns) prefetch(end_.bias + column);
  }

  /// Past an edge a lane reads something else, since a branch would keep its loads from being in flight together.
  template <class Stored>
  TFGRAFT_INLINE Run load_own(const Stored* row, int run) const {
    const int column = column_of(run) < layer_.columns ? column_of(run) : 0;
    return load_run<kRun, kHasWholeRuns>(row + column, layer_.columns - column);
  }

  /// The sums start as the bias and the residual, whose loads then overlap the wait for the first stage.
  TFGRAFT_INLINE void start_sums(int warp, Sums& sums) const {
    Run biases[kRunsOfRow] = {};
    TFGRAFT_UNROLL
    for (int run = 0; run < kRunsOfRow; ++run) {
      if (end_.bias) biases[run] = load_own(end_.bias, run);
    }
    const auto start_from = [&](auto start_of) {
      TFGRAFT_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        const Run start = start_of(run);
        TFGRAFT_UNROLL
        for (int i = 0; i < kRun; ++i) sum_at(sums, run, i) = start.at[i];
      }
    };
    if (!end_.residual) return start_from([&](int run) { return biases[run % kRunsOfRow]; });
    start_from([&](int run) {
      const int row = smaller(row_of(warp, run), layer_.rows - 1);
      return biases[run % kRunsOfRow] +
             load_own(static_cast<const Residual*>(end_.residual) + (row * layer_.columns), run);
    });
  }

  TFGRAFT_INLINE void finish(int warp, int run, const Run& sums) const {
    const int row = row_of(warp, run);
    const int column = column_of(run);
    const Run results = activated(Activation{}, end_, sums);
    if (row >= layer_.rows || column >= layer_.columns) return;
    Result* const to = static_cast<Result*>(end_.result) + ((row * layer_.columns) + column);
    store_run<kHasWholeRuns>(to, results, end_.fault, layer_.columns - column);
  }

  /// A piece is one run of one warp, and the blocks take the pieces in turn. A block's inbox has each of its pieces
  /// from each sender.
  TFGRAFT_INLINE void finish_in_cluster(const OwnRing& ring, int rank, int warp, Sums& sums) const {
    constexpr int kVectors = kRun / kVectorFloats;
    const int splits = layer_.splits;
    const auto slot = [&](int piece, int sender, int vector) {
      return ring.inbox() + (((((piece & -splits) + sender) * kVectors) + vector) * kWarpLanes) + lane_index();
    };
    TFGRAFT_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int piece = (run * kWarpsOfTeam) + warp;
      const Run own = run_of(sums, run);
      TFGRAFT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        send<kVectorFloats>(piece & (splits - 1), slot(piece, rank, v), own.at + (v * kVectorFloats),
                            ring.barriers().sums_received);
      }
    }
    await_phase(ring.barriers().sums_received, 0);
    TFGRAFT_KEEP_LOOP
    for (int piece = (warp * splits) + rank; piece < kRuns * kWarpsOfTeam; piece += kWarpsOfTeam * splits) {
      Run total{};
      TFGRAFT_KEEP_LOOP
      for (int sender = 0; sender < splits; sender += 2) {
        TFGRAFT_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Floats pair = *slot(piece, sender, v) + *slot(piece, sender + 1, v);
          TFGRAFT_UNROLL
          for (int i = 0; i < kVectorFloats; ++i) total.at[(v * kVectorFloats) + i] += pair.at[i];
        }
      }
      finish(piece % kWarpsOfTeam, piece / kWarpsOfTeam, total);
    }
  }

  const LayerArguments& layer_;
  TilePlace place_;
  LayerEnd end_;
};

}  // namespace tfgraft::native::cuda
