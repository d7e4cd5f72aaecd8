#include "engine/host/flow/flow_ops.h"

namespace tfgraft::native {

std::vector<HostOp> flow_ops() {
  std::vector<HostOp> all;
  for (const auto family : {list_host_ops, checking_host_ops, observing_host_ops, slice_update_host_ops})
    std::ranges::copy(family(), std::back_inserter(all));
  return all;
}

}  // namespace tfgraft::native
