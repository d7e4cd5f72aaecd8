// LSTM and GRU layers: one product over all steps of the input, and then the rounds of kernels/recurrence.cuh.
#include <algorithm>
#include <bit>
#include <memory>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/matrix_product.h"

namespace tfgraft::native::cuda {
namespace {

constexpr int64_t kMostGates = 4;
/// With more, reading the weights in one block takes longer than starting a kernel whose blocks share them.
constexpr int64_t kMostUnitsOfOneBlock = 128;
/// The registers of a cluster hold the weights of so many.
constexpr int64_t kMostUnitsOfCluster = 256;
/// Of a layer with more units, whose every round may be a call.
constexpr int64_t kMostSeparateSteps = 4096;
/// Shared memory holds the states of so many units, on any GPU.
constexpr int64_t kMostStateFloats = 16000;

/// `all_h` is [steps, rows, units].
bool takes_sequence(const View& all_h, int64_t features) {
  const int64_t steps = all_h.sizes[0];
  const int64_t units = all_h.sizes[2];
  const int64_t widest = std::max(kMostGates * units, features);
  return all_h.type == Type::Float32 && all_h.count() > 0 && steps * all_h.sizes[1] * widest <= kMostElements &&
         units <= kMostStateFloats && fits_packed(kMostGates * units, std::max(features, units)) &&
         (units <= kMostUnitsOfOneBlock || steps <= kMostSeparateSteps);
}

/// What all cells have.
struct Sequence {
  /// [steps * rows, features]
  View x;
  /// [gates * units, features], which may be strided.
  View input_weights;
  View bias;
  /// [units of the state, units, gates], which may be strided.
  View state_weights;
  View first_h;
  View all_h;
  std::optional<View> live;
};

/// How the units and the rows are spread over blocks.
struct RecurrenceCut {
  /// With `favours_latency`, more blocks work on fewer rows.
  RecurrenceCut(int64_t units, bool favours_latency, const GpuTraits& gpu) {
    // A thread has the registers for 8 vectors of the state, and a round is quickest with 4.
    constexpr int64_t kMostHeld = 8;
    constexpr int64_t kMostClusterBlocks = 8;
    constexpr int64_t kMostRows = 4;
    const bool has_clusters = gpu.capability >= kHopper;
    is_one_call = units <= (has_clusters ? kMostUnitsOfCluster : kMostUnitsOfOneBlock);
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(units));
    const int64_t held_by_block = kBlockThreads * kVectorFloats * (favours_latency ? kMostHeld / 2 : kMostHeld);
    cluster_blocks =
        is_one_call && has_clusters ? std::clamp<int64_t>(padded * padded / held_by_block, 1, kMostClusterBlocks) : 1;
    team_size = is_one_call ? std::min<int64_t>(kBlockThreads * cluster_blocks / padded, kWarpLanes) : kWarpLanes;
    const int64_t units_of_block = kBlockThreads / team_size;
    blocks_of_row = is_one_call ? cluster_blocks : divide_up(units, units_of_block);
    held = std::min(divide_up(padded, team_size * kVectorFloats), kMostHeld);
    state_pitch = std::max(blocks_of_row * units_of_block, held * team_size * kVectorFloats);
    rows = favours_latency || kMostRows * state_pitch > kMostStateFloats ? 1 : std::min(kMostRows, team_size);
  }

  Kernel kernel(const std::string& cell) const {
    return {"recurrence.cuh", class_of("RecurrenceKernel", {cell, std::to_string(team_size), std::to_string(held),
                                                            std::to_string(rows), std::to_string(cluster_blocks)})};
  }

  Grid grid(int64_t all_rows) const {
    const int64_t state_bytes = (is_one_call ? 2 : 1) * rows * state_pitch * width_of(Type::Float32);
    return {divide_up(all_rows, rows) * blocks_of_row, kBlockThreads, to_int(kVectorBytes + state_bytes),
            to_int(cluster_blocks)};
  }

  bool is_one_call;
  int64_t cluster_blocks;
  int64_t blocks_of_row;
  int64_t team_size;
  int64_t held;
  int64_t state_pitch;
  /// Of a block.
  int64_t rows;
};

/// `complete` takes the Addresses and the RecurrentRounds, and gives the cell's arguments.
void add_sequence(const Sequence& sequence, const std::string& cell, int phases, Builder& builder,
                  const auto& complete) {
  const auto& [x, input_weights, bias, state_weights, first_h, all_h, live] = sequence;
  const View from_x = builder.allocate(Type::Float32, {x.sizes[0], input_weights.sizes[0]});
  add_product({x, input_weights.with(input_weights.with_new_axis(0)), {}, FloatArithmetic{}, {from_x, bias}}, builder);
  const View weights = builder.packed(state_weights, {state_weights, 1, kMostGates},
                                      {state_weights.sizes[0], state_weights.sizes[1], kMostGates});

  const int rounds = phases * to_int(all_h.sizes[0]);
  const int64_t rows = all_h.sizes[1];
  const int64_t units = all_h.sizes[2];
  const RecurrenceCut for_latency(units, true, builder.gpu());
  const RecurrenceCut for_throughput(units, false, builder.gpu());
  const bool has_room = rows == 1 || for_latency.grid(rows).blocks <= builder.gpu().multiprocessors;
  const RecurrenceCut cut = has_room ? for_latency : for_throughput;
  builder.load_ahead((has_room ? for_throughput : for_latency).kernel(cell));
  const Kernel kernel = cut.kernel(cell);
  const Grid grid = cut.grid(rows);

  const auto arguments = [=](const Addresses& at, int first_round, int end_round) {
    return complete(at, RecurrentRounds{.from_x = at.of<float>(from_x),
                                        .weights = at.of<float>(weights),
                                        .first_h = at.of<float>(first_h),
                                        .live = at.of<unsigned char>(live),
                                        .all_h = at.of<float>(all_h),
                                        .rows = to_int(rows),
                                        .units = to_int(units),
                                        .state_pitch = to_int(cut.state_pitch),
                                        .first_round = first_round,
                                        .end_round = end_round,
                                        .blocks_of_row = divisor_of(cut.blocks_of_row)});
  };
  // One copy of the views serves all calls.
  const auto shared = std::make_shared<decltype(arguments)>(arguments);
  const int rounds_of_call = cut.is_one_call ? rounds : 1;
  for (int first = 0; first < rounds; first += rounds_of_call)
    builder.add(kernel, grid, [=](const Addresses& at) { return (*shared)(at, first, first + rounds_of_call); });
}

const char* cell_class(RecurrentCell cell) {
  if (cell == RecurrentCell::Lstm) return "Lstm";
  if (cell == RecurrentCell::Gru) return "Gru";
  return cell == RecurrentCell::GruResetAfter ? "GruResetAfter" : nullptr;
}

/// The rows of the table that the ids name.
View looked_up(const View& table, const View& ids, Builder& builder) {
  const View rows = builder.allocate(Type::Float32, {ids.count(), table.sizes[1]});
  const auto as_one_table = [](const View& matrix) { return matrix.reshaped(joined({{1}, matrix.sizes})); };
  add_calls(launch::Gather{as_one_table(table), ids.reshaped({ids.count()}), as_one_table(rows)}, builder);
  return rows;
}

}  // namespace

bool takes(const launch::Recur& layer) {
  const int64_t features = layer.input_weights.sizes[1];
  return cell_class(layer.cell) && features > 0 && takes_sequence(layer.all_h, features);
}

void add_calls(const launch::Recur& layer, Builder& builder) {
  const auto& [cell, x, table, input_weights, recurrent_weights, bias, first_h, live, all_h, last_h, c] = layer;
  const int64_t steps = all_h.sizes[0];
  const int64_t units = all_h.sizes[2];
  const int64_t width = input_weights.sizes[0];
  const View features =
      table ? looked_up(*table, x, builder) : x.reshaped({steps * all_h.sizes[1], input_weights.sizes[1]});
  const View by_gate = recurrent_weights.reshaped({width / units, units, units});
  const View update = builder.allocate(Type::Float32, first_h.sizes);
  const View reset_h = builder.allocate(Type::Float32, first_h.sizes);
  add_sequence({features, input_weights, bias, by_gate.with(by_gate.transposed({2, 1, 0})), first_h, all_h, live},
               cell_class(cell), cell == RecurrentCell::Gru ? 2 : 1, builder,
               [=](const Addresses& at, const RecurrentRounds& rounds) {
                 return RecurArguments{.rounds = rounds,
                                       .c = at.of<float>(c),
                                       .candidate_bias = at.of<float>(bias) + width,
                                       .update = at.of<float>(update),
                                       .reset_h = at.of<float>(reset_h)};
               });
  add_calls(launch::Copy{all_h.with(all_h.at(0, steps - 1)), last_h.reshaped(first_h.sizes)}, builder);
}

bool takes(const launch::BlockLstm& layer) {
  return layer.kernel.is_dense() && takes_sequence(layer.results.back(), layer.x.sizes[2]);
}

void add_calls(const launch::BlockLstm& layer, Builder& builder) {
  const auto& [length, x, first_c, first_h, kernel, peepholes, bias, forget_bias, cell_limit, results,
               forget_comes_second] = layer;
  enum Result : uint8_t { kInputGate, kCell, kForgetGate, kOutputGate, kCandidate, kSquashedCell, kH };
  const int64_t features = x.sizes[2];
  const int64_t units = first_c.sizes[1];
  const View by_gate = kernel.reshaped({features + units, kMostGates, units});
  const Sequence sequence{.x = x.reshaped({x.sizes[0] * x.sizes[1], features}),
                          .input_weights = kernel.with(kernel.sliced(0, 0, features).transposed({1, 0})),
                          .bias = bias,
                          .state_weights = by_gate.with(by_gate.sliced(0, features, units).transposed({0, 2, 1})),
                          .first_h = first_h,
                          .all_h = results[kH]};
  add_sequence(sequence, "BlockLstm", 1, builder, [=](const Addresses& at, const RecurrentRounds& rounds) {
    const auto peephole = [&](size_t gate) { return peepholes.empty() ? nullptr : at.of<float>(peepholes[gate]); };
    return BlockLstmArguments{.rounds = rounds,
                              .fault = at.fault,
                              .steps = to_int(x.sizes[0]),
                              .length = at.of<long long>(length),
                              .first_c = at.of<float>(first_c),
                              .input_peephole = peephole(0),
                              .forget_peephole = peephole(1),
                              .output_peephole = peephole(2),
                              .forget_bias = at.of<float>(forget_bias),
                              .cell_limit = at.of<float>(cell_limit),
                              .forget_comes_second = forget_comes_second,
                              .input_gate = at.of<float>(results[kInputGate]),
                              .c = at.of<float>(results[kCell]),
                              .forget_gate = at.of<float>(results[kForgetGate]),
                              .output_gate = at.of<float>(results[kOutputGate]),
                              .candidate = at.of<float>(results[kCandidate]),
                              .squashed_c = at.of<float>(results[kSquashedCell])};
  });
}

}  // namespace tfgraft::native::cuda
