#include "engine/host/tensors.h"

#include <cstring>

namespace tfgraft::native {
namespace {

/// Calls `move(bytes)`, with a constant for the lengths of single elements, so that copying one is not a call.
void with_row_bytes(int64_t bytes, const auto& move) {
  if (bytes == 4) return move(std::integral_constant<int64_t, 4>());
  if (bytes == 8) return move(std::integral_constant<int64_t, 8>());
  if (bytes == 16) return move(std::integral_constant<int64_t, 16>());
  move(bytes);
}

}  // namespace

const HostTensor& of_rank(const HostTensor& tensor, int rank, const char* name) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): it is given a call's inputs, which outlive the op.
  if (tensor.rank() == rank) return tensor;
  throw std::invalid_argument(std::string(name) + " must have rank " + std::to_string(rank) + ", not " +
                              std::to_string(tensor.rank()));
}

void require_within(int64_t index, int64_t length, const char* name) {
  if (index >= 0 && index < length) [[likely]]
    return;
  throw std::invalid_argument(std::string(name) + " " + std::to_string(index) + " is not in [0, " +
                              std::to_string(length) + ")");
}

HostTensor index_tensor(Type type, Sizes sizes, const Sizes& numbers) {
  HostTensor tensor = HostTensor::allocate(type, std::move(sizes));
  require_well_formed(tensor.count() == std::ssize(numbers));
  with_element_type<int32_t, int64_t>(
      type, [&]<class Index>(Index) { std::ranges::copy(numbers, tensor.elements<Index>().begin()); });
  return tensor;
}

HostTensor widened(const HostTensor& tensor) {
  if (tensor.width() >= width_of(Type::Int32)) return tensor;
  HostTensor narrow = tensor;
  if (narrow.type == Type::Bool) narrow.type = Type::UInt8;
  HostTensor wide = HostTensor::allocate(Type::Int32, tensor.sizes);
  with_element_type<int8_t, uint8_t, int16_t, uint16_t>(narrow.type, [&]<class Narrow>(Narrow) {
    std::ranges::copy(narrow.elements<Narrow>(), wide.elements<int32_t>().begin());
  });
  return wide;
}

HostTensor repeated(const HostTensor& pattern, Sizes sizes) {
  HostTensor result = HostTensor::allocate(pattern.type, std::move(sizes));
  const int64_t bytes = result.bytes();
  if (bytes == 0) return result;
  require_well_formed(pattern.count() > 0 && bytes % pattern.bytes() == 0);
  std::memcpy(result.data, pattern.data, pattern.bytes());
  for (int64_t done = pattern.bytes(); done < bytes; done *= 2)
    std::memcpy(result.data + done, result.data, std::min(done, bytes - done));
  return result;
}

HostTensor writable(const HostTensor& tensor) { return tensor.is_unshared() ? tensor : repeated(tensor, tensor.sizes); }

HostTensor concatenated(std::span<const HostTensor> parts) {
  require_well_formed(!parts.empty());
  int64_t count = 0;
  for (const HostTensor& part : parts) {
    require(part.type == parts.front().type, "an input has the wrong type");
    count += part.count();
  }
  HostTensor result = HostTensor::allocate(parts.front().type, {count});
  for (char* next = result.data; const HostTensor& part : parts) next = std::copy_n(part.data, part.bytes(), next);
  return result;
}

void gather_rows(const HostTensor& source, const Sizes& positions, const HostTensor& target, Workers threads) {
  require(source.type == target.type, "an input has the wrong type");
  if (target.count() == 0) return;
  const int64_t row_bytes = target.bytes() / std::ssize(positions);
  parallel_ranges(threads, std::ssize(positions), row_bytes, [&](int64_t begin, int64_t end) {
    with_row_bytes(row_bytes, [=, rows = positions.data(), from = source.data, to = target.data](auto bytes) {
      for (int64_t i = begin; i < end; ++i) {
        if (rows[i] >= 0) std::memcpy(to + (i * bytes), from + (rows[i] * bytes), bytes);
      }
    });
  });
}

HostTensor gathered(const HostTensor& source, const Sizes& positions, Sizes sizes, Workers threads) {
  HostTensor result = HostTensor::allocate(source.type, std::move(sizes));
  gather_rows(source, positions, result, threads);
  return result;
}

void scatter_rows(const HostTensor& source, const Sizes& positions, const HostTensor& target) {
  require(source.type == target.type, "an input has the wrong type");
  if (source.count() == 0) return;
  with_row_bytes(source.bytes() / std::ssize(positions), [&](auto bytes) {
    for (int64_t i = 0; i < std::ssize(positions); ++i) {
      if (positions[i] >= 0) std::memcpy(target.data + (positions[i] * bytes), source.data + (i * bytes), bytes);
    }
  });
}

Sizes flat_positions(const Sizes& coordinates, int64_t count, const Sizes& sizes) {
  require_well_formed(std::ssize(coordinates) == count * std::ssize(sizes));
  Sizes positions(count);
  for (auto next = coordinates.begin(); int64_t& position : positions) {
    for (const int64_t size : sizes) {
      require_within(*next, size, "index");
      position = (position * size) + *next++;
    }
  }
  return positions;
}

}  // namespace tfgraft::native
