// Checking, making and rearranging host tensors. A *row* is a run of elements that move together, whatever their type.
#pragma once

#include "engine/host/host_tensor.h"
#include "engine/size_limits.h"
#include "engine/system/pool.h"

namespace tfgraft::native {

// These throw std::invalid_argument, and say `name` in it.
const HostTensor& of_rank(const HostTensor& tensor, int rank, const char* name);
void require_within(int64_t index, int64_t length, const char* name);
inline int64_t scalar_integer(const HostTensor& tensor, const char* name) { return of_rank(tensor, 0, name).integer(); }
inline Sizes vector_of_integers(const HostTensor& tensor, const char* name) { return of_rank(tensor, 1, name).ints(); }

/// The sizes of the axes from this one on.
inline Sizes sizes_from(const HostTensor& tensor, int64_t axis) { return part_of(tensor.sizes, axis, tensor.rank()); }
/// The number of elements at each position of the axes before this one.
inline int64_t row_length_from(const HostTensor& tensor, int64_t axis) { return count_of(sizes_from(tensor, axis)); }

/// Calls `visit(Number())` for float32, float64, int32 or int64.
decltype(auto) with_number(Type type, const auto& visit) {
  return with_element_type<float, double, int32_t, int64_t>(type, visit);
}

/// A tensor of int32 or int64.
HostTensor index_tensor(Type type, Sizes sizes, const Sizes& numbers);
inline HostTensor index_vector(Type type, const Sizes& numbers) {
  return index_tensor(type, {std::ssize(numbers)}, numbers);
}
/// Booleans and narrower integers become int32. Any other tensor stays as it is.
HostTensor widened(const HostTensor& tensor);
/// Repeats the elements of `pattern` to these sizes.
HostTensor repeated(const HostTensor& pattern, Sizes sizes);
/// The tensor itself if nothing else sees it, and else a copy.
HostTensor writable(const HostTensor& tensor);
/// The elements of all the parts, one after another, as a vector.
HostTensor concatenated(std::span<const HostTensor> parts);

// In the next three the caller has checked the positions. A negative one is passed over.

/// Row i of `target` becomes row `positions[i]` of `source`.
void gather_rows(const HostTensor& source, const Sizes& positions, const HostTensor& target, Workers threads = {});
/// The same, into a new tensor.
HostTensor gathered(const HostTensor& source, const Sizes& positions, Sizes sizes, Workers threads = {});
/// Row `positions[i]` of `target` becomes row i of `source`. The last write to a row stays.
void scatter_rows(const HostTensor& source, const Sizes& positions, const HostTensor& target);

/// Reads `coordinates` as `count` tuples, each with an index for every one of `sizes`, and gives their row-major
/// positions. Throws std::invalid_argument if one is out of range.
Sizes flat_positions(const Sizes& coordinates, int64_t count, const Sizes& sizes);

/// `into[i] = combine(into[i], from[i])`, in blocks of a fixed length, which compilers vectorise.
template <class Number, class Combine>
void combine_row(Number* __restrict into, const Number* __restrict from, int64_t length, Combine combine) {
  constexpr int64_t kBlock = 8;
  int64_t done = 0;
  for (; done + kBlock <= length; done += kBlock) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kBlock; ++i) into[done + i] = combine(into[done + i], from[done + i]);
  }
  for (; done < length; ++done) into[done] = combine(into[done], from[done]);
}

}  // namespace tfgraft::native
