// What a kernel that was compiled for the emulator asks of it, and what it offers. Each kernel includes this, so it
// includes no header.
#pragma once

namespace tfgraft::emulator {

enum class MmaType : unsigned char { Tf32, Float16, BFloat16 };

/// All act for the GPU thread that is running.
struct Machine {
  int thread;
  int block;
  char* shared_memory;

  void (*sync_block)();
  unsigned (*shuffle)(unsigned word, int lane);
  /// `from` is null for zeros.
  void (*copy_async)(void* to, const void* from, int bytes);
  void (*commit_copies)();
  void (*await_copies)(int groups_left);
  /// `a` and `b` are the registers of the instruction, in PTX's order.
  void (*mma)(MmaType type, float* sums, const unsigned* a, const unsigned* b);
  unsigned (*to_16_bits)(MmaType type, float x);
  float (*widen_float16)(unsigned bits);
};

/// A module exports one of these under the name of its kernel.
struct KernelEntry {
  void (*run)(const Machine& machine, const void* arguments);
  int argument_bytes;
  int most_threads;
};

}  // namespace tfgraft::emulator
