// What a launch becomes on the GPU: calls of kernels, whose arguments are functions of the buffers' addresses. Nothing
// in this folder uses the driver.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/cuda/kernels/arguments.h"
#include "engine/cuda/launching/multiplier.h"
#include "engine/cuda/traits.h"
#include "engine/plan/lifetimes.h"

namespace tfgraft::native::cuda {

/// Where the GPU finds the buffers in one call of a plan.
struct Addresses {
  std::span<char* const> buffers;
  Fault fault;

  /// The first element of a view.
  template <class T = void>
  T* of(const View& view) const {
    return reinterpret_cast<T*>(buffers[view.buffer] + (view.start * view.width()));
  }
  /// Null if there is no view.
  template <class T = void>
  T* of(const std::optional<View>& view) const {
    return view ? of<T>(*view) : nullptr;
  }
  Indices indices(const View& view) const { return {of(view), view.type == Type::Int64}; }
};

/// Room for the arguments of any kernel.
using ArgumentWords = std::array<int64_t, 256>;

struct Kernel {
  /// What NVRTC compiles.
  std::string source() const;

  /// In engine/cuda/kernels.
  std::string file;
  /// A class of that file, with its template arguments.
  std::string name;
  /// Generated code that those arguments name.
  std::string definitions;
};

/// Such as "Kernel<1, float>".
std::string class_of(std::string_view name, std::initializer_list<std::string_view> arguments);
/// The same up to one more argument: "Kernel<1, float, ".
std::string opening_of(std::string_view name, std::initializer_list<std::string_view> arguments);
inline const char* name_of(bool value) { return value ? "true" : "false"; }

struct Grid {
  int64_t blocks;
  int threads = kBlockThreads;
  int shared_bytes = 0;
  int cluster_blocks = 1;
};

inline Grid grid_of_threads(int64_t count) { return {divide_up(count, kBlockThreads)}; }
inline Grid grid_of_teams(int64_t count, Team team) {
  return {divide_up(count, kBlockThreads / team.size), kBlockThreads, kTeamSharedBytes};
}

struct KernelCall {
  /// Its place among the sources.
  size_t kernel;
  Grid grid;
  /// Of the launches that it works on, as places among the plan's costs.
  std::vector<size_t> steps;
  std::function<void(const Addresses&, ArgumentWords&)> write_arguments;
};

/// `arguments` takes the Addresses, and gives the kernel's arguments.
template <class MakeArguments>
auto argument_writer(MakeArguments arguments) {
  return [arguments = std::move(arguments)](const Addresses& at, ArgumentWords& words) {
    const auto made = arguments(at);
    static_assert(sizeof made <= sizeof words);
    std::memcpy(words.data(), &made, sizeof made);
  };
}

/// How a float32 constant is rearranged for a kernel. The last `line_axes` axes of the walk make a line, which is
/// filled up with zeros to `pitch` elements.
struct Packing {
  Layout walk;
  int line_axes;
  int64_t pitch;
  /// The weights are rounded for this.
  Multiplier multiplier = Multiplier::PlainFloat32;
  /// Unless this is 0, the lines make so many columns, which are then tiled for kernels/layer.cuh.
  int64_t tiled_columns = 0;

  auto operator<=>(const Packing&) const = default;
};

/// A constant as the GPU holds it.
struct WeightForm {
  /// Among the program's constants.
  int64_t constant;
  /// Without one, the elements are in their own order.
  std::optional<Packing> packing;

  auto operator<=>(const WeightForm&) const = default;
};

/// What the kernel calls of a plan refer to.
struct CallResources {
  /// The plan's own, and then those that launches have added.
  std::vector<Buffer> buffers;
  std::vector<Lifetime> lifetimes;
  std::map<BufferId, WeightForm> weights;
  std::vector<std::string> sources;
};

class Builder {
 public:
  Builder(const Plan& plan, const GpuTraits& gpu);

  const GpuTraits& gpu() const { return gpu_; }
  const Plan& plan() const { return plan_; }
  /// Whether no launch after this one of the plan uses the view's buffer, nor the caller.
  bool ends_with(const View& view, const Launch& launch) const;

  /// Later calls belong to these neighbouring launches, which run as one. Their constants, but for their weights, are
  /// held as they are.
  void start(std::span<const Launch> launches);

  /// A call with no blocks is left out.
  template <class MakeArguments>
  void add(const Kernel& kernel, Grid grid, MakeArguments arguments) {
    if (grid.blocks > 0) calls_.push_back({load_ahead(kernel), grid, steps_, argument_writer(std::move(arguments))});
  }

  /// Has a kernel loaded that another shape of the request may need, so that meeting that shape compiles nothing.
  /// Returns its place among the sources.
  size_t load_ahead(const Kernel& kernel);

  /// Memory that lasts as long as the launch.
  View allocate(Type type, Sizes sizes);
  /// Has the GPU hold a view's buffer as it is, if that is a constant.
  void keep_unpacked(const View& view);
  /// The view counts its offsets in the packed elements. `constant` must be one of the program's.
  View packed(const View& constant, Packing packing, Sizes sizes);

  /// Those that were added since the last time.
  std::vector<KernelCall> take_calls() { return std::exchange(calls_, {}); }
  CallResources finish() && { return std::move(resources_); }

 private:
  int64_t now() const { return launches_.data() - plan_.launches.data(); }
  View add_buffer(Type type, Sizes sizes, Buffer::Home home);

  const Plan& plan_;
  GpuTraits gpu_;
  std::span<const Launch> launches_;
  std::vector<size_t> steps_;
  std::vector<KernelCall> calls_;
  CallResources resources_;
};

}  // namespace tfgraft::native::cuda
