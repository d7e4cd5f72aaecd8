#pragma once

// Each saved overload of a Python method becomes an entry point: placeholders and a call in the main graph, named by a
// Signature. The passes then treat it as they do any signature. An overload that computes what an earlier entry point
// does shares that one, as `serve` of a Keras export shares its signature's.

#include <functional>
#include <set>

#include "tfgraft/ir/model.h"
#include "tfgraft/support/warn.h"

namespace tfgraft {

/// Why a signature or a method is left out when others are named.
inline constexpr const char* kNotNamed = "--signature names others";

/// The names by which --signature can ask for methods.
std::vector<std::string> method_names(const Model& model);

/// Gives an entry point to each overload that is kept, and lists the others in the package's omissions. If `wanted`
/// names any signatures or methods, another method is kept only if it shares an entry point with one of those.
void adopt_methods(Model& model, const std::set<std::string>& wanted, const Warn& warn);

/// Leaves out each overload for which `reason_to_drop` gives a reason, and returns the omissions that it has listed.
/// Python takes the first overload that fits a call, so any later one that would then answer in its place goes too.
std::vector<Omission> drop_overloads(Model& model,
                                     const std::function<std::string(const MethodPath&, Overload&)>& reason_to_drop);
/// Those of methods that no overload uses. Returns whether there were any.
bool erase_unused_entry_points(Model& model);

/// Leaves out the methods that take an input which their entry point no longer has.
void drop_methods_without_inputs(Model& model);

/// Leaves out all of the objects, and so every method.
void drop_objects(Model& model, const std::string& reason);

}  // namespace tfgraft
