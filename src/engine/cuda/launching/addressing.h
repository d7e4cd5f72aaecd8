// Layouts, in the form in which kernels walk them.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "engine/cuda/kernels/arguments.h"
#include "engine/plan/launches.h"

namespace tfgraft::native::cuda {

/// Kernels count in 32 bits, with room to round up. A launch with a larger tensor stays on the CPU.
constexpr int64_t kMostElements = int64_t{1} << 30;

/// For a size or an offset within such a tensor.
inline int to_int(int64_t number) { return static_cast<int>(number); }

/// A size of 0 gives 1, since nothing is then divided.
Divisor divisor_of(int64_t size);

/// Layouts of equal sizes, walked together.
struct Walk {
  Axes axes;
  /// For each layout.
  std::vector<Strides> strides;
};

/// Nothing if they need more axes than a kernel has.
std::optional<Walk> walk_of(std::vector<Layout> layouts);

/// How many axes to compile a kernel for that spends much of its time on addresses. Most walks have two at most.
inline int compiled_axes(const Axes& axes) { return axes.rank <= 2 ? 2 : kMostAxes; }

/// The most bytes, up to a vector's, that divide all these numbers of bytes.
int widest_word(std::initializer_list<int64_t> byte_counts);

/// Whether the last axis is whole runs of so many neighbours, each of which starts at a multiple of that.
bool has_whole_runs(const Layout& layout, int64_t run);

/// With no strides.
WindowSide side_of(const WindowAxis& axis);

/// Whether a kernel's Window can hold these.
bool fits_window(const WindowAxes& axes);

/// Each layout is [images, one axis for each of `axes`, ...].
Window window_of(const WindowAxes& axes, const Layout& input, const Layout& result);

}  // namespace tfgraft::native::cuda
