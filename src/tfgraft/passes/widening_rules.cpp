// Weights that a model stores in 8 or 16 bits become float32 constants, which a layer of the native engine needs. It
// finds that they fit fewer bits, and stores them so again.

#include <algorithm>
#include <cmath>

#include "tfgraft/passes/rules.h"

namespace tfgraft {
namespace {

/// Whether the value is a layer's weights or a table, or becomes them through arithmetic that may be constant.
bool becomes_weights(Value value, int depth = 0) {
  constexpr int kFarthestLayer = 4;
  return std::ranges::any_of(value.uses(), [&](Use use) {
    const Node& reader = *use.user;
    if (entry_of(reader.op()).work) return use.slot == 1;
    if (has_trait(reader, Trait::Lookup)) return use.slot == 0;
    const bool passes_on = has_trait(reader, Trait::Addition) || has_trait(reader, Trait::Reshape) ||
                           reader.op().is_any({op::Mul, op::Sub, op::RealDiv, op::Transpose, op::Identity});
    return passes_on && depth < kFarthestLayer && becomes_weights(reader.output(), depth + 1);
  });
}

bool are_narrow_weights(const Node& root, const Tensor& stored) {
  return stored && stored.is_plain() && byte_width(stored.dtype()) < sizeof(float) && stored.rank() >= 2 &&
         stored.stored_size() == stored.dense_bytes() && root.output().dtype() == DType::F32 &&
         becomes_weights(root.output());
}

Outcome widen_cast(Node& root, Rewriter& rw) {
  if (!are_narrow_weights(root, rw.constant(root.input(0)))) return kNoMatch;
  const Tensor widened = rw.facts().evaluate(root.output());
  return widened ? rw.replace(root, rw.add_constant(widened)) : kNoMatch;
}

/// A stored integer q stands for offset + q * scale.
struct Line {
  float scale;
  float offset;
};

Line line_of(const Node& dequantize, bool is_signed, float min, float max) {
  const float lowest = is_signed ? INT8_MIN : 0;
  if (dequantize.text("mode") == "SCALED") {
    if (!is_signed) return {max / UINT8_MAX, 0};
    return {std::max(min / (dequantize.flag("narrow_range") ? lowest + 1 : lowest), max / INT8_MAX), 0};
  }
  const float scale = (max - min) / UINT8_MAX;
  const float start = dequantize.text("mode") == "MIN_FIRST" && scale != 0 ? std::round(min / scale) * scale : min;
  return {scale, start - (lowest * scale)};
}

Outcome widen_dequantize(Node& root, Rewriter& rw) {
  const Tensor stored = rw.constant(root.input(0));
  const Tensor mins = rw.constant(root.input(1));
  const Tensor maxes = rw.constant(root.input(2));
  if (!are_narrow_weights(root, stored) || byte_width(stored.dtype()) != 1 || !mins || !maxes) return kNoMatch;
  const int64_t axis = root.integer("axis");
  if (axis < -1 || axis >= stored.rank() || (axis >= 0 && root.text("mode") == "MIN_FIRST")) return kNoMatch;
  const int64_t channels = axis < 0 ? 1 : stored.dims()[axis];
  if (mins.size() != channels || maxes.size() != channels) return kNoMatch;
  const int64_t inner = checked_product(Ints(stored.dims().begin() + axis + 1, stored.dims().end())).value();
  const bool is_signed = stored.dtype() == DType::QI8;
  std::vector<Line> lines;
  for (int64_t i = 0; i < channels; ++i)
    lines.push_back(line_of(root, is_signed, mins.as<float>()[i], maxes.as<float>()[i]));
  const Tensor widened = Tensor::build<float>(stored.dims(), [&](std::span<float> out) {
    for (int64_t i = 0; const uint8_t byte : stored.as<uint8_t>()) {
      const Line line = lines[i / inner % channels];
      out[i++] = line.offset + (static_cast<float>(is_signed ? static_cast<int8_t>(byte) : byte) * line.scale);
    }
  });
  return rw.replace(root, rw.add_constant(widened));
}

constexpr Rule kWidening[] = {{"Cast", widen_cast}, {"Dequantize", widen_dequantize}};

}  // namespace

Rules weight_widening_rules() { return kWidening; }

}  // namespace tfgraft
