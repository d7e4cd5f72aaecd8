// Launches that combine the elements along some axes.
#include <algorithm>
#include <limits>

#include "engine/cpu/launching.h"
#include "engine/system/pool.h"

namespace tfgraft::native {
namespace {

/// A tensor as [outer, length, inner], where the middle axis is the one that is combined.
struct Columns {
  int64_t outer;
  int64_t length;
  int64_t inner;

  explicit Columns(const View& x) : outer(x.sizes[0]), length(x.sizes[1]), inner(x.sizes[2]) {}

  /// Calls `visit(column, offset of its first element)`.
  void for_each(Workers threads, const auto& visit) const {
    parallel_ranges(threads, outer * inner, length * 16, [&](int64_t begin, int64_t end) {
      for (int64_t column = begin; column < end; ++column)
        visit(column, (column / inner * length * inner) + (column % inner));
    });
  }
};

/// Calls `visit` with a zero of the type.
void with_number_type(Type type, const auto& visit) {
  if (type == Type::Float32) visit(float{});
  if (type == Type::Int32) visit(int32_t{});
  if (type == Type::Int64) visit(int64_t{});
}

constexpr int64_t kColumnsAtOnce = 64;

void reduce_rows(Builder& builder, Operation operation, const View& x, Columns rows, const View& result) {
  builder.add([=, loop = builder.kernels().along_rows(operation)](const Context& context) {
    parallel_ranges(context.threads, rows.outer, rows.length * x.width(), [&](int64_t begin, int64_t end) {
      loop(context.data<float>(x) + (begin * rows.length), context.data<float>(result) + begin, end - begin,
           rows.length);
    });
  });
}

void reduce_columns(Builder& builder, Operation operation, const View& x, Columns columns, const View& result) {
  builder.add([=, loop = builder.kernels().along_columns(operation)](const Context& context) {
    const int64_t groups = divide_up(columns.inner, kColumnsAtOnce);
    const int64_t bytes_each = columns.length * std::min(kColumnsAtOnce, columns.inner) * x.width();
    parallel_ranges(context.threads, columns.outer * groups, bytes_each, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task / groups * columns.inner;
        const int64_t first = task % groups * kColumnsAtOnce;
        const float* in = columns.length == 0 ? nullptr : context.data<float>(x) + (row * columns.length) + first;
        loop(in, columns.inner, columns.length, context.data<float>(result) + row + first,
             std::min(kColumnsAtOnce, columns.inner - first));
      }
    });
  });
}

/// Tall columns are first reduced in bands, so that each thread reads the rows that it wrote. Within a band, a few
/// columns are folded to fill the vectors: 1003 rows of 4 are taken as 62 rows of 64 and 11 rows of 4.
class BandReduction {
 public:
  /// 1 if the columns are too short for bands to pay.
  static int64_t band_count(Columns columns) {
    constexpr int64_t kMostBands = 16;
    constexpr int64_t kLeastBandRows = 96;
    return std::clamp<int64_t>(columns.length / fold_of(columns) / kLeastBandRows, 1, kMostBands);
  }
  static int64_t fold_of(Columns columns) { return std::max<int64_t>(kColumnsAtOnce / columns.inner, 1); }

  BandReduction(const Builder& builder, Operation operation, Columns columns)
      : loop_(builder.kernels().along_columns(operation == Operation::Mean ? Operation::Sum : operation)),
        columns_(columns),
        bands_(band_count(columns)),
        fold_(fold_of(columns)) {}

  /// Writes one row of [outer, bands, inner].
  void run_band(const float* x, int64_t task, float* partials) const {
    const int64_t inner = columns_.inner;
    const int64_t first = columns_.length * (task % bands_) / bands_;
    const int64_t rows = (columns_.length * ((task % bands_) + 1) / bands_) - first;
    const float* in = x + (((task / bands_ * columns_.length) + first) * inner);
    float* out = partials + (task * inner);
    if (fold_ == 1) return loop_(in, inner, rows, out, inner);
    std::array<float, 2 * kColumnsAtOnce> folded;
    const int64_t left_over = rows % fold_;
    loop_(in, fold_ * inner, rows / fold_, folded.data(), fold_ * inner);
    std::copy_n(in + ((rows - left_over) * inner), left_over * inner, folded.data() + (fold_ * inner));
    loop_(folded.data(), inner, fold_ + left_over, out, inner);
  }

  void join_bands(const float* partials, int64_t outer, float* result) const {
    loop_(partials + (outer * bands_ * columns_.inner), columns_.inner, bands_, result + (outer * columns_.inner),
          columns_.inner);
  }

 private:
  ColumnLoop loop_;
  Columns columns_;
  int64_t bands_;
  int64_t fold_;
};

void reduce_in_bands(Builder& builder, Operation operation, const View& x, Columns columns, const View& result) {
  const int64_t bands = BandReduction::band_count(columns);
  const View partials = builder.allocate(Type::Float32, {columns.outer, bands, columns.inner});
  builder.add([=, reduction = BandReduction(builder, operation, columns)](const Context& context) {
    const int64_t row_bytes = columns.inner * x.width();
    parallel_ranges(context.threads, columns.outer * bands, columns.length / bands * row_bytes,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t task = begin; task < end; ++task)
                        reduction.run_band(context.data<float>(x), task, context.data<float>(partials));
                    });
    parallel_ranges(context.threads, columns.outer, bands * row_bytes, [&](int64_t begin, int64_t end) {
      auto* out = context.data<float>(result);
      for (int64_t outer = begin; outer < end; ++outer) reduction.join_bands(context.data<float>(partials), outer, out);
      if (operation != Operation::Mean) return;
      for (int64_t i = begin * columns.inner; i < end * columns.inner; ++i)
        out[i] /= static_cast<float>(columns.length);
    });
  });
}

void reduce_floats(Builder& builder, Operation operation, const View& x, Columns columns, const View& result) {
  constexpr int64_t kFewestFoldedRows = 8;
  // Enough rows keep the threads busy without bands.
  constexpr int64_t kManyRows = 16;
  // Beyond so many times its length, a tensor's threads have split its columns.
  constexpr int64_t kWidestBand = 8;
  const bool is_long = BandReduction::band_count(columns) > 1;
  const int64_t fold = BandReduction::fold_of(columns);
  const bool has_bands = columns.inner == 1 ? is_long && columns.outer < kManyRows
                                            : (is_long && columns.inner < kWidestBand * columns.length) ||
                                                  (fold > 1 && columns.length >= kFewestFoldedRows * fold);
  if (has_bands && operation != Operation::Prod) return reduce_in_bands(builder, operation, x, columns, result);
  if (columns.inner == 1) return reduce_rows(builder, operation, x, columns, result);
  reduce_columns(builder, operation, x, columns, result);
}

/// For bools, Max is Any and Min is All.
template <Operation Kind, class T>
void reduce_integers(Builder& builder, const View& x, Columns columns, const View& result, T lowest, T highest) {
  builder.add([=](const Context& context) {
    columns.for_each(context.threads, [&](int64_t column, int64_t first) {
      T total = Kind == Operation::Prod ? 1 : 0;
      if (Kind == Operation::Max) total = lowest;
      if (Kind == Operation::Min) total = highest;
      for (int64_t i = 0; i < columns.length; ++i) {
        const T number = context.data<T>(x)[first + (i * columns.inner)];
        if (Kind == Operation::Sum) total += number;
        if (Kind == Operation::Prod) total *= number;
        if (Kind == Operation::Max) total = std::max(total, number);
        if (Kind == Operation::Min) total = std::min(total, number);
      }
      context.data<T>(result)[column] = total;
    });
  });
}

template <Operation Kind>
void reduce_any_integers(Builder& builder, const View& x, const View& result) {
  const Columns columns(x);
  if (x.type == Type::Int32) reduce_integers<Kind, int32_t>(builder, x, columns, result, INT32_MIN, INT32_MAX);
  if (x.type == Type::Int64) reduce_integers<Kind, int64_t>(builder, x, columns, result, INT64_MIN, INT64_MAX);
  if (x.type == Type::Bool) reduce_integers<Kind, uint8_t>(builder, x, columns, result, 0, 1);
}

template <bool Largest, class T>
void find_extremes(const launch::FindExtreme& find, const Context& context) {
  const Columns columns(find.x);
  const T* numbers = context.data<T>(find.x);
  columns.for_each(context.threads, [&](int64_t column, int64_t first) {
    T best = Largest ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
    int64_t position = 0;
    for (int64_t i = 0; i < columns.length; ++i) {
      const T number = numbers[first + (i * columns.inner)];
      if (Largest ? number > best : number < best) {
        best = number;
        position = i;
      }
    }
    context.set_index(find.result, column, position);
  });
}

template <class T>
void sum_as_it_runs(const launch::Scan& scan, const Context& context) {
  const Columns columns(scan.x);
  const T* numbers = context.data<T>(scan.x);
  T* sums = context.data<T>(scan.result);
  columns.for_each(context.threads, [&](int64_t /*column*/, int64_t first) {
    T total = 0;
    for (int64_t i = 0; i < columns.length; ++i) {
      const int64_t at = first + ((scan.is_reversed ? columns.length - 1 - i : i) * columns.inner);
      const T before = total;
      total += numbers[at];
      sums[at] = scan.is_exclusive ? before : total;
    }
  });
}

}  // namespace

void add_actions(const launch::Reduce& reduce, Builder& builder) {
  const auto& [x, result, operation] = reduce;
  if (x.type == Type::Float32) return reduce_floats(builder, operation, x, Columns(x), result);
  if (operation == Operation::Sum) reduce_any_integers<Operation::Sum>(builder, x, result);
  if (operation == Operation::Prod) reduce_any_integers<Operation::Prod>(builder, x, result);
  if (operation == Operation::Max) reduce_any_integers<Operation::Max>(builder, x, result);
  if (operation == Operation::Min) reduce_any_integers<Operation::Min>(builder, x, result);
}

void add_actions(const launch::FindExtreme& find, Builder& builder) {
  with_number_type(find.x.type, [&]<class T>(T /*zero*/) {
    const auto run = find.finds_largest ? find_extremes<true, T> : find_extremes<false, T>;
    builder.add([=](const Context& context) { run(find, context); });
  });
}

void add_actions(const launch::Scan& scan, Builder& builder) {
  with_number_type(scan.x.type, [&]<class T>(T /*zero*/) {
    builder.add([=](const Context& context) { sum_as_it_runs<T>(scan, context); });
  });
}

}  // namespace tfgraft::native
