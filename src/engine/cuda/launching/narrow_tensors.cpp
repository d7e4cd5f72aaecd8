#include <algorithm>
#include <numeric>
#include <variant>

#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/matrix_product.h"
#include "engine/cuda/launching/rewriting.h"

namespace tfgraft::native::cuda {
namespace {

/// What one launch says of its floats. Any that it does not list stay float32.
struct NarrowOperands {
  std::vector<const View*> allowed;
  /// Whether those must all have one type.
  bool are_alike = false;
  /// Allowed, and wanted in `type`.
  std::vector<const View*> wanted;
  Type type = Type::Float32;
  /// Allowed, whatever the others are.
  const View* result = nullptr;
};

NarrowOperands operands_of_layer(const launch::Layer& layer, const WindowProduct& product, const GpuTraits& gpu) {
  if (!suits_layer_kernel(product, gpu)) return {};
  const Type type = operand_type_of(multiplier_for(layer.arithmetic, gpu));
  if (type == Type::Float32) return {.result = &layer.result};
  NarrowOperands operands{.wanted = {&layer.x, &layer.result}, .type = type};
  if (layer.residual) operands.allowed = {&*layer.residual};
  return operands;
}

struct FindNarrowOperands {
  NarrowOperands operator()(const auto& /*other*/) const { return {}; }
  NarrowOperands operator()(const launch::Product& product) const {
    return operands_of_layer(product, as_window_product(product), gpu);
  }
  NarrowOperands operator()(const launch::Convolve& convolution) const {
    const std::optional<WindowProduct> product = as_window_product(convolution);
    return product ? operands_of_layer(convolution, *product, gpu)
                   : NarrowOperands{{&convolution.x, &convolution.result}};
  }
  NarrowOperands operator()(const launch::Attend& attend) const {
    if (!takes_narrow_operands(attend)) return {.result = &attend.result};
    return {.allowed = {&attend.query, &attend.key, &attend.value}, .are_alike = true, .result = &attend.result};
  }
  NarrowOperands operator()(const launch::Map& map) const {
    NarrowOperands operands{.result = &map.result};
    for (const View& input : map.inputs) operands.allowed.push_back(&input);
    return operands;
  }
  NarrowOperands operator()(const launch::Copy& copy) const { return {{&copy.from, &copy.to}, true}; }
  NarrowOperands operator()(const launch::Pad& pad) const {
    return pad.filler ? NarrowOperands() : NarrowOperands{{&pad.x, &pad.result}, true};
  }
  NarrowOperands operator()(const launch::Pool& pool) const { return {{&pool.x, &pool.result}}; }
  NarrowOperands operator()(const launch::Resize& resize) const { return {{&resize.x, &resize.result}}; }
  NarrowOperands operator()(const launch::Reduce& reduce) const { return {{&reduce.x}}; }

  const GpuTraits& gpu;
};

/// Buffers that must have one type, and what their users say of it.
class BufferGroups {
 public:
  explicit BufferGroups(size_t buffers) : leaders_(buffers), types_(buffers) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
  }

  /// Two wishes that differ give float32.
  void wish(BufferId buffer, Type type) {
    std::optional<Type>& own = types_[leader_of(buffer)];
    own = own.value_or(type) == type ? type : Type::Float32;
  }

  void join(BufferId first, BufferId second) {
    const BufferId joining = leader_of(second);
    leaders_[joining] = leader_of(first);
    if (const std::optional<Type> type = types_[joining]) wish(first, *type);
  }

  Type type_of(BufferId buffer) { return types_[leader_of(buffer)].value_or(Type::Float32); }

 private:
  BufferId leader_of(BufferId buffer) {
    while (leaders_[buffer] != buffer) buffer = leaders_[buffer] = leaders_[leaders_[buffer]];
    return buffer;
  }

  std::vector<BufferId> leaders_;
  std::vector<std::optional<Type>> types_;
};

}  // namespace

void narrow_tensors(SharedOutPlan& work, const GpuTraits& gpu) {
  Plan& plan = work.plan;
  BufferGroups groups(plan.buffers.size());
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    const NarrowOperands narrow =
        work.is_for_gpu[i] ? std::visit(FindNarrowOperands{gpu}, plan.launches[i].kind) : NarrowOperands();
    for (const auto [view, access] : operands_of(plan.launches[i])) {
      const bool is_wanted = std::ranges::count(narrow.wanted, view) > 0;
      const bool is_allowed = std::ranges::count(narrow.allowed, view) > 0;
      const bool is_scratch = view->type == Type::Float32 && plan.buffers[view->buffer].home == Buffer::Home::Scratch;
      if (!is_scratch || !(is_wanted || is_allowed || view == narrow.result)) groups.wish(view->buffer, Type::Float32);
      if (is_wanted) groups.wish(view->buffer, narrow.type);
      if (is_allowed && narrow.are_alike) groups.join(narrow.allowed.front()->buffer, view->buffer);
    }
  }
  for (const Launch& launch : plan.launches) {
    for (const auto [view, access] : operands_of(launch)) {
      if (groups.type_of(view->buffer) != Type::Float32) view->type = groups.type_of(view->buffer);
    }
  }
  for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    if (groups.type_of(id) != Type::Float32) plan.buffers[id].bytes /= 2;
  }
}

}  // namespace tfgraft::native::cuda
