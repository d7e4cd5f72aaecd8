#include "tfgraft/backends/native/lower/assembly.h"

#include "program/codec.h"
#include "program/stored_form.h"

namespace tfgraft::lowering {
namespace {

step::Constant constant_step(const DraftValue& value) {
  if (!value.constant) throw std::logic_error("a rule removed a step whose result is still read");
  step::Constant constant{.type = value.type,
                          .sizes = value.constant.dims(),
                          .weight = value.weight,
                          .widens_at_load = value.widens_at_load};
  if (value.type == Type::String) {
    std::vector<std::string_view> strings;
    for (int64_t i = 0; i < value.constant.size(); ++i) strings.push_back(value.constant.string_at(i));
    constant.bytes = stored_form::pack(strings);
  } else if (!value.weight) {
    constant.bytes = (value.narrow ? value.narrow->bytes : value.constant).bytes();
  }
  if (value.narrow) constant.narrow_format = value.narrow->format;
  return constant;
}

std::optional<Sizes> sizes_of(const DraftValue& value) {
  return value.is_ranked ? std::optional(to_sizes(value.dims)) : std::nullopt;
}

}  // namespace

native::Program assemble(Draft draft) {
  draft.put_in_order();
  native::Program program;
  ValueIds numbers(draft.values.size(), -1);
  ValueId count = 0;
  const auto number_of = [&](ValueId value) {
    if (numbers[value] < 0) {
      program.steps.push_back({constant_step(draft.values[value])});
      numbers[value] = count++;
    }
    return numbers[value];
  };
  for (const ValueId input : draft.inputs) {
    program.inputs.push_back({draft.values[input].type, sizes_of(draft.values[input])});
    numbers[input] = count++;
  }
  for (const DraftStep& each : draft.steps()) {
    Step step{each.kind, each.node, static_cast<int>(each.outputs.size())};
    ValueIds inputs = each.inputs();
    for (ValueId& input : inputs) input = number_of(input);
    step.set_inputs(inputs);
    for (const ValueId output : each.outputs) numbers[output] = count++;
    program.steps.push_back(std::move(step));
  }
  for (const ValueId output : draft.outputs())
    program.outputs.push_back({draft.values[output].type, sizes_of(draft.values[output]), number_of(output)});
  return program;
}

Artifact artifact_of(const Draft& draft, const Draft* uncalibrated) {
  native::Program program = assemble(draft);
  if (uncalibrated) program.uncalibrated = std::make_shared<const native::Program>(assemble(*uncalibrated));
  Artifact artifact{native::encode(program)};
  for (const DraftValue& value : draft.values) {
    if (value.weight && value.narrow) artifact.narrow_weights[*value.weight] = *value.narrow;
  }
  return artifact;
}

}  // namespace tfgraft::lowering
