// The part of CUDA's driver API that the device uses, as cuda.h declares it since release 12.0. With unified
// addressing, a CUdeviceptr is a pointer.
#pragma once

#include <cstddef>
#include <string>

#include "engine/cuda/driver/shared_library.h"

namespace tfgraft::native::cuda {

// CUdevice_attribute.
constexpr int kMultiprocessorCount = 16;
constexpr int kUnifiedAddressing = 41;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kMostSharedBytesOfBlock = 97;
// CUpointer_attribute, and the CUmemorytype of device memory.
constexpr int kPointerMemoryType = 2;
constexpr int kPointerDeviceOrdinal = 9;
constexpr unsigned kDeviceMemoryType = 2;
// CUfunction_attribute.
constexpr int kMostDynamicSharedBytes = 8;
constexpr int kPreferredSharedPercent = 9;
// CUlaunchAttributeID.
constexpr int kClusterDimension = 4;
// Flags of cuMemHostAlloc and cuStreamCreate.
constexpr unsigned kMapIntoDevice = 2;
constexpr unsigned kNonBlockingStream = 1;

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNode {
  Handle function;
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void** arguments;
  void** extra;
  Handle kernel;
  Handle context;
};

/// CUlaunchAttributeValue, for kClusterDimension.
struct alignas(8) ClusterValue {
  unsigned blocks[3];
  char rest[52];
};

/// CUlaunchAttribute.
struct LaunchAttribute {
  int id;
  ClusterValue value;
};

/// CUlaunchConfig.
struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// CUgraphEdgeData.
struct EdgeData {
  unsigned char from_port;
  unsigned char to_port;
  unsigned char type;
  unsigned char reserved[5];
};
/// The second kernel may start as soon as the first allows it.
constexpr EdgeData kProgrammaticEdge{.from_port = 1, .type = 1};
/// The graph, the first nodes, the second nodes, their data and their number. It came with release 12.3.
using AddEdges = Entry<Handle, const Handle*, const Handle*, const EdgeData*, size_t>;
constexpr int kVersionWithEdgeData = 12030;

struct Driver {
  explicit Driver(const std::string& path) : library(path, describe) {}
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  static const char* describe(const SharedLibrary& library, Status status) {
    const char* text = nullptr;
    Entry<Status, const char**>(library, "cuGetErrorString").attempt(status, &text);
    return text;
  }

  SharedLibrary library;

  Entry<unsigned> initialize{library, "cuInit"};
  Entry<int*> get_version{library, "cuDriverGetVersion"};
  Entry<int*, int> get_device{library, "cuDeviceGet"};
  Entry<int*, int, int> get_device_attribute{library, "cuDeviceGetAttribute"};
  Entry<Handle*, int> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Entry<Handle> push_context{library, "cuCtxPushCurrent_v2"};
  Entry<Handle*> pop_context{library, "cuCtxPopCurrent_v2"};

  Entry<void**, size_t> allocate{library, "cuMemAlloc_v2"};
  Entry<void*> free{library, "cuMemFree_v2"};
  Entry<void**, size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Entry<void*> free_pinned{library, "cuMemFreeHost"};
  Entry<void*, const void*, size_t, Handle> copy{library, "cuMemcpyAsync"};
  Entry<unsigned, int*, void**, const void*> get_pointer_attributes{library, "cuPointerGetAttributes"};

  Entry<Handle*, unsigned> create_stream{library, "cuStreamCreate"};
  Entry<Handle> await_stream{library, "cuStreamSynchronize"};
  Entry<Handle> destroy_stream{library, "cuStreamDestroy_v2"};
  Entry<Handle*, unsigned> create_event{library, "cuEventCreate"};
  Entry<Handle, Handle> record_event{library, "cuEventRecord"};
  Entry<float*, Handle, Handle> get_milliseconds_between{library, "cuEventElapsedTime"};
  Entry<Handle> destroy_event{library, "cuEventDestroy_v2"};

  Entry<Handle*, const void*> load_module{library, "cuModuleLoadData"};
  Entry<Handle*, Handle, const char*> get_function{library, "cuModuleGetFunction"};
  Entry<Handle, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  /// The function, its arguments, and no extras.
  Entry<const LaunchConfig*, Handle, void**, void**> launch{library, "cuLaunchKernelEx"};

  Entry<Handle*, unsigned> create_graph{library, "cuGraphCreate"};
  Entry<Handle*, Handle, const Handle*, size_t, const KernelNode*> add_kernel_node{library, "cuGraphAddKernelNode_v2"};
  Entry<Handle, int, const ClusterValue*> set_node_attribute{library, "cuGraphKernelNodeSetAttribute"};
  Entry<Handle*, Handle, unsigned long long> instantiate_graph{library, "cuGraphInstantiateWithFlags"};
  Entry<Handle, Handle> launch_graph{library, "cuGraphLaunch"};
  Entry<Handle> destroy_graph{library, "cuGraphDestroy"};
  Entry<Handle> destroy_instantiated_graph{library, "cuGraphExecDestroy"};
};

}  // namespace tfgraft::native::cuda
