#include "engine/cuda/launching/builder.h"

#include <algorithm>
#include <utility>

namespace tfgraft::native::cuda {

std::string Kernel::source() const {
  return "#include \"" + file + "\"\n\nnamespace tfgraft::native::cuda {\n" + definitions + "using Kernel = " + name +
         ";\n}\n\nTFGRAFT_ENTRY(tfgraft::native::cuda::Kernel)\n";
}

Builder::Builder(const Plan& plan, const GpuTraits& gpu)
    : plan_(plan), gpu_(gpu), resources_{.buffers = plan.buffers, .lifetimes = lifetimes_of(plan)} {}

void Builder::start(std::span<const Launch> launches) {
  launches_ = launches;
  for (const Launch& launch : launches) {
    for (const auto [view, access] : operands_of(launch)) {
      if (access == LaunchOperand::Access::Read) keep_unpacked(*view);
      // All their results are written at once, so none may take another's place.
      Lifetime& lifetime = resources_.lifetimes[view->buffer];
      lifetime.first = std::min(lifetime.first, now());
    }
  }
}

void Builder::keep_unpacked(const View& view) {
  const Buffer& buffer = resources_.buffers[view.buffer];
  if (buffer.home == Buffer::Home::Constant) resources_.weights[view.buffer] = {buffer.position};
}

View Builder::add_buffer(Type type, Sizes sizes, Buffer::Home home) {
  resources_.buffers.push_back({.home = home, .bytes = count_of(sizes) * width_of(type)});
  resources_.lifetimes.push_back({now(), now()});
  return {Layout::dense(std::move(sizes)), static_cast<BufferId>(resources_.buffers.size()) - 1, type};
}

View Builder::allocate(Type type, Sizes sizes) { return add_buffer(type, std::move(sizes), Buffer::Home::Scratch); }

View Builder::packed(const View& constant, Packing packing) {
  const Sizes lines = part_of(packing.walk.sizes, 0, packing.walk.rank() - packing.line_axes);
  View view = add_buffer(Type::Float32, joined({lines, {packing.pitch}}), Buffer::Home::Constant);
  resources_.weights[view.buffer] = {resources_.buffers[constant.buffer].position, std::move(packing)};
  return view;
}

size_t Builder::number_of(const Kernel& kernel) {
  std::string source = kernel.source();
  std::vector<std::string>& sources = resources_.sources;
  const size_t number = std::ranges::find(sources, source) - sources.begin();
  if (number == sources.size()) sources.push_back(std::move(source));
  return number;
}

}  // namespace tfgraft::native::cuda
