#include "engine/cuda/run/packing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "engine/cuda/error.h"
#include "engine/cuda/kernels/product_arguments.h"

namespace tfgraft::native::cuda {
namespace {

uint16_t to_bfloat16(float x) {
  const uint16_t bits = bfloat16_bits_of(x);
  if (std::isinf(from_bfloat16(bits)) && !std::isinf(x)) throw GpuError("a weight is too large for bfloat16");
  return bits;
}

uint16_t to_float16(float x) {
  if (std::isfinite(x) && float16_bits_of(std::abs(x)) == kFloat16Infinity)
    throw GpuError("a weight is too large for float16");
  return float16_bits_of(x);
}

constexpr uint32_t kBitsThatTf32Lacks = (uint32_t{1} << 13U) - 1;

/// What a tensor core reads of a float.
float cut_to_tf32(float x) { return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & ~kBitsThatTf32Lacks); }

/// A number that would round to infinity is cut.
float to_tf32(float x) {
  if (std::isnan(x)) return NAN;
  const float nearest = cut_to_tf32(std::bit_cast<float>(std::bit_cast<uint32_t>(x) + (kBitsThatTf32Lacks / 2) + 1));
  return std::isinf(nearest) ? cut_to_tf32(x) : nearest;
}

float low_part(float x) {
  if (std::isinf(x)) throw GpuError("a weight is infinite");
  return to_tf32(x - cut_to_tf32(x));
}

/// The lines of the walk, each filled up with zeros.
template <class Element>
std::vector<Element> in_lines(const float* weights, const Packing& packing, Element (*convert)(float)) {
  const Layout& walk = packing.walk;
  const Layout lines = walk.axes(0, walk.rank() - packing.line_axes);
  const Layout line = walk.axes(lines.rank(), walk.rank());
  const int64_t line_count = lines.count();
  Sizes along_line(line.count());
  line.offsets(0, std::ssize(along_line), along_line.data());
  std::vector<Element> packed(line_count * packing.pitch);
  for (int64_t i = 0; i < line_count; ++i) {
    // Both parts of the walk count from its start.
    const int64_t first = lines.offset(i) - walk.start;
    Element* out = packed.data() + (i * packing.pitch);
    for (const int64_t offset : along_line) *out++ = convert(weights[first + offset]);
  }
  return packed;
}

/// Each part is [columns, depth]. LayerArguments has the layout of the result.
template <class Element>
std::string in_tiles(const std::vector<std::vector<Element>>& parts, int64_t columns) {
  constexpr int kRun = kVectorBytes / sizeof(Element);
  const int64_t vectors = std::ssize(parts.front()) / columns / kRun;
  const int64_t part_bytes = divide_up(columns, kColumnGroup) * kColumnGroup * kLineBytes;
  std::string tiles(divide_up(vectors, kVectorsOfLine) * parts.size() * part_bytes, '\0');
  for (int64_t part = 0; part < std::ssize(parts); ++part) {
    for (int column = 0; column < columns; ++column) {
      const int line = line_of_column(column, kRun);
      for (int vector = 0; vector < vectors; ++vector) {
        const int64_t slab = (vector / kVectorsOfLine * std::ssize(parts)) + part;
        const int64_t place = (int64_t{line} * kVectorsOfLine) + swizzled(line, vector % kVectorsOfLine);
        std::memcpy(&tiles[(slab * part_bytes) + (place * kVectorBytes)],
                    &parts[part][((column * vectors) + vector) * kRun], kVectorBytes);
      }
    }
  }
  return tiles;
}

template <class Element>
std::string packed_as(const float* weights, const Packing& packing, Element (*convert)(float)) {
  std::vector<std::vector<Element>> parts;
  const std::vector<Element>& lines = parts.emplace_back(in_lines(weights, packing, convert));
  if (packing.tiled_columns == 0) return {reinterpret_cast<const char*>(lines.data()), lines.size() * sizeof(Element)};
  if constexpr (std::is_same_v<Element, float>) {
    if (packing.multiplier == Multiplier::SplitFloat32) {
      std::vector<float> low(lines.size());
      std::ranges::transform(lines, low.begin(), low_part);
      parts.push_back(std::move(low));
    }
  }
  return in_tiles(parts, packing.tiled_columns);
}

}  // namespace

std::string packed_bytes(const float* weights, const Packing& packing) {
  if (packing.multiplier == Multiplier::Float16) return packed_as(weights, packing, to_float16);
  if (packing.multiplier == Multiplier::BFloat16) return packed_as(weights, packing, to_bfloat16);
  if (packing.multiplier == Multiplier::Tf32) return packed_as(weights, packing, to_tf32);
  return packed_as<float>(weights, packing, [](float x) { return x; });
}

}  // namespace tfgraft::native::cuda
