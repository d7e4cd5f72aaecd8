#include "engine/plan/planner.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/plan/step_planning.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

using Home = Buffer::Home;

/// Arithmetic on sizes is small. This bounds what a plan holds.
constexpr int64_t kLargestKnownValue = int64_t{16} << 20;

}  // namespace

View Planner::floats(ValueId value, int rank) {
  require(view(value).type == Type::Float32, "an input is not float32");
  require(rank < 0 || view(value).rank() == rank, "an input has the wrong rank");
  return dense(value);
}

View Planner::indices(ValueId value) {
  require(is_index(view(value).type), "the indices are not integers");
  return dense(value);
}

View Planner::weights(ValueId value, int rank) const {
  const View& weights = view(value);
  require(rank < 0 || weights.rank() == rank, "an input has the wrong rank");
  require(
      weights.type == Type::Float32 && plan_.buffers[weights.buffer].home == Home::Constant && plan_.is_whole(weights),
      "weights are not float32 constants");
  return weights;
}

char* Planner::elements_of(BufferId buffer) const {
  const auto [home, position, bytes] = plan_.buffers[buffer];
  if (home == Home::Constant) return const_cast<char*>(constants_[position].bytes.data());
  return home == Home::Known ? reinterpret_cast<char*>(const_cast<int64_t*>(plan_.known_values[position].data()))
                             : nullptr;
}

Sizes Planner::ints(SizeOperand operand) const {
  const View& numbers = view(operand.value);
  const char* data = elements_of(numbers.buffer);
  require(data && is_index(numbers.type), "sizes are not integers that are known in advance");
  require(numbers.count() <= kLargestKnownValue, "sizes are computed from too large a tensor");
  Sizes values(numbers.count());
  numbers.offsets(0, std::ssize(values), values.data());
  for (int64_t& value : values) {
    value = numbers.type == Type::Int64 ? reinterpret_cast<const int64_t*>(data)[value]
                                        : reinterpret_cast<const int32_t*>(data)[value];
  }
  return values;
}

int64_t Planner::integer(SizeOperand operand) const {
  const Sizes numbers = ints(operand);
  require(numbers.size() == 1, "an input is not one number");
  return numbers.front();
}

View Planner::add_buffer(Type type, Sizes sizes, Home home, int64_t position) {
  plan_.buffers.push_back({home, position, count_of(sizes) * width_of(type)});
  return {Layout::dense(std::move(sizes)), static_cast<BufferId>(plan_.buffers.size()) - 1, type};
}

View Planner::allocate(Type type, Sizes sizes) {
  return runs_while_planning_ ? known(type, std::move(sizes), nullptr)
                              : add_buffer(type, std::move(sizes), Home::Scratch, 0);
}

View Planner::known(Type type, Sizes sizes, const void* elements) {
  const int64_t bytes = count_of(sizes) * width_of(type);
  require(bytes <= kLargestKnownValue, "sizes are computed from too large a tensor");
  // With a word to spare, so that even an empty one has an address.
  std::vector<int64_t>& words = plan_.known_values.emplace_back((bytes / sizeof(int64_t)) + 1);
  if (elements && bytes > 0) std::memcpy(words.data(), elements, bytes);
  return add_buffer(type, std::move(sizes), Home::Known, std::ssize(plan_.known_values) - 1);
}

View Planner::known_ints(Type type, Sizes sizes, const Sizes& numbers) {
  if (type == Type::Int64) return known(type, std::move(sizes), numbers.data());
  require(type == Type::Int32 && std::ranges::all_of(numbers, std::in_range<int32_t, int64_t>),
          "a size does not fit int32");
  return known(type, std::move(sizes), std::vector<int32_t>(numbers.begin(), numbers.end()).data());
}

View Planner::dense(const View& view) {
  if (view.count() == 0) return view.with(Layout::dense(view.sizes));
  if (view.is_dense()) return view.reshaped(view.sizes);
  const View copy = allocate(view.type, view.sizes);
  add_copy(view, copy);
  return copy;
}

void Planner::add(launch::Kind launch) { plan_.launches.push_back({std::move(launch), cost_}); }

void Planner::add_copy(View from, View to) {
  require(from.type == to.type && from.sizes == to.sizes, "the types or the shapes of the inputs differ");
  if (to.count() > 0) add(launch::Copy{std::move(from), std::move(to)});
}

RangeSlot Planner::watch(const std::optional<TrustedRange>& range) {
  // A step that runs while the plan is made cannot fall back to the uncalibrated program, so its range is not watched.
  if (!range || runs_while_planning_) return std::nullopt;
  plan_.trusted_ranges.push_back(*range);
  return plan_.trusted_ranges.size() - 1;
}

void Planner::count_multiply_adds(const Sizes& factors) {
  plan_.costs.back().multiply_adds += std::accumulate(factors.begin(), factors.end(), 1.0, std::multiplies<double>());
}

int64_t Planner::bytes_moved_by(const Launch& launch) const {
  // A lookup reads only the rows that it needs.
  if (const auto* gather = std::get_if<launch::Gather>(&launch.kind))
    return 2 * gather->result.count() * gather->result.width();
  if (const auto* bags = std::get_if<launch::CombineBags>(&launch.kind))
    return (count_of({bags->indices.count(), bags->table.sizes[1]}) + bags->result.count()) * bags->result.width();
  int64_t bytes = 0;
  for (const LaunchOperand operand : operands_of(launch)) {
    const Buffer& buffer = plan_.buffers[operand.view->buffer];
    const int64_t stored = buffer.home == Home::Constant ? std::ssize(constants_[buffer.position].bytes) : buffer.bytes;
    bytes += std::min(operand.view->count() * operand.view->width(), stored);
  }
  return bytes;
}

void Planner::run_now(std::span<const Launch> launches) {
  const PlanPart part = cut_out(plan_, launches);
  std::vector<char*> tensors;
  for (const BufferId buffer : part.caller_buffers) tensors.push_back(elements_of(buffer));
  require_well_formed(std::ranges::count(tensors, nullptr) == 0);
  host_.prepare(part.plan, 1)->run(tensors, {});
}

void Planner::add_step(const Step& step, const ValueRoles& roles) try {
  cost_ = plan_.costs.size();
  plan_.costs.push_back({&step});
  const size_t first_launch = plan_.launches.size();
  const Views outputs = std::visit([this](const auto& typed) { return plan(typed, *this); }, step.kind);
  require(std::ssize(outputs) == step.output_count, "a step has another number of outputs");
  for (const View& output : outputs) {
    // Throws if a broadcast is too large to hold.
    count_of(output.sizes);
    values_.push_back(roles.may_be_strided[values_.size()] ? output : dense(output));
  }
  const auto launches = std::span(plan_.launches).subspan(first_launch);
  if (!outputs.empty()) plan_.costs.back().sizes = outputs.front().sizes;
  for (const Launch& launch : launches) plan_.costs.back().bytes += bytes_moved_by(launch);
  if (!runs_while_planning_ || launches.empty()) return;
  run_now(launches);
  plan_.launches.resize(first_launch);
} catch (const std::invalid_argument& error) {
  blame(step, error);
}

/// For the step that was just added. A Reshape or a Slice of a large input asks for nothing new.
void Planner::limit_growth(const Step& step) const {
  int64_t given = 0;
  for (const ValueId input : step.inputs()) given += view(input).count();
  for (const View& output : std::span(values_).last(step.output_count)) {
    if (output.count() > given) kRequestedLimit.check(output.count());
  }
}

View Planner::add_input(Type type, const Sizes& sizes, const Sizes& strides, int64_t position) {
  View input = add_buffer(type, sizes, Home::Caller, position);
  if (strides.empty() || input.count() == 0) return input;
  input.strides = strides;
  plan_.buffers[input.buffer].bytes = (input.offset(input.count() - 1) + 1) * input.width();
  return input;
}

/// A launch writes straight to the caller's memory. An input, a constant, a part of a buffer or a value that is given
/// twice is copied there.
void Planner::add_output(const Boundary& output, int64_t position) {
  View result = view(output.value);
  require(result.type == output.type, "an output has another type than the program says");
  if (plan_.buffers[result.buffer].home != Home::Scratch || !plan_.is_whole(result)) {
    result = allocate(result.type, result.sizes);
    add_copy(view(output.value), result);
  }
  plan_.buffers[result.buffer].home = Home::Caller;
  plan_.buffers[result.buffer].position = position;
  plan_.outputs.push_back(result);
}

Plan Planner::plan_program(const Program& program, const ValueRoles& roles, const RequestShape& request) && {
  std::string_view size_values = request.size_values;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const Type type = roles.is_stage ? request.types.at(i) : program.inputs[i].type;
    const Sizes& sizes = request.sizes.at(i);
    if (std::ranges::count(roles.size_inputs, i) == 0) {
      values_.push_back(
          add_input(type, sizes, request.strides.empty() ? Sizes() : request.strides.at(i), static_cast<int64_t>(i)));
      continue;
    }
    const int64_t bytes = count_of(sizes) * width_of(type);
    require(bytes <= std::ssize(size_values), "an input that decides sizes has no values");
    values_.push_back(known(type, sizes, size_values.data()));
    size_values.remove_prefix(bytes);
  }
  auto next_constant = roles.constants.begin();
  for (size_t i = 0; i < program.steps.size(); ++i) {
    if (const auto* constant = program.steps[i].as<step::Constant>()) {
      const int64_t number = *next_constant++;
      values_.push_back(add_buffer(constants_[number].type, constant->sizes, Home::Constant, number));
      continue;
    }
    runs_while_planning_ = roles.decides_sizes[i];
    add_step(program.steps[i], roles);
    if (roles.has_requested_sizes[i]) limit_growth(program.steps[i]);
  }
  runs_while_planning_ = false;
  cost_.reset();
  for (Boundary output : program.outputs) {
    const View& value = view(output.value);
    const Buffer& buffer = plan_.buffers[value.buffer];
    const bool lies_in_input = buffer.home == Home::Caller && buffer.position < std::ssize(program.inputs);
    if (roles.is_stage) output.type = value.type;
    if (roles.is_stage && lies_in_input) {
      plan_.outputs.push_back(value);
    } else {
      add_output(output, std::ssize(program.inputs) + std::ssize(plan_.outputs));
    }
  }
  return std::move(plan_);
}

}  // namespace tfgraft::native
