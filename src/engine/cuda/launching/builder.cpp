#include "engine/cuda/launching/builder.h"

#include <algorithm>
#include <utility>

namespace tfgraft::native::cuda {

std::string Kernel::source() const {
  return "#include \"" + file + "\"\n\nnamespace tfgraft::native::cuda {\n" + definitions + "using Kernel = " + name +
         ";\n}\n\nTFGRAFT_ENTRY(tfgraft::native::cuda::Kernel)\n";
}

std::string opening_of(std::string_view name, std::initializer_list<std::string_view> arguments) {
  std::string text = std::string(name) + '<';
  for (const std::string_view argument : arguments) text.append(argument).append(", ");
  return text;
}

std::string class_of(std::string_view name, std::initializer_list<std::string_view> arguments) {
  std::string text = opening_of(name, arguments);
  return text.replace(text.size() - 2, 2, ">");
}

Builder::Builder(const Plan& plan, const GpuTraits& gpu)
    : plan_(plan), gpu_(gpu), resources_{.buffers = plan.buffers, .lifetimes = lifetimes_of(plan)} {}

void Builder::start(std::span<const Launch> launches) {
  launches_ = launches;
  steps_.clear();
  for (const Launch& launch : launches) {
    if (launch.step) steps_.push_back(*launch.step);
    for (const auto [view, access] : operands_of(launch)) {
      if (access == LaunchOperand::Access::Read) keep_unpacked(*view);
      // All their results are written at once, so none may take another's place.
      Lifetime& lifetime = resources_.lifetimes[view->buffer];
      lifetime.first = std::min(lifetime.first, now());
    }
  }
}

bool Builder::ends_with(const View& view, const Launch& launch) const {
  return plan_.buffers[view.buffer].home == Buffer::Home::Scratch &&
         resources_.lifetimes[view.buffer].last == &launch - plan_.launches.data();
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

View Builder::packed(const View& constant, Packing packing, Sizes sizes) {
  View view = add_buffer(operand_type_of(packing.multiplier), std::move(sizes), Buffer::Home::Constant);
  resources_.weights[view.buffer] = {resources_.buffers[constant.buffer].position, std::move(packing)};
  return view;
}

size_t Builder::load_ahead(const Kernel& kernel) {
  std::string source = kernel.source();
  std::vector<std::string>& sources = resources_.sources;
  const size_t number = std::ranges::find(sources, source) - sources.begin();
  if (number == sources.size()) sources.push_back(std::move(source));
  return number;
}

}  // namespace tfgraft::native::cuda
