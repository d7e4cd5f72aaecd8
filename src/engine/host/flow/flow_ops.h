#pragma once

#include "engine/host/host_op.h"

namespace tfgraft::native {

std::vector<HostOp> list_host_ops();
std::vector<HostOp> checking_host_ops();
std::vector<HostOp> observing_host_ops();
std::vector<HostOp> slice_update_host_ops();

}  // namespace tfgraft::native
