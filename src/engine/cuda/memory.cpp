#include "engine/cuda/memory.h"

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/driver/resources.h"

namespace tfgraft::native {

bool lies_on_gpu(const void* address) { return cuda::Gpu::usable().memory_at(address) == cuda::Memory::OwnGpu; }

void await_default_stream() {
  const cuda::ContextScope scope;
  cuda::driver().await_stream(nullptr);
}

char* allocate_on_gpu(int64_t bytes) {
  const cuda::ContextScope scope;
  return cuda::Allocation::on_device(bytes).release();
}

void free_on_gpu(void* address) {
  if (address) cuda::Release{&cuda::Driver::free}(address);
}

void copy_with_gpu(void* to, const void* from, int64_t bytes) {
  const cuda::ContextScope scope;
  const cuda::Stream stream;
  stream.copy(to, from, bytes);
  stream.await();
}

}  // namespace tfgraft::native
