#pragma once

// The files of op entries, and the rules that several of them share.

#include "tfgraft/ops/op.h"

namespace tfgraft {

using OpFamily = std::span<const OpEntry>;

OpFamily arithmetic_ops();
OpFamily unary_ops();
OpFamily reduction_ops();
OpFamily matrix_ops();
OpFamily network_ops();
OpFamily reshaping_ops();
OpFamily slicing_ops();
OpFamily joining_ops();
OpFamily generating_ops();
OpFamily image_ops();
OpFamily sparse_ops();
OpFamily state_ops();
OpFamily list_ops();
OpFamily flow_ops();
OpFamily text_ops();

/// `names` are separated by spaces.
bool is_listed(Symbol op, std::string_view names);

constexpr OpEntry with_trait(Trait trait, OpEntry entry) {
  entry.trait = trait;
  return entry;
}

inline void same_shape(const Site& site) { site.outputs[0].dims = site.in(0).dims; }
inline void scalar_shape(const Site& site) { site.set({}); }

inline int same_axis(const Site& /*site*/, int input, int axis) { return input == 0 ? axis : kMixes; }
inline int first_axis_only(const Site& /*site*/, int input, int axis) { return input == 0 && axis == 0 ? 0 : kMixes; }
/// For ops that broadcast their inputs, which lines axes up from the right.
inline int broadcast_axis(const Site& site, int input, int axis) {
  return axis + site.outputs[0].rank() - site.rank(input);
}

inline Dims broadcast_dims(std::span<const Dim> a, std::span<const Dim> b) {
  if (a.size() < b.size()) std::swap(a, b);
  Dims dims(a.begin(), a.end());
  for (size_t i = 0; i < b.size(); ++i) {
    Dim& dim = dims[a.size() - b.size() + i];
    require(!dim.is_number() || !b[i].is_number() || dim == b[i] || dim == 1 || b[i] == 1);
    dim = broadcast(dim, b[i]);
  }
  return dims;
}

/// For dimensions that the op requires to be equal.
inline Dims agree(Dims dims, const Dims& other) {
  require(dims.size() == other.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    require(!dims[i].is_number() || !other[i].is_number() || dims[i] == other[i]);
    dims[i] = either(dims[i], other[i]);
  }
  return dims;
}

/// The first `batch_dims` axes of a lookup's table and of its indices pair up.
inline void require_same_batches(std::span<const Dim> table, std::span<const Dim> indices, int64_t batch_dims) {
  require(batch_dims <= std::ssize(table) && batch_dims <= std::ssize(indices));
  for (int64_t i = 0; i < batch_dims; ++i)
    require(!table[i].is_number() || !indices[i].is_number() || table[i] == indices[i]);
}

inline Dims concat(std::initializer_list<std::span<const Dim>> parts) {
  Dims dims;
  for (const auto part : parts) dims.insert(dims.end(), part.begin(), part.end());
  return dims;
}

/// For a quantised op, whose first output is followed by the two ends of its range.
template <void (*Values)(const Site&)>
void with_range(const Site& site) {
  Values(site);
  site.set({}, 1);
  site.set({}, 2);
}

/// The shape that an input spells out.
inline void shape_from(const Site& site, int slot) { site.outputs[0].dims = site.in(slot).elements(); }

}  // namespace tfgraft
