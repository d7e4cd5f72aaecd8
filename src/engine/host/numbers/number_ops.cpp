#include "engine/host/numbers/number_ops.h"

namespace tfgraft::native {

std::vector<HostOp> number_ops() {
  std::vector<HostOp> all;
  for (const auto file : {cast_ops, unplanned_elementwise_ops, unplanned_reduction_ops, float64_product_ops,
                          library_function_ops, window_ops, resizing_ops})
    std::ranges::copy(file(), std::back_inserter(all));
  return all;
}

}  // namespace tfgraft::native
