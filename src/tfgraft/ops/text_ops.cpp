// Ops that read records, cross features, cut text and decode files.

#include "tfgraft/ops/families.h"

namespace tfgraft {
namespace {

int count_in_list(const Site& site, std::string_view attr) {
  return static_cast<int>(site.node.attr<Attr::List>(attr).size());
}

/// The outputs are the sparse features' three lists, the dense features, and the ragged features' two lists.
void examples_shape(const Site& site) {
  const int sparse = count_in_list(site, "sparse_types");
  const int ragged = site.node.op() == op::ParseExampleV2 ? count_in_list(site, "ragged_value_types") : 0;
  require((3L * sparse) + count_in_list(site, "dense_shapes") + (2L * ragged) == std::ssize(site.outputs));
  const Dims& batch = site.dims(0);
  const Dim rank = std::ssize(batch) + 1;
  for (int i = 0; i < sparse; ++i) {
    const Dim entries = Dim::fresh();
    site.set({entries, rank}, i);
    site.set({entries}, sparse + i);
    site.set({rank}, (2 * sparse) + i);
  }
  int output = 3 * sparse;
  for (const Shape& shape : site.node.list<Shape>("dense_shapes")) {
    if (shape.dims) site.set(concat({batch, to_dims(*shape.dims)}), output);
    ++output;
  }
  for (int i = 0; i < ragged; ++i) {
    site.set(Dims(1), output + i);
    site.set({batch.empty() ? Dim() : batch[0] + 1}, output + ragged + i);
  }
}

/// With no sparse input, each row has the product of the inputs' widths.
void sparse_cross_shape(const Site& site) {
  const int dense = count_in_list(site, "dense_types");
  Dim entries;
  if (count_in_list(site, "sparse_types") == 0 && dense > 0) {
    entries = site.dims(0, 2)[0];
    for (int i = 0; i < dense; ++i) entries = entries * site.dims(i, 2)[1];
  }
  if (!entries.known()) entries = Dim::fresh();
  site.set({entries, 2}, 0);
  site.set({entries}, 1);
  site.set({2}, 2);
}

void vectors_shape(const Site& site) {
  for (int output = 0; output < site.node.num_outputs(); ++output) site.set(Dims(1), output);
}

Dim channels_of(const Site& site) {
  const int64_t channels = site.node.integer("channels");
  return channels > 0 ? Dim(channels) : Dim();
}

/// An animation that is expanded has one more axis.
void any_picture_shape(const Site& site) {
  if (!site.node.flag("expand_animations")) site.set({Dim(), Dim(), channels_of(site)});
}

void cropped_picture_shape(const Site& site) {
  const Dims window = site.elements(1, 4);
  site.set({window[2], window[3], channels_of(site)});
}

void raw_shape(const Site& site) {
  const auto width = static_cast<int64_t>(byte_width(site.node.output().dtype()));
  const bool is_padded = site.node.op() == op::DecodePaddedRaw && width > 0;
  site.set(concat({site.dims(0), Dims{is_padded ? floor_div(site.elements(1, 1)[0], width) : Dim()}}));
}

constexpr OpEntry kTextOps[] = {
    {.names = "ParseExample ParseExampleV2 ParseSingleExample", .ranked = {0}, .shape = examples_shape},
    {.names = "SparseCross SparseCrossV2 SparseCrossHashed", .shape = sparse_cross_shape},
    {.names = "RaggedCross UnicodeDecode UnicodeDecodeWithOffsets", .shape = vectors_shape},
    {.names = "UnicodeEncode", .shape = [](const Site& site) { site.set({site.dims(1, 1)[0] - 1}); }},
    {.names = "Substr",
     .ranked = {0, 1},
     .shape = [](const Site& site) { site.set(broadcast_dims(site.dims(0), site.dims(1))); }},
    {.names = "DecodeImage", .shape = any_picture_shape},
    {.names = "DecodeAndCropJpeg", .shape = cropped_picture_shape},
    {.names = "ExtractJpegShape", .shape = [](const Site& site) { site.set({3}); }},
    {.names = "DecodeRaw DecodePaddedRaw", .ranked = {0}, .shape = raw_shape},
};

}  // namespace

OpFamily text_ops() { return kTextOps; }

}  // namespace tfgraft
