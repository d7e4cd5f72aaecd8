// Launches that combine the elements along an axis, or the rows of a bag or a segment.
#include <algorithm>
#include <bit>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/formula_source.h"
#include "engine/cuda/launching/launching.h"

namespace tfgraft::native::cuda {
namespace {

bool is_number_type(Type type) { return type == Type::Float32 || is_index(type); }

int power_of_two_for(int64_t count, int64_t most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

/// For [outer, length, inner]. Neighbouring threads read neighbouring elements: those of one column if `inner` is 1,
/// and otherwise those of up to a warp's worth of columns.
Team team_for_columns(const View& x) {
  constexpr int64_t kLeastTermsOfThread = 4;
  const int spacing = power_of_two_for(x.sizes[2], kWarpLanes);
  return {power_of_two_for(x.sizes[1] / kLeastTermsOfThread, kBlockThreads / spacing), spacing};
}

/// Into how many bands to cut the length: enough to keep the GPU busy, and so many that no thread adds a long run,
/// whose error would grow with it.
int64_t band_count(const View& x, const GpuTraits& gpu) {
  constexpr int64_t kShortRun = 32;
  constexpr int64_t kLongRun = 512;
  constexpr int64_t kBlocksOfMultiprocessor = 4;
  const Team team = team_for_columns(x);
  const int64_t run = divide_up(x.sizes[1], team.size);
  const int64_t blocks = std::max<int64_t>(grid_of_teams(x.sizes[0] * x.sizes[2], team).blocks, 1);
  const int64_t for_speed = std::min(kBlocksOfMultiprocessor * gpu.multiprocessors / blocks, run / kShortRun);
  return std::max({for_speed, divide_up(run, kLongRun), int64_t{1}});
}

/// The result is [outer, bands, inner].
void add_reduction(const std::string& kernel, const View& x, int64_t bands, int64_t terms, const View& result,
                   Builder& builder) {
  const Team team = team_for_columns(x);
  builder.add({"reductions.cuh", kernel}, grid_of_teams(result.count(), team), [=](const Addresses& at) {
    return ReduceArguments{.x = at.of(x),
                           .result = at.of(result),
                           .count = to_int(result.count()),
                           .length = to_int(x.sizes[1]),
                           .band_length = to_int(divide_up(x.sizes[1], bands)),
                           .bands = divisor_of(bands),
                           .inner = divisor_of(x.sizes[2]),
                           .team = team,
                           .terms = to_int(terms),
                           .is_int64 = result.type == Type::Int64};
  });
}

int64_t warps_of_segment(const launch::ReduceSegments& reduce) {
  return divide_up(reduce.result.sizes[1], int64_t{kWarpLanes} * kVectorFloats);
}

}  // namespace

bool takes(const launch::Reduce& reduce) { return !reduction_class(reduce.operation, reduce.x.type).empty(); }

void add_calls(const launch::Reduce& reduce, Builder& builder) {
  const auto& [x, result, operation] = reduce;
  const auto kernel_for = [&](Operation each, const View& terms) {
    return class_of("ReduceKernel", {reduction_class(each, result.type), stored_type(terms.type)});
  };
  View columns = x;
  if (const int64_t bands = band_count(x, builder.gpu()); bands > 1) {
    columns = builder.allocate(result.type, {x.sizes[0], bands, x.sizes[2]});
    add_reduction(kernel_for(operation == Operation::Mean ? Operation::Sum : operation, x), x, bands, 0, columns,
                  builder);
  }
  add_reduction(kernel_for(operation, columns), columns, 1, x.sizes[1], result, builder);
}

bool takes(const launch::FindExtreme& find) { return is_number_type(find.x.type) && is_index(find.result.type); }

void add_calls(const launch::FindExtreme& find, Builder& builder) {
  const auto& [x, result, finds_largest] = find;
  const std::string arguments = std::string(kernel_type(x.type)) + (finds_largest ? ", true" : ", false");
  add_reduction("FindExtremeKernel<" + arguments + '>', x, 1, 0, result, builder);
}

bool takes(const launch::Scan& scan) {
  // One thread walks each column, far more slowly than a core would.
  constexpr int64_t kLongestColumn = int64_t{1} << 16;
  return is_number_type(scan.x.type) && scan.x.sizes[1] <= kLongestColumn;
}

void add_calls(const launch::Scan& scan, Builder& builder) {
  const auto& [x, result, is_exclusive, is_reversed] = scan;
  const int64_t columns = x.sizes[0] * x.sizes[2];
  const Kernel kernel{"reductions.cuh", std::string("ScanKernel<") + kernel_type(x.type) + '>'};
  builder.add(kernel, grid_of_threads(columns), [=](const Addresses& at) {
    return ScanArguments{at.of(x),     at.of(result), to_int(columns), to_int(x.sizes[1]), divisor_of(x.sizes[2]),
                         is_exclusive, is_reversed};
  });
}

bool takes(const launch::ReduceSegments& reduce) {
  // Each warp reads all the ids, so the work of a row grows with their number.
  constexpr int64_t kMostWarps = int64_t{1} << 15;
  constexpr int64_t kMostIdsRead = int64_t{1} << 30;
  const int64_t warps = reduce.result.sizes[0] * warps_of_segment(reduce);
  return reduce.x.type == Type::Float32 && warps > 0 && warps <= kMostWarps &&
         warps * reduce.ids.count() <= kMostIdsRead;
}

void add_calls(const launch::ReduceSegments& reduce, Builder& builder) {
  const auto& [x, ids, result, operation, rows, scales] = reduce;
  const Divisor column_tiles = divisor_of(warps_of_segment(reduce));
  const int64_t threads = std::max(result.sizes[0] * column_tiles.value * kWarpLanes, ids.count());
  const std::string combination = std::string("Segment") + kOperations[static_cast<size_t>(operation)].name;
  builder.add({"segments.cuh", "SegmentsKernel<" + combination + '>'}, grid_of_threads(threads),
              [=](const Addresses& at) {
                return SegmentsArguments{.x = at.of<float>(x),
                                         .ids = at.indices(ids),
                                         .rows = rows ? at.indices(*rows) : Indices{},
                                         .scales = at.of<float>(scales),
                                         .result = at.of<float>(result),
                                         .fault = at.fault,
                                         .rows_stride = rows ? to_int(rows->strides[0]) : 0,
                                         .scales_stride = scales ? to_int(scales->strides[0]) : 0,
                                         .rows_of_x = to_int(x.sizes[0]),
                                         .entries = to_int(ids.count()),
                                         .segments = to_int(result.sizes[0]),
                                         .columns = to_int(result.sizes[1]),
                                         .column_tiles = column_tiles};
              });
}

bool takes(const launch::CombineBags& bags) {
  const bool is_known =
      bags.combiner == Combiner::Sum || bags.combiner == Combiner::Mean || bags.combiner == Combiner::SqrtN;
  return is_known && bags.table.type == Type::Float32 && is_index(bags.indices.type) && is_index(bags.ids.type);
}

void add_calls(const launch::CombineBags& bags, Builder& builder) {
  const auto& [table, indices, ids, result, combiner] = bags;
  const Grid grid = grid_of_threads(std::max(result.count(), ids.count()));
  builder.keep_unpacked(table);
  builder.add({"bags.cuh", "BagsKernel"}, grid, [=](const Addresses& at) {
    return BagsArguments{.table = at.of<float>(table),
                         .indices = at.indices(indices),
                         .ids = at.indices(ids),
                         .result = at.of<float>(result),
                         .fault = at.fault,
                         .table_rows = table.sizes[0],
                         .entries = to_int(ids.count()),
                         .segments = to_int(result.sizes[0]),
                         .count = to_int(result.count()),
                         .columns = divisor_of(result.sizes[1]),
                         .divides_by_size = combiner == Combiner::Mean,
                         .divides_by_root_of_size = combiner == Combiner::SqrtN};
  });
}

}  // namespace tfgraft::native::cuda
