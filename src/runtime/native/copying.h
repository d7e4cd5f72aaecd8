// Moving elements about, which is all that many steps do.
#pragma once

#include "runtime/native/planner.h"

namespace tfgraft::native {

/// Copies between two walks of equal sizes.
void add_copy(Planner& planner, const Tensor& from, Layout source, const Tensor& to, Layout target);

/// The elements that a walk through `tensor` meets. If those are all of them in order, nothing is copied.
Tensor gathered(Planner& planner, const Tensor& tensor, const Layout& layout);
Tensor transposed(Planner& planner, const Tensor& tensor, const Sizes& order);

/// A scalar in which each byte is this one.
Tensor scalar_of_bytes(Planner& planner, Type type, uint8_t byte);
/// `margins` has the number of elements before and after each axis. `filler` is a scalar.
Tensor padded(Planner& planner, const Tensor& tensor, const Sizes& margins, const Tensor& filler);
/// The same with such a scalar. Padding the rows and columns of images can then be a stage of a chain.
Tensor padded_with_byte(Planner& planner, const Tensor& tensor, const Sizes& margins, uint8_t byte);
/// For margins that are all valid: the sizes with them, and the walk through the inside.
Layout inside_of_margins(const Sizes& sizes, const Sizes& margins, Sizes& whole);

}  // namespace tfgraft::native
