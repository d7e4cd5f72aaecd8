#pragma once

#include "machine.h"

namespace tfgraft::emulator {

constexpr int kMostThreads = 1024;
constexpr int kMostClusterBlocks = 8;

struct GridShape {
  int blocks;
  int threads;
  int shared_bytes;
  int cluster_blocks;
};

/// Runs a kernel on the calling thread. Only one may run at a time.
void run_grid(const KernelEntry& kernel, GridShape shape, const void* arguments);

}  // namespace tfgraft::emulator
