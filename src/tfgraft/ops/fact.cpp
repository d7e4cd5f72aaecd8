#include "tfgraft/ops/fact.h"

#include <algorithm>

namespace tfgraft {
namespace {

Dims join_dims(Dims dims, const Dims& other) {
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] != other[i]) dims[i] = Dim();
  }
  return dims;
}

bool dims_cover(const Dims& dims, const std::optional<Dims>& other) {
  return other && std::ranges::equal(dims, *other, [](const Dim& a, const Dim& b) { return !a.known() || a == b; });
}

}  // namespace

std::optional<Dims> Fact::elements() const {
  if (symbolic) return *symbolic;
  const Dim count = dims ? product(*dims) : Dim();
  if (!count.is_number() || count.number() < 0 || count.number() > kMostSymbolicValues) return std::nullopt;
  if (!constant || !is_index(constant.dtype())) return Dims(count.number());
  const Ints numbers = constant.ints();
  return Dims(numbers.begin(), numbers.end());
}

bool Fact::has_known_elements() const {
  const auto all = elements();
  return all && std::ranges::all_of(*all, &Dim::known);
}

Fact join(const Fact& a, const Fact& b) {
  Fact joined;
  if (a.dims && a.rank() == b.rank()) joined.dims = join_dims(*a.dims, *b.dims);
  if (a.constant && a.constant == b.constant) joined.constant = a.constant;
  if (a.symbolic && b.symbolic && a.dims == b.dims) {
    joined.symbolic = std::make_shared<const Dims>(join_dims(*a.symbolic, *b.symbolic));
  }
  joined.empty_list = a.empty_list && b.empty_list;
  if (a.empty_list != b.empty_list) {
    joined.item = a.empty_list ? b.item : a.item;
  } else if (a.item && b.item) {
    joined.item = std::make_shared<const Fact>(join(*a.item, *b.item));
  }
  return joined;
}

bool covers(const Fact& fact, const Fact& other) {
  if (fact.dims && !dims_cover(*fact.dims, other.dims)) return false;
  if (fact.constant && fact.constant != other.constant) return false;
  if (fact.symbolic && !(other.symbolic && dims_cover(*fact.symbolic, *other.symbolic))) return false;
  if (fact.empty_list != other.empty_list) return other.empty_list;
  return !fact.item || (other.item && covers(*fact.item, *other.item));
}

}  // namespace tfgraft
