// Elementwise loops over host tensors, with NumPy's broadcasting.
#pragma once

#include <array>
#include <functional>

#include "engine/host/host_tensor.h"
#include "engine/system/pool.h"

namespace tfgraft::native {

/// Walks up to three dense operands together, in runs along which each either advances or stays on one element.
class Broadcast {
 public:
  static constexpr int kMostOperands = 3;

  struct Run {
    /// The position in the result, and the length.
    int64_t first;
    int64_t count;
    /// By operand: its first element, and 1 if it advances or 0 if it stays.
    std::array<int64_t, kMostOperands> starts;
    std::array<int64_t, kMostOperands> steps;
  };

  /// Throws std::invalid_argument if the sizes do not broadcast.
  explicit Broadcast(std::initializer_list<Sizes> operands);

  /// Of the result.
  const Sizes& sizes() const { return sizes_; }
  /// The runs cover the result once. With several threads they are visited in no particular order.
  void for_each_run(Workers threads, int64_t bytes_each, const std::function<void(const Run&)>& visit) const;

 private:
  Sizes sizes_;
  std::vector<Layout> layouts_;
};

/// `function(x)` for each element of a tensor of `In`. The result has the type that the function returns.
template <class In, class Function>
HostTensor map_elements(const HostTensor& x, Workers threads, Function function) {
  using Out = std::invoke_result_t<Function, In>;
  const In* in = x.elements<In>().data();
  HostTensor result = HostTensor::allocate(type_for<Out>(), x.sizes);
  Out* out = result.elements<Out>().data();
  parallel_ranges(threads, x.count(), sizeof(In) + sizeof(Out),
                  [=](int64_t begin, int64_t end) { std::transform(in + begin, in + end, out + begin, function); });
  return result;
}

/// `function(a, b)` for each pair of elements of a tensor of `A` and one of `B`, which are broadcast together.
template <class A, class B = A, class Function>
HostTensor map_pairs(const HostTensor& a, const HostTensor& b, Workers threads, Function function) {
  using Out = std::invoke_result_t<Function, A, B>;
  const A* all_a = a.elements<A>().data();
  const B* all_b = b.elements<B>().data();
  const Broadcast broadcast({a.sizes, b.sizes});
  HostTensor result = HostTensor::allocate(type_for<Out>(), broadcast.sizes());
  Out* all_out = result.elements<Out>().data();
  broadcast.for_each_run(threads, sizeof(A) + sizeof(B) + sizeof(Out), [=](const Broadcast::Run& run) {
    const A* left = all_a + run.starts[0];
    const B* right = all_b + run.starts[1];
    Out* out = all_out + run.first;
    if (run.steps[1] == 0) {
      // If neither operand advances, the run has one element.
      std::transform(left, left + run.count, out, [=, fixed = *right](A each) { return function(each, fixed); });
    } else if (run.steps[0] == 0) {
      std::transform(right, right + run.count, out, [=, fixed = *left](B each) { return function(fixed, each); });
    } else {
      std::transform(left, left + run.count, right, out, function);
    }
  });
  return result;
}

}  // namespace tfgraft::native
