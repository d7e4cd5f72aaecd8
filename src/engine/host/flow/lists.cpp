// TensorLists. A list that nothing else holds is changed in place, so filling one takes linear time.
#include <algorithm>

#include "engine/host/flow/flow_ops.h"

namespace tfgraft::native {
namespace {

/// With -1 for a free size. Nothing if the rank is free too.
using PartialShape = std::optional<Sizes>;

/// A client may ask for any length, and each item takes memory even while it is unset.
constexpr Limit kListLimit{int64_t{1} << 24, "items in a list"};

struct TensorList {
  Type type;
  PartialShape item_shape;
  std::vector<std::optional<HostTensor>> items;
  /// -1 for no limit.
  int64_t most_items = -1;

  int64_t length() const { return std::ssize(items); }
  void resize(int64_t length) {
    require(length >= 0, "the length of a list is negative");
    kListLimit.check(length);
    items.resize(length);
  }
};

HostTensor as_tensor(TensorList list) {
  return {Type::List, {}, nullptr, std::make_shared<TensorList>(std::move(list))};
}

const TensorList& list_in(const HostTensor& tensor, std::optional<Type> type = std::nullopt) {
  require(tensor.type == Type::List && tensor.owner, "an input is not a list");
  const auto& list = *static_cast<const TensorList*>(tensor.owner.get());
  require(list.type == type.value_or(list.type), "the list has items of another type");
  return list;
}

/// The call's first input, which is copied first if anything else holds it.
TensorList& list_to_change(HostCall& call, std::optional<Type> type) {
  list_in(call.input(0), type);
  if (!call.inputs.front().is_unshared()) call.inputs.front() = as_tensor(list_in(call.input(0)));
  return *static_cast<TensorList*>(call.inputs.front().owner.get());
}

/// A scalar of -1 is a free rank.
PartialShape shape_in(const HostTensor& tensor) {
  const Sizes sizes = tensor.ints();
  require(tensor.rank() == 1 ? std::ranges::all_of(sizes, [](int64_t size) { return size >= -1; })
                             : tensor.rank() == 0 && sizes.front() == -1,
          "the shape of a list's items is malformed");
  return tensor.rank() == 0 ? PartialShape() : sizes;
}

PartialShape merged(PartialShape shape, const PartialShape& other) {
  if (!shape || !other) return shape ? shape : other;
  require(shape->size() == other->size(), "an item does not have the shape of its list");
  for (size_t axis = 0; axis < other->size(); ++axis) {
    int64_t& size = (*shape)[axis];
    require(size < 0 || (*other)[axis] < 0 || size == (*other)[axis], "an item does not have the shape of its list");
    size = std::max(size, (*other)[axis]);
  }
  return shape;
}

bool is_whole(const PartialShape& shape) { return shape && std::ranges::count(*shape, -1) == 0; }

/// The shape that the list declares and the node asks for. Where that leaves sizes free, these items decide.
Sizes shape_of_items(const TensorList& list, const PartialShape& asked,
                     std::span<const std::optional<HostTensor>> items) {
  PartialShape shape = merged(list.item_shape, asked);
  const bool is_declared = is_whole(shape);
  for (const std::optional<HostTensor>& item : items) {
    if (item && !is_declared) shape = merged(shape, item->sizes);
  }
  require(is_whole(shape), "an item that was never set is read, and its shape is not known");
  return *shape;
}

/// An item that was never set is zeros.
HostTensor stacked(const TensorList& list, const PartialShape& asked,
                   std::span<const std::optional<HostTensor>> items) {
  const Sizes shape = shape_of_items(list, asked, items);
  const int64_t unset = std::ranges::count_if(items, [](const auto& item) { return !item; });
  kRequestedLimit.product(unset, count_of(shape));
  const HostTensor result = HostTensor::allocate(list.type, joined({{std::ssize(items)}, shape}));
  const int64_t bytes = count_of(shape) * result.width();
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    require(!items[i] || items[i]->sizes == shape, "the items of a list differ in shape");
    if (items[i]) std::copy_n(items[i]->data, bytes, result.data + (i * bytes));
    if (!items[i]) std::fill_n(result.data + (i * bytes), bytes, 0);
  }
  return result;
}

Sizes row_shape(const HostTensor& tensor) {
  require(tensor.rank() > 0 && tensor.type != Type::List, "a scalar has no rows to make a list of");
  return part_of(tensor.sizes, 1, tensor.rank());
}

/// Shares the tensor's elements.
HostTensor row_of(const HostTensor& tensor, int64_t row) {
  HostTensor item{tensor.type, row_shape(tensor), tensor.data, tensor.owner};
  item.data += row * item.bytes();
  return item;
}

int64_t scalar_index(const HostTensor& tensor) {
  require(tensor.rank() == 0, "an index or a length is not a scalar");
  return tensor.integer();
}

void require_item(const TensorList& list, const HostTensor& item) {
  require(item.type == list.type, "the list has items of another type");
  merged(list.item_shape, item.sizes);
}

void scatter_rows(const HostTensor& tensor, const HostTensor& indices, TensorList& list) {
  row_shape(tensor);
  require(indices.sizes == Sizes{tensor.sizes[0]} && tensor.type == list.type, "there is not one index for each row");
  for (int64_t row = 0; const int64_t index : indices.ints()) {
    require(index >= 0, "an index into a list is negative");
    list.resize(std::max(list.length(), index + 1));
    list.items[index] = row_of(tensor, row++);
  }
}

// Each of these takes the node's `element_dtype` too.

HostTensors reserve_list(HostCall& call, Type type) {
  TensorList list{type, shape_in(call.input(0))};
  list.resize(scalar_index(call.input(1)));
  return {as_tensor(std::move(list))};
}

HostTensors empty_list(HostCall& call, Type type) {
  return {as_tensor({type, shape_in(call.input(0)), {}, scalar_index(call.input(1))})};
}

HostTensors list_from_tensor(HostCall& call, Type type) {
  const HostTensor& tensor = call.input(0);
  TensorList list{type, shape_in(call.input(1))};
  require(tensor.type == type, "the list has items of another type");
  merged(list.item_shape, row_shape(tensor));
  list.resize(tensor.sizes[0]);
  for (int64_t row = 0; row < list.length(); ++row) list.items[row] = row_of(tensor, row);
  return {as_tensor(std::move(list))};
}

HostTensors scatter_to_new_list(HostCall& call, Type type) {
  TensorList list{type, shape_in(call.input(2))};
  const int64_t length = call.inputs.size() > 3 ? scalar_index(call.input(3)) : -1;
  require(length >= -1, "the length of a list is negative");
  scatter_rows(call.input(0), call.input(1), list);
  require(length < 0 || list.length() <= length, "an index is past the end of the list");
  list.resize(std::max(length, list.length()));
  return {as_tensor(std::move(list))};
}

HostTensors scatter_into_list(HostCall& call, Type type) {
  TensorList& list = list_to_change(call, type);
  const int64_t old_length = list.length();
  scatter_rows(call.input(1), call.input(2), list);
  // TensorFlow's op fills a gap with empty vectors, where its others leave items unset.
  for (std::optional<HostTensor>& item : std::span(list.items).subspan(old_length)) {
    if (!item) item = HostTensor::zeros(type, {0});
  }
  return {call.input(0)};
}

HostTensors push_back(HostCall& call, Type type) {
  TensorList& list = list_to_change(call, type);
  require_item(list, call.input(1));
  require(list.most_items < 0 || list.length() < list.most_items, "the list is full");
  list.resize(list.length() + 1);
  list.items.back() = call.input(1);
  return {call.input(0)};
}

HostTensors pop_back(HostCall& call, Type type) {
  TensorList& list = list_to_change(call, type);
  require(!list.items.empty(), "the list is empty");
  const HostTensor item = list.items.back()
                              ? *list.items.back()
                              : HostTensor::zeros(type, requested(shape_of_items(list, shape_in(call.input(1)), {})));
  list.items.pop_back();
  return {call.input(0), item};
}

HostTensors get_item(HostCall& call, Type type) {
  const TensorList& list = list_in(call.input(0), type);
  const int64_t index = scalar_index(call.input(1));
  require(index >= 0 && index < list.length(), "an index is not within the list");
  if (list.items[index]) return {*list.items[index]};
  return {HostTensor::zeros(type, requested(shape_of_items(list, shape_in(call.input(2)), list.items)))};
}

HostTensors gather_items(HostCall& call, Type type) {
  const TensorList& list = list_in(call.input(0), type);
  std::vector<std::optional<HostTensor>> items;
  for (const int64_t index : call.input(1).ints()) {
    require(index >= 0 && index < list.length(), "an index is not within the list");
    items.push_back(list.items[index]);
  }
  return {stacked(list, shape_in(call.input(2)), items)};
}

/// Joins the items along their first axis. Their lengths are the second output.
HostTensors concat_items(HostCall& call, Type type) {
  const TensorList& list = list_in(call.input(0), type);
  const PartialShape declared = merged(list.item_shape, shape_in(call.input(1)));
  require(!declared || !declared->empty(), "the items of the list are scalars");
  PartialShape rest = declared ? PartialShape(part_of(*declared, 1, std::ssize(*declared))) : std::nullopt;
  const Sizes given_lengths = call.input(2).ints();
  // If all items that are set have one length, so have the others.
  int64_t usual_length = declared ? declared->front() : -1;
  Sizes set_lengths;
  for (const std::optional<HostTensor>& item : list.items) {
    if (!item) continue;
    rest = merged(rest, row_shape(*item));
    set_lengths.push_back(item->sizes[0]);
  }
  require(is_whole(rest), "the shape of the list's items is not known");
  const bool rest_is_declared = declared && std::count(declared->begin() + 1, declared->end(), -1) == 0;
  if (usual_length < 0 && !rest_is_declared && !set_lengths.empty() &&
      std::ranges::min(set_lengths) == std::ranges::max(set_lengths))
    usual_length = set_lengths.front();
  Sizes lengths;
  int64_t total = 0;
  for (size_t i = 0; i < list.items.size(); ++i) {
    const int64_t if_unset = usual_length >= 0 || i >= given_lengths.size() ? usual_length : given_lengths[i];
    lengths.push_back(list.items[i] ? list.items[i]->sizes[0] : if_unset);
    require(lengths.back() >= 0 && lengths.back() <= kLargestSize,
            "an item was never set, and its length is not known");
    total += lengths.back();
  }
  const HostTensor result = HostTensor::zeros(type, joined({{total}, *rest}));
  char* next = result.data;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (list.items[i]) std::copy_n(list.items[i]->data, list.items[i]->bytes(), next);
    next += lengths[i] * count_of(*rest) * result.width();
  }
  return {result, HostTensor::of({std::ssize(lengths)}, lengths)};
}

Type item_type(const HostNode& node) {
  const Type type = node.attributes.type("element_dtype");
  require(type != Type::List, "its items are lists");
  return type;
}

template <HostTensors (*Run)(HostCall&, Type)>
HostKernel with_item_type(const HostNode& node) {
  return [type = item_type(node)](HostCall& call) { return Run(call, type); };
}

HostKernel prepare_set_item(const HostNode& node) {
  const bool grows =
      node.attributes.has("resize_if_index_out_of_bounds") && node.attributes.flag("resize_if_index_out_of_bounds");
  return [grows, type = item_type(node)](HostCall& call) -> HostTensors {
    TensorList& list = list_to_change(call, type);
    const int64_t index = scalar_index(call.input(1));
    require_item(list, call.input(2));
    require(index >= 0 && (grows || index < list.length()), "an index is not within the list");
    list.resize(std::max(list.length(), index + 1));
    list.items[index] = call.input(2);
    return {call.input(0)};
  };
}

HostKernel prepare_stack(const HostNode& node) {
  return [length = node.attributes.integer("num_elements"), type = item_type(node)](HostCall& call) -> HostTensors {
    const TensorList& list = list_in(call.input(0), type);
    require(length < 0 || length == list.length(), "the list has another length than the node says");
    return {stacked(list, shape_in(call.input(1)), list.items)};
  };
}

HostTensors list_length(HostCall& call) {
  return {HostTensor::of<int32_t>({}, {static_cast<int32_t>(list_in(call.input(0)).length())})};
}

HostTensors resize_list(HostCall& call) {
  list_to_change(call, std::nullopt).resize(scalar_index(call.input(1)));
  return {call.input(0)};
}

}  // namespace

std::vector<HostOp> list_host_ops() {
  return {{"TensorListReserve", with_item_type<reserve_list>},
          {"EmptyTensorList", with_item_type<empty_list>},
          {"TensorListFromTensor", with_item_type<list_from_tensor>},
          {"TensorListScatter TensorListScatterV2", with_item_type<scatter_to_new_list>},
          {"TensorListScatterIntoExistingList", with_item_type<scatter_into_list>},
          {"TensorListPushBack", with_item_type<push_back>},
          {"TensorListPopBack", with_item_type<pop_back>},
          {"TensorListGetItem", with_item_type<get_item>},
          {"TensorListGather", with_item_type<gather_items>},
          {"TensorListConcatV2", with_item_type<concat_items>, for_every_output},
          {"TensorListSetItem", prepare_set_item},
          {"TensorListStack", prepare_stack},
          {"TensorListLength", as_it_is<list_length>},
          {"TensorListResize", as_it_is<resize_list>}};
}

}  // namespace tfgraft::native
