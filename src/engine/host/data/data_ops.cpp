#include "engine/host/host_op.h"

namespace tfgraft::native {

std::vector<HostOp> data_ops() { return {}; }

}  // namespace tfgraft::native
