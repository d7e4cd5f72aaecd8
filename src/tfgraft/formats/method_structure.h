#pragma once

#include "tfgraft/ir/objects.h"

namespace tfgraft {

/// How Python nests an overload's arguments and results, as the JSON that python/tfgraft_runtime/_methods.py reads.
/// Empty if they hold anything but tensors, plain values, lists, tuples and dicts.
std::string describe_structure(const MethodPath& path, const SavedObject& method, const Overload& overload);

/// Whether some arguments fit both overloads.
bool share_calls(const Overload& first, const Overload& second);

}  // namespace tfgraft
