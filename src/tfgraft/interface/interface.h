#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tfgraft/interface/flag_values.h"
#include "tfgraft/ir/model.h"
#include "tfgraft/support/warn.h"

namespace tfgraft {

struct InterfaceOptions {
  std::vector<InputChoice> inputs;
  std::vector<std::string> outputs;
  /// Methods may be named too.
  std::vector<std::string> signatures;
  /// Each is "NAME=VALUE".
  std::vector<std::string> constants;
  /// Nodes to keep from being pruned, if the graph has them. They become the targets of a last signature, for the
  /// caller to remove.
  std::optional<std::vector<std::string>> spared;
  /// If not empty, why the result cannot have a SavedModel's Python methods.
  std::string no_methods_because;
};

/// Decides what the model is fed and asked for, and cuts away whatever a feed hides. Returns the inputs that it made
/// constant, by tensor name.
std::map<std::string, Tensor> select_interface(Model& model, const InterfaceOptions& options, const Warn& warn);

/// Whether `name`, as a user would type it, means this port.
bool names_port(const Port& port, std::string_view name);

}  // namespace tfgraft
