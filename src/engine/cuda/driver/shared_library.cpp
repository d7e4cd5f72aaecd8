#include "engine/cuda/driver/shared_library.h"

#include <dlfcn.h>

#include "engine/cuda/error.h"

namespace tfgraft::native::cuda {

SharedLibrary::SharedLibrary(const std::string& path, DescribeStatus describe)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), describe_(describe) {
  if (!handle_) throw GpuError(dlerror());
}

void* SharedLibrary::symbol(const char* name) const {
  void* found = dlsym(handle_, name);
  if (!found) throw GpuError(std::string("the library lacks ") + name);
  return found;
}

void SharedLibrary::check(Status status, const char* function) const {
  if (status == 0) return;
  const char* description = describe_(*this, status);
  throw GpuError(std::string(function) + " failed: " + (description ? description : "error " + std::to_string(status)));
}

}  // namespace tfgraft::native::cuda
