#pragma once

namespace tfgraft::runtime {

/// The cores that a cluster may use: TFGRAFT_THREADS, or as many as TensorFlow gives one of its own ops.
int thread_count();

}  // namespace tfgraft::runtime
