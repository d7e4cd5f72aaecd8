// A plan is kept for each set of sizes, so a step whose sizes keep changing should not share a stage with the layers,
// which cost most to plan. Each step of a block therefore gets one of three roles, and the earliest round in which it
// can run. A round runs its host steps, then its unsteady steps as one stage, and then its steady ones as another.
// One layer of a decoder:
//
//   steady    Dense, Split, Transpose        the same plan for every token
//   host      Append, Append                 the cache grows
//   unsteady  Attention                      a small plan for each length
//   steady    Dense, Formula, Dense, Dense   and on into the next layer
#include "engine/run/stages.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace tfgraft::native {
namespace {

using Mark = step::Flow::Mark;

enum class Role : uint8_t { Host, Unsteady, Steady };
constexpr int kRoles = 3;

/// Loops and branches are run by recursion.
constexpr int kDeepestNesting = 64;

struct ValueTraits {
  /// Among the loaded constants, and its step.
  int64_t constant = -1;
  const Step* constant_step = nullptr;
  /// Its elements depend on those of an input, and not on sizes alone.
  bool is_data = false;
  /// Its sizes, or the sizes that it spells, are likely to differ from call to call at equal sizes of the inputs.
  bool is_unsteady = false;
};

/// A step, or a whole loop or set of branches, before it has its place in a block.
struct Item {
  /// Null for what is a stage already.
  const Step* step = nullptr;
  std::optional<Stage> stage;
  ValueIds inputs;
  ValueIds outputs;
  /// round * kRoles + role
  int phase = 0;
};

void append_new(ValueIds& list, std::set<ValueId>& seen, const ValueIds& more) {
  for (const ValueId value : more) {
    if (seen.insert(value).second) list.push_back(value);
  }
}

/// Adds to a stage's inputs what one of its blocks reads and does not make. `own` are the values that it is given.
void capture(const Block& block, const ValueIds& own, Stage& stage) {
  std::set<ValueId> known(own.begin(), own.end());
  for (const Stage& inner : block.stages) {
    append_new(stage.inputs, known, inner.inputs);
    known.insert(inner.outputs.begin(), inner.outputs.end());
  }
  append_new(stage.inputs, known, block.results);
}

class StageCutter {
 public:
  StageCutter(const Program& program, const SizesAreData& sizes_are_data)
      : program_(program), sizes_are_data_(sizes_are_data), values_(program.inputs.size(), {.is_data = true}) {
    int64_t constants = 0;
    for (const Step& step : program.steps) {
      first_outputs_.push_back(static_cast<ValueId>(values_.size()));
      values_.resize(values_.size() + step.output_count);
      if (step.as<step::Constant>() && step.output_count == 1) values_.back() = {constants++, &step};
    }
    find_appends();
  }

  Stages cut() {
    ValueIds outputs;
    for (const Boundary& output : program_.outputs) outputs.push_back(output.value);
    std::vector<Item> items = read_items(0);
    require_well_formed(next_ == program_.steps.size());
    const bool is_one_plan = !has_sizes_from_data_ && std::ranges::all_of(items, [](const Item& item) {
      return item.phase == static_cast<int>(Role::Steady);
    });
    if (is_one_plan) return {.is_one_plan = true};
    Block main = make_block(std::move(items), outputs);
    return {std::move(main), planned_count_};
  }

 private:
  ValueIds outputs_of(size_t position) const {
    ValueIds outputs(program_.steps[position].output_count);
    std::iota(outputs.begin(), outputs.end(), first_outputs_[position]);
    return outputs;
  }

  /// Finds each Concat that starts with a loop's value, and gives that value for the next iteration.
  void find_appends() {
    std::vector<size_t> open_loops;
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const auto* flow = program_.steps[i].as<step::Flow>();
      if (flow && flow->mark == Mark::BeginWhile) open_loops.push_back(i);
      if (!flow || flow->mark != Mark::EndWhile || open_loops.empty()) continue;
      const ValueIds carried = outputs_of(open_loops.back());
      open_loops.pop_back();
      for (size_t slot = 0; slot < std::min(carried.size(), flow->inputs.size()); ++slot) {
        const auto after = std::ranges::upper_bound(first_outputs_, flow->inputs[slot]);
        if (after == first_outputs_.begin()) continue;
        const Step& producer = program_.steps[after - first_outputs_.begin() - 1];
        const auto* concat = producer.as<step::Concat>();
        if (!concat || producer.output_count != 1 || concat->parts.empty() || concat->parts.front() != carried[slot])
          continue;
        appends_.insert(&producer);
        values_[carried[slot]].is_unsteady = true;
      }
    }
  }

  /// Reads the steps up to the mark that ends the block.
  std::vector<Item> read_items(int depth) {
    require(depth <= kDeepestNesting, "loops and branches are nested more than 64 deep");
    std::vector<Item> items;
    std::map<ValueId, int> phases;
    int phase_of_checks = 0;
    while (next_ < program_.steps.size()) {
      const Step& step = program_.steps[next_];
      const auto* flow = step.as<step::Flow>();
      if (flow && flow->mark != Mark::BeginWhile && flow->mark != Mark::BeginIf && flow->mark != Mark::BeginCase) break;
      if (step.as<step::Constant>()) {
        ++next_;
        continue;
      }
      const int64_t checks_before = checks_;
      Item& item = items.emplace_back(
          flow ? item_of(flow->mark == Mark::BeginWhile ? read_loop(depth) : read_branches(depth)) : read_step());
      // An Assert gives no value, yet it may be what keeps a later loop from running for ever.
      if (flow) item.phase = phase_of_checks;
      place(item, phases);
      if (checks_ > checks_before) phase_of_checks = std::max(phase_of_checks, item.phase);
    }
    return items;
  }

  static Item item_of(Stage stage) {
    Item item{.inputs = stage.inputs, .outputs = stage.outputs};
    item.stage = std::move(stage);
    return item;
  }

  Item read_step() {
    const Step& step = program_.steps[next_];
    Item item{.step = &step, .inputs = step.inputs(), .outputs = outputs_of(next_++)};
    const bool is_append = appends_.contains(&step);
    if (!is_append && !step.as<step::Host>()) return item;
    if (step.output_count == 0) ++checks_;
    const bool reads_unsteady =
        std::ranges::any_of(item.inputs, [&](ValueId each) { return values_[each].is_unsteady; });
    for (int i = 0; i < step.output_count; ++i)
      values_[item.outputs[i]] = {.is_data = true,
                                  .is_unsteady = is_append || reads_unsteady || sizes_are_data_(step, i)};
    if (is_append) return item_of({stage::Append{&step}, item.inputs, item.outputs});
    return item_of({stage::Host{&step}, item.inputs, item.outputs});
  }

  /// The steps up to the next mark, which must be one of these. Leaves `next_` at that mark.
  Block read_block(int depth, std::initializer_list<Mark> ends) {
    ++next_;
    std::vector<Item> items = read_items(depth + 1);
    require_well_formed(next_ < program_.steps.size() && std::ranges::count(ends, mark_at(next_).mark) == 1);
    return make_block(std::move(items), mark_at(next_).inputs);
  }

  const step::Flow& mark_at(size_t position) const { return *program_.steps[position].as<step::Flow>(); }

  Stage read_loop(int depth) {
    Stage stage{.kind = stage::Loop{outputs_of(next_)}, .inputs = mark_at(next_).inputs};
    auto& loop = std::get<stage::Loop>(stage.kind);
    for (const ValueId value : loop.carried) values_[value].is_data = true;
    loop.condition = read_block(depth, {Mark::TestWhile});
    loop.body = read_block(depth, {Mark::EndWhile});
    stage.outputs = outputs_of(next_++);
    const size_t count = loop.carried.size();
    require_well_formed(loop.condition.results.size() == 1 && stage.inputs.size() == count &&
                        loop.body.results.size() == count && stage.outputs.size() == count);
    for (size_t i = 0; i < count; ++i)
      values_[stage.outputs[i]] = {.is_data = true, .is_unsteady = values_[loop.body.results[i]].is_unsteady};
    capture(loop.condition, loop.carried, stage);
    capture(loop.body, loop.carried, stage);
    return stage;
  }

  Stage read_branches(int depth) {
    Stage stage{.kind = stage::Branches{mark_at(next_).mark == Mark::BeginCase}, .inputs = mark_at(next_).inputs};
    auto& [is_by_index, branches] = std::get<stage::Branches>(stage.kind);
    require_well_formed(stage.inputs.size() == 1);
    do {
      branches.push_back(read_block(depth, {Mark::NextBranch, Mark::EndBranches}));
    } while (mark_at(next_).mark == Mark::NextBranch);
    stage.outputs = outputs_of(next_++);
    require_well_formed(is_by_index || branches.size() == 2);
    for (const Block& branch : branches) {
      require_well_formed(branch.results.size() == stage.outputs.size());
      capture(branch, {}, stage);
      for (size_t i = 0; i < stage.outputs.size(); ++i) {
        values_[stage.outputs[i]].is_data = true;
        values_[stage.outputs[i]].is_unsteady |= values_[branch.results[i]].is_unsteady;
      }
    }
    return stage;
  }

  /// Gives the item its phase, and a planned step's outputs their traits. `phases` are those of the block's values.
  void place(Item& item, std::map<ValueId, int>& phases) {
    const std::vector<bool> size_operands =
        item.step ? item.step->size_operands() : std::vector<bool>(item.inputs.size());
    bool reads_data = false;
    bool is_unsteady = false;
    for (size_t slot = 0; slot < item.inputs.size(); ++slot) {
      const ValueTraits& input = values_[item.inputs[slot]];
      // Sizes that are data must exist before the plan is made, so they come from an earlier stage.
      const bool needs_elements = size_operands[slot] && input.is_data;
      if (const auto found = phases.find(item.inputs[slot]); found != phases.end())
        item.phase = std::max(item.phase, found->second + (needs_elements ? 1 : 0));
      has_sizes_from_data_ |= needs_elements;
      reads_data |= input.is_data;
      is_unsteady |= input.is_unsteady || needs_elements;
    }
    Role role = Role::Host;
    if (item.step) {
      const bool has_weights = item.step->layer() || item.step->is_any_of<step::Recurrence, step::BlockLstm>();
      role = is_unsteady && !has_weights ? Role::Unsteady : Role::Steady;
      // The length of attention's keys does not show in its result.
      const ValueTraits made{.is_data = reads_data && !reads_only_shape(*item.step),
                             .is_unsteady = role == Role::Unsteady && !item.step->as<step::Attention>()};
      for (const ValueId output : item.outputs) values_[output] = made;
    }
    while (item.phase % kRoles != static_cast<int>(role)) ++item.phase;
    for (const ValueId output : item.outputs) phases[output] = item.phase;
  }

  Block make_block(std::vector<Item> items, const ValueIds& results) {
    std::ranges::stable_sort(items, {}, &Item::phase);
    std::map<ValueId, int> last_phases;
    for (const Item& item : items) {
      for (const ValueId input : item.inputs) last_phases[input] = item.phase;
    }
    for (const ValueId result : results) last_phases[result] = INT32_MAX;
    Block block{.results = results};
    for (auto first = items.begin(); first != items.end();) {
      if (first->stage) {
        block.stages.push_back(std::move(*(first++)->stage));
        continue;
      }
      const auto end = std::find_if(first, items.end(), [&](const Item& item) { return item.phase != first->phase; });
      block.stages.push_back(planned_stage({first, end}, last_phases));
      first = end;
    }
    return block;
  }

  /// `last_phases` says when each value of the block is last read.
  Stage planned_stage(std::span<const Item> items, const std::map<ValueId, int>& last_phases) {
    ValueIds inputs;
    std::set<ValueId> known;
    for (const Item& item : items) {
      append_new(inputs, known, item.inputs);
      known.insert(item.outputs.begin(), item.outputs.end());
    }
    const auto constants =
        std::ranges::stable_partition(inputs, [&](ValueId each) { return values_[each].constant < 0; });
    Program part{.inputs = std::vector<Boundary>(inputs.size() - constants.size())};
    std::vector<int64_t> constant_numbers;
    for (const ValueId value : constants) {
      part.steps.push_back({step::Constant{.sizes = values_[value].constant_step->as<step::Constant>()->sizes}});
      constant_numbers.push_back(values_[value].constant);
    }
    std::map<ValueId, ValueId> numbers;
    const auto add_number = [&](ValueId value) { return numbers.emplace(value, numbers.size()).first->second; };
    for (const ValueId input : inputs) add_number(input);
    ValueIds outputs;
    for (const Item& item : items) {
      ValueIds renumbered;
      for (const ValueId input : item.inputs) renumbered.push_back(numbers.at(input));
      part.steps.emplace_back(*item.step).set_inputs(renumbered);
      for (const ValueId output : item.outputs) {
        const ValueId number = add_number(output);
        if (!last_phases.contains(output) || last_phases.at(output) == item.phase) continue;
        outputs.push_back(output);
        part.outputs.push_back({.value = number});
      }
    }
    inputs.resize(part.inputs.size());
    ValueIds from_sizes;
    for (const ValueId input : inputs) {
      if (!values_[input].is_data) from_sizes.push_back(numbers.at(input));
    }
    ValueRoles roles(part, from_sizes);
    roles.constants = std::move(constant_numbers);
    roles.is_stage = true;
    return {stage::Planned{std::move(part), std::move(roles), planned_count_++}, std::move(inputs), std::move(outputs)};
  }

  const Program& program_;
  const SizesAreData& sizes_are_data_;
  std::vector<ValueTraits> values_;
  /// By step.
  ValueIds first_outputs_;
  std::set<const Step*> appends_;
  size_t next_ = 0;
  size_t planned_count_ = 0;
  /// The Asserts that have been read.
  int64_t checks_ = 0;
  bool has_sizes_from_data_ = false;
};

/// Says where each value is last needed. `owned` are the values from outside that nothing needs after the block.
void mark_releases(Block& block, std::set<ValueId> owned) {
  for (const Stage& stage : block.stages) owned.insert(stage.outputs.begin(), stage.outputs.end());
  const auto release = [&](const ValueIds& values, ValueIds& released) {
    std::ranges::copy_if(values, std::back_inserter(released), [&](ValueId value) { return owned.erase(value) > 0; });
  };
  release(block.results, block.released);
  for (auto stage = block.stages.rbegin(); stage != block.stages.rend(); ++stage) {
    release(stage->inputs, stage->released);
    if (auto* branches = std::get_if<stage::Branches>(&stage->kind)) {
      for (Block& branch : branches->branches) mark_releases(branch, {stage->released.begin(), stage->released.end()});
    }
    if (auto* loop = std::get_if<stage::Loop>(&stage->kind)) {
      mark_releases(loop->condition, {});
      mark_releases(loop->body, {loop->carried.begin(), loop->carried.end()});
    }
    release(stage->outputs, stage->released);
  }
}

}  // namespace

Stages cut_into_stages(const Program& program, const SizesAreData& sizes_are_data) {
  Stages stages = StageCutter(program, sizes_are_data).cut();
  mark_releases(stages.main, {});
  return stages;
}

}  // namespace tfgraft::native
