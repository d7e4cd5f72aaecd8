// The entries of each file of this folder.
#pragma once

#include "engine/host/host_op.h"

namespace tfgraft::native {

std::vector<HostOp> example_ops();
std::vector<HostOp> hashing_ops();
std::vector<HostOp> lookup_ops();
std::vector<HostOp> string_ops();
std::vector<HostOp> token_ops();
std::vector<HostOp> conversion_ops();
std::vector<HostOp> unicode_ops();
std::vector<HostOp> regex_ops();
std::vector<HostOp> picture_ops();
std::vector<HostOp> sound_ops();
std::vector<HostOp> fourier_ops();
std::vector<HostOp> complex_ops();

}  // namespace tfgraft::native
