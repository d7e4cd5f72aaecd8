// A formula as CUDA source, for the kernels of kernels/formula.cuh and for a layer's activation. The source depends on
// the instructions and the types alone, so it serves every shape. For x - mean(x), it is:
//
//   struct Formula {
//     static TFGRAFT_INLINE void along(const Row& row) {
//       const float v1 = row.reduce<op::Mean<float>>(0, [&](const Element& element) {
//         const float v0 = element.template input<float>(0);
//         return v0;
//       });
//       row.store<float>([&](const Element& element) {
//         const float v0 = element.template input<float>(0);
//         const float v2 = op::Sub(v0, v1);
//         return v2;
//       });
//     }
//   };
//
// A formula that reduces no rows has one function, `at(element)`, in place of `along`.
#pragma once

#include <string>
#include <vector>

#include "program/formula.h"

namespace tfgraft::native::cuda {

/// As kernels name it. Null for a type that they lack.
const char* kernel_type(Type type);

/// Such as "op::Sum<float>". Empty unless kernels have the reduction for this type.
std::string reduction_class(Operation operation, Type type);

/// Whether the formula is well formed, and kernels have each of its operations for its types.
bool has_source(const Formula& formula, const std::vector<Type>& inputs);

/// Defines `struct Formula`.
std::string source_of(const Formula& formula, const std::vector<Type>& inputs);

/// For each reduction of the source, in order, the value whose rows it reads.
std::vector<int> reduced_values(const Formula& formula);

}  // namespace tfgraft::native::cuda
