#include "engine/cpu/products/packing.h"

#include <algorithm>
#include <cstring>

#include "engine/cpu/products/product_tasks.h"
#include "kernels/integers.h"

namespace tfgraft::native {
namespace {

using Packed = PackedForm::Kind;

/// The matrices in a constant, and the panels that they are cut into.
class Matrices {
 public:
  Matrices(const View& constant, const Layout& layout, Builder& builder)
      : constant_(constant),
        layout_(layout),
        rows_(layout.axes(1, layout.rank() - 1)),
        panels_(layout.sizes.back(), builder.kernels()),
        builder_(builder) {}

  int64_t count() const { return layout_.sizes.front(); }
  int64_t depth() const { return count_of(rows_.sizes); }
  int64_t padded_columns() const { return panels_.first_column(panels_.count()); }
  const Panels& panels() const { return panels_; }

  /// An element is at the sum of the offsets of its row and of its column.
  Sizes row_offsets() const {
    Sizes offsets(depth());
    rows_.offsets(0, depth(), offsets.data());
    return offsets;
  }
  int64_t column_offset(int64_t matrix, int64_t column) const {
    return (matrix * layout_.strides.front()) + (column * layout_.strides.back());
  }

  /// Whether the weights of a column all have one scale.
  bool have_scales_by_column(const NarrowWeights& narrow) const {
    const ScaledAxis channels = narrow.format().channels;
    for (int axis = 0; channels.size > 0 && axis < rows_.rank(); ++axis) {
      const int64_t stride = std::abs(rows_.strides[axis]);
      const bool keeps_channel =
          stride % (channels.size * channels.inner) == 0 || stride * rows_.sizes[axis] <= channels.inner;
      if (rows_.sizes[axis] > 1 && !keeps_channel) return false;
    }
    return true;
  }

  /// Whether there is one matrix, with one of the depth factors for each of its rows.
  bool have_factors_by_row(const NarrowWeights& narrow) const {
    const ScaledAxis factors = narrow.format().depth;
    return count() == 1 && factors.size == depth() && rows_.sizes.back() == depth() &&
           rows_.strides.back() == factors.inner;
  }

  /// Whether each column is one channel, from its first weight to its last.
  bool have_channels_in_order(const NarrowWeights& narrow) const {
    const ScaledAxis channels = narrow.format().channels;
    if (!have_scales_by_column(narrow) || channels.size * depth() != narrow.count()) return false;
    for (int64_t place = 0; const int64_t row : row_offsets()) {
      if (channels.place_of(row) != place++) return false;
    }
    return true;
  }

  /// `pack` writes `count_each` elements for each matrix.
  template <class Element>
  const Element* find_or_pack(Packed kind, int64_t count_each, const auto& pack, int64_t segment_length = 0) const {
    return builder_.find_or_pack<Element>({constant_}, {kind, layout_, segment_length}, count() * count_each, pack);
  }

  /// Calls `visit(matrix, panel)` on all threads.
  void for_each_panel(const auto& visit) const {
    if (depth() == 0) return;
    parallel_for(builder_.workers(), count() * panels_.count(),
                 [&](int64_t task) { visit(task / panels_.count(), task % panels_.count()); });
  }

  const float* column_scales(const NarrowWeights& narrow) const {
    return find_or_pack<float>(Packed::ColumnScales, padded_columns(), [&](float* out) {
      for (int64_t matrix = 0; matrix < count(); ++matrix) {
        for (int64_t column = 0; column < padded_columns(); ++column) {
          const bool is_padding = column >= layout_.sizes.back() || depth() == 0;
          *out++ = is_padding ? 0 : narrow.channel_scale(rows_.start + column_offset(matrix, column));
        }
      }
    });
  }

  /// One for each row.
  const float* depth_factors(const NarrowWeights& narrow) const {
    return builder_.find_or_pack<float>({constant_}, {Packed::DepthFactors, layout_}, depth(), [&](float* out) {
      const ScaledAxis axis = narrow.format().depth;
      for (const int64_t row : row_offsets())
        *out++ = axis.size == 0 ? 1 : narrow.depth_factors()[axis.position_of(row)];
    });
  }

 private:
  const View& constant_;
  const Layout& layout_;
  Layout rows_;
  Panels panels_;
  Builder& builder_;
};

PackedMatrices pack_floats(const Kernels& kernels, const float* elements, const Layout& layout,
                           const Matrices& matrices) {
  const Layout blocks = layout.axes(1, layout.rank() - 2);
  const Layout block = layout.axes(layout.rank() - 2, layout.rank());
  const Panels& panels = matrices.panels();
  const int64_t floats_each = matrices.depth() * matrices.padded_columns();
  const auto* packed = matrices.find_or_pack<float>(Packed::FloatPanels, floats_each, [&](float* out) {
    matrices.for_each_panel([&](int64_t matrix, int64_t panel) {
      const int64_t corner = matrices.column_offset(matrix, panels.first_column(panel));
      float* to = out + (matrix * floats_each) + (panels.first_column(panel) * matrices.depth());
      for (int64_t i = 0; i < count_of(blocks.sizes); ++i) {
        kernels.pack({elements + (corner + blocks.offset(i)), block.strides[0], block.strides[1]}, block.sizes[0],
                     panels.columns(panel), to + (i * block.sizes[0] * panels.padded_columns(panel)));
      }
    });
  });
  return {Encoding::Float32, reinterpret_cast<const char*>(packed), floats_each * width_of(Type::Float32)};
}

template <class Element>
PackedMatrices pack_narrow(const NarrowWeights& narrow, const Matrices& matrices) {
  const auto* elements = reinterpret_cast<const Element*>(narrow.elements());
  const Panels& panels = matrices.panels();
  const int64_t count_each = matrices.depth() * matrices.padded_columns();
  const auto* packed = matrices.find_or_pack<Element>(Packed::NarrowPanels, count_each, [&](Element* out) {
    const Sizes rows = matrices.row_offsets();
    matrices.for_each_panel([&](int64_t matrix, int64_t panel) {
      const int64_t first = panels.first_column(panel);
      const int64_t columns = panels.columns(panel);
      const int64_t padding = panels.padded_columns(panel) - columns;
      Element* to = out + (matrix * count_each) + (first * std::ssize(rows));
      for (const int64_t row : rows) {
        for (int64_t i = 0; i < columns; ++i) *to++ = elements[row + matrices.column_offset(matrix, first + i)];
        to = std::fill_n(to, padding, 0);
      }
    });
  });
  return {narrow.format().encoding, reinterpret_cast<const char*>(packed),
          encoded_bytes(count_each, narrow.format().encoding), matrices.column_scales(narrow),
          matrices.padded_columns()};
}

/// As `NarrowPanel` describes it.
PackedMatrices pack_int4(const NarrowWeights& narrow, const Matrices& matrices) {
  const Panels& panels = matrices.panels();
  const int64_t bytes_each = encoded_bytes(matrices.depth() * matrices.padded_columns(), Encoding::Int4);
  const char* packed = matrices.find_or_pack<char>(Packed::NarrowPanels, bytes_each, [&](char* out) {
    std::fill_n(out, matrices.count() * bytes_each, 0);
    const Sizes rows = matrices.row_offsets();
    matrices.for_each_panel([&](int64_t matrix, int64_t panel) {
      const int64_t first = panels.first_column(panel);
      const int64_t padded = panels.padded_columns(panel);
      for (int64_t start = 0; start < std::ssize(rows); start += kInt4Group) {
        char* group =
            out + (matrix * bytes_each) + encoded_bytes((first * std::ssize(rows)) + (start * padded), Encoding::Int4);
        for (int64_t i = 0; i < panels.columns(panel); ++i) {
          const int64_t column = matrices.column_offset(matrix, first + i);
          group[i] = static_cast<char>(narrow.group_scale(rows[start] + column));
          for (int64_t k = 0; k < kInt4Group; k += kNibblesOfWord) {
            uint32_t word = 0;
            for (unsigned place = 0; place < kNibblesOfWord; ++place)
              word |= narrow.nibble(rows[start + k + place] + column) << (4 * place);
            std::memcpy(group + padded + (k * padded / 2) + (i * sizeof word), &word, sizeof word);
          }
        }
      }
    });
  });
  return {Encoding::Int4, packed, bytes_each, matrices.column_scales(narrow), matrices.padded_columns()};
}

/// Packs panels so that `kRun` steps along the depth lie side by side in each column. Each segment of the depth is
/// padded with zeros to whole runs. With runs of 2, and three rows a, b and c of two columns: a0 b0 a1 b1, c0 0 c1 0.
template <int64_t kRun, class Element>
void pack_interleaved(const Element* elements, const Matrices& matrices, int64_t segment_length, Element* out) {
  const int64_t padded_segment = divide_up(segment_length, kRun) * kRun;
  const int64_t padded_depth = matrices.depth() / segment_length * padded_segment;
  const int64_t count_each = padded_depth * matrices.padded_columns();
  std::fill_n(out, matrices.count() * count_each, 0);
  const Sizes rows = matrices.row_offsets();
  const Panels& panels = matrices.panels();
  matrices.for_each_panel([&](int64_t matrix, int64_t panel) {
    const int64_t first = panels.first_column(panel);
    const int64_t columns = panels.columns(panel);
    const int64_t stride = panels.padded_columns(panel) * kRun;
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      const int64_t k = (row / segment_length * padded_segment) + (row % segment_length);
      Element* to = out + (matrix * count_each) + (first * padded_depth) + (k / kRun * stride) + (k % kRun);
      for (int64_t i = 0; i < columns; ++i)
        to[i * kRun] = elements[rows[row] + matrices.column_offset(matrix, first + i)];
    }
  });
}

/// Calls `visit(column, quads, stride)` for each column of each matrix, with its first quad and the bytes to the next.
void for_each_column(const PackedIntegers& packed, const Matrices& matrices, const auto& visit) {
  const Panels& panels = matrices.panels();
  matrices.for_each_panel([&](int64_t matrix, int64_t panel) {
    const int64_t first = (matrix * packed.padded_columns) + panels.first_column(panel);
    for (int64_t i = 0; i < panels.padded_columns(panel); ++i)
      visit(first + i, packed.elements + (first * packed.padded_depth) + (i * kQuad),
            panels.padded_columns(panel) * kQuad);
  });
}

/// Whether the sums of one segment of a column stay within 16 bits.
bool keeps_sums_short(const int8_t* quads, int64_t stride, int64_t count, SumLength length) {
  // No sum reaches across such a block.
  constexpr int64_t kBlock = 16;
  for (int64_t first = 0; first < count; first += kBlock) {
    std::array<int, kBlock> positive{};
    std::array<int, kBlock> negative{};
    for (int64_t k = first; k < std::min(first + kBlock, count); ++k) {
      const int weight = +quads[(k / kQuad * stride) + (k % kQuad)];
      positive[sum_at(k - first, length)] += std::max(weight, 0);
      negative[sum_at(k - first, length)] += std::max(-weight, 0);
    }
    if (std::max(std::ranges::max(positive), std::ranges::max(negative)) > kMostWeightOfSum) return false;
  }
  return true;
}

/// It is worked out from the weights, so that no stored program can make a kernel saturate.
SumLength longest_exact_sums(const PackedIntegers& packed, const Matrices& matrices, int64_t padded_segment) {
  for (const SumLength length : {SumLength::Eight, SumLength::Two}) {
    std::atomic<bool> is_exact = true;
    for_each_column(packed, matrices, [&](int64_t /*column*/, const int8_t* quads, int64_t stride) {
      for (int64_t k = 0; is_exact && k < packed.padded_depth; k += padded_segment) {
        if (!keeps_sums_short(quads + (k / kQuad * stride), stride, padded_segment, length)) is_exact = false;
      }
    });
    if (is_exact) return length;
  }
  return SumLength::One;
}

/// Whether the float kernels can read the weights in their own encoding.
bool stays_narrow(const NarrowWeights& narrow, const Matrices& matrices, bool has_dense_rows) {
  const Encoding encoding = narrow.format().encoding;
  if (encoding == Encoding::Int16 || !matrices.have_scales_by_column(narrow)) return false;
  if (encoding == Encoding::Int4 && !(has_dense_rows && matrices.have_channels_in_order(narrow))) return false;
  return narrow.depth_factors().empty() || (has_dense_rows && matrices.have_factors_by_row(narrow));
}

}  // namespace

PackedMatrices pack_constant(Builder& builder, const View& constant, const Layout& layout, bool has_dense_rows) {
  const Matrices matrices(constant, layout, builder);
  const NarrowWeights* narrow = builder.narrow(constant);
  if (!narrow || !stays_narrow(*narrow, matrices, has_dense_rows))
    return pack_floats(builder.kernels(), builder.constant_floats(constant), layout, matrices);
  const Encoding encoding = narrow->format().encoding;
  const auto pack = encoding == Encoding::Int8 ? pack_narrow<int8_t> : pack_narrow<uint16_t>;
  PackedMatrices packed = encoding == Encoding::Int4 ? pack_int4(*narrow, matrices) : pack(*narrow, matrices);
  if (!narrow->depth_factors().empty()) packed.depth_factors = narrow->depth_factors().data();
  return packed;
}

PackedMatrices pack_pairs(Builder& builder, const View& constant, const Layout& layout, Encoding encoding) {
  const Matrices matrices(constant, layout, builder);
  const NarrowWeights* narrow = builder.narrow(constant);
  // The limit on the norm of int16 weights holds only along a channel.
  require(narrow && narrow->format().encoding == encoding && matrices.depth() > 0 &&
              (encoding != Encoding::Int16 || matrices.have_channels_in_order(*narrow)),
          "the weights do not fit a product in 16 bits");
  const auto* elements = reinterpret_cast<const uint16_t*>(narrow->elements());
  const int64_t even_depth = divide_up(matrices.depth(), 2) * 2;
  const int64_t count_each = even_depth * matrices.padded_columns();
  const auto* packed = matrices.find_or_pack<uint16_t>(Packed::Pairs, count_each, [&](uint16_t* out) {
    pack_interleaved<2>(elements, matrices, matrices.depth(), out);
  });
  PackedMatrices pairs{Encoding::Float32, reinterpret_cast<const char*>(packed), encoded_bytes(count_each, encoding)};
  if (encoding == Encoding::Int16) {
    pairs.scales = matrices.column_scales(*narrow);
    pairs.scales_each = matrices.padded_columns();
    pairs.depth_factors = matrices.depth_factors(*narrow);
  }
  return pairs;
}

PackedIntegers pack_integers(Builder& builder, const View& constant, const Layout& layout, int64_t segment_length) {
  const Matrices matrices(constant, layout, builder);
  const NarrowWeights* narrow = builder.narrow(constant);
  require(narrow && narrow->format().encoding == Encoding::Int8 && matrices.have_scales_by_column(*narrow) &&
              matrices.depth() > 0 && matrices.depth() <= kMostIntegerDepth,
          "the weights do not fit a product of integers");
  const auto* elements = reinterpret_cast<const int8_t*>(narrow->elements());
  const int64_t padded_segment = divide_up(segment_length, kQuad) * kQuad;
  PackedIntegers packed{.padded_depth = matrices.depth() / segment_length * padded_segment,
                        .padded_columns = matrices.padded_columns(),
                        .scales = matrices.column_scales(*narrow)};
  const int64_t bytes_each = packed.padded_depth * packed.padded_columns;
  packed.elements = matrices.find_or_pack<int8_t>(
      Packed::IntegerQuads, bytes_each,
      [&](int8_t* out) { pack_interleaved<kQuad>(elements, matrices, segment_length, out); }, segment_length);
  packed.weight_sums = matrices.find_or_pack<float>(Packed::ColumnSums, packed.padded_columns, [&](float* out) {
    for_each_column(packed, matrices, [&](int64_t column, const int8_t* quads, int64_t stride) {
      int32_t sum = 0;
      for (int64_t k = 0; k < packed.padded_depth; k += kQuad, quads += stride)
        sum += quads[0] + quads[1] + quads[2] + quads[3];
      out[column] = static_cast<float>(sum);
    });
  });
  const auto find_sum_length = [&](SumLength* out) {
    *out =
        builder.kernels().gains_from_long_sums ? longest_exact_sums(packed, matrices, padded_segment) : SumLength::One;
  };
  packed.sum_length = *matrices.find_or_pack<SumLength>(Packed::SumLength, 1, find_sum_length, segment_length);
  return packed;
}

}  // namespace tfgraft::native
