// One call of a staged program.
#include <algorithm>
#include <cstring>

#include "engine/run/profile.h"
#include "engine/staged/staged_program.h"
#include "engine/system/float_mode.h"

namespace tfgraft::native {
namespace {

/// Ends a call, so that the uncalibrated program answers it.
struct LeftTrustedRange : std::exception {};

/// As TensorFlow's If and While read a predicate: a scalar by its value, and any other tensor by whether it has any.
bool is_true(const HostTensor& predicate) {
  if (predicate.rank() > 0) return predicate.count() > 0;
  if (predicate.type == Type::String) return predicate.scalar<Text>().size > 0;
  return with_element_type<bool, int32_t, int64_t, float, double, uint8_t, int8_t, int16_t>(
      predicate.type, [&]<class Number>(Number) { return predicate.scalar<Number>() != Number(); });
}

void append_sizes(Sizes& key, const Sizes& sizes) {
  key.push_back(std::ssize(sizes));
  key.insert(key.end(), sizes.begin(), sizes.end());
}

}  // namespace

class StagedProgram::Call {
 public:
  Call(const StagedProgram& program, int threads, CallScope& scope)
      : program_(program), threads_(threads), scope_(scope), registers_(program.register_count_) {}

  HostTensors run_program(const HostTensors& inputs) {
    for (ValueId i = 0; i < std::ssize(inputs); ++i) set(i, {inputs[i]});
    HostTensors outputs;
    for (const HeldValue& value : run_block(program_.stages_.main)) outputs.push_back(value.dense());
    return outputs;
  }

 private:
  using HeldValues = std::vector<HeldValue>;

  std::optional<HeldValue>& register_of(ValueId value) { return registers_[std::get<size_t>(program_.homes_[value])]; }
  void set(ValueId value, HeldValue held) { register_of(value) = std::move(held); }

  const HeldValue& get(ValueId value) {
    if (const auto* constant = std::get_if<const HeldValue*>(&program_.homes_[value])) return **constant;
    require_well_formed(register_of(value).has_value());
    return *register_of(value);
  }

  void set_all(const ValueIds& values, HeldValues held) {
    for (size_t i = 0; i < values.size(); ++i) set(values[i], std::move(held[i]));
  }

  HeldValues get_all(std::span<const ValueId> values) {
    HeldValues held;
    held.reserve(values.size());
    for (const ValueId value : values) held.push_back(get(value));
    return held;
  }

  void release(const ValueIds& values) {
    for (const ValueId value : values) register_of(value).reset();
  }

  HeldValues run_block(const Block& block) {
    for (const Stage& stage : block.stages) {
      std::visit([&](const auto& kind) { run(kind, stage); }, stage.kind);
      release(stage.released);
    }
    HeldValues results = get_all(block.results);
    release(block.released);
    return results;
  }

  std::shared_ptr<const PlannedProgram> plan_for(const stage::Planned& planned, const ValueIds& inputs) {
    key_.assign({threads_});
    for (const ValueId input : inputs) {
      const HeldValue& held = get(input);
      key_.push_back(static_cast<int64_t>(held.tensor.type));
      append_sizes(key_, held.tensor.sizes);
      append_sizes(key_, held.strides());
    }
    std::string size_values;
    for (const size_t i : planned.roles.size_inputs) {
      const HostTensor sizes = get(inputs[i]).dense();
      size_values.append(sizes.data, sizes.bytes());
    }
    const size_t before_values = key_.size();
    key_.resize(before_values + divide_up(std::ssize(size_values), sizeof(int64_t)));
    size_values.copy(reinterpret_cast<char*>(key_.data() + before_values), size_values.size());

    PlanCache& plans = program_.plans_[planned.number];
    if (auto known = plans.find(key_)) return std::move(*known);
    return plans.find_or_build(key_, [&] {
      ++stage_plan_count;
      RequestShape request{.size_values = size_values};
      for (const ValueId input : inputs) {
        const HeldValue& held = get(input);
        require_well_formed(held.tensor.type != Type::List);
        request.sizes.push_back(held.tensor.sizes);
        request.strides.push_back(held.strides());
        request.types.push_back(held.tensor.type);
      }
      return std::make_shared<const PlannedProgram>(program_.loaded_, planned.program, planned.roles, request,
                                                    threads_);
    });
  }

  void run(const stage::Planned& planned, const Stage& stage) {
    const std::shared_ptr<const PlannedProgram> plan = plan_for(planned, stage.inputs);
    addresses_.clear();
    for (const ValueId input : stage.inputs) addresses_.push_back(get(input).tensor.data);
    for (size_t i = 0; i < stage.outputs.size(); ++i) {
      const View& view = plan->plan().outputs[i];
      const auto position = static_cast<size_t>(plan->plan().buffers[view.buffer].position);
      if (position < stage.inputs.size()) {
        const HostTensor& input = get(stage.inputs[position]).tensor;
        const int64_t offset = view.count() == 0 ? 0 : view.start * view.width();
        set(stage.outputs[i], {{view.type, view.sizes, input.data + offset, input.owner}});
      } else {
        set(stage.outputs[i], {HostTensor::allocate(view.type, view.sizes)});
      }
      addresses_.push_back(get(stage.outputs[i]).tensor.data);
    }
    if (!plan->run_within_ranges(addresses_) && program_.uncalibrated_) throw LeftTrustedRange();
  }

  /// Runs a step that no plan holds, under its own name in errors and profiles.
  void run_unplanned(const Step& step, const Stage& stage, const auto& work) {
    const auto start = is_profiling() ? std::optional(CallScope::Clock::now()) : std::nullopt;
    try {
      work();
    } catch (const std::invalid_argument& error) {
      blame(step, error);
    }
    if (!start) return;
    const StepClock clock = threads_ * std::chrono::nanoseconds(CallScope::Clock::now() - *start).count();
    const StepCost cost{&step, stage.outputs.empty() ? Sizes() : get(stage.outputs.front()).tensor.sizes};
    record_call({&cost, 1}, {&clock, 1});
  }

  void run(const stage::Host& host, const Stage& stage) {
    run_unplanned(*host.step, stage, [&] {
      HostCall call{.scope = scope_, .threads = {threads_}};
      call.inputs.reserve(stage.inputs.size());
      for (const ValueId input : stage.inputs) call.inputs.push_back(get(input).dense());
      release(stage.released);
      HostTensors outputs = program_.host_ops_.at(host.step).kernel(call);
      require(outputs.size() == stage.outputs.size(), "a step has another number of outputs");
      for (size_t i = 0; i < outputs.size(); ++i) set(stage.outputs[i], {std::move(outputs[i])});
    });
  }

  void run(const stage::Append& join, const Stage& stage) {
    run_unplanned(*join.step, stage, [&] {
      HostTensors rest;
      for (size_t i = 1; i + 1 < stage.inputs.size(); ++i) rest.push_back(get(stage.inputs[i]).dense());
      set(stage.outputs.front(), append(get(stage.inputs.front()), rest, get(stage.inputs.back()).dense().integer()));
    });
  }

  void run(const stage::Loop& loop, const Stage& stage) {
    const auto first_values = std::span(stage.inputs).first(loop.carried.size());
    const auto captured = std::span(stage.inputs).subspan(loop.carried.size());
    set_all(loop.carried, get_all(first_values));
    // Then even the first iteration can write in place.
    for (const ValueId value : stage.released) {
      if (std::ranges::count(captured, value) == 0) register_of(value).reset();
    }
    while (is_true(run_block(loop.condition).front().tensor)) {
      scope_.check_deadline();
      set_all(loop.carried, run_block(loop.body));
    }
    set_all(stage.outputs, get_all(loop.carried));
    release(loop.carried);
  }

  void run(const stage::Branches& choice, const Stage& stage) {
    const HostTensor selector = get(stage.inputs.front()).dense();
    require(!choice.is_by_index || selector.rank() == 0, "the index of a Case is not a scalar");
    int64_t taken = choice.is_by_index ? selector.integer() : (is_true(selector) ? 0 : 1);
    if (taken < 0 || taken >= std::ssize(choice.branches)) taken = std::ssize(choice.branches) - 1;
    set_all(stage.outputs, run_block(choice.branches[taken]));
  }

  const StagedProgram& program_;
  int threads_;
  CallScope& scope_;
  std::vector<std::optional<HeldValue>> registers_;
  /// These two are kept only for their memory.
  PlanKey key_;
  std::vector<char*> addresses_;
};

HostTensors StagedProgram::run(const HostTensors& inputs, int threads, CallScope& scope) const {
  const ScopedFlushToZero flush;
  try {
    return Call(*this, threads, scope).run_program(inputs);
  } catch (const LeftTrustedRange&) {
    return uncalibrated_->run(inputs, threads, scope);
  }
}

}  // namespace tfgraft::native
