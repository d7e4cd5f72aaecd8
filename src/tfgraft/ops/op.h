#pragma once

#include <span>
#include <stdexcept>
#include <string_view>

#include "tfgraft/ir/graph.h"
#include "tfgraft/ops/fact.h"

namespace tfgraft {

/// In rising order of how much they bind a rewrite.
enum class Effects : uint8_t {
  Pure,
  /// Not a function of its inputs, but free to move and to go if unused: random numbers, handles, placeholders.
  Unrepeatable,
  /// Observes state, so it keeps its order with writes. It may go if unused.
  Reads,
  Writes,
};

/// How an op takes to 16-bit floats.
enum class Precision : uint8_t {
  /// Stays as it is, and says nothing of its neighbours.
  Neutral,
  /// Gains from narrowing.
  Allow,
  /// Arithmetic that is safe unless it carries on from a denied op.
  Infer,
  /// Only moves or selects values.
  Clear,
  /// Needs float32's digits.
  Deny,
  /// Needs float32's range: denied in float16, inferred in bfloat16.
  DenyNarrowRange,
};

/// Names a group of ops that rewrites, analyses and backends treat alike. An op has at most one.
enum class Trait : uint8_t {
  None,
  Placeholder,
  /// Declares a variable, of the resource kind or the reference kind.
  Variable,
  /// Gives the variable that is its first input the value of its second.
  Assignment,
  /// The sum of two tensors, with broadcasting.
  Addition,
  Comparison,
  /// Takes each element from its second input or its third, as its first says.
  Select,
  /// Keeps the elements in order under another shape.
  Reshape,
  BatchNorm,
  /// The plain maximum or mean of each window.
  Pooling,
  /// With a filter for its second input, and nothing fused into it. ops/views.h reads this trait and the next two.
  Convolution,
  MatrixProduct,
  /// Takes parts of its first input at the indices in its second.
  Lookup,

  // ops/traits.cpp lists the ops of the following traits, since many of those ops have no entry.
  /// Rounds floats to the steps of a quantised type, and keeps them as floats.
  FakeQuant,
  /// Quantises, or computes on quantised values.
  Quantization,
  /// Reduces the rows of its first input that its second input names, by segment.
  SparseSegmentReduction,
  /// Picks the best of some boxes that overlap.
  Suppression,
  TensorList,
  /// Declares a lookup table.
  HashTable,
  /// Updates the rows of a variable that its second input names.
  RowScatter,
  /// A TensorFlow 1 optimiser's step on some rows of a variable and of its slots.
  SparseApply,
  /// Hands on a reference to a TensorFlow 1 variable. Without the prefix "Ref", the op's name is that of its plain
  /// form.
  PassesReference,
  /// Runs only under XLA.
  NeedsXla,
};

/// Thrown by a rule for a node that TensorFlow would refuse to run.
struct Malformed : std::exception {};

inline void require(bool condition) {
  if (!condition) throw Malformed();
}

/// Maps a possibly negative axis into [0, rank).
inline int normalize_axis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

/// A node with what is known of its inputs and outputs: all that a rule of its op gets to see.
struct Site {
  const Node& node;
  std::span<const Fact* const> inputs;
  std::span<Fact> outputs;

  const Fact& in(int slot) const;
  int rank(int slot) const { return in(slot).rank(); }
  /// For an input whose rank is known.
  const Dims& dims(int slot) const { return in(slot).dims.value(); }
  /// For an input that the op requires to be of this rank.
  Dims dims(int slot, int rank) const;
  const Tensor& constant(int slot) const { return in(slot).constant; }
  /// For an input that is constant.
  Ints ints(int slot) const;
  int64_t scalar(int slot) const;
  /// The elements of a small integer input of which there must be `count`, each perhaps unknown.
  Dims elements(int slot, size_t count) const;

  void set(Dims dims, int output = 0) const { outputs[output].dims = std::move(dims); }
  void set_elements(Dims elements) const { outputs[0].symbolic = std::make_shared<const Dims>(std::move(elements)); }
  /// The sizes of an output, for a kernel: they are fixed by the time it is called.
  Ints sizes(int output = 0) const { return to_sizes(outputs[output].dims.value()); }
};

/// A set of input slots. Negative slots count from the end.
class Slots {
 public:
  constexpr Slots() = default;
  constexpr Slots(std::initializer_list<int> slots) {
    for (const int slot : slots) {
      if (slot < 0) {
        from_end_ |= 1U << (-slot - 1);
      } else {
        from_start_ |= 1U << slot;
      }
    }
  }
  static constexpr Slots all_but(Slots excluded) {
    excluded.inverted_ = true;
    return excluded;
  }
  static constexpr Slots all() { return all_but({}); }

  bool empty() const { return !inverted_ && from_start_ == 0 && from_end_ == 0; }
  bool contains(int slot, int count) const {
    return inverted_ != (has(from_start_, slot) || has(from_end_, count - 1 - slot));
  }

 private:
  static bool has(uint32_t bits, int position) { return position < 32 && ((bits >> position) & 1U) != 0; }
  uint32_t from_start_ = 0;
  uint32_t from_end_ = 0;
  bool inverted_ = false;
};

/// From `OpEntry::follow`: positions along this axis influence one another, or change places.
constexpr int kMixes = -1;

/// How the rows of a batch pass through an op, where `OpEntry::follow` is not the whole story.
enum class RowRule : uint8_t {
  Follow,
  /// Keeps the elements in order under another shape.
  Regroup,
  /// Reads only the shape of its input.
  Measure,
  /// Repeats its input to the sizes it is given, so it can make rows out of none.
  Repeat,
  /// Moves blocks between space and the first axis, where each block holds all the rows.
  Blocks,
};

/// All we know of an op. Every part is optional, and a missing part claims nothing.
struct OpEntry {
  /// Separated by spaces.
  std::string_view names;
  Trait trait = Trait::None;
  Effects effects = Effects::Pure;

  /// `shape` and `follow` are called only when these inputs have a known rank, and these are constant.
  Slots ranked;
  Slots constants;
  /// The only rank that the op takes for its first two inputs, where an unknown one would otherwise hold a backend
  /// back.
  int operand_rank = -1;
  /// Fills in the output facts. A dimension left unknown gets a fresh name.
  void (*shape)(const Site&) = nullptr;

  /// Computes an output from constant inputs, once `shape` has fixed its sizes. No tensor declines.
  Tensor (*evaluate)(const Site&, int output) = nullptr;
  /// Inputs whose elements the op only rearranges, so that `evaluate` can rearrange symbolic values too.
  Slots moves;

  /// The output axis whose position i depends on position i of this input axis alone, and in the same way for each i.
  /// It is asked about any axis, not only the first. Where several inputs run along one output axis, it must name that
  /// axis for all of them or for none: a caller cuts just those that it names.
  int (*follow)(const Site&, int input, int axis) = nullptr;
  /// Inputs that give output sizes, where the number of rows may appear without mixing them.
  Slots sizes;
  RowRule rows = RowRule::Follow;

  Precision precision = Precision::Neutral;
  /// Multiply-adds for each output element. Only convolutions and matrix products have it.
  Dim (*work)(const Site&) = nullptr;

  /// Only for a composite, an op of our own that stands for several of TensorFlow's. Gives those as a graph in the
  /// text form of formats/text_form.h, with a parameter for each input of the node and a result for each output.
  std::string (*decompose)(const Node&) = nullptr;

  bool applies(const Site& site) const;
};

/// For an op with no entry: one that has only its effects, taken from its signature, or Writes if it has none.
const OpEntry& entry_of(Symbol op);

Trait trait_of(Symbol op);
inline bool has_trait(const Node& node, Trait trait) { return trait_of(node.op()) == trait; }
/// As `Value::produced_by`, for any op with the trait.
inline Node* produced_by(Value value, Trait trait) {
  return has_trait(*value.node, trait) && !value.node->fed ? value.node : nullptr;
}
inline bool is_composite(Symbol op) { return entry_of(op).decompose != nullptr; }

}  // namespace tfgraft
