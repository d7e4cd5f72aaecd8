#pragma once

#include "tfgraft/analysis/facts.h"

namespace tfgraft {

/// Whether the node is a function that the native engine can take from the C library, as TensorFlow does for a scalar.
inline bool is_library_function(const Node& node) {
  return node.op().is_any({op::Exp, op::Log, op::Pow}) && node.output().dtype() == DType::F32;
}

/// Finds the nodes whose last bits matter.
///
/// Backends multiply by a reciprocal in place of dividing, fuse a product with a sum, approximate functions in
/// their own way, and skip the rounding to 16 bits. That moves a result by an ulp or so, which is harmless until it
/// meets a step: `ceil(21 / 7)` is 3, but `ceil(21 * (1 / 7))` is 4.
class RoundingHazards {
 public:
  /// With `may_requantize`, a FakeQuant does not count as a step.
  RoundingHazards(const Graph& graph, const Facts& facts, bool may_requantize);

  /// Why only TensorFlow may compute the node; empty if a backend may.
  std::string_view refusal(const Node& node) const;

  /// Whether a backend may take the node despite a step, if it adds, subtracts, multiplies and divides as IEEE says.
  /// That holds for those ops, for library functions of scalars, and for what follows a layer, whose last bits
  /// TensorFlow itself does not keep from one CPU or batch size to the next.
  bool is_safe_in_exact_arithmetic(const Node& node) const;

 private:
  /// Further from a step than this many inexact ops, a value is taken to be no likelier on its edge than elsewhere.
  static constexpr int kFar = 8;

  struct Exposure {
    /// The fewest inexact ops between the node and a step.
    int distance = kFar;
    /// The node's value goes unchanged into or out of a function, where a step could not be seen.
    bool leaves_graph = false;
    /// The node's value is quantised before the next layer. Among a layer's many values, some always lie on the edge of
    /// a step.
    bool is_quantized = false;
    /// The node belongs to a group of 16-bit nodes that has a convolution or matrix product.
    bool in_narrow_layer = false;
    /// The node's floats come from a convolution or matrix product, with no step between.
    bool follows_layer = false;
  };

  void follow_readers(const Node& node);
  void find_narrow_layers(const Graph& graph);

  const Facts& facts_;
  bool may_requantize_;
  NodeMap<Exposure> exposures_;
};

}  // namespace tfgraft
