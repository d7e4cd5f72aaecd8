#include "tfgraft/ops/op.h"

#include <algorithm>
#include <ranges>

#include "tfgraft/ops/families.h"
#include "tfgraft/ops/op_list.h"

namespace tfgraft {
namespace {

const OpEntry& look_up(Symbol op) {
  static constexpr OpEntry kPure;
  static constexpr OpEntry kEffectful{.effects = Effects::Writes};
  for (const auto family :
       {arithmetic_ops, unary_ops, reduction_ops, matrix_ops, network_ops, reshaping_ops, slicing_ops, joining_ops,
        generating_ops, image_ops, sparse_ops, state_ops, list_ops, flow_ops, text_ops}) {
    for (const OpEntry& entry : family()) {
      if (is_listed(op, entry.names)) return entry;
    }
  }
  const OpSignature* signature = built_in_signature(op);
  const bool pure = signature && !signature->stateful && std::ranges::none_of(signature->inputs, &Argument::is_ref);
  return pure ? kPure : kEffectful;
}

}  // namespace

bool is_listed(Symbol op, std::string_view names) {
  const std::string_view wanted = op.str();
  return std::ranges::any_of(std::views::split(names, ' '),
                             [&](auto name) { return std::ranges::equal(name, wanted); });
}

const Fact& Site::in(int slot) const {
  if (slot < 0) slot += static_cast<int>(inputs.size());
  require(slot >= 0 && slot < std::ssize(inputs));
  return *inputs[slot];
}

Dims Site::dims(int slot, int rank) const {
  if (!in(slot).dims) return Dims(rank);
  require(this->rank(slot) == rank);
  return dims(slot);
}

Ints Site::ints(int slot) const {
  constexpr int64_t kLongestParameter = 1 << 20;
  require(constant(slot).is_real() && constant(slot).size() <= kLongestParameter);
  return constant(slot).ints();
}

int64_t Site::scalar(int slot) const {
  require(constant(slot).size() == 1);
  return ints(slot).front();
}

Dims Site::elements(int slot, size_t count) const {
  Dims all = in(slot).elements().value_or(Dims(count));
  require(all.size() == count);
  return all;
}

bool OpEntry::applies(const Site& site) const {
  const int count = static_cast<int>(site.inputs.size());
  for (int slot = 0; slot < count; ++slot) {
    if (!site.inputs[slot]->dims && ranked.contains(slot, count)) return false;
    if (!site.inputs[slot]->constant && constants.contains(slot, count)) return false;
  }
  return !is_newer_than_table(site.node);
}

const OpEntry& entry_of(Symbol op) {
  thread_local std::vector<const OpEntry*> found;
  if (op.id() >= found.size()) found.resize(op.id() + 1);
  if (!found[op.id()]) found[op.id()] = &look_up(op);
  return *found[op.id()];
}

}  // namespace tfgraft
