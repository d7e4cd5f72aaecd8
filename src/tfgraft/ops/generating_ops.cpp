// Ops that make a tensor from little or nothing.

#include "tfgraft/ops/families.h"
#include "tfgraft/ops/kernels.h"

namespace tfgraft {
namespace {

void declared_shape(const Site& site) {
  if (site.node.attrs.find("shape")) site.outputs[0] = Fact::of(site.node.attr<Shape>("shape"));
  if (!site.node.attrs.find(kSizeNamesAttr) || !site.outputs[0].dims) return;
  const std::vector<std::string> names = site.node.list<std::string>(kSizeNamesAttr);
  Dims& dims = *site.outputs[0].dims;
  for (size_t axis = 0; axis < std::min(names.size(), dims.size()); ++axis) {
    if (!names[axis].empty() && !dims[axis].is_number()) dims[axis] = Dim::shared(names[axis]);
  }
}

/// A uniform constant costs one element however large it is, so it is known as soon as its shape is.
void set_uniform(const Site& site, const Tensor& scalar) {
  const auto& dims = site.outputs[0].dims;
  const auto sizes = dims ? to_numbers(*dims) : std::nullopt;
  if (scalar && sizes && checked_product(*sizes)) site.outputs[0].constant = filled(scalar, *sizes);
}

void fill_shape(const Site& site) {
  require(site.rank(0) <= 1);
  shape_from(site, 0);
  if (site.constant(1) && site.constant(1).size() == 1) set_uniform(site, site.constant(1));
}

template <int Number>
void uniform_like(const Site& site) {
  same_shape(site);
  const DType dtype = site.node.output().dtype();
  if (is_float(dtype) || is_index(dtype) || dtype == DType::Bool) set_uniform(site, Tensor::scalar(dtype, Number));
}

void range_shape(const Site& site) {
  site.set(Dims(1));
  if (!is_index(site.node.output().dtype())) return;
  const Dim step = site.elements(2, 1)[0];
  if (!step.is_number() || step == 0) return;
  const int sign = step.number() > 0 ? 1 : -1;
  // A range that runs the wrong way is an error, so the count is never clamped.
  const Dim span = (site.elements(1, 1)[0] - site.elements(0, 1)[0]) * sign;
  require(!(-1 - span).non_negative());
  site.set({ceil_div(span, step * sign)});
}

Tensor range(const Site& site, int /*output*/) {
  Ints numbers(site.sizes()[0]);
  const int64_t step = site.scalar(2);
  for (int64_t next = site.scalar(0); int64_t& number : numbers) number = std::exchange(next, next + step);
  return Tensor::vector(site.node.output().dtype(), numbers);
}

int depth_axis(const Site& site) { return normalize_axis(site.node.integer("axis"), site.rank(0) + 1); }

constexpr OpEntry kGeneratingOps[] = {
    {.names = "Const", .shape = [](const Site& site) { site.outputs[0] = Fact::of(site.node.attr<Tensor>("value")); }},
    {.names = "Placeholder PlaceholderV2 PlaceholderWithDefault",
     .trait = Trait::Placeholder,
     .effects = Effects::Unrepeatable,
     .shape = declared_shape},
    {.names = "Fill", .shape = fill_shape, .sizes = {0}, .rows = RowRule::Repeat, .precision = Precision::Clear},
    {.names = "ZerosLike", .shape = uniform_like<0>, .follow = same_axis, .precision = Precision::Clear},
    {.names = "OnesLike", .shape = uniform_like<1>, .follow = same_axis, .precision = Precision::Clear},
    {.names = "Range", .shape = range_shape, .evaluate = range},
    {.names = "LinSpace", .shape = [](const Site& site) { site.set(site.elements(2, 1)); }},
    {.names = "OneHot",
     .ranked = {0},
     .shape =
         [](const Site& site) {
           Dims dims = site.dims(0);
           dims.insert(dims.begin() + depth_axis(site), site.elements(1, 1)[0]);
           site.set(std::move(dims));
         },
     .follow = [](const Site& site, int input,
                  int axis) { return input == 0 ? axis + (axis >= depth_axis(site) ? 1 : 0) : kMixes; }},
    {.names = "RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal",
     .effects = Effects::Unrepeatable,
     .shape = [](const Site& site) { shape_from(site, 0); }},
    {.names = "RandomShuffle", .effects = Effects::Unrepeatable, .shape = same_shape},
    {.names = "StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomNormal StatelessRandomNormalV2",
     .shape = [](const Site& site) { shape_from(site, 0); }},
};

}  // namespace

OpFamily generating_ops() { return kGeneratingOps; }

}  // namespace tfgraft
