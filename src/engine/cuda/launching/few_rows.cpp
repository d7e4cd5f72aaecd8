// Calls of kernels/few_rows.cuh.
#include <algorithm>
#include <bit>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/formula_source.h"
#include "engine/cuda/launching/matrix_product.h"

namespace tfgraft::native::cuda {
namespace {

/// A team reads whole lines, and is larger than a warp only if the GPU would otherwise be short of threads.
Team team_for(int64_t vectors, int64_t results, const GpuTraits& gpu) {
  const int64_t threads_of_result = std::max<int64_t>(gpu.multiprocessors * kBlockThreads / results, kWarpLanes);
  const int64_t threads = std::min(divide_up(vectors, kFewRowsVectors), threads_of_result);
  return {to_int(std::bit_ceil<uint64_t>(std::clamp<int64_t>(threads, kVectorsOfLine, kBlockThreads))), 1};
}

}  // namespace

/// Each row reads all the weights again, so more than one is worth it only while they are few.
bool has_few_rows(const WindowProduct& product) {
  constexpr int64_t kMostRows = 8;
  constexpr int64_t kMostMultiplyAdds = int64_t{1} << 21;
  const int64_t rows = product.rows();
  const bool is_pointwise = std::ranges::all_of(product.axes, [](const WindowAxis& axis) {
    return axis.window == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output;
  });
  return is_pointwise && product.groups() == 1 && product.depth() > 0 && product.output.is_dense() &&
         (rows == 1 || (rows <= kMostRows && rows * product.columns() * product.depth() <= kMostMultiplyAdds));
}

void add_few_rows(Siblings products, const Views& weights, Builder& builder) {
  const WindowProduct& first = products.front();
  const View& packed = weights.front();
  const int64_t run = kVectorBytes / packed.width();
  const int64_t count = std::ssize(products) * first.rows() * first.columns();
  const bool is_tiled = suits_layer_kernel(first, builder.gpu());
  const FewRowsArguments sizes{.count = to_int(count),
                               .rows = divisor_of(first.rows()),
                               .columns = divisor_of(first.columns()),
                               .depth = to_int(first.depth()),
                               .team = team_for(divide_up(first.depth(), run), count, builder.gpu()),
                               .is_tiled = is_tiled,
                               .column_stride = to_int(packed.strides[packed.rank() - 2] / run),
                               .line_stride = is_tiled ? to_int(packed.strides[0] / run) : kVectorsOfLine};
  const std::string opening =
      opening_of("FewRowsKernel", {name_of(multiplier_for(first.arithmetic, builder.gpu())), stored_type(first.x.type),
                                   stored_type(first.output.residual_type()), stored_type(first.output.result.type),
                                   name_of(has_whole_runs(first.x, run))});
  builder.add(first.output.kernel("few_rows.cuh", opening), grid_of_teams(count, sizes.team),
              [=, x = first.x, outputs = outputs_of(products)](const Addresses& at) {
                FewRowsArguments all = sizes;
                all.left = at.of(x);
                fill_siblings(all.siblings, weights, outputs, at);
                return all;
              });
}

}  // namespace tfgraft::native::cuda
