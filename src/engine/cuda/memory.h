// For a host whose caller keeps tensors in the GPU's memory. All but `free_on_gpu` throw CodedError if the GPU cannot
// be used.
#pragma once

#include <cstdint>

namespace tfgraft::native {

/// Whether the address is in the memory of the GPU that the engine uses.
bool lies_on_gpu(const void* address);
/// Waits for all that was put on CUDA's default stream.
void await_default_stream();

char* allocate_on_gpu(int64_t bytes);
/// Waits for all work on the GPU. Takes null too.
void free_on_gpu(void* address);
/// Either address may be the host's or the GPU's. The copy is complete on return.
void copy_with_gpu(void* to, const void* from, int64_t bytes);

}  // namespace tfgraft::native
