// Ops that find which elements are set, or which are equal.

#include <bit>
#include <cmath>
#include <random>

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"
#include "program/checksum.h"

namespace tfgraft::native {
namespace {

/// Where the elements are that are not zero.
template <class Element>
Sizes nonzero_positions(std::span<Element> elements) {
  // Each position is written, and kept only if it counts. A branch would be mispredicted.
  Sizes positions(std::ranges::count_if(elements, [](Element each) { return each != 0; }) + 1);
  int64_t found = 0;
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    positions[found] = i;
    found += elements[i] != 0 ? 1 : 0;
  }
  positions.pop_back();
  return positions;
}

HostTensors where(HostCall& call) {
  constexpr int kHighestRank = 8;
  HostTensor condition = call.input(0);
  const int rank = condition.rank();
  require(rank >= 1 && rank <= kHighestRank, "the condition of Where must have 1 to 8 axes");
  if (condition.width() == 1) {
    condition.type = Type::UInt8;
  } else {
    condition = widened(condition);
  }
  const Sizes positions = with_element_type<uint8_t, float, double, int32_t, int64_t>(
      condition.type, [&]<class Element>(Element) { return nonzero_positions(condition.elements<Element>()); });

  HostTensor result = HostTensor::allocate(Type::Int64, {std::ssize(positions), rank});
  int64_t* out = result.elements<int64_t>().data();
  Sizes coordinates(rank);
  for (int64_t previous = 0; const int64_t position : positions) {
    coordinates.back() += position - std::exchange(previous, position);
    for (int axis = rank - 1; axis > 0 && coordinates[axis] >= condition.sizes[axis]; --axis) {
      coordinates[axis - 1] += coordinates[axis] / condition.sizes[axis];
      coordinates[axis] %= condition.sizes[axis];
    }
    for (const int64_t coordinate : coordinates) *out++ = coordinate;
  }
  return {result};
}

/// Equal items have one number, and the numbers rise in the order in which they first appear.
struct Numbering {
  /// By item.
  Sizes numbers;
  /// By number.
  Sizes first_items;
};

template <class Element>
uint64_t hash_of(Element element) {
  // The seed keeps a client from choosing ids that collide. No answer depends on it.
  static const uint64_t kSeed = std::random_device()();
  uint64_t bits = 0;
  if constexpr (std::is_same_v<Element, Text>) {
    bits = stored_form::checksum_after(kSeed, element.view());
  } else if constexpr (std::is_floating_point_v<Element>) {
    bits = element == 0 ? 0 : std::bit_cast<uint64_t>(static_cast<double>(element));
  } else {
    bits = element;
  }
  constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
  bits = (bits ^ kSeed) * kOddMultiplier;
  return (bits ^ (bits >> 32)) * kOddMultiplier;
}

template <class Element>
bool are_equal(Element a, Element b) {
  if constexpr (std::is_same_v<Element, Text>) {
    return a.view() == b.view();
  } else {
    return a == b;
  }
}

/// The table has open addressing, is at most half full, and holds numbers.
template <class Element>
Numbering number_items(std::span<const Element> items) {
  const int bits = std::bit_width(items.size()) + 1;
  Sizes table(size_t{1} << bits, -1);
  Numbering numbering;
  numbering.numbers.reserve(items.size());
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    int64_t number = std::ssize(numbering.first_items);
    // A NaN equals nothing, and many of them would fill one run of the table.
    if (are_equal(items[i], items[i])) {
      size_t slot = hash_of(items[i]) >> (64 - bits);
      while (table[slot] >= 0 && !are_equal(items[numbering.first_items[table[slot]]], items[i]))
        slot = (slot + 1) & (table.size() - 1);
      if (table[slot] < 0) table[slot] = number;
      number = table[slot];
    }
    if (number == std::ssize(numbering.first_items)) numbering.first_items.push_back(i);
    numbering.numbers.push_back(number);
  }
  return numbering;
}

Numbering number_elements(const HostTensor& tensor) {
  const HostTensor wide = widened(tensor);
  return with_element_type<float, double, int32_t, int64_t, Text>(
      wide.type, [&]<class Element>(Element) { return number_items<Element>(wide.elements<Element>()); });
}

/// Two slices are equal if the numbers of their elements, read as one string, are.
Numbering number_slices(const HostTensor& tensor, int axis) {
  const Sizes numbers = number_elements(tensor).numbers;
  const int64_t slices = requested({tensor.sizes[axis]}).front();
  const int64_t inner = row_length_from(tensor, axis + 1);
  const int64_t length = slices == 0 ? 0 : std::ssize(numbers) / slices;
  Sizes by_slice;
  by_slice.reserve(numbers.size());
  std::vector<Text> texts;
  for (int64_t slice = 0; slice < slices; ++slice) {
    texts.push_back({reinterpret_cast<const char*>(by_slice.data() + by_slice.size()), length * sizeof(int64_t)});
    for (int64_t i = 0; i < length; ++i)
      by_slice.push_back(numbers[(((i / inner * slices) + slice) * inner) + (i % inner)]);
  }
  return number_items<Text>(texts);
}

HostTensors unique(HostCall& call, Type index_type, bool with_counts) {
  const HostTensor& input = call.input(0);
  const Sizes axes = call.inputs.size() > 1 ? vector_of_integers(call.input(1), "axis") : Sizes();
  require(axes.size() <= 1, "Unique takes one axis at most");
  if (axes.empty()) of_rank(input, 1, "the input of Unique");
  const int axis = axes.empty() ? 0 : axis_of(axes.front(), input.rank());
  const Numbering numbering = input.rank() == 1 ? number_elements(input) : number_slices(input, axis);

  Sizes sizes = input.sizes;
  sizes[axis] = std::ssize(numbering.first_items);
  Sizes positions;
  const int64_t blocks = input.count() == 0 ? 0 : count_of(part_of(sizes, 0, axis));
  for (int64_t block = 0; block < blocks; ++block) {
    for (const int64_t item : numbering.first_items) positions.push_back((block * input.sizes[axis]) + item);
  }
  HostTensors outputs{gathered(input, positions, sizes), index_vector(index_type, numbering.numbers)};
  if (with_counts) {
    Sizes counts(sizes[axis]);
    for (const int64_t number : numbering.numbers) ++counts[number];
    outputs.push_back(index_vector(index_type, counts));
  }
  return outputs;
}

HostKernel prepare_unique(const HostNode& node) {
  require_types(node, Elements::Comparable);
  return [index_type = node.attributes.type("out_idx"), with_counts = node.output_count > 2](HostCall& call) {
    return unique(call, index_type, with_counts);
  };
}

HostTensors list_difference(HostCall& call, Type index_type) {
  const HostTensor& kept = of_rank(call.input(0), 1, "x");
  const HostTensor& removed = of_rank(call.input(1), 1, "y");
  const Numbering numbering = number_elements(concatenated(HostTensors{removed, kept}));
  const int64_t start = removed.count();
  Sizes positions;
  for (int64_t i = start; i < std::ssize(numbering.numbers); ++i) {
    if (numbering.first_items[numbering.numbers[i]] >= start) positions.push_back(i - start);
  }
  return {gathered(kept, positions, {std::ssize(positions)}), index_vector(index_type, positions)};
}

HostKernel prepare_list_difference(const HostNode& node) {
  require_types(node, Elements::Comparable);
  return [index_type = node.attributes.type("out_idx")](HostCall& call) { return list_difference(call, index_type); };
}

}  // namespace

std::vector<HostOp> set_ops() {
  return {
      {"Where", taking<Elements::Ordered, where>, for_every_output},
      {"Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2", prepare_unique, for_outputs<0, 2>},
      {"ListDiff", prepare_list_difference, for_every_output},
  };
}

}  // namespace tfgraft::native
