#include <cstdio>

#include "engine/host/host_op.h"

extern "C" {
/// libjpeg's and libpng's name for `stderr`. cmake/reader_libraries.cmake says why.
FILE* tfgraft_stderr = stderr;
}

namespace tfgraft::native {

std::vector<HostOp> reader_ops() { return {}; }

}  // namespace tfgraft::native
