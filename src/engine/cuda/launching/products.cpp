// Dense layers, and the choice of a kernel for any product with weights.
#include <algorithm>
#include <variant>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/matrix_product.h"

namespace tfgraft::native::cuda {
namespace {

/// A residual, or a bias that is not a constant, could be the other's result.
bool are_siblings(const Launch& first, const Launch& second, const Plan& plan) {
  const auto* a = std::get_if<launch::Product>(&first.kind);
  const auto* b = std::get_if<launch::Product>(&second.kind);
  const auto is_plain = [&](const launch::Product* each) {
    return each && !each->residual &&
           (!each->bias || plan.buffers[each->bias->buffer].home == Buffer::Home::Constant) &&
           each->activation.is_only_clamp();
  };
  return is_plain(a) && is_plain(b) && a->x.buffer == b->x.buffer && a->x.start == b->x.start &&
         a->x.sizes == b->x.sizes && a->kernel.sizes == b->kernel.sizes && a->result.type == b->result.type &&
         a->arithmetic.index() == b->arithmetic.index() && a->result.count() <= kMostElements / kMostSiblings;
}

}  // namespace

Multiplier multiplier_for(const Arithmetic& arithmetic, const GpuTraits& gpu) {
  if (gpu.capability < kAmpere) return Multiplier::PlainFloat32;
  if (std::holds_alternative<Tf32Arithmetic>(arithmetic)) return Multiplier::Tf32;
  if (std::holds_alternative<Float16Arithmetic>(arithmetic)) return Multiplier::Float16;
  return std::holds_alternative<BFloat16Arithmetic>(arithmetic) ? Multiplier::BFloat16 : Multiplier::SplitFloat32;
}

bool fits_packed(int64_t columns, int64_t depth) { return columns * (depth + kVectorBytes) <= kMostElements; }

WindowProduct as_window_product(const launch::Product& product) {
  const View weights = product.kernel.with(product.kernel.transposed({1, 0}).with_new_axis(0));
  return {product.x, weights, {}, product.arithmetic, output_of(product)};
}

/// The form of the weights does not depend on the number of rows, so the GPU holds them once.
void add_products(Siblings products, Builder& builder) {
  const WindowProduct& first = products.front();
  if (first.output.result.count() == 0) return;
  const bool is_layer = suits_layer_kernel(first, builder.gpu());
  Views weights;
  for (const WindowProduct& product : products)
    weights.push_back(is_layer ? weights_in_tiles(product, builder) : weights_in_lines(product, builder));
  if (has_few_rows(first)) add_few_rows(products, weights, builder);
  if (is_layer) return add_layers(products, weights, builder);
  if (!has_few_rows(first)) add_general_products(products, weights, builder);
}

void fill_siblings(Sibling* filled, const Views& weights, const std::vector<LayerOutput>& outputs,
                   const Addresses& at) {
  for (size_t i = 0; i < weights.size(); ++i) filled[i] = {at.of(weights[i]), outputs[i].end(at)};
}

std::vector<LayerOutput> outputs_of(Siblings products) {
  std::vector<LayerOutput> outputs;
  for (const WindowProduct& product : products) outputs.push_back(product.output);
  return outputs;
}

bool takes(const launch::Product& product) {
  return takes_layer(product) && fits_packed(product.kernel.sizes[1], product.kernel.sizes[0]);
}

void add_calls(const launch::Product& product, Builder& builder) { add_product(as_window_product(product), builder); }

size_t count_sibling_layers(std::span<const Launch> launches, const Plan& plan) {
  size_t count = 1;
  while (count < std::min<size_t>(launches.size(), kMostSiblings) &&
         are_siblings(launches.front(), launches[count], plan))
    ++count;
  return count;
}

void add_sibling_layers(std::span<const Launch> siblings, Builder& builder) {
  std::vector<WindowProduct> products;
  for (const Launch& launch : siblings) products.push_back(as_window_product(std::get<launch::Product>(launch.kind)));
  add_products(products, builder);
}

}  // namespace tfgraft::native::cuda
