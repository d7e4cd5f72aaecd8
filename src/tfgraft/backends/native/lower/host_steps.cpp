#include "tfgraft/backends/native/lower/host_steps.h"

#include <bit>
#include <deque>

#include "engine/host/host_op.h"
#include "program/stored_form.h"
#include "tfgraft/backends/native/claims/operations.h"
#include "tfgraft/check/engine_tensors.h"

namespace tfgraft::lowering {
namespace {

/// Attrs of other kinds, such as functions, give no numbers.
void append_numbers(const Attr& item, native::Sizes& numbers) {
  if (const auto* flag = item.get_if<bool>()) numbers.push_back(*flag ? 1 : 0);
  if (const auto* number = item.get_if<int64_t>()) numbers.push_back(*number);
  if (const auto* real = item.get_if<float>()) numbers.push_back(std::bit_cast<uint32_t>(*real));
  if (const auto* dtype = item.get_if<DType>()) numbers.push_back(static_cast<int64_t>(*dtype));
  if (const auto* shape = item.get_if<Shape>()) {
    numbers.push_back(shape->dims ? std::ssize(*shape->dims) : -1);
    if (shape->dims) numbers.insert(numbers.end(), shape->dims->begin(), shape->dims->end());
  }
}

void add_attribute(const std::string& name, const Attr& attr, native::Attributes& attributes) {
  if (const auto* text = attr.get_if<std::string>()) {
    attributes.texts[name] = *text;
    return;
  }
  native::Sizes numbers;
  std::vector<std::string_view> texts;
  for (const Attr& item : attr.items()) {
    append_numbers(item, numbers);
    if (const auto* text = item.get_if<std::string>()) texts.emplace_back(*text);
  }
  if (!texts.empty()) attributes.texts[name] = stored_form::pack(texts);
  if (texts.empty()) attributes.numbers[name] = std::move(numbers);
}

}  // namespace

bool has_host_op(Symbol op) { return native::is_host_op(op.str()); }

native::step::Host host_step_of(const Node& node) {
  native::step::Host step{node.op().str()};
  for (const auto& [name, attr] : node.attrs) {
    if (!name.str().starts_with('_')) add_attribute(name.str(), attr, step.attributes);
  }
  return step;
}

std::string_view host_refusal(const Node& node, const Facts& facts) {
  std::deque<EngineInputs> elements;
  std::deque<native::HostTensor> tensors;
  std::vector<const native::HostTensor*> constants;
  for (const Value input : node.inputs()) {
    const Tensor& constant = facts[input].constant;
    constants.push_back(nullptr);
    if (!constant) continue;
    const runtime::Buffer& buffer = elements.emplace_back(std::vector{constant}).buffers().front();
    constants.back() = &tensors.emplace_back(type_of(constant.dtype()).value(), buffer.sizes, buffer.data);
  }
  try {
    const native::step::Host step = host_step_of(node);
    native::prepare_host_op({step.op, step.attributes, constants, node.num_outputs()});
    return "";
  } catch (const std::exception& refusal) {
    // A symbol's text lasts for ever, as a reason's must.
    return Symbol(refusal.what()).str();
  }
}

}  // namespace tfgraft::lowering
