// For each kind of launch that the GPU runs: whether it takes this one, and the function that adds its kernel calls.
// Any other kind runs on the CPU.
//
// Each `add_calls` names all fields of its launch in a structured binding. So a new field, which the kernel would
// ignore, does not compile until the kernel has it or `takes` declines it.
#pragma once

#include "engine/cuda/launching/builder.h"

namespace tfgraft::native::cuda {

/// Checks what holds for all kinds, such as types and sizes, and then asks the launch's own `takes`.
bool takes(const Launch& launch, const Plan& plan);
/// For neighbouring launches of the builder's plan, all of which are taken.
void add_calls(std::span<const Launch> launches, Builder& builder);

// movement.cpp
bool takes(const launch::Copy& copy);
bool takes(const launch::Pad& pad);
bool takes(const launch::Gather& gather);
bool takes(const launch::Iota& iota);
bool takes(const launch::ScatterScalar& scatter);
bool takes(const launch::ReverseSteps& reverse);
void add_calls(const launch::Copy& copy, Builder& builder);
void add_calls(const launch::Pad& pad, Builder& builder);
void add_calls(const launch::Gather& gather, Builder& builder);
void add_calls(const launch::Iota& iota, Builder& builder);
void add_calls(const launch::ScatterScalar& scatter, Builder& builder);
void add_calls(const launch::ReverseSteps& reverse, Builder& builder);
/// How many of the first launches are copies that join tensors, and so can be one call. At least 1.
size_t count_joining_copies(std::span<const Launch> launches, const Plan& plan);
void add_copies(std::span<const Launch> copies, Builder& builder);

/// A copy between addresses that the GPU can reach. Both are aligned, and have room for whole vectors.
struct Transfer {
  char* to;
  const char* from;
  int64_t bytes;

  bool operator==(const Transfer&) const = default;
};
Kernel copy_kernel();
/// For at most kMostCopyParts. `kernel` is the place of `copy_kernel` among the sources.
KernelCall call_of_transfers(size_t kernel, std::span<const Transfer> transfers);

// formulas.cpp
bool takes(const launch::Map& map);
void add_calls(const launch::Map& map, Builder& builder);

// reductions.cpp
bool takes(const launch::Reduce& reduce);
bool takes(const launch::FindExtreme& find);
bool takes(const launch::Scan& scan);
bool takes(const launch::ReduceSegments& reduce);
bool takes(const launch::CombineBags& bags);
void add_calls(const launch::Reduce& reduce, Builder& builder);
void add_calls(const launch::FindExtreme& find, Builder& builder);
void add_calls(const launch::Scan& scan, Builder& builder);
void add_calls(const launch::ReduceSegments& reduce, Builder& builder);
void add_calls(const launch::CombineBags& bags, Builder& builder);

// products.cpp and general_product.cpp
bool takes(const launch::Product& product);
bool takes(const launch::BatchProduct& product);
void add_calls(const launch::Product& product, Builder& builder);
void add_calls(const launch::BatchProduct& product, Builder& builder);
/// How many of the first launches one call of the product kernel can run: dense layers of equal sizes on one input,
/// such as attention's Q, K and V. At least 1.
size_t count_sibling_layers(std::span<const Launch> launches, const Plan& plan);
void add_sibling_layers(std::span<const Launch> siblings, Builder& builder);

// attention.cpp
bool takes(const launch::Attend& attend);
/// Whether queries, keys and values may be stored in 16 bits.
bool takes_narrow_operands(const launch::Attend& attend);
void add_calls(const launch::Attend& attend, Builder& builder);

// images.cpp
bool takes(const launch::Convolve& convolution);
bool takes(const launch::ConvolveTransposed& convolution);
bool takes(const launch::Pool& pool);
bool takes(const launch::Resize& resize);
void add_calls(const launch::Convolve& convolution, Builder& builder);
void add_calls(const launch::ConvolveTransposed& convolution, Builder& builder);
void add_calls(const launch::Pool& pool, Builder& builder);
void add_calls(const launch::Resize& resize, Builder& builder);
/// Whether the first two launches are zero padding and a max pool of that, which one call can run.
bool starts_with_padded_pool(std::span<const Launch> launches, const Builder& builder);
void add_padded_pool(std::span<const Launch> both, Builder& builder);

// recurrences.cpp
bool takes(const launch::Recur& layer);
bool takes(const launch::BlockLstm& layer);
void add_calls(const launch::Recur& layer, Builder& builder);
void add_calls(const launch::BlockLstm& layer, Builder& builder);

}  // namespace tfgraft::native::cuda
