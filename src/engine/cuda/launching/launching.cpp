#include "engine/cuda/launching/launching.h"

#include <algorithm>
#include <variant>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/formula_source.h"

namespace tfgraft::native::cuda {
namespace {

/// Whether there is a function for exactly this kind. One for a kind that it derives from would ignore its fields.
template <class Kind>
concept HasKernels = requires { static_cast<bool (*)(const Kind&)>(&cuda::takes); };

template <class Kind>
constexpr bool kReadsStrided =
    step::OneOf<Kind, launch::Copy, launch::Map, launch::BatchProduct, launch::Attend, launch::ReduceSegments>;

/// Lookups find a row of their table in 64 bits, and read the table as it is.
bool is_table_of(const auto& /*launch*/, const View* /*view*/) { return false; }
bool is_table_of(const launch::Gather& gather, const View* view) { return view == &gather.table; }
bool is_table_of(const launch::CombineBags& bags, const View* view) { return view == &bags.table; }

/// Even the strides of an empty view must fit.
bool fits_32_bits(const View& view, const Buffer& buffer) {
  int64_t count = 1;
  for (const int64_t size : view.sizes) count *= std::max<int64_t>(size, 1);
  return count <= kMostElements && buffer.bytes / view.width() <= kMostElements;
}

template <class Kind>
bool takes_operand(const Kind& launch, const LaunchOperand& operand, const Plan& plan) {
  const View& view = *operand.view;
  const Buffer& buffer = plan.buffers[view.buffer];
  if (!kernel_type(view.type)) return false;
  if (is_table_of(launch, &view)) return view.is_dense();
  if (!fits_32_bits(view, buffer)) return false;
  if (operand.access == LaunchOperand::Access::Weights)
    return buffer.home == Buffer::Home::Constant && view.type == Type::Float32;
  return kReadsStrided<Kind> || view.is_dense() || view.count() == 0;
}

/// These weights are packed too, though the launch lists them among what it reads.
bool has_constant_state_weights(const Launch& launch, const Plan& plan) {
  const auto* layer = std::get_if<launch::Recur>(&launch.kind);
  return !layer || plan.buffers[layer->recurrent_weights.buffer].home == Buffer::Home::Constant;
}

void add_lone_launch(std::span<const Launch> only, Builder& builder) {
  const auto add_kind = [&]<class Kind>(const Kind& typed) {
    if constexpr (HasKernels<Kind>) add_calls(typed, builder);
  };
  std::visit(add_kind, only.front().kind);
}

/// Neighbouring launches that run as one.
struct LaunchGroup {
  size_t count;
  void (*add)(std::span<const Launch> launches, Builder& builder);
};

LaunchGroup first_group_of(std::span<const Launch> launches, const Builder& builder) {
  if (const size_t count = count_sibling_layers(launches, builder.plan()); count > 1)
    return {count, add_sibling_layers};
  if (const size_t count = count_joining_copies(launches, builder.plan()); count > 1) return {count, add_copies};
  if (starts_with_padded_pool(launches, builder)) return {2, add_padded_pool};
  return {1, add_lone_launch};
}

}  // namespace

bool takes(const Launch& launch, const Plan& plan) {
  const auto takes_kind = [&]<class Kind>(const Kind& typed) {
    if constexpr (HasKernels<Kind>) {
      const auto is_taken = [&](const LaunchOperand& operand) { return takes_operand(typed, operand, plan); };
      return std::ranges::all_of(operands_of(launch), is_taken) && takes(typed);
    }
    return false;
  };
  return std::visit(takes_kind, launch.kind) && has_constant_state_weights(launch, plan);
}

void add_calls(std::span<const Launch> launches, Builder& builder) {
  while (!launches.empty()) {
    const auto [count, add] = first_group_of(launches, builder);
    builder.start(launches.first(count));
    add(launches.first(count), builder);
    launches = launches.subspan(count);
  }
}

}  // namespace tfgraft::native::cuda
