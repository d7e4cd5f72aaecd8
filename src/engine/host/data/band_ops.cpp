// Ops on the diagonals of matrices. Diagonal 0 is the main one, and those above it are positive.

#include <algorithm>
#include <cstring>

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

HostTensors keep_band(HostCall& call) {
  const HostTensor& input = call.input(0);
  require(input.rank() >= 2, "the input of MatrixBandPart must have at least two axes");
  const int64_t rows = input.sizes[input.rank() - 2];
  const int64_t columns = input.sizes.back();
  const int64_t below = scalar_integer(call.input(1), "num_lower");
  const int64_t above = scalar_integer(call.input(2), "num_upper");
  require(below <= rows && above <= columns, "the band is wider than the matrix");
  HostTensor result = HostTensor::zeros(input.type, input.sizes);
  const int64_t width = input.width();
  for (int64_t line = 0, count = input.count(); line * columns < count; ++line) {
    const int64_t row = line % rows;
    const int64_t begin = below < 0 ? 0 : std::max<int64_t>(row - below, 0);
    const int64_t end = above < 0 ? columns : std::min(row + above + 1, columns);
    const int64_t offset = ((line * columns) + begin) * width;
    if (begin < end) std::memcpy(result.data + offset, input.data + offset, (end - begin) * width);
  }
  return {result};
}

/// Which diagonals that are shorter than the longest are padded at their start, when they are packed.
struct DiagonalAlignment {
  bool pads_upper_at_start = false;
  bool pads_lower_at_start = false;
};

/// Diagonals `lowest` to `highest` of matrices. Packed, they are the rows of a matrix, with the highest first.
struct Diagonals {
  int64_t lowest = 0;
  int64_t highest = 0;

  /// From the input `k`, which the first versions of the ops lack.
  static Diagonals of(const HostCall& call, int input) {
    if (input >= std::ssize(call.inputs)) return {};
    const Sizes k = call.input(input).ints();
    require(call.input(input).rank() <= 1 && (k.size() == 1 || k.size() == 2), "k must be one diagonal or two");
    require(k.front() <= k.back(), "the first diagonal in k must not be above the second");
    return {k.front(), k.back()};
  }

  int64_t count() const { return highest - lowest + 1; }

  void require_inside(const Sizes& sizes) const {
    require(sizes.size() >= 2, "the matrices must have at least two axes");
    for (const int64_t diagonal : {lowest, highest}) {
      require(diagonal == 0 || (diagonal > -sizes[sizes.size() - 2] && diagonal < sizes.back()),
              "a diagonal is outside the matrix");
    }
  }

  /// For matrices of these sizes.
  Sizes packed_sizes(const Sizes& sizes) const {
    const int64_t rows = sizes[sizes.size() - 2];
    const int64_t columns = sizes.back();
    Sizes packed = part_of(sizes, 0, std::ssize(sizes) - 2);
    if (count() > 1) packed.push_back(count());
    packed.push_back(std::min(rows + std::min<int64_t>(highest, 0), columns - std::max<int64_t>(lowest, 0)));
    return packed;
  }

  /// Where each packed element lies in matrices of these sizes, or -1 if it is padding.
  Sizes positions(const Sizes& sizes, DiagonalAlignment alignment) const {
    const Sizes packed = packed_sizes(sizes);
    const int64_t rows = sizes[sizes.size() - 2];
    const int64_t columns = sizes.back();
    const int64_t longest = packed.back();
    Sizes all(count_of(packed), -1);
    for (int64_t line = 0; line * longest < std::ssize(all); ++line) {
      const int64_t diagonal = highest - (line % count());
      const int64_t row = std::max<int64_t>(-diagonal, 0);
      const int64_t column = std::max<int64_t>(diagonal, 0);
      const int64_t length = std::min(rows - row, columns - column);
      const bool pads_at_start =
          (diagonal < 0 || alignment.pads_upper_at_start) && (diagonal > 0 || alignment.pads_lower_at_start);
      const int64_t from = (line * longest) + (pads_at_start ? longest - length : 0);
      const int64_t to = (((line / count() * rows) + row) * columns) + column;
      for (int64_t i = 0; i < length; ++i) all[from + i] = to + (i * (columns + 1));
    }
    return all;
  }
};

/// Full of the padding value in this input, or of zeros for the first versions of the ops.
HostTensor padding_from(const HostCall& call, int input, const Sizes& sizes) {
  if (input >= std::ssize(call.inputs)) return HostTensor::zeros(call.input(0).type, sizes);
  return repeated(of_rank(call.input(input), 0, "padding_value"), sizes);
}

HostTensors make_diagonals(HostCall& call, DiagonalAlignment alignment) {
  const HostTensor& packed = call.input(0);
  const Diagonals diagonals = Diagonals::of(call, 1);
  const int batch_rank = packed.rank() - (diagonals.count() > 1 ? 2 : 1);
  require(batch_rank >= 0, "the diagonals have too few axes");
  const int64_t fewest_rows = packed.sizes.back() - std::min<int64_t>(diagonals.highest, 0);
  const int64_t fewest_columns = packed.sizes.back() + std::max<int64_t>(diagonals.lowest, 0);
  int64_t rows = call.inputs.size() > 1 ? scalar_integer(call.input(2), "num_rows") : -1;
  int64_t columns = call.inputs.size() > 1 ? scalar_integer(call.input(3), "num_cols") : -1;
  if (rows == -1 && columns == -1) rows = columns = std::max(fewest_rows, fewest_columns);
  if (rows == -1) rows = fewest_rows;
  if (columns == -1) columns = fewest_columns;
  const Sizes sizes = requested(joined({part_of(packed.sizes, 0, batch_rank), {rows, columns}}));
  require(diagonals.packed_sizes(sizes) == packed.sizes, "the diagonals do not fit the numbers of rows and columns");
  HostTensor result = padding_from(call, 4, sizes);
  scatter_rows(packed, diagonals.positions(sizes, alignment), result);
  return {result};
}

HostTensors set_diagonals(HostCall& call, DiagonalAlignment alignment) {
  const Sizes& sizes = call.input(0).sizes;
  const Diagonals diagonals = Diagonals::of(call, 2);
  diagonals.require_inside(sizes);
  require(diagonals.packed_sizes(sizes) == call.input(1).sizes, "the diagonals do not fit the matrices");
  HostTensor result = writable(call.input(0));
  scatter_rows(call.input(1), diagonals.positions(sizes, alignment), result);
  return {result};
}

HostTensors take_diagonals(HostCall& call, DiagonalAlignment alignment) {
  const HostTensor& input = call.input(0);
  const Diagonals diagonals = Diagonals::of(call, 1);
  diagonals.require_inside(input.sizes);
  HostTensor result = padding_from(call, 2, diagonals.packed_sizes(input.sizes));
  gather_rows(input, diagonals.positions(input.sizes, alignment), result);
  return {result};
}

template <HostTensors (*Run)(HostCall&, DiagonalAlignment)>
HostKernel prepare_diagonals(const HostNode& node) {
  require_types(node, Elements::Any);
  const std::string align = node.attributes.has("align") ? node.attributes.text("align") : "LEFT_LEFT";
  const DiagonalAlignment alignment{align.starts_with("RIGHT"), align.ends_with("RIGHT")};
  return [alignment](HostCall& call) { return Run(call, alignment); };
}

}  // namespace

std::vector<HostOp> band_ops() {
  return {
      {"MatrixBandPart", taking<Elements::Any, keep_band>},
      {"MatrixDiag MatrixDiagV2 MatrixDiagV3", prepare_diagonals<make_diagonals>},
      {"MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", prepare_diagonals<set_diagonals>},
      {"MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", prepare_diagonals<take_diagonals>},
  };
}

}  // namespace tfgraft::native
