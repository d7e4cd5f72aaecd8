// Ops on images and sound.

#include <bit>

#include "tfgraft/ops/families.h"

namespace tfgraft {
namespace {

void resize_shape(const Site& site) {
  const Dims images = site.dims(0, 4);
  const Dims size = site.elements(1, 2);
  site.set({images[0], size[0], size[1], images[3]});
}

void crop_shape(const Site& site) {
  const Dims size = site.elements(3, 2);
  site.set({site.dims(1, 2)[0], size[0], size[1], site.dims(0, 4)[3]});
}

Dim if_positive(const Node& node, std::string_view attr) {
  return node.integer(attr) > 0 ? Dim(node.integer(attr)) : Dim();
}

void spectrogram_shape(const Site& site) {
  const Dims sound = site.dims(0, 2);
  const int64_t window = site.node.integer("window_size");
  require(window > 1 && window <= std::numeric_limits<int32_t>::max());
  const Dim spare = sound[0] - window;
  const Dim frames = spare.non_negative() ? floor_div(spare, site.node.integer("stride")) + 1 : Dim();
  site.set({sound[1], frames, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(window)) / 2) + 1});
}

/// The indices of the boxes that are kept; perhaps their scores; and, in the last two versions, how many are valid.
void suppression_shape(const Site& site) {
  const bool pads = site.node.attrs.find("pad_to_max_output_size") && site.node.flag("pad_to_max_output_size");
  const Dim kept = pads ? site.elements(2, 1)[0] : Dim::fresh();
  for (Fact& output : site.outputs) output.dims = Dims{kept};
  if (site.outputs.size() > 1) site.outputs.back().dims = Dims();
}

void combined_suppression_shape(const Site& site) {
  const Dim images = site.dims(0, 4)[0];
  const Dim kept = Dim::fresh();
  site.set({images, kept, 4}, 0);
  site.set({images, kept}, 1);
  site.set({images, kept}, 2);
  site.set({images}, 3);
}

/// The last three axes are one image, whose mean is taken.
int image_axis(const Site& site, int input, int axis) { return input == 0 && axis + 3 < site.rank(0) ? axis : kMixes; }

constexpr OpEntry kImageOps[] = {
    {.names = "AdjustContrastv2", .shape = same_shape, .follow = image_axis},
    {.names = "ResizeBilinear ResizeBicubic ResizeArea ScaleAndTranslate",
     .shape = resize_shape,
     .follow = first_axis_only},
    {.names = "ResizeNearestNeighbor", .shape = resize_shape, .follow = first_axis_only, .precision = Precision::Clear},
    {.names = "CropAndResize", .shape = crop_shape},
    {.names = "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5",
     .shape = suppression_shape},
    {.names = "NonMaxSuppressionWithOverlaps", .shape = suppression_shape},
    {.names = "CombinedNonMaxSuppression", .shape = combined_suppression_shape},
    {.names = "DecodeJpeg DecodePng DecodeBmp",
     .shape =
         [](const Site& site) {
           require(site.rank(0) <= 0);
           site.set({Dim(), Dim(), if_positive(site.node, "channels")});
         }},
    {.names = "DecodeWav",
     .shape =
         [](const Site& site) {
           require(site.rank(0) <= 0);
           site.set({if_positive(site.node, "desired_samples"), if_positive(site.node, "desired_channels")});
           site.set({}, 1);
         }},
    {.names = "AudioSpectrogram", .shape = spectrogram_shape},
    {.names = "Mfcc",
     .shape =
         [](const Site& site) {
           const Dims spectrogram = site.dims(0, 3);
           site.set({spectrogram[0], spectrogram[1], if_positive(site.node, "dct_coefficient_count")});
         }},
};

}  // namespace

OpFamily image_ops() { return kImageOps; }

}  // namespace tfgraft
