// Weights in the forms that the kernels read. They are shared by content, so two programs that have one constant, such
// as the prefill and the decoding step of a language model, pack it once.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>

#include "engine/plan/plan.h"
#include "engine/system/memory.h"
#include "kernels/kernels.h"

namespace tfgraft::native {

/// What is made of a constant.
struct PackedForm {
  enum class Kind : uint8_t {
    Copy,
    Widened,
    FloatPanels,
    NarrowPanels,
    ColumnScales,
    DepthFactors,
    Pairs,
    IntegerQuads,
    ColumnSums,
    SumLength,
    DepthwiseIntegers,
    WinogradPoints,
    WinogradPairs,
    WinogradFactors,
    RecurrentGates,
    /// Of a table's rows with a recurrent layer's input weights, and its bias.
    TableProducts,
  };

  Kind kind;
  /// The walk through the constant.
  Layout layout;
  /// The length of a segment, or the number of a Winograd form, if the kind has one.
  int64_t variant = 0;

  auto operator<=>(const PackedForm&) const = default;
};

/// Of all programs in the process.
int64_t packed_weight_bytes();

/// The packed weights of one program. Each is packed when a plan first needs it, unless another program has it, and
/// serves all plans.
class PackedWeights {
 public:
  PackedWeights(std::span<const Constant> constants, const Kernels& kernels);
  PackedWeights(const PackedWeights&) = delete;
  PackedWeights& operator=(const PackedWeights&) = delete;
  ~PackedWeights();

  const Constant& constant(int64_t number) const { return constants_[number]; }
  /// The constant's own elements, or for a narrow one, floats.
  const float* floats(int64_t number);
  /// `pack` writes the bytes, and must not ask for other packed weights.
  const char* find_or_pack(const std::vector<int64_t>& constants, PackedForm form, int64_t bytes,
                           const std::function<void(char*)>& pack);

 private:
  using ContentHash = std::array<uint64_t, 2>;
  struct Key;
  class Block;
  class Registry;

  const char* bytes_of(int64_t number);
  ContentHash hash_of(int64_t number);
  std::shared_ptr<Block> new_block(int64_t bytes);

  std::span<const Constant> constants_;
  const Kernels& kernels_;
  std::mutex mutex_;
  std::vector<std::optional<ContentHash>> hashes_;
  std::map<std::pair<std::vector<int64_t>, PackedForm>, std::shared_ptr<Block>> held_;
  /// New blocks lie side by side in this, in the order in which they are used, and in huge pages.
  std::shared_ptr<Memory> slab_;
  int64_t used_of_slab_ = 0;
};

}  // namespace tfgraft::native
