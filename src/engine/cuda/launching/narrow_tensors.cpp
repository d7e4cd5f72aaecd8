#include <algorithm>
#include <numeric>
#include <variant>

#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/matrix_product.h"
#include "engine/cuda/launching/rewriting.h"

namespace tfgraft::native::cuda {
namespace {

/// What one launch can do with floats in 16 bits.
struct NarrowUse {
  /// Any that it does not list stay float32.
  std::vector<const View*> operands;
  /// Those of them that must have one type.
  std::vector<const View*> alike;
  /// Whether it only moves or picks numbers, so that rounding them before or after is the same.
  bool only_moves = false;
  /// Of a layer in 16 bits.
  std::optional<Type> layer_type;
};

NarrowUse use_by_layer(const launch::Layer& layer, const WindowProduct& product, const GpuTraits& gpu) {
  if (!suits_layer_kernel(product, gpu)) return {};
  const Type type = operand_type_of(multiplier_for(layer.arithmetic, gpu));
  if (type == Type::Float32) return {{&layer.result}};
  NarrowUse use{.operands = {&layer.x, &layer.result}, .layer_type = type};
  if (layer.residual) use.operands.push_back(&*layer.residual);
  return use;
}

NarrowUse use_from_to(const View& from, const View& to, bool only_moves) {
  NarrowUse use{.operands = {&from, &to}, .only_moves = only_moves};
  if (only_moves) use.alike = use.operands;
  return use;
}

struct FindNarrowUse {
  NarrowUse operator()(const auto& /*other*/) const { return {}; }
  NarrowUse operator()(const launch::Product& product) const {
    return use_by_layer(product, as_window_product(product), gpu);
  }
  NarrowUse operator()(const launch::Convolve& convolution) const {
    const std::optional<WindowProduct> product = as_window_product(convolution);
    return product ? use_by_layer(convolution, *product, gpu) : use_from_to(convolution.x, convolution.result, false);
  }
  NarrowUse operator()(const launch::Attend& attend) const {
    if (!takes_narrow_operands(attend)) return {{&attend.result}};
    return {{&attend.query, &attend.key, &attend.value, &attend.result}, {&attend.query, &attend.key, &attend.value}};
  }
  NarrowUse operator()(const launch::Map& map) const {
    NarrowUse use{{&map.result}};
    for (const View& input : map.inputs) use.operands.push_back(&input);
    return use;
  }
  NarrowUse operator()(const launch::Copy& copy) const { return use_from_to(copy.from, copy.to, true); }
  NarrowUse operator()(const launch::Pad& pad) const {
    return pad.filler ? NarrowUse() : use_from_to(pad.x, pad.result, true);
  }
  NarrowUse operator()(const launch::Pool& pool) const {
    return use_from_to(pool.x, pool.result, pool.operation == Operation::Max);
  }
  NarrowUse operator()(const launch::Resize& resize) const {
    return use_from_to(resize.x, resize.result, resize.picks_nearest);
  }
  NarrowUse operator()(const launch::Reduce& reduce) const { return {{&reduce.x}}; }

  const GpuTraits& gpu;
};

/// What the users of some buffers have said of them.
struct Verdict {
  /// Two types that differ give float32.
  void add(const Verdict& other) {
    if (other.type) type = type.value_or(*other.type) == other.type ? other.type : Type::Float32;
    has_exact_writer |= other.has_exact_writer;
    has_exact_reader |= other.has_exact_reader;
  }

  /// What goes from one exact launch to another, such as an index, is not a layer's to round.
  Type stored_type() const {
    return has_exact_writer && has_exact_reader ? Type::Float32 : type.value_or(Type::Float32);
  }

  std::optional<Type> type;
  /// Exact launches are those that compute, but for layers in 16 bits.
  bool has_exact_writer = false;
  bool has_exact_reader = false;
};

Verdict verdict_on(const LaunchOperand& operand, const NarrowUse& use, const Plan& plan) {
  const View& view = *operand.view;
  const bool is_scratch = view.type == Type::Float32 && plan.buffers[view.buffer].home == Buffer::Home::Scratch;
  if (!is_scratch || std::ranges::count(use.operands, &view) == 0) return {Type::Float32};
  if (use.layer_type || use.only_moves) return {use.layer_type};
  const bool writes = operand.access == LaunchOperand::Access::Write;
  return {.has_exact_writer = writes, .has_exact_reader = !writes};
}

/// Buffers that must have one type.
class BufferGroups {
 public:
  explicit BufferGroups(size_t buffers) : leaders_(buffers), verdicts_(buffers) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
  }

  void add(BufferId buffer, const Verdict& verdict) { verdicts_[leader_of(buffer)].add(verdict); }

  void join(BufferId first, BufferId second) {
    const BufferId joining = leader_of(second);
    leaders_[joining] = leader_of(first);
    add(first, verdicts_[joining]);
  }

  Type type_of(BufferId buffer) { return verdicts_[leader_of(buffer)].stored_type(); }

 private:
  BufferId leader_of(BufferId buffer) {
    while (leaders_[buffer] != buffer) buffer = leaders_[buffer] = leaders_[leaders_[buffer]];
    return buffer;
  }

  std::vector<BufferId> leaders_;
  std::vector<Verdict> verdicts_;
};

}  // namespace

void narrow_tensors(SharedOutPlan& work, const GpuTraits& gpu) {
  Plan& plan = work.plan;
  BufferGroups groups(plan.buffers.size());
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    const NarrowUse use = work.is_for_gpu[i] ? std::visit(FindNarrowUse{gpu}, plan.launches[i].kind) : NarrowUse();
    for (const LaunchOperand& operand : operands_of(plan.launches[i]))
      groups.add(operand.view->buffer, verdict_on(operand, use, plan));
    for (const View* view : use.alike) groups.join(use.alike.front()->buffer, view->buffer);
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
