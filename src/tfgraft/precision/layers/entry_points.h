#pragma once

#include <set>

#include "tfgraft/check/examples.h"
#include "tfgraft/offload/selection.h"

namespace tfgraft {

/// Names of signatures and of methods' entry points.
using EntryPoints = std::set<std::string>;

/// The entry points that may run each cluster, with their twins.
std::map<const Cluster*, EntryPoints> entry_points_by_cluster(const Model& model, const Selection& clusters);

/// Those that one of these examples is for. With `only_samples`, made-up examples do not count.
EntryPoints entry_points_of(const std::vector<Example>& examples, bool only_samples);

bool have_one_in_common(const EntryPoints& some, const EntryPoints& others);

}  // namespace tfgraft
