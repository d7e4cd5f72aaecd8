#include "kernels/isa/functions.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

/// A long sum is taken in runs of this many terms, so that its error grows slowly.
constexpr int64_t kRun = 64;

/// With `SkipsNan`, a maximum is that of TensorFlow's pooling: it ignores a NaN, and is at least the lowest float.
template <Operation Kind, bool SkipsNan = false>
struct Reduction {
  TFGRAFT_INLINE static Vector identity() {
    if (SkipsNan) return broadcast(-__FLT_MAX__);
    if (Kind == Operation::Max) return broadcast(-INFINITY);
    if (Kind == Operation::Min) return broadcast(INFINITY);
    return broadcast(Kind == Operation::Prod ? 1 : 0);
  }

  TFGRAFT_INLINE static Vector combine(Vector a, Vector b) {
    if (Kind == Operation::Max) return SkipsNan ? at_least(a, b) : maximum(a, b);
    if (Kind == Operation::Min) return minimum(a, b);
    return Kind == Operation::Prod ? a * b : a + b;
  }

  TFGRAFT_INLINE static Vector finish(Vector total, int64_t count) {
    return Kind == Operation::Mean ? total / static_cast<float>(count) : total;
  }

  /// In every lane.
  TFGRAFT_INLINE static Vector of_row(const float* row, int64_t count) {
    Vector total = identity();
    int64_t i = 0;
    while (i + kLanes <= count) {
      const int64_t end = smaller(i + (kRun * kLanes), count);
      // Four at once, or each would wait for the last.
      Vector runs[] = {identity(), identity(), identity(), identity()};
      for (; i + (4 * kLanes) <= end; i += 4 * kLanes) {
        TFGRAFT_UNROLL
        for (int j = 0; j < 4; ++j) runs[j] = combine(runs[j], load(row + i + (j * kLanes)));
      }
      for (; i + kLanes <= end; i += kLanes) runs[0] = combine(runs[0], load(row + i));
      total = combine(total, combine(combine(runs[0], runs[1]), combine(runs[2], runs[3])));
    }
    if (i < count) total = combine(total, first_lanes(count - i) ? load(row + i, count - i) : identity());
    return finish(across_lanes(total, [](Vector a, Vector b) TFGRAFT_INLINE_LAMBDA { return combine(a, b); }), count);
  }

  static void of_rows(const float* in, float* out, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) out[row] = of_row(in + (row * columns), columns)[0];
  }

  template <int Vectors>
  TFGRAFT_INLINE static void of_some_columns(const float* in, auto offset_of, int64_t count, float* out,
                                             int64_t lanes) {
    Vector totals[Vectors];
    for (Vector& total : totals) total = identity();
    for (int64_t first = 0; first < count; first += kRun) {
      Vector runs[Vectors];
      for (Vector& run : runs) run = identity();
      for (int64_t i = first; i < smaller(first + kRun, count); ++i) {
        TFGRAFT_UNROLL
        for (int j = 0; j < Vectors; ++j) runs[j] = combine(runs[j], load(in + offset_of(i) + (j * kLanes), lanes));
      }
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j) totals[j] = combine(totals[j], runs[j]);
    }
    TFGRAFT_UNROLL
    for (int j = 0; j < Vectors; ++j) store(out + (j * kLanes), finish(totals[j], count), lanes);
  }

  /// `offset_of` takes the number of a row.
  TFGRAFT_INLINE static void of_listed_rows(const float* in, auto offset_of, int64_t count, float* out,
                                            int64_t columns) {
    int64_t at = 0;
    for (; at + (4 * kLanes) <= columns; at += 4 * kLanes)
      of_some_columns<4>(in + at, offset_of, count, out + at, kLanes);
    for (; at + (2 * kLanes) <= columns; at += 2 * kLanes)
      of_some_columns<2>(in + at, offset_of, count, out + at, kLanes);
    for (; at < columns; at += kLanes)
      of_some_columns<1>(in + at, offset_of, count, out + at, smaller(kLanes, columns - at));
  }

  static void of_columns(const float* in, int64_t stride, int64_t rows, float* out, int64_t columns) {
    of_listed_rows(in, [=](int64_t row) TFGRAFT_INLINE_LAMBDA { return row * stride; }, rows, out, columns);
  }

  static void of_window(const float* in, const int64_t* offsets, int64_t count, float* out, int64_t columns) {
    of_listed_rows(in, [=](int64_t tap) TFGRAFT_INLINE_LAMBDA { return offsets[tap]; }, count, out, columns);
  }
};

/// exp(x - max) / sum(exp(x - max)), or its logarithm. `out` is not `in`.
template <bool Logarithm>
void softmax(const float* in, float* out, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, in += columns, out += columns) {
    const Vector peak = Reduction<Operation::Max>::of_row(in, columns);
    transform(in, out, columns, [&](Vector x) TFGRAFT_INLINE_LAMBDA { return exponential(x - peak); });
    const Vector sum = Reduction<Operation::Sum>::of_row(out, columns);
    if (Logarithm) {
      const float shift = __builtin_logf(sum[0]);
      transform(in, out, columns, [&](Vector x) { return (x - peak) - shift; });
    } else {
      const Vector scale = 1.F / sum;
      transform(out, out, columns, [&](Vector x) { return x * scale; });
    }
  }
}

}  // namespace

RowLoop along_rows(Operation operation) {
  using enum Operation;
  switch (operation) {
    case Softmax: return softmax<false>;
    case LogSoftmax: return softmax<true>;
    case Sum: return Reduction<Sum>::of_rows;
    case Mean: return Reduction<Mean>::of_rows;
    case Max: return Reduction<Max>::of_rows;
    case Min: return Reduction<Min>::of_rows;
    case Prod: return Reduction<Prod>::of_rows;
    default: return nullptr;
  }
}

void max_pool(const float* in, const int64_t* offsets, int64_t count, float* out, int64_t columns) {
  Reduction<Operation::Max, true>::of_window(in, offsets, count, out, columns);
}

void average_pool(const float* in, const int64_t* offsets, int64_t count, float* out, int64_t columns) {
  Reduction<Operation::Mean>::of_window(in, offsets, count, out, columns);
}

void max_pool_bytes(const uint8_t* in, const int64_t* offsets, int64_t count, uint8_t* out, int64_t columns) {
  using Bytes = uint8_t __attribute__((vector_size(sizeof(Vector))));
  constexpr int64_t kWidth = sizeof(Bytes);
  const auto pool = [&](int64_t first, int64_t width) TFGRAFT_INLINE_LAMBDA {
    Bytes greatest{};
    for (int64_t tap = 0; tap < count; ++tap) {
      Bytes bytes{};
      __builtin_memcpy(&bytes, in + offsets[tap] + first, width);
      greatest = bytes > greatest ? bytes : greatest;
    }
    __builtin_memcpy(out + first, &greatest, width);
  };
  if (columns < kWidth) return pool(0, columns);
  // The last vector may overlap the one before.
  for (int64_t first = 0; first < columns; first += kWidth) pool(smaller(first, columns - kWidth), kWidth);
}

void repeat_along_rows(const float* in, float* out, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, out += columns) {
    const Vector number = broadcast_bits(in + row);
    for_each_vector(columns,
                    [&](int64_t first, int64_t lanes) TFGRAFT_INLINE_LAMBDA { store(out + first, number, lanes); });
  }
}

ColumnLoop along_columns(Operation operation) {
  using enum Operation;
  switch (operation) {
    case Sum: return Reduction<Sum>::of_columns;
    case Mean: return Reduction<Mean>::of_columns;
    case Max: return Reduction<Max>::of_columns;
    case Min: return Reduction<Min>::of_columns;
    case Prod: return Reduction<Prod>::of_columns;
    default: return nullptr;
  }
}

}  // namespace tfgraft::native::TFGRAFT_ISA
