// MatMul, BatchMatMul and Einsum of float64.
#include <algorithm>
#include <map>
#include <numeric>

#include "engine/host/numbers/number_ops.h"
#include "kernels/kernels.h"

namespace tfgraft::native {
namespace {

/// The tensor's axes in this order, as a dense tensor.
HostTensor with_axes_in_order(const HostTensor& x, const Sizes& order, Workers threads) {
  std::vector walk{Layout::dense(x.sizes).transposed(order)};
  if (walk.front().is_dense() || x.count() == 0) return x.reshaped(walk.front().sizes);
  HostTensor result = HostTensor::allocate(x.type, walk.front().sizes);
  merge_axes(walk);
  const Layout& from = walk.front();
  const int64_t length = from.sizes.back();
  const std::span<const double> in = x.elements<double>();
  const std::span<double> out = result.elements<double>();
  parallel_ranges(threads, x.count() / length, 2 * length * x.width(), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = from.offset(row * length);
      for (int64_t i = 0; i < length; ++i) out[(row * length) + i] = in[first + (i * from.strides.back())];
    }
  });
  return result;
}

Sizes order_with_last_two_swapped(int rank) {
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

/// [..., rows, depth] by [..., depth, columns], where the batches broadcast. `left` is a walk through `left_numbers`.
HostTensor multiply_batches(const double* left_numbers, const Layout& left, const HostTensor& right, Workers threads) {
  const int64_t rows = left.sizes[left.rank() - 2];
  const int64_t depth = left.sizes.back();
  const int64_t columns = right.sizes.back();
  require(right.sizes[right.rank() - 2] == depth, "the matrices do not fit each other");
  const Sizes batches =
      broadcast_sizes(part_of(left.sizes, 0, left.rank() - 2), part_of(right.sizes, 0, right.rank() - 2));
  const Sizes sizes = joined({batches, {rows, columns}});
  if (count_of(sizes) == 0 || depth == 0) return HostTensor::zeros(Type::Float64, sizes);
  HostTensor result = HostTensor::allocate(Type::Float64, sizes);
  const Layout lefts = left.axes(0, left.rank() - 2).broadcast(batches);
  const Layout rights = Layout::dense(right.sizes).axes(0, right.rank() - 2).broadcast(batches);
  const double* right_numbers = right.elements<double>().data();
  double* out = result.elements<double>().data();

  constexpr int64_t kBlockRows = 120;
  constexpr int64_t kBlockColumns = 128;
  const Layout blocks =
      Layout::dense({count_of(batches), divide_up(rows, kBlockRows), divide_up(columns, kBlockColumns)});
  // A core makes about as many products as it could read bytes.
  const int64_t block_work = std::min(rows, kBlockRows) * std::min(columns, kBlockColumns) * depth;
  parallel_ranges(threads, blocks.count(), block_work, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t batch = block / blocks.strides[0];
      const int64_t row = block / blocks.strides[1] % blocks.sizes[1] * kBlockRows;
      const int64_t column = block % blocks.sizes[2] * kBlockColumns;
      const int64_t row_stride = left.strides[left.rank() - 2];
      multiply_matrices({.rows = std::min(rows - row, kBlockRows),
                         .depth = depth,
                         .columns = std::min(columns - column, kBlockColumns),
                         .left = left_numbers + lefts.offset(batch) + (row * row_stride),
                         .left_row_stride = row_stride,
                         .left_depth_stride = left.strides.back(),
                         .right = right_numbers + rights.offset(batch) + column,
                         .right_stride = columns,
                         .result = out + (((batch * rows) + row) * columns) + column,
                         .result_stride = columns});
    }
  });
  return result;
}

HostKernel prepare_float64_mat_mul(const HostNode& node) {
  const bool is_plain = node.op == "MatMul";
  const bool broadcasts = !is_plain && node.op != "BatchMatMul";
  if (node.op == "BatchMatMulV3") {
    for (const char* attr : {"Ta", "Tb", "Tout"})
      require(node.attributes.type(attr) == Type::Float64, "the native engine does not have the op for this type");
  } else {
    require_float64(node);
  }
  const bool transposes_left = node.attributes.flag(is_plain ? "transpose_a" : "adj_x");
  const bool transposes_right = node.attributes.flag(is_plain ? "transpose_b" : "adj_y");
  return [=](HostCall& call) {
    const HostTensor& a = call.input(0);
    const HostTensor& b = call.input(1);
    require(a.rank() >= 2 && b.rank() >= 2 && (!is_plain || a.rank() == 2), "an input is not a matrix");
    require(broadcasts || part_of(a.sizes, 0, a.rank() - 2) == part_of(b.sizes, 0, b.rank() - 2),
            "the inputs have different batches");
    Layout left = Layout::dense(a.sizes);
    if (transposes_left) left = left.transposed(order_with_last_two_swapped(a.rank()));
    const HostTensor right =
        transposes_right ? with_axes_in_order(b, order_with_last_two_swapped(b.rank()), call.threads) : b;
    return HostTensors{multiply_batches(a.elements<double>().data(), left, right, call.threads)};
  };
}

/// An equation such as "bqhd,bkhd->bhqk", which is a product of [bh, q, d] and [bh, d, k].
class ProductEquation {
 public:
  explicit ProductEquation(const std::string& text) {
    constexpr const char* kNotPlain = "it is not a plain product of two tensors";
    const size_t comma = text.find(',');
    const size_t arrow = text.find("->");
    require(comma < arrow && arrow != std::string::npos, kNotPlain);
    left_ = text.substr(0, comma);
    right_ = text.substr(comma + 1, arrow - comma - 1);
    result_ = text.substr(arrow + 2);
    for (const char label : left_ + right_ + result_) {
      const auto times_in = [&](const std::string& labels) { return std::ranges::count(labels, label); };
      require(std::max({times_in(left_), times_in(right_), times_in(result_)}) == 1 &&
                  times_in(left_ + right_ + result_) >= 2,
              kNotPlain);
    }
    const auto has = [](const std::string& labels, char label) { return labels.find(label) != std::string::npos; };
    for (const char label : result_) {
      if (has(left_, label) && has(right_, label)) {
        batches_ += label;
      } else {
        (has(left_, label) ? rows_ : columns_) += label;
      }
    }
    std::ranges::copy_if(left_, std::back_inserter(depth_), [&](char label) { return !has(result_, label); });
  }

  HostTensors operator()(HostCall& call) const {
    std::map<char, int64_t> size_of;
    for (int input = 0; const std::string& labels : {left_, right_}) {
      const Sizes& sizes = call.input(input++).sizes;
      require(sizes.size() == labels.size(), "an input has the wrong rank");
      for (size_t i = 0; i < sizes.size(); ++i)
        require(size_of.try_emplace(labels[i], sizes[i]).first->second == sizes[i], "a label has two sizes");
    }
    const auto sizes_of = [&](const std::string& labels) {
      Sizes sizes;
      for (const char label : labels) sizes.push_back(size_of.at(label));
      return sizes;
    };
    const auto as_matrices = [&](int input, const std::string& own, const std::string& down,
                                 const std::string& across) {
      return with_axes_in_order(call.input(input), places_of(batches_ + down + across, own), call.threads)
          .reshaped({count_of(sizes_of(batches_)), count_of(sizes_of(down)), count_of(sizes_of(across))});
    };
    const HostTensor left = as_matrices(0, left_, rows_, depth_);
    const HostTensor product = multiply_batches(left.elements<double>().data(), Layout::dense(left.sizes),
                                                as_matrices(1, right_, depth_, columns_), call.threads);
    const std::string made = batches_ + rows_ + columns_;
    return {with_axes_in_order(product.reshaped(sizes_of(made)), places_of(result_, made), call.threads)};
  }

 private:
  static Sizes places_of(const std::string& wanted, const std::string& labels) {
    Sizes places;
    for (const char label : wanted) places.push_back(static_cast<int64_t>(labels.find(label)));
    return places;
  }

  std::string left_, right_, result_;
  std::string batches_, rows_, depth_, columns_;
};

HostKernel prepare_float64_einsum(const HostNode& node) {
  require_float64(node);
  require(node.input_count() == 2, "it is not a plain product of two tensors");
  return ProductEquation(node.attributes.text("equation"));
}

}  // namespace

void multiply_matrices(const DoubleProduct& product) {
#ifdef __x86_64__
  static const int64_t kFloatLanes = best_kernels().lanes;
  if (kFloatLanes == 16) return avx512::multiply_doubles(product);
  if (kFloatLanes == 8) return avx2::multiply_doubles(product);
#endif
  baseline::multiply_doubles(product);
}

std::vector<HostOp> float64_product_ops() {
  return {{"MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", prepare_float64_mat_mul},
          {"Einsum", prepare_float64_einsum}};
}

}  // namespace tfgraft::native
