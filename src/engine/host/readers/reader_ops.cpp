#include "engine/host/readers/reader_ops.h"

#include <cstdio>

extern "C" {
/// libjpeg's and libpng's name for `stderr`. cmake/reader_libraries.cmake says why.
FILE* tfgraft_stderr = stderr;
}

namespace tfgraft::native {

std::vector<HostOp> reader_ops() {
  std::vector<HostOp> all;
  for (const auto file : {example_ops, hashing_ops, lookup_ops, string_ops, token_ops, conversion_ops, unicode_ops,
                          regex_ops, picture_ops, sound_ops, fourier_ops, complex_ops}) {
    for (const HostOp& entry : file()) all.push_back(entry);
  }
  return all;
}

}  // namespace tfgraft::native
