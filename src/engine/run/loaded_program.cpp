#include "engine/run/loaded_program.h"

#include <algorithm>

#include "engine/run/profile.h"
#include "program/stored_form.h"

namespace tfgraft::native {

LoadedProgram::LoadedProgram(std::shared_ptr<const Program> program, std::span<const std::string_view> weights,
                             const OpenDevice& open_device)
    : program_(std::move(program)), roles_(*program_) {
  for (const Step& step : program_->steps) {
    const auto* constant = step.as<step::Constant>();
    if (!constant) continue;
    require_well_formed(step.output_count == 1);
    constants_.push_back(load_constant(*constant, weights));
  }
  device_ = open_device(constants_);
  if (!program_->uncalibrated) return;
  uncalibrated_ = std::make_unique<LoadedProgram>(program_->uncalibrated, weights, open_device);
  require_well_formed(
      std::ranges::equal(program_->uncalibrated->inputs, program_->inputs, {}, &Boundary::type, &Boundary::type) &&
      std::ranges::equal(program_->uncalibrated->outputs, program_->outputs, {}, &Boundary::type, &Boundary::type));
}

Constant LoadedProgram::load_constant(const step::Constant& constant, std::span<const std::string_view> weights) {
  require_well_formed(!constant.weight || static_cast<size_t>(*constant.weight) < weights.size());
  const std::string_view bytes = constant.weight ? weights[*constant.weight] : std::string_view(constant.bytes);
  const int64_t count = count_of(constant.sizes);
  require_well_formed(constant.type != Type::List);
  if (constant.type == Type::String) {
    std::vector<Text>& texts = texts_.emplace_back();
    for (const std::string_view each : stored_form::unpack(bytes)) texts.push_back(Text::of(each));
    require(std::ssize(texts) == count, "a constant of the stored program is cut short");
    // So that even an empty one has an address.
    texts.emplace_back();
    return {Type::String, count, {reinterpret_cast<const char*>(texts.data()), count * sizeof(Text)}};
  }
  if (constant.narrow_format.empty()) {
    require(std::ssize(bytes) == count * width_of(constant.type), "a constant of the stored program is cut short");
    return {constant.type, count, aligned_for(width_of(constant.type), bytes)};
  }
  const std::string_view aligned = aligned_for(sizeof(float), bytes);
  return {Type::Float32, count, aligned, NarrowWeights(constant.narrow_format, count, aligned),
          constant.widens_at_load};
}

std::string_view LoadedProgram::aligned_for(int64_t width, std::string_view bytes) {
  if (!bytes.empty() && reinterpret_cast<uintptr_t>(bytes.data()) % width == 0) return bytes;
  auto* copy = reinterpret_cast<char*>(aligned_copies_.emplace_back((bytes.size() / sizeof(int64_t)) + 1).data());
  std::ranges::copy(bytes, copy);
  return {copy, bytes.size()};
}

std::unique_ptr<PlannedProgram> LoadedProgram::plan(const RequestShape& request, int threads) const {
  return std::make_unique<PlannedProgram>(*this, *program_, roles_, request, threads);
}

PlannedProgram::PlannedProgram(const LoadedProgram& loaded, const Program& steps, const ValueRoles& roles,
                               const RequestShape& request, int threads)
    : loaded_(loaded),
      input_sizes_(roles.is_stage ? std::vector<Sizes>() : request.sizes),
      threads_(threads),
      plan_(Planner(loaded.constants_, loaded.device_->host()).plan_program(steps, roles, request)) {
  // A stage's tensors lie in the host's memory, and only products repay taking them elsewhere.
  Device& device = roles.is_stage && multiply_adds() == 0 ? loaded.device_->host() : *loaded.device_;
  prepared_ = device.prepare(plan_, threads);
}

double PlannedProgram::multiply_adds() const {
  double total = 0;
  for (const StepCost& cost : plan_.costs) total += cost.multiply_adds;
  return total;
}

const PlannedProgram& PlannedProgram::uncalibrated() const {
  const std::scoped_lock lock(mutex_);
  if (uncalibrated_) return *uncalibrated_;
  std::unique_ptr<PlannedProgram> other = loaded_.uncalibrated_->plan({input_sizes_}, threads_);
  const auto is_alike = [](const View& a, const View& b) { return a.type == b.type && a.sizes == b.sizes; };
  require_well_formed(std::ranges::equal(other->plan_.outputs, plan_.outputs, is_alike));
  uncalibrated_ = std::move(other);
  return *uncalibrated_;
}

bool PlannedProgram::run_within_ranges(std::span<char* const> tensors) const {
  std::vector<StepClock> clocks(is_profiling() ? plan_.costs.size() : 0);
  const PreparedPlan::Outcome outcome = prepared_->run(tensors, clocks);
  if (!clocks.empty()) record_call(plan_.costs, clocks, prepared_.get());
  return outcome == PreparedPlan::Outcome::Done;
}

void PlannedProgram::run(std::span<char* const> tensors) const {
  if (!run_within_ranges(tensors) && loaded_.uncalibrated_) uncalibrated().run(tensors);
}

}  // namespace tfgraft::native
