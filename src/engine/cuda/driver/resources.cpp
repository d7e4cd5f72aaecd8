#include "engine/cuda/driver/resources.h"

#include <algorithm>

#include "engine/cuda/driver/gpu.h"

namespace tfgraft::native::cuda {
namespace {

/// Calls a function whose first parameter receives what it makes.
Owned make_owned(const auto& make, Entry<Handle> Driver::* release, auto... arguments) {
  Handle made = nullptr;
  make(&made, arguments...);
  return {made, {release}};
}

/// The driver refuses to allocate nothing.
size_t at_least_one(int64_t bytes) { return std::max<int64_t>(bytes, 1); }

ClusterValue cluster_of(int blocks) { return {{static_cast<unsigned>(blocks), 1, 1}}; }

}  // namespace

/// Failures are ignored: the driver may have shut down before a model that lives as long as the process.
void Release::operator()(Handle handle) const {
  const Gpu* gpu = Gpu::if_usable();
  if (!gpu || gpu->driver().push_context.attempt(gpu->context()) != 0) return;
  (gpu->driver().*entry).attempt(handle);
  Handle popped = nullptr;
  gpu->driver().pop_context.attempt(&popped);
}

Allocation Allocation::on_device(int64_t bytes) {
  return {make_owned(driver().allocate, &Driver::free, at_least_one(bytes)), bytes};
}

Allocation Allocation::pinned(int64_t bytes) {
  return {make_owned(driver().allocate_pinned, &Driver::free_pinned, at_least_one(bytes), kMapIntoDevice), bytes};
}

Stream::Stream() : stream_(make_owned(driver().create_stream, &Driver::destroy_stream, kNonBlockingStream)) {}

void Stream::copy(void* to, const void* from, int64_t bytes) const {
  if (bytes > 0) driver().copy(to, from, bytes, handle());
}

void Stream::launch(const KernelNode& kernel, int cluster_blocks) const {
  const LaunchAttribute cluster{kClusterDimension, cluster_of(cluster_blocks)};
  const LaunchConfig config{{kernel.grid[0], kernel.grid[1], kernel.grid[2]},
                            {kernel.block[0], kernel.block[1], kernel.block[2]},
                            kernel.shared_bytes,
                            handle(),
                            &cluster,
                            cluster_blocks > 1 ? 1U : 0U};
  driver().launch(&config, kernel.function, kernel.arguments, nullptr);
}

void Stream::await() const { driver().await_stream(handle()); }

Moment::Moment(const Stream& stream) : event_(make_owned(driver().create_event, &Driver::destroy_event, 0U)) {
  driver().record_event(event_.get(), stream.handle());
}

int64_t Moment::nanoseconds_since(const Moment& earlier) const {
  float milliseconds = 0;
  driver().get_milliseconds_between(&milliseconds, earlier.event_.get(), event_.get());
  return static_cast<int64_t>(1e6 * milliseconds);
}

KernelGraph::KernelGraph() : graph_(make_owned(driver().create_graph, &Driver::destroy_graph, 0U)) {}

void KernelGraph::append(const KernelNode& kernel, int cluster_blocks) {
  const AddEdges* add_overlapping = Gpu::usable().add_overlapping_edges();
  Handle before = last_node_;
  const bool waits_plainly = before && !add_overlapping;
  driver().add_kernel_node(&last_node_, graph_.get(), waits_plainly ? &before : nullptr, waits_plainly ? 1 : 0,
                           &kernel);
  const ClusterValue cluster = cluster_of(cluster_blocks);
  if (cluster_blocks > 1) driver().set_node_attribute(last_node_, kClusterDimension, &cluster);
  if (before && add_overlapping) (*add_overlapping)(graph_.get(), &before, &last_node_, &kProgrammaticEdge, 1);
}

void KernelGraph::finish() {
  instantiated_ = make_owned(driver().instantiate_graph, &Driver::destroy_instantiated_graph, graph_.get(), 0ULL);
  graph_.reset();
}

void KernelGraph::launch(const Stream& stream) const { driver().launch_graph(instantiated_.get(), stream.handle()); }

}  // namespace tfgraft::native::cuda
