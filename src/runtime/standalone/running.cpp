// Runs an entry point: checks its inputs, and calls its clusters in turn.
#include <map>

#include "engine/plan/layout.h"
#include "runtime/standalone/model.h"

namespace tfgraft::standalone {
namespace {

using native::IndexedOp;
using native::Type;

void check_inputs(const EntryPoint& entry_point, std::span<const Buffer> inputs) {
  native::require(inputs.size() == entry_point.inputs.size(), "the call has the wrong number of inputs");
  std::map<std::string_view, int64_t> named_sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const native::IndexedPort& port = entry_point.inputs[i];
    const Sizes& sizes = inputs[i].sizes;
    // Throws if a size is negative, or the count too large.
    native::count_of(sizes);
    if (!runtime::fits(port.sizes, sizes)) {
      throw std::invalid_argument("the input '" + port.key + "' has the shape " + runtime::describe(sizes) +
                                  ", but must be " + runtime::describe(*port.sizes));
    }
    for (size_t axis = 0; axis < port.size_names.size(); ++axis) {
      const std::string& name = port.size_names[axis];
      if (name.empty() || named_sizes.try_emplace(name, sizes[axis]).first->second == sizes[axis]) continue;
      throw std::invalid_argument("--inputs gave the name " + name + " to axis " + std::to_string(axis) + " of '" +
                                  port.key + "' and to another, but their sizes differ");
    }
  }
}

int64_t bytes_of(const Sizes& sizes, Type type) { return runtime::element_count(sizes) * width_of(type); }

std::shared_ptr<int64_t[]> aligned_bytes(int64_t bytes) {
  return std::make_shared_for_overwrite<int64_t[]>((bytes / sizeof(int64_t)) + 1);
}

template <class Number>
void add_or_subtract(const Buffer& old, bool adds, char* change_and_result) {
  const auto* before = reinterpret_cast<const Number*>(old.data);
  auto* numbers = reinterpret_cast<Number*>(change_and_result);
  const int64_t count = runtime::element_count(old.sizes);
  for (int64_t i = 0; i < count; ++i) numbers[i] = adds ? before[i] + numbers[i] : before[i] - numbers[i];
}

}  // namespace

void Model::run_cluster(const IndexedOp& op, const Wiring& wiring, std::vector<Value>& values, const Allocate& allocate,
                        native::CallScope& scope) const {
  runtime::Runner& runner = *runners_[op.target];
  std::vector<Buffer> inputs;
  inputs.reserve(op.inputs.size());
  for (const int64_t input : op.inputs) inputs.push_back(values[input].buffer);
  const size_t first = values.size();
  values.resize(first + runner.outputs().size());
  const auto allocate_result = [&](size_t result, const Sizes& sizes) {
    Value& value = values[first + result];
    const int output = wiring.outputs[first + result];
    if (output < 0) value.owner = aligned_bytes(bytes_of(sizes, wiring.types[first + result]));
    value.buffer = {sizes, output < 0 ? static_cast<char*>(value.owner.get()) : allocate(output, sizes)};
    return value.buffer.data;
  };
  runner.run(inputs, std::cref(allocate_result), scope);
}

void Model::assign(const IndexedOp& op, const Buffer& given) {
  Value& variable = variables_[op.target];
  const Type type = index_.variables[op.target].type;
  const std::shared_ptr<void> owner = aligned_bytes(bytes_of(given.sizes, type));
  auto* data = static_cast<char*>(owner.get());
  std::copy_n(given.data, bytes_of(given.sizes, type), data);
  if (op.kind != IndexedOp::Kind::Assign) {
    native::require(given.sizes == variable.buffer.sizes, "a variable is updated by a value of another shape");
    const bool adds = op.kind == IndexedOp::Kind::AssignAdd;
    switch (type) {
      case Type::Float32: add_or_subtract<float>(variable.buffer, adds, data); break;
      case Type::Float64: add_or_subtract<double>(variable.buffer, adds, data); break;
      case Type::Int32: add_or_subtract<int32_t>(variable.buffer, adds, data); break;
      case Type::Int64: add_or_subtract<int64_t>(variable.buffer, adds, data); break;
      default: throw std::invalid_argument("a variable of this type cannot be added to");
    }
  }
  variable = {{given.sizes, data}, owner};
}

bool Model::takes_gpu_memory(size_t entry_point) const {
  const EntryPoint& described = index_.entry_points.at(entry_point);
  const Wiring& wiring = wirings_[entry_point];
  // The host copies the outputs that no cluster writes.
  for (int i = 0; i < std::ssize(described.outputs); ++i) {
    if (wiring.outputs[described.outputs[i].value] != i) return false;
  }
  return !wiring.uses_variables && std::ranges::all_of(described.ops, [&](const IndexedOp& op) {
    return op.kind != IndexedOp::Kind::Cluster || runners_[op.target]->takes_gpu_memory();
  });
}

void Model::run(size_t entry_point, std::span<const Buffer> inputs, const Allocate& allocate,
                native::CallScope& scope) {
  const EntryPoint& described = index_.entry_points.at(entry_point);
  const Wiring& wiring = wirings_[entry_point];
  check_inputs(described, inputs);
  std::unique_lock turn(variables_mutex_, std::defer_lock);
  if (wiring.uses_variables) turn.lock();

  std::vector<Value> values;
  values.reserve(wiring.types.size());
  for (const Buffer& input : inputs) values.push_back({input});
  for (const IndexedOp& op : described.ops) {
    switch (op.kind) {
      case IndexedOp::Kind::Constant: values.push_back(constants_[op.target]); break;
      case IndexedOp::Kind::Read: values.push_back(variables_[op.target]); break;
      case IndexedOp::Kind::Cluster: run_cluster(op, wiring, values, allocate, scope); break;
      default: assign(op, values[op.inputs.front()].buffer);
    }
  }
  for (int i = 0; i < std::ssize(described.outputs); ++i) {
    const native::IndexedPort& output = described.outputs[i];
    if (wiring.outputs[output.value] == i) continue;
    const Buffer& value = values[output.value].buffer;
    std::copy_n(value.data, bytes_of(value.sizes, output.type), allocate(i, value.sizes));
  }
}

}  // namespace tfgraft::standalone
