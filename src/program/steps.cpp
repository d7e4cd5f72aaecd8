#include "program/steps.h"

#include <algorithm>
#include <map>

namespace tfgraft::native {
namespace {

/// Where a step keeps its inputs.
class InputSlots {
 public:
  struct Slot {
    ValueId* value;
    bool is_size_operand;
  };

  explicit InputSlots(step::Kind& kind) {
    const auto add_all = [this](auto&... operands) { (this->add(operands), ...); };
    std::visit([&](auto& typed) { std::apply(add_all, typed.operands()); }, kind);
  }

  std::vector<Slot> slots;
  /// Null if no operand is a list.
  ValueIds* list = nullptr;

 private:
  void add(ValueId& value) { slots.push_back({&value, false}); }
  void add(SizeOperand& operand) { slots.push_back({&operand.value, true}); }
  void add(ValueIds& values) {
    list = &values;
    for (ValueId& value : values) add(value);
  }
  template <class Operand>
  void add(std::optional<Operand>& operand) {
    if (operand) add(*operand);
  }
};

constexpr std::string_view kMarkNames[] = {"BeginWhile", "TestWhile",  "EndWhile",   "BeginIf",
                                           "BeginCase",  "NextBranch", "EndBranches"};

/// One of each name. Most kinds have a single name, and the others list their further ones here.
template <class... Kinds>
std::vector<step::Kind> blank_steps(const std::variant<Kinds...>& /*all kinds*/) {
  using namespace step;
  std::vector<Kind> blanks{Pad{.filler = 0},
                           Gather{.axis = SizeOperand()},
                           EmbeddingBags{.combiner = Combiner::Mean},
                           EmbeddingBags{.combiner = Combiner::SqrtN},
                           Reduce{.operation = Operation::Max, .is_logical = true},
                           Reduce{.operation = Operation::Min, .is_logical = true},
                           ArgExtreme{.finds_largest = true},
                           Pool{.operation = Operation::Max},
                           Pool{.operation = Operation::Mean, .window = Sizes(5)},
                           Resize{.picks_nearest = true},
                           Recurrence{.live = 0},
                           BlockLstm{.forget_comes_second = true}};
  for (const Operation operation : {Operation::Mean, Operation::Max, Operation::Min, Operation::Prod})
    blanks.emplace_back(Reduce{.operation = operation});
  for (const Operation operation : {Operation::Max, Operation::Min, Operation::Prod})
    blanks.emplace_back(SegmentReduce{.operation = operation});
  for (size_t mark = 0; mark < std::size(kMarkNames); ++mark)
    blanks.emplace_back(Flow{.mark = static_cast<Flow::Mark>(mark)});
  (blanks.emplace_back(Kinds{}), ...);
  return blanks;
}

}  // namespace

std::string_view step::EmbeddingBags::name() const {
  if (combiner == Combiner::Sum) return "SparseSegmentSumWithNumSegments";
  return combiner == Combiner::Mean ? "SparseSegmentMeanWithNumSegments" : "SparseSegmentSqrtNWithNumSegments";
}

std::string_view step::SegmentReduce::name() const {
  if (operation == Operation::Sum) return "UnsortedSegmentSum";
  if (operation == Operation::Prod) return "UnsortedSegmentProd";
  return operation == Operation::Max ? "UnsortedSegmentMax" : "UnsortedSegmentMin";
}

std::string_view step::Flow::name() const { return kMarkNames[static_cast<size_t>(mark)]; }

std::string_view step::Reduce::name() const {
  if (is_logical) return operation == Operation::Max ? "Any" : "All";
  return kOperations[static_cast<size_t>(operation)].name;
}

std::string_view step::Pool::name() const {
  if (operation == Operation::Max) return "MaxPool";
  // The compiler leaves AvgPool3D to a host op, but programs of format version 2 hold it as this step.
  return window.size() == 5 ? "AvgPool3D" : "AvgPool";
}

const step::Kind* step::named(std::string_view name) {
  static const auto kByName = [] {
    std::map<std::string_view, Kind> by_name;
    for (const Kind& blank : blank_steps(Kind())) {
      if (!std::holds_alternative<Host>(blank)) by_name.try_emplace(Step{blank}.name(), blank);
    }
    return by_name;
  }();
  const auto found = kByName.find(name);
  return found == kByName.end() ? nullptr : &found->second;
}

std::string_view Step::name() const {
  return std::visit([](const auto& typed) { return typed.name(); }, kind);
}

Layer* Step::layer() {
  if (auto* dense = as<step::Dense>()) return &dense->layer;
  if (auto* convolution = as<step::Convolution>()) return &convolution->layer;
  auto* transposed = as<step::TransposedConvolution>();
  return transposed ? &transposed->layer : nullptr;
}

ValueIds Step::inputs() const {
  ValueIds values;
  for (const auto& slot : InputSlots(const_cast<step::Kind&>(kind)).slots) values.push_back(*slot.value);
  return values;
}

std::vector<bool> Step::size_operands() const {
  std::vector<bool> flags;
  for (const auto& slot : InputSlots(const_cast<step::Kind&>(kind)).slots) flags.push_back(slot.is_size_operand);
  return flags;
}

void Step::set_inputs(std::span<const ValueId> values) {
  if (const InputSlots before(kind); before.list) {
    const size_t others = before.slots.size() - before.list->size();
    before.list->resize(std::max(values.size(), others) - others);
  }
  const InputSlots inputs(kind);
  require(inputs.slots.size() == values.size(), "a step has the wrong number of inputs");
  for (size_t i = 0; i < values.size(); ++i) *inputs.slots[i].value = values[i];
}

}  // namespace tfgraft::native
