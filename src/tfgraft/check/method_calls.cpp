#include "tfgraft/check/method_calls.h"

#include <set>

namespace tfgraft {

std::vector<MethodCall> calls_of(const SavedObjects& objects) {
  std::vector<MethodCall> calls;
  for (const MethodPath& path : methods_of(objects)) {
    for (const Overload& overload : objects[path.method].overloads) {
      if (overload.entry_point.empty()) continue;
      MethodCall& call = calls.emplace_back(MethodCall{overload.entry_point, path.names, overload.position});
      for (const Parameter& argument : overload.arguments) call.inputs.push_back(argument.tensor);
      for (const Parameter& result : overload.results) call.outputs.push_back(result.tensor);
    }
  }
  return calls;
}

std::vector<MethodCall> calls_for_methods(std::vector<MethodCall> calls, const std::vector<Signature>& entry_points) {
  std::set<std::string> wanted;
  for (const Signature& entry_point : entry_points) {
    if (entry_point.is_method) wanted.insert(entry_point.name);
  }
  std::vector<MethodCall> chosen;
  for (MethodCall& call : calls) {
    if (wanted.erase(call.entry_point) > 0) chosen.push_back(std::move(call));
  }
  return chosen;
}

}  // namespace tfgraft
