// Steps that combine the elements along some axes.
#include <algorithm>
#include <limits>

#include "runtime/native/copying.h"
#include "runtime/native/pool.h"
#include "runtime/native/steps.h"

namespace tfgraft::native {
namespace {

/// A tensor as [outer, length, inner], where the middle axis is the one that is combined.
struct Columns {
  int64_t outer;
  int64_t length;
  int64_t inner;

  static Columns around(const Tensor& tensor, int begin, int end) {
    const Sizes& sizes = tensor.sizes;
    return {count_of(part_of(sizes, 0, begin)), count_of(part_of(sizes, begin, end)),
            count_of(part_of(sizes, end, tensor.rank()))};
  }

  /// Calls `visit(column, offset of its first element)`.
  void for_each(int threads, const auto& visit) const {
    parallel_ranges(threads, outer * inner, length * 16, [&](int64_t begin, int64_t end) {
      for (int64_t column = begin; column < end; ++column)
        visit(column, (column / inner * length * inner) + (column % inner));
    });
  }
};

/// Calls `visit` with a zero of the type.
void with_number_type(Type type, const auto& visit) {
  require(type == Type::Float32 || type == Type::Int32 || type == Type::Int64, "the step is not for this type");
  if (type == Type::Float32) visit(float{});
  if (type == Type::Int32) visit(int32_t{});
  if (type == Type::Int64) visit(int64_t{});
}

void reduce_floats(Planner& planner, Operation operation, const Tensor& x, Columns columns, const Tensor& result) {
  const auto [outer, length, inner] = columns;
  if (inner == 1) {
    return planner.add(
        [=, outer = outer, length = length, loop = planner.kernels().along_rows(operation)](const Frame& frame) {
          parallel_ranges(frame.threads, outer, length * x.width(), [&](int64_t begin, int64_t end) {
            loop(frame.data<float>(x) + (begin * length), frame.data<float>(result) + begin, end - begin, length);
          });
        });
  }
  Sizes offsets(length);
  Layout{{length}, {inner}}.offsets(0, length, offsets.data());
  planner.add([=, loop = planner.kernels().along_columns(operation)](const Frame& frame) {
    constexpr int64_t kColumnsAtOnce = 64;
    const int64_t groups = (columns.inner + kColumnsAtOnce - 1) / kColumnsAtOnce;
    parallel_ranges(frame.threads, columns.outer * groups, columns.length * kColumnsAtOnce * x.width(),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t task = begin; task < end; ++task) {
                        const int64_t row = task / groups * columns.inner;
                        const int64_t first = task % groups * kColumnsAtOnce;
                        const float* in =
                            columns.length == 0 ? nullptr : frame.data<float>(x) + (row * columns.length) + first;
                        loop(in, offsets.data(), columns.length, frame.data<float>(result) + row + first,
                             std::min(kColumnsAtOnce, columns.inner - first));
                      }
                    });
  });
}

/// Tall columns are first reduced in equal bands, so that each thread reads the rows that it wrote.
void reduce_floats_in_bands(Planner& planner, Operation operation, const Tensor& x, Columns columns,
                            const Tensor& result) {
  constexpr int64_t kMostBands = 16;
  constexpr int64_t kLeastBandRows = 96;
  const auto [outer, length, inner] = columns;
  int64_t bands = std::min(length / kLeastBandRows, kMostBands);
  while (bands > 1 && length % bands != 0) --bands;
  if (bands < 2 || inner == 1 || inner >= length || operation == Operation::Prod)
    return reduce_floats(planner, operation, x, columns, result);
  const Tensor partial = planner.allocate(Type::Float32, {outer, bands, inner});
  reduce_floats(planner, operation, x, {outer * bands, length / bands, inner}, partial);
  reduce_floats(planner, operation, partial, {outer, bands, inner}, result);
}

/// For bools, Max is Any and Min is All.
template <Operation Kind, class T>
void reduce_integers(Planner& planner, const Tensor& x, Columns columns, const Tensor& result, T lowest, T highest) {
  planner.add([=](const Frame& frame) {
    columns.for_each(frame.threads, [&](int64_t column, int64_t first) {
      T total = Kind == Operation::Prod ? 1 : 0;
      if (Kind == Operation::Max) total = lowest;
      if (Kind == Operation::Min) total = highest;
      for (int64_t i = 0; i < columns.length; ++i) {
        const T number = frame.data<T>(x)[first + (i * columns.inner)];
        if (Kind == Operation::Sum) total += number;
        if (Kind == Operation::Prod) total *= number;
        if (Kind == Operation::Max) total = std::max(total, number);
        if (Kind == Operation::Min) total = std::min(total, number);
      }
      frame.data<T>(result)[column] = total;
    });
  });
}

/// Axes that are not neighbours are first moved to the end.
template <Operation Kind>
Tensors plan_reduction(Planner& planner) {
  Tensor x = planner.input(0);
  std::vector<bool> is_reduced(x.rank());
  for (const int64_t each : planner.ints(1)) {
    require(!is_reduced[axis_of(each, x.rank())], "an axis is reduced twice");
    is_reduced[axis_of(each, x.rank())] = true;
  }
  Sizes sizes;
  Sizes kept;
  Sizes reduced;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (is_reduced[axis]) {
      reduced.push_back(axis);
      if (planner.step().flag("keep_dims")) sizes.push_back(1);
    } else {
      kept.push_back(axis);
      sizes.push_back(x.sizes[axis]);
    }
  }
  if (reduced.empty()) return {x};
  auto first = static_cast<int>(reduced.front());
  if (reduced.back() - first + 1 != std::ssize(reduced)) {
    x = transposed(planner, x, joined({kept, reduced}));
    first = static_cast<int>(kept.size());
  }
  const Columns columns = Columns::around(x, first, first + static_cast<int>(reduced.size()));
  const Tensor result = planner.allocate(x.type, sizes);
  require(x.type != Type::UInt8 && (x.type == Type::Float32 || Kind != Operation::Mean),
          "the step is not for this type");
  if (result.count() == 0) return {result};
  if (x.type == Type::Float32) reduce_floats_in_bands(planner, Kind, x, columns, result);
  if (x.type == Type::Int32) reduce_integers<Kind, int32_t>(planner, x, columns, result, INT32_MIN, INT32_MAX);
  if (x.type == Type::Int64) reduce_integers<Kind, int64_t>(planner, x, columns, result, INT64_MIN, INT64_MAX);
  if (x.type == Type::Bool) reduce_integers<Kind, uint8_t>(planner, x, columns, result, 0, 1);
  return {result};
}

/// The first of equals wins. As in TensorFlow, a NaN never does, nor an infinity at the other end.
template <bool Largest>
Tensors plan_position_of_extreme(Planner& planner) {
  const Tensor x = planner.input(0);
  const int axis = axis_of(planner.integer(1), x.rank());
  require(x.sizes[axis] > 0, "the axis is empty");
  const Type type = planner.step().type("output_type");
  require(type == Type::Int32 || type == Type::Int64, "the step is not for this type");
  const Tensor result =
      planner.allocate(type, joined({part_of(x.sizes, 0, axis), part_of(x.sizes, axis + 1, x.rank())}));
  with_number_type(x.type, [&]<class T>(T /*zero*/) {
    planner.add([=, columns = Columns::around(x, axis, axis + 1)](const Frame& frame) {
      columns.for_each(frame.threads, [&](int64_t column, int64_t first) {
        T best = Largest ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
        int64_t position = 0;
        for (int64_t i = 0; i < columns.length; ++i) {
          const T number = frame.data<T>(x)[first + (i * columns.inner)];
          if (Largest ? number > best : number < best) {
            best = number;
            position = i;
          }
        }
        if (type == Type::Int32) {
          frame.data<int32_t>(result)[column] = static_cast<int32_t>(position);
        } else {
          frame.data<int64_t>(result)[column] = position;
        }
      });
    });
  });
  return {result};
}

Tensors plan_running_sum(Planner& planner) {
  const Tensor x = planner.input(0);
  const int axis = axis_of(planner.integer(1), x.rank());
  const bool exclusive = planner.step().flag("exclusive");
  const bool reverse = planner.step().flag("reverse");
  const Tensor result = planner.allocate(x.type, x.sizes);
  with_number_type(x.type, [&]<class T>(T zero) {
    planner.add([=, columns = Columns::around(x, axis, axis + 1)](const Frame& frame) {
      columns.for_each(frame.threads, [&](int64_t /*column*/, int64_t first) {
        T total = zero;
        for (int64_t i = 0; i < columns.length; ++i) {
          const int64_t at = first + ((reverse ? columns.length - 1 - i : i) * columns.inner);
          const T before = total;
          total += frame.data<T>(x)[at];
          frame.data<T>(result)[at] = exclusive ? before : total;
        }
      });
    });
  });
  return {result};
}

constexpr StepPlanner kReductionSteps[] = {
    {"Sum", plan_reduction<Operation::Sum>},     {"Mean", plan_reduction<Operation::Mean>},
    {"Max", plan_reduction<Operation::Max>},     {"Min", plan_reduction<Operation::Min>},
    {"Prod", plan_reduction<Operation::Prod>},   {"Any", plan_reduction<Operation::Max>},
    {"All", plan_reduction<Operation::Min>},     {"ArgMax", plan_position_of_extreme<true>},
    {"ArgMin", plan_position_of_extreme<false>}, {"Cumsum", plan_running_sum},
};

}  // namespace

StepFamily reduction_steps() { return kReductionSteps; }

}  // namespace tfgraft::native
