// TensorLists and TensorArrays. What holds of the items rides on the list, or on the array's flow value.

#include "tfgraft/ops/families.h"

namespace tfgraft {
namespace {

void set_items(const Site& site, const std::optional<Dims>& dims, int output = 0) {
  site.outputs[output] = {.dims = Dims(), .item = std::make_shared<const Fact>(Fact{dims})};
}

template <int Output>
void new_list(const Site& site) {
  site.outputs[Output] = {.dims = Dims(), .empty_list = true};
}

std::optional<Dims> item_dims(const Site& site, int list) {
  return site.in(list).item ? site.in(list).item->dims : std::nullopt;
}

void add_items(const Site& site, int list, const std::optional<Dims>& dims) {
  set_items(site, dims);
  site.outputs[0] = join(site.outputs[0], site.in(list));
}

std::optional<Dims> row_dims(const Site& site, int input) {
  return site.rank(input) > 0 ? std::optional(concat({std::span(site.dims(input)).subspan(1)})) : std::nullopt;
}

void set_stacked(const Site& site, const Dim& count, int list) {
  if (const auto dims = item_dims(site, list)) site.set(concat({{&count, 1}, *dims}));
}

void stack_shape(const Site& site) {
  const int64_t count = site.node.integer("num_elements");
  set_stacked(site, count < 0 ? Dim() : Dim(count), 0);
}

void list_concat_shape(const Site& site) {
  const std::optional<Dims> dims = item_dims(site, 0);
  if (dims && !dims->empty()) site.set(concat({Dims(1), std::span(*dims).subspan(1)}));
  site.set(Dims(1), 1);
}

void pop_shape(const Site& site) {
  site.outputs[0] = site.in(0);
  site.outputs[1].dims = item_dims(site, 0);
}

/// TensorFlow holds the items to the shape that the node declares, which serves where their own is unknown.
void array_gather_shape(const Site& site) {
  const auto declared = Fact::of(site.node.attr<Shape>("element_shape")).dims;
  auto dims = item_dims(site, 2);
  if (declared) dims = dims ? agree(*dims, *declared) : *declared;
  if (dims) site.set(concat({site.dims(1, 1), *dims}));
}

/// The rule for ops that carry the axes of these inputs over, shifted by one when items are stacked or unstacked.
template <int Shift, int... Inputs>
int item_axis(const Site& /*site*/, int input, int axis) {
  return ((input == Inputs) || ...) ? std::max(axis + Shift, kMixes) : kMixes;
}

constexpr OpEntry kListOps[] = {
    {.names = "TensorListReserve EmptyTensorList", .shape = new_list<0>, .sizes = {0}},
    {.names = "TensorListFromTensor",
     .shape = [](const Site& site) { set_items(site, row_dims(site, 0)); },
     .follow = item_axis<-1, 0>,
     .sizes = {1}},
    {.names = "TensorListSetItem",
     .shape = [](const Site& site) { add_items(site, 0, site.in(2).dims); },
     .follow = item_axis<0, 0, 2>},
    {.names = "TensorListPushBack",
     .shape = [](const Site& site) { add_items(site, 0, site.in(1).dims); },
     .follow = item_axis<0, 0, 1>},
    {.names = "TensorListGetItem",
     .shape = [](const Site& site) { site.outputs[0].dims = item_dims(site, 0); },
     .follow = item_axis<0, 0>,
     .sizes = {2}},
    {.names = "TensorListStack", .shape = stack_shape, .follow = item_axis<1, 0>, .sizes = {1}},
    {.names = "TensorListLength", .shape = scalar_shape},
    {.names = "TensorListScatter TensorListScatterV2",
     .shape = [](const Site& site) { set_items(site, row_dims(site, 0)); }},
    {.names = "TensorListScatterIntoExistingList",
     .shape = [](const Site& site) { add_items(site, 0, row_dims(site, 1)); }},
    {.names = "TensorListGather",
     .ranked = {1},
     .shape = [](const Site& site) { set_stacked(site, product(site.dims(1)), 0); }},
    {.names = "TensorListConcatV2", .shape = list_concat_shape},
    {.names = "TensorListPopBack", .shape = pop_shape},
    {.names = "TensorListResize", .shape = [](const Site& site) { site.outputs[0] = site.in(0); }},

    // A write counts only if its flow value is used, so it can go when unused, as a read can.
    {.names = "TensorArrayV3", .effects = Effects::Unrepeatable, .shape = new_list<1>},
    {.names = "TensorArrayWriteV3",
     .effects = Effects::Reads,
     .shape = [](const Site& site) { add_items(site, 3, site.in(2).dims); },
     .follow = item_axis<0, 2, 3>},
    {.names = "TensorArrayScatterV3",
     .effects = Effects::Reads,
     .shape = [](const Site& site) { add_items(site, 3, row_dims(site, 2)); },
     .follow = [](const Site& site, int input,
                  int axis) { return input == 3 ? axis : item_axis<-1, 2>(site, input, axis); }},
    {.names = "TensorArrayReadV3",
     .effects = Effects::Reads,
     .shape = [](const Site& site) { site.outputs[0].dims = item_dims(site, 2); },
     .follow = item_axis<0, 2>},
    {.names = "TensorArrayGatherV3", .effects = Effects::Reads, .shape = array_gather_shape, .follow = item_axis<1, 2>},
    {.names = "TensorArrayConcatV3",
     .effects = Effects::Reads,
     .shape =
         [](const Site& site) {
           auto dims = item_dims(site, 1);
           if (dims && !dims->empty()) site.set(concat({Dims(1), std::span(*dims).subspan(1)}));
           site.set(Dims(1), 1);
         }},
    {.names = "TensorArraySizeV3", .effects = Effects::Reads, .shape = scalar_shape},
};

}  // namespace

OpFamily list_ops() { return kListOps; }

}  // namespace tfgraft
