// What a kernel that was compiled for the emulator asks of it, and what it offers. Each kernel includes this, so it
// includes no header.
#pragma once

namespace tfgraft::emulator {

enum class MmaType : unsigned char { Tf32, Float16, BFloat16 };

/// One lane's part in a product of a warp group.
struct GroupProduct {
  MmaType type;
  int columns;
  bool adds;
  float* sums;
  /// The left operand, unless it lies in shared memory.
  unsigned left_words[4];
  const char* left;
  const char* right;
};

/// All act for the GPU thread that is running.
struct Machine {
  int thread;
  int block;
  char* shared_memory;

  void (*follow_previous_kernel)();
  void (*sync_block)();
  unsigned (*shuffle)(unsigned word, int lane);
  /// `from` is null for zeros.
  void (*copy_async)(void* to, const void* from, int bytes);
  void (*commit_copies)();
  void (*await_copies)(int groups_left);
  void (*load_blocks)(unsigned* words, const void* line, bool is_transposed);
  /// `a` and `b` are the registers of the instruction, in PTX's order.
  void (*mma)(MmaType type, float* sums, const unsigned* a, const unsigned* b);
  unsigned (*to_16_bits)(MmaType type, float x);
  float (*widen_float16)(unsigned bits);

  // Hopper's.
  void (*open_barrier)(void* barrier, int arrivals);
  void (*arrive)(void* barrier, int announced_bytes);
  void (*arrive_after_copies)(void* barrier);
  void (*await_phase)(void* barrier, int phase);
  void (*copy_in_bulk)(void* to, const void* from, int bytes, void* barrier);
  void (*sync_cluster)();
  void (*send)(int rank, void* to, const void* from, int bytes, void* barrier);
  void (*start_product)(const GroupProduct& product);
  void (*commit_products)();
  void (*await_products)(int groups_left);
};

/// A module exports one of these under the name of its kernel.
struct KernelEntry {
  void (*run)(const Machine& machine, const void* arguments);
  int argument_bytes;
  int most_threads;
};

}  // namespace tfgraft::emulator
