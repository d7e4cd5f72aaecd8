#include "engine/host/rows.h"

#include <algorithm>

namespace tfgraft::native {

HostTensor sparse_indices_of(const Sizes& splits) {
  HostTensor indices = HostTensor::allocate(Type::Int64, {splits.back(), 2});
  int64_t* out = indices.elements<int64_t>().data();
  for (int64_t row = 0; row + 1 < std::ssize(splits); ++row) {
    const int64_t length = splits[row + 1] - splits[row];
    for (int64_t column = 0; column < length; ++column) {
      *out++ = row;
      *out++ = column;
    }
  }
  return indices;
}

int64_t longest_row_of(const Sizes& splits) {
  int64_t longest = 0;
  for (size_t i = 1; i < splits.size(); ++i) longest = std::max(longest, splits[i] - splits[i - 1]);
  return longest;
}

HostTensors sparse_tensor_of(const Sizes& splits, HostTensor values) {
  return {sparse_indices_of(splits), std::move(values),
          index_vector(Type::Int64, {std::ssize(splits) - 1, longest_row_of(splits)})};
}

Sizes checked_splits(const HostTensor& splits, int64_t count) {
  Sizes all = splits.ints();
  require(splits.rank() == 1 && !all.empty() && all.front() == 0 && all.back() == count && std::ranges::is_sorted(all),
          "row splits must rise from 0 to the number of values");
  return all;
}

}  // namespace tfgraft::native
