// NVIDIA's libraries, opened at run time.
#pragma once

#include <string>

namespace tfgraft::native::cuda {

/// What each of their functions returns. 0 is success.
using Status = int;
/// A context, stream, event, module, function, graph or program.
using Handle = void*;

/// It is never closed, since these libraries start threads.
class SharedLibrary {
 public:
  using DescribeStatus = const char* (*)(const SharedLibrary&, Status);

  /// Throws GpuError if it cannot be loaded.
  SharedLibrary(const std::string& path, DescribeStatus describe);

  /// Throws GpuError if there is none.
  void* symbol(const char* name) const;
  /// Throws GpuError unless the status is success.
  void check(Status status, const char* function) const;

 private:
  void* handle_;
  DescribeStatus describe_;
};

/// A function of such a library, which must outlive it.
template <class... Parameters>
class Entry {
 public:
  Entry(const SharedLibrary& library, const char* name)
      : library_(library), name_(name), function_(reinterpret_cast<Status (*)(Parameters...)>(library.symbol(name))) {}

  /// Throws GpuError if it fails.
  void operator()(Parameters... arguments) const { library_.check(function_(arguments...), name_); }
  Status attempt(Parameters... arguments) const { return function_(arguments...); }

 private:
  const SharedLibrary& library_;
  const char* name_;
  Status (*function_)(Parameters...);
};

}  // namespace tfgraft::native::cuda
