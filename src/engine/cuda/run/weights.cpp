#include "engine/cuda/run/weights.h"

#include <bit>
#include <cmath>
#include <string_view>
#include <vector>

#include "engine/cuda/error.h"
#include "engine/cuda/memory.h"

namespace tfgraft::native::cuda {
namespace {

/// Drops the lowest bits, rounding to the nearest and a tie to the even neighbour.
uint32_t rounded_off(uint32_t bits, unsigned dropped) {
  return (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1U)) >> dropped;
}

uint16_t to_bfloat16(float x) {
  constexpr uint16_t kNan = 0x7fc0;
  if (std::isnan(x)) return kNan;
  const auto bits = static_cast<uint16_t>(rounded_off(std::bit_cast<uint32_t>(x), 16));
  if (std::isinf(from_bfloat16(bits)) && !std::isinf(x)) throw GpuError("a weight is too large for bfloat16");
  return bits;
}

uint16_t to_float16(float x) {
  constexpr uint32_t kInfinity = 0x7c00;
  constexpr uint32_t kNan = 0x7e00;
  constexpr uint32_t kDifferenceOfBiases = uint32_t{127 - 15} << 23U;
  constexpr float kSmallestNormal = 0x1p-14F;
  const uint32_t sign = std::signbit(x) ? 0x8000 : 0;
  const float size = std::abs(x);
  if (!std::isfinite(x)) return sign | (std::isnan(x) ? kNan : kInfinity);
  if (size < kSmallestNormal) return sign | static_cast<uint32_t>(std::nearbyint(size * 0x1p24F));
  const uint32_t bits = rounded_off(std::bit_cast<uint32_t>(size) - kDifferenceOfBiases, 13);
  if (bits >= kInfinity) throw GpuError("a weight is too large for float16");
  return sign | bits;
}

Allocation upload(std::string_view bytes) {
  Allocation memory = Allocation::on_device(std::ssize(bytes));
  copy_with_gpu(memory.data(), bytes.data(), std::ssize(bytes));
  return memory;
}

template <class Element>
std::string_view bytes_of(const std::vector<Element>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(Element)};
}

template <class Element>
Allocation upload_packed(const float* elements, const Packing& packing, Element (*convert)(float)) {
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
    for (const int64_t offset : along_line) *out++ = convert(elements[first + offset]);
  }
  return upload(bytes_of(packed));
}

Allocation upload(const Constant& constant, const std::optional<Packing>& packing) {
  std::vector<float> widened(constant.narrow ? constant.count : 0);
  if (constant.narrow) constant.narrow->widen(0, widened);
  const std::string_view bytes = constant.narrow ? bytes_of(widened) : constant.bytes;
  if (!packing) return upload(bytes);
  const auto* floats = reinterpret_cast<const float*>(bytes.data());
  if (packing->encoding == Encoding::Float32) return upload_packed<float>(floats, *packing, [](float x) { return x; });
  return upload_packed(floats, *packing, packing->encoding == Encoding::Float16 ? to_float16 : to_bfloat16);
}

}  // namespace

char* Weights::address_of(const WeightForm& form) {
  const std::scoped_lock lock(mutex_);
  auto found = uploaded_.find(form);
  if (found == uploaded_.end()) found = uploaded_.emplace(form, upload(constants_[form.constant], form.packing)).first;
  return found->second.data();
}

}  // namespace tfgraft::native::cuda
