#include "engine/host/host_tensor.h"

#include <cstring>

#include "engine/system/memory.h"

namespace tfgraft::native {

HostTensor HostTensor::allocate(Type type, Sizes sizes) {
  // The heap would give a large block back to the system, and pay for its pages again in the next call.
  constexpr int64_t kLargestFromHeap = int64_t{96} << 10;
  const int64_t bytes = count_of(sizes) * width_of(type);
  if (bytes > kLargestFromHeap) {
    auto arena = std::make_shared<Arena>(bytes);
    return {type, std::move(sizes), arena->data(), std::move(arena)};
  }
  auto words = std::make_shared_for_overwrite<int64_t[]>((bytes / sizeof(int64_t)) + 1);
  return {type, std::move(sizes), reinterpret_cast<char*>(words.get()), std::move(words)};
}

HostTensor HostTensor::zeros(Type type, Sizes sizes) {
  HostTensor tensor = allocate(type, std::move(sizes));
  std::memset(tensor.data, 0, tensor.bytes());
  return tensor;
}

Sizes HostTensor::ints() const {
  return with_element_type<int32_t, int64_t>(type, [this]<class Index>(Index) {
    const std::span<Index> all = elements<Index>();
    return Sizes(all.begin(), all.end());
  });
}

int64_t HostTensor::integer() const { return type == Type::Int32 ? scalar<int32_t>() : scalar<int64_t>(); }

HostTensor HostTensor::reshaped(Sizes new_sizes) const {
  require(count_of(new_sizes) == count(), "the new shape has another number of elements");
  return {type, std::move(new_sizes), data, owner};
}

}  // namespace tfgraft::native
