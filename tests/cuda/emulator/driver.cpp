// Stands in for libcuda. It is as strict as a real driver may be:
//
// - Work on a stream runs only when a stream is awaited, and then takes turns with that of the other streams.
// - The host cannot touch device memory, which starts as NaN and ends at a page that nothing can touch.
// - Most calls need a current context, and none works after a fork.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "controls.h"
#include "engine/cuda/driver/api.h"
#include "engine/cuda/traits.h"
#include "failure.h"
#include "grid.h"
#include "guarded_memory.h"

namespace tfgraft::emulator {
namespace {

namespace api = native::cuda;
using api::Status;

constexpr Status kSuccess = 0;
constexpr Status kOutOfMemory = 2;
constexpr size_t kAllocationAlignment = 256;

int64_t number_in_environment(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text ? std::stoll(text) : otherwise;
}

int capability() {
  return static_cast<int>(number_in_environment("TFGRAFT_EMULATED_CAPABILITY", native::cuda::kHopper));
}
int most_shared_bytes() { return (capability() == native::cuda::kHopper ? 227 : 99) << 10; }

struct Block : GuardedMemory {
  Block(size_t bytes, bool is_on_device) : GuardedMemory(bytes, kAllocationAlignment), is_on_device(is_on_device) {}
  bool is_on_device;
};

struct Function {
  const KernelEntry* entry;
  /// What a kernel may have unless it asks for more.
  int most_shared_bytes = 48 << 10;
};

using Work = std::function<void()>;
using Stream = std::deque<Work>;

struct Node {
  const KernelEntry* entry;
  GridShape shape;
  std::vector<int64_t> arguments;
  bool follows_the_last = false;
};
/// A node's handle is its address.
using Graph = std::deque<Node>;
using Event = std::chrono::steady_clock::time_point;

thread_local int pushed_contexts = 0;

class Gpu {
 public:
  /// The allocation that holds the address, or null.
  const Block* block_at(const void* address) const {
    auto after = blocks_.upper_bound(static_cast<const char*>(address));
    if (after == blocks_.begin()) return nullptr;
    const Block& block = *(--after)->second;
    return address < block.data() + block.bytes() ? &block : nullptr;
  }

  Status allocate(void** address, size_t bytes, bool is_on_device) {
    expect(bytes > 0, "an allocation is empty");
    int64_t& held = is_on_device ? counts.device_bytes : counts.pinned_bytes;
    if (is_on_device && held + static_cast<int64_t>(bytes) > memory_limit) return kOutOfMemory;
    held += static_cast<int64_t>(bytes);
    auto block = std::make_unique<Block>(bytes, is_on_device);
    block->poison();
    block->set_reachable(!is_on_device);
    *address = block->data();
    blocks_[block->data()] = std::move(block);
    return kSuccess;
  }

  void free(void* address, bool is_on_device) {
    const Block* block = block_at(address);
    expect(block && block->data() == address && block->is_on_device == is_on_device, "freeing what is not allocated");
    for (Stream* stream : streams) await(*stream);
    (is_on_device ? counts.device_bytes : counts.pinned_bytes) -= static_cast<int64_t>(block->bytes());
    blocks_.erase(block->data());
  }

  /// Pageable memory is read before this returns, and written too.
  void copy(void* to, const void* from, size_t bytes, Stream& stream) {
    counts.bytes_copied += static_cast<int64_t>(bytes);
    std::string staged;
    if (!block_at(from)) staged.assign(static_cast<const char*>(from), bytes);
    stream.emplace_back([=, this] {
      reach(to, bytes);
      reach(from, bytes);
      std::memcpy(to, staged.empty() ? from : staged.data(), bytes);
    });
    if (!block_at(to)) await(stream);
  }

  static Node node_of(const api::KernelNode& node) {
    const auto& function = *static_cast<const Function*>(node.function);
    const GridShape shape{static_cast<int>(node.grid[0]), static_cast<int>(node.block[0]),
                          static_cast<int>(node.shared_bytes), 1};
    expect(node.grid[1] * node.grid[2] * node.block[1] * node.block[2] == 1, "only grids of one axis are emulated");
    expect(shape.blocks > 0 && shape.threads > 0 && shape.threads <= function.entry->most_threads,
           "a grid is empty or too large");
    expect(shape.shared_bytes <= function.most_shared_bytes, "a kernel has too much shared memory");
    expect(function.entry->argument_bytes <= 4096, "a kernel has too many arguments");
    std::vector<int64_t> arguments((function.entry->argument_bytes + 7) / 8);
    std::memcpy(arguments.data(), node.arguments[0], function.entry->argument_bytes);
    return {function.entry, shape, arguments};
  }

  Work kernel(const Node& node) {
    expect(node.shape.cluster_blocks == 1 || capability() >= native::cuda::kHopper, "the GPU has no clusters");
    return [node, this] {
      if (reached_.size() < blocks_.size()) {
        for (const auto& [address, block] : blocks_) reach(address, 0);
      }
      ++counts.kernels_run;
      run_grid(*node.entry, node.shape, node.arguments.data());
    };
  }

  void await(const Stream& awaited) {
    while (!awaited.empty()) {
      for (Stream* stream : streams) {
        if (stream->empty()) continue;
        stream->front()();
        stream->pop_front();
      }
    }
    for (const Block* block : std::exchange(reached_, {})) block->set_reachable(!block->is_on_device);
  }

  std::mutex mutex;
  pid_t process = getpid();
  Counts counts{};
  int64_t memory_limit = number_in_environment("TFGRAFT_EMULATED_MEMORY", INT64_MAX);
  std::set<Stream*> streams;

 private:
  /// Opens an allocation until the streams next stop.
  void reach(const void* address, size_t bytes) {
    const Block* block = block_at(address);
    if (!block) return;
    expect(static_cast<const char*>(address) + bytes <= block->data() + block->bytes(), "a copy leaves its allocation");
    if (reached_.insert(block).second) block->set_reachable(true);
  }

  std::map<const char*, std::unique_ptr<Block>> blocks_;
  std::set<const Block*> reached_;
};

Gpu& gpu = *new Gpu;

/// Held during each call that needs a context.
class DriverCall {
 public:
  DriverCall() {
    expect(getpid() == gpu.process, "the driver is called after a fork");
    expect(pushed_contexts > 0, "the driver is called without a context");
    gpu.mutex.lock();
  }
  DriverCall(const DriverCall&) = delete;
  DriverCall& operator=(const DriverCall&) = delete;
  ~DriverCall() { gpu.mutex.unlock(); }
};

Status in_context(const auto& work) {
  const DriverCall call;
  work();
  return kSuccess;
}

Status give(auto* result, auto value) {
  *result = value;
  return kSuccess;
}

int attribute_of_device(int attribute) {
  const std::map<int, int> attributes{{api::kMultiprocessorCount, 8},
                                      {api::kUnifiedAddressing, 1},
                                      {api::kCapabilityMajor, capability() / 10},
                                      {api::kCapabilityMinor, capability() % 10},
                                      {api::kMostSharedBytesOfBlock, most_shared_bytes()}};
  return attributes.at(attribute);
}

void set_cluster(Node& node, int attribute, const api::ClusterValue& value) {
  expect(attribute == api::kClusterDimension && value.blocks[1] * value.blocks[2] == 1,
         "only clusters of one axis are emulated");
  node.shape.cluster_blocks = static_cast<int>(value.blocks[0]);
}

/// A "cubin" is the size of a shared library, and then that library. Its file stays open, so that its name is not
/// reused.
void* load_library(const char* image) {
  int64_t bytes = 0;
  std::memcpy(&bytes, image, sizeof bytes);
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  expect(write(file, image + sizeof bytes, bytes) == bytes, "a module cannot be written");
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (!library) expect(false, dlerror());
  return library;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

void tfgraft_emulator_counts(Counts* counts) {
  const std::scoped_lock lock(gpu.mutex);
  *counts = gpu.counts;
  counts->streams = std::ssize(gpu.streams);
}

void tfgraft_emulator_limit_memory(int64_t bytes) {
  const std::scoped_lock lock(gpu.mutex);
  gpu.memory_limit = bytes;
}

Status cuGetErrorString(Status status, const char** text) {
  return give(text, status == kOutOfMemory ? "out of memory" : nullptr);
}
Status cuInit(unsigned /*flags*/) { return kSuccess; }
Status cuDriverGetVersion(int* version) { return give(version, 13000); }
Status cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
Status cuDeviceGetAttribute(int* value, int which, int /*device*/) { return give(value, attribute_of_device(which)); }
Status cuDevicePrimaryCtxRetain(void** context, int /*device*/) { return give(context, &gpu); }

Status cuCtxPushCurrent_v2(void* context) {
  expect(context == &gpu && getpid() == gpu.process, "a context is not this process's");
  ++pushed_contexts;
  return kSuccess;
}

Status cuCtxPopCurrent_v2(void** context) {
  expect(pushed_contexts-- > 0, "there is no context to pop");
  return give(context, &gpu);
}

Status cuMemAlloc_v2(void** address, size_t bytes) {
  const DriverCall call;
  return gpu.allocate(address, bytes, true);
}

Status cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  const DriverCall call;
  return gpu.allocate(address, bytes, false);
}

Status cuMemFree_v2(void* address) {
  return in_context([&] { gpu.free(address, true); });
}

Status cuMemFreeHost(void* address) {
  return in_context([&] { gpu.free(address, false); });
}

Status cuMemcpyAsync(void* to, const void* from, size_t bytes, void* stream) {
  return in_context([&] { gpu.copy(to, from, bytes, *static_cast<Stream*>(stream)); });
}

Status cuPointerGetAttributes(unsigned count, const int* attributes, void** values, const void* address) {
  expect(getpid() == gpu.process, "the driver is called after a fork");
  constexpr int kHostMemoryType = 1;
  const std::scoped_lock lock(gpu.mutex);
  const Block* block = gpu.block_at(address);
  const int type = !block ? 0 : (block->is_on_device ? static_cast<int>(api::kDeviceMemoryType) : kHostMemoryType);
  for (unsigned i = 0; i < count; ++i)
    *static_cast<int*>(values[i]) = attributes[i] == api::kPointerMemoryType ? type : 0;
  return kSuccess;
}

Status cuStreamCreate(void** stream, unsigned /*flags*/) {
  return in_context([&] { *stream = *gpu.streams.insert(new Stream).first; });
}

/// Nothing can be put on the default stream, which is null.
Status cuStreamSynchronize(void* stream) {
  return in_context([&] {
    if (stream) gpu.await(*static_cast<Stream*>(stream));
  });
}

Status cuStreamDestroy_v2(void* handle) {
  return in_context([&] {
    const std::unique_ptr<Stream> stream(static_cast<Stream*>(handle));
    expect(stream->empty(), "a stream is destroyed with work on it");
    gpu.streams.erase(stream.get());
  });
}

Status cuEventCreate(void** event, unsigned /*flags*/) {
  return in_context([&] { *event = new Event; });
}

Status cuEventRecord(void* event, void* stream) {
  const auto record = [event] { *static_cast<Event*>(event) = Event::clock::now(); };
  return in_context([&] { static_cast<Stream*>(stream)->emplace_back(record); });
}

Status cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  return in_context([&] {
    expect(*static_cast<Event*>(end) != Event(), "an event has not happened yet");
    *milliseconds =
        std::chrono::duration<float, std::milli>(*static_cast<Event*>(end) - *static_cast<Event*>(start)).count();
  });
}

Status cuEventDestroy_v2(void* event) {
  return in_context([&] { delete static_cast<Event*>(event); });
}

Status cuModuleLoadData(void** module, const void* image) {
  return in_context([&] { *module = load_library(static_cast<const char*>(image)); });
}

Status cuModuleGetFunction(void** function, void* module, const char* name) {
  const auto* entry = static_cast<const KernelEntry*>(dlsym(module, name));
  expect(entry, "a module has no such kernel");
  return in_context([&] { *function = new Function{entry}; });
}

Status cuFuncSetAttribute(void* function, int attribute, int value) {
  if (attribute == api::kPreferredSharedPercent) return kSuccess;
  expect(attribute == api::kMostDynamicSharedBytes && value <= most_shared_bytes(), "a kernel asks for too much");
  return in_context([&] { static_cast<Function*>(function)->most_shared_bytes = value; });
}

Status cuLaunchKernelEx(const api::LaunchConfig* config, void* function, void** arguments, void** /*extra*/) {
  const auto& [grid, block, shared_bytes, stream, attributes, attribute_count] = *config;
  Node node =
      Gpu::node_of({function, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared_bytes, arguments});
  if (attribute_count > 0) set_cluster(node, attributes->id, attributes->value);
  return in_context([&] { static_cast<Stream*>(config->stream)->push_back(gpu.kernel(node)); });
}

Status cuGraphCreate(void** graph, unsigned /*flags*/) {
  return in_context([&] {
    *graph = new Graph;
    ++gpu.counts.graphs;
  });
}

Status cuGraphAddKernelNode_v2(Node** node, void* handle, Node* const* before, size_t before_count,
                               const api::KernelNode* kernel) {
  Graph& graph = *static_cast<Graph*>(handle);
  return in_context([&] {
    const bool follows_the_last = before_count == 1 && *before == &graph.back();
    *node = &graph.emplace_back(Gpu::node_of(*kernel));
    (*node)->follows_the_last = follows_the_last;
  });
}

Status cuGraphAddDependencies_v2(void* handle, Node* const* from, Node* const* to, const api::EdgeData* /*data*/,
                                 size_t count) {
  Graph& graph = *static_cast<Graph*>(handle);
  expect(capability() >= native::cuda::kHopper, "the GPU cannot start a kernel early");
  return in_context(
      [&] { (*to)->follows_the_last = count == 1 && *to == &graph.back() && *from == &graph.at(graph.size() - 2); });
}

Status cuGraphKernelNodeSetAttribute(Node* node, int attribute, const api::ClusterValue* value) {
  return in_context([&] { set_cluster(*node, attribute, *value); });
}

Status cuGraphInstantiateWithFlags(void** instantiated, void* graph, unsigned long long /*flags*/) {
  return in_context([&] {
    const Graph& nodes = *static_cast<Graph*>(graph);
    expect(nodes.empty() || std::ranges::count(nodes, false, &Node::follows_the_last) == 1,
           "a node does not wait for the one before it");
    *instantiated = new Graph(nodes);
    ++gpu.counts.graphs;
  });
}

Status cuGraphLaunch(void* graph, void* stream) {
  return in_context([&] {
    for (const Node& node : *static_cast<Graph*>(graph)) static_cast<Stream*>(stream)->push_back(gpu.kernel(node));
    ++gpu.counts.graphs_run;
  });
}

Status cuGraphDestroy(void* graph) {
  return in_context([&] {
    delete static_cast<Graph*>(graph);
    --gpu.counts.graphs;
  });
}

Status cuGraphExecDestroy(void* graph) { return cuGraphDestroy(graph); }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace tfgraft::emulator
