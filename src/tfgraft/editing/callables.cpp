#include "tfgraft/editing/callables.h"

#include <fmt/core.h>

#include <algorithm>

#include "tfgraft/formats/signature_function.h"
#include "tfgraft/interface/methods.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

SavedObject* function_under_signatures(Model& model, const std::string& name) {
  if (!model.package || model.package->objects.empty()) return nullptr;
  SavedObjects& objects = model.package->objects;
  const int signatures = objects.front().child("signatures");
  const int function = signatures < 0 ? -1 : objects[signatures].child(name);
  return function < 0 ? nullptr : &objects[function];
}

bool are_dense(const std::vector<Port>& ports) {
  return std::ranges::all_of(ports, [](const Port& port) { return port.tensors.size() == 1; });
}

std::set<std::string> tensors_of(const std::vector<Port>& ports) {
  std::set<std::string> tensors;
  for (const Port& port : ports) tensors.insert(port.tensors.begin(), port.tensors.end());
  return tensors;
}

std::set<std::string> tensors_of(const std::vector<Parameter>& parameters) {
  std::set<std::string> tensors;
  for (const Parameter& parameter : parameters) tensors.insert(parameter.tensor);
  return tensors;
}

void warn_of_all(const std::vector<Omission>& omissions, const Warn& warn) {
  for (const auto& [name, reason] : omissions) warn_of_dropped(name, reason, warn);
}

}  // namespace

void warn_of_dropped(const std::string& method, const std::string& reason, const Warn& warn) {
  warn(fmt::format("the method '{}' is dropped, since {}", method, reason));
}

void rebind_signature(Model& model, const Signature& signature, const Warn& warn) {
  SavedObject* function = function_under_signatures(model, signature.name);
  if (!function) return;
  if (are_dense(signature.inputs) && are_dense(signature.outputs)) {
    *function = signature_function(signature);
  } else {
    drop_all_methods(model, fmt::format("the changed signature '{}' has a sparse or ragged tensor", signature.name),
                     warn);
  }
}

void rebind_separate_signatures(Model& model, const Warn& warn) {
  if (!model.package) return;
  std::set<std::string> listed;
  for (const Signature& signature : model.signatures) {
    if (!signature.is_method) listed.insert(signature.name);
  }
  for (const std::string& name : listed) {
    const SavedObject* function = function_under_signatures(model, name);
    if (function && !function->overloads.empty() && !listed.contains(function->overloads.front().entry_point))
      rebind_signature(model, *std::ranges::find(model.signatures, name, &Signature::name), warn);
  }
  erase_unused_entry_points(model);
}

void drop_unfit_methods(Model& model, const Signature& signature, const Warn& warn) {
  if (!model.package) return;
  const SavedObjects& objects = model.package->objects;
  const std::set<std::string> inputs = tensors_of(signature.inputs);
  const std::set<std::string> outputs = tensors_of(signature.outputs);
  const auto reason_to_drop = [&](const MethodPath& path, const Overload& overload) -> std::string {
    if (objects[path.owners.back()].kind == SavedObject::Kind::Signatures || overload.entry_point != signature.name)
      return "";
    const bool has_inputs = tensors_of(overload.arguments) == inputs;
    if (has_inputs && std::ranges::includes(outputs, tensors_of(overload.results))) return "";
    return fmt::format("it shares the signature '{}', {}", signature.name,
                       has_inputs ? "which lost an output" : "whose inputs changed");
  };
  warn_of_all(drop_overloads(model, reason_to_drop), warn);
  erase_unused_entry_points(model);
}

void keep_only_mended_overloads(Model& model, const std::function<bool(Overload&)>& mend, const std::string& reason,
                                const Warn& warn) {
  const auto reason_to_drop = [&](const MethodPath& path, Overload& overload) -> std::string {
    if (mend(overload)) return "";
    if (path.is_signature()) throw BadInput("the signature '{}' cannot be saved, since {}", path.names.back(), reason);
    return reason;
  };
  warn_of_all(drop_overloads(model, reason_to_drop), warn);
  if (erase_unused_entry_points(model)) model.pin_interface();
}

void drop_all_methods(Model& model, const std::string& reason, const Warn& warn) {
  for (const std::string& name : method_names(model)) warn_of_dropped(name, reason, warn);
  drop_objects(model, reason);
  std::erase_if(model.signatures, [](const Signature& each) { return each.is_method; });
  model.pin_interface();
}

}  // namespace tfgraft
