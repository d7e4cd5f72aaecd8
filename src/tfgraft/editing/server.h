#pragma once

#include <cstdio>

namespace tfgraft {

/// Holds one model for Python's `tfgraft.edit`, and answers each message from `requests` until they end. The library
/// cannot share a process with TensorFlow, so this runs in a child.
void serve_edits(std::FILE* requests, std::FILE* replies);

}  // namespace tfgraft
