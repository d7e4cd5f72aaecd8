#include "engine/cuda/run/weights.h"

#include <cmath>
#include <string_view>
#include <vector>

#include "engine/cuda/error.h"
#include "engine/cuda/memory.h"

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
