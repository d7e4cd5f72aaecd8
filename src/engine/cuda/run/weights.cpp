#include "engine/cuda/run/weights.h"

#include <string_view>
#include <vector>

#include "engine/cuda/memory.h"
#include "engine/cuda/run/packing.h"

namespace tfgraft::native::cuda {
namespace {

Allocation upload(std::string_view bytes) {
  Allocation memory = Allocation::on_device(std::ssize(bytes));
  copy_with_gpu(memory.data(), bytes.data(), std::ssize(bytes));
  return memory;
}

Allocation upload(const Constant& constant, const std::optional<Packing>& packing) {
  std::vector<float> widened(constant.narrow ? constant.count : 0);
  if (constant.narrow) constant.narrow->widen(0, widened);
  const std::string_view bytes =
      constant.narrow ? std::string_view(reinterpret_cast<const char*>(widened.data()), widened.size() * sizeof(float))
                      : constant.bytes;
  return packing ? upload(packed_bytes(reinterpret_cast<const float*>(bytes.data()), *packing)) : upload(bytes);
}

}  // namespace

char* Weights::address_of(const WeightForm& form) {
  const std::scoped_lock lock(mutex_);
  auto found = uploaded_.find(form);
  if (found == uploaded_.end()) found = uploaded_.emplace(form, upload(constants_[form.constant], form.packing)).first;
  return found->second.data();
}

}  // namespace tfgraft::native::cuda
