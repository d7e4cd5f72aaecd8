// The flags that both kinds of narrowing take: of a graph's ops, in graph/, and of a cluster's layers, in layers/.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tfgraft/ir/dtype.h"
#include "tfgraft/support/process.h"

namespace tfgraft {

/// The value of --precision or --to.
enum class TargetPrecision : uint8_t {
  /// Nothing is narrowed.
  Float32,
  Float16,
  BFloat16,
  /// Only for layers.
  Int8,
  /// Only for layers, each of which may have any type.
  Auto,
  /// Only for layers on a GPU.
  Tf32,
  /// Only for layers on a CPU. A layer that cannot multiply in int16 may store float16.
  Int16,
  /// Only for the weights of layers, which may also be int8.
  Int4,
};
/// The name of each TargetPrecision in flags and reports.
constexpr std::array<std::string_view, 8> kTargetPrecisionNames{"float32", "float16", "bfloat16", "int8",
                                                                "auto",    "tf32",    "int16",    "int4"};

struct NarrowingOptions {
  enum class Device : uint8_t { Cpu, Gpu };

  TargetPrecision to = TargetPrecision::Float32;
  Device device = Device::Cpu;
  bool weights_only = false;
  /// Op types, or patterns for node names.
  std::vector<std::string> kept;
  std::vector<std::string> allowed;

  bool narrows() const { return to != TargetPrecision::Float32; }
  bool allows_int4() const { return to == TargetPrecision::Int4 || to == TargetPrecision::Auto; }
  bool allows_int8() const { return to == TargetPrecision::Int8 || allows_int4(); }
  bool computes_in_int8() const { return allows_int8() && to != TargetPrecision::Int4 && !weights_only; }
  bool is_only_for_layers() const { return allows_int8() || to == TargetPrecision::Int16; }
  bool is_only_for_cpu() const { return to == TargetPrecision::Int16 || to == TargetPrecision::Int4; }
  /// Only for a target of 16 bits.
  DType graph_type() const { return to == TargetPrecision::Float16 ? DType::F16 : DType::BF16; }
  std::string_view target_name() const { return kTargetPrecisionNames.at(static_cast<size_t>(to)); }
};

struct SearchLimits {
  int runs = 48;
  Seconds time{100};
};

/// What to narrow, and how long to search for what can be within an error budget.
struct NarrowingSearch {
  NarrowingOptions options;
  SearchLimits limits;
};

/// What --precision narrows in a compile.
enum class NarrowingScope : uint8_t { Nothing, Graph, Layers };

}  // namespace tfgraft
