// A formula as CUDA source, for the kernels of kernels/formula.cuh and for a layer's activation. The source holds no
// size, so it serves every shape. For x - mean(x), it is:
//
//   struct Formula {
//     static constexpr int kAxes = 2, kRun = 4;
//     using Result = float;
//     struct Inputs { Vector<float, kRun> v0; };
//     static TFGRAFT_INLINE Inputs read(const Place<kAxes, kRun>& place) { return {place.neighbours<float>(0), }; }
//     static TFGRAFT_INLINE void along(const Row<Formula>& row) {
//       const float v1 = row.reduce<op::Mean<float>>(0, [&](const Inputs& inputs, int i) {
//         const float v0 = inputs.v0.at[i];
//         return v0;
//       });
//       row.store([&](const Inputs& inputs, int i) {
//         const float v0 = inputs.v0.at[i];
//         const float v2 = op::Sub(v0, v1);
//         return v2;
//       });
//     }
//   };
//
// A formula that reduces no rows has `at(inputs, i)` in place of `along`, and an activation has only that.
#pragma once

#include <string>
#include <vector>

#include "program/formula.h"

namespace tfgraft::native::cuda {

/// As kernels name it. Null for a type that they lack.
const char* kernel_type(Type type);

/// The same, but floats may be stored in 16 bits.
const char* stored_type(Type type);

/// Such as "op::Sum<float>". Empty unless kernels have the reduction for this type.
std::string reduction_class(Operation operation, Type type);

/// Whether the formula is well formed, and kernels have each of its operations for its types.
bool has_source(const Formula& formula, const std::vector<Type>& inputs);

/// How a formula's tensors lie in memory.
struct FormulaStorage {
  struct Input {
    Type type;
    /// Whether it is the same all along a run.
    bool repeats = false;
  };

  std::vector<Input> inputs;
  Type result;
  /// The elements of a run.
  int run = 1;
  /// The most axes of the walk through rows or runs.
  int axes = 2;
};

/// Both define `struct Formula`.
std::string source_of(const Formula& formula, const FormulaStorage& storage);
std::string source_of_activation(const Formula& formula);

/// For each reduction of the source, in order, the value whose rows it reads.
std::vector<int> reduced_values(const Formula& formula);

}  // namespace tfgraft::native::cuda
