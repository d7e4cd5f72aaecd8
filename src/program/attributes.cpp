#include "program/attributes.h"

#include <bit>

#include "program/stored_form.h"

namespace tfgraft::native {
namespace {

template <class Item>
Item only_item(const std::vector<Item>& items) {
  require_well_formed(items.size() == 1);
  return items.front();
}

}  // namespace

const Sizes& Attributes::ints(std::string_view name) const {
  const auto found = numbers.find(name);
  require_well_formed(found != numbers.end());
  return found->second;
}

int64_t Attributes::integer(std::string_view name) const { return only_item(ints(name)); }

std::vector<float> Attributes::reals(std::string_view name) const {
  std::vector<float> all;
  for (const int64_t bits : ints(name)) all.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return all;
}

float Attributes::real(std::string_view name) const { return only_item(reals(name)); }

std::vector<Type> Attributes::types(std::string_view name) const {
  std::vector<Type> all;
  for (const int64_t dtype : ints(name)) {
    require(type_of_dtype(dtype).has_value(), "the native engine lacks one of its types");
    all.push_back(*type_of_dtype(dtype));
  }
  return all;
}

Type Attributes::type(std::string_view name) const { return only_item(types(name)); }

std::vector<std::optional<Sizes>> Attributes::shapes(std::string_view name) const {
  const Sizes& joined = ints(name);
  std::vector<std::optional<Sizes>> all;
  for (auto next = joined.begin(); next != joined.end();) {
    const int64_t rank = *next++;
    require_well_formed(rank >= -1 && rank <= joined.end() - next);
    all.push_back(rank < 0 ? std::nullopt : std::optional(Sizes(next, next + rank)));
    next += std::max<int64_t>(rank, 0);
  }
  return all;
}

const std::string& Attributes::text(std::string_view name) const {
  const auto found = texts.find(name);
  require_well_formed(found != texts.end());
  return found->second;
}

std::vector<std::string> Attributes::text_list(std::string_view name) const {
  // An empty list does not say what it is a list of.
  if (numbers.contains(name) && ints(name).empty()) return {};
  const std::vector<std::string_view> items = stored_form::unpack(text(name));
  return {items.begin(), items.end()};
}

}  // namespace tfgraft::native
