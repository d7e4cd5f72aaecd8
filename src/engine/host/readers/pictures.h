// The decoders of pictures. Each gives [height, width, channels], with the pixels that TensorFlow gives, and throws
// std::invalid_argument for a file that TensorFlow refuses. With 0 for `channels`, the file decides.
#pragma once

#include <optional>

#include "engine/call_scope.h"
#include "engine/host/host_tensor.h"
#include "engine/system/pool.h"

namespace tfgraft::native {

struct CropWindow {
  int64_t top;
  int64_t left;
  int64_t height;
  int64_t width;
};

struct JpegOptions {
  /// The picture shrinks by 1, 2, 4 or 8.
  int ratio = 1;
  bool fancy_upscaling = true;
  bool accurate_dct = false;
  std::optional<CropWindow> crop;
};

HostTensor decode_jpeg(std::string_view file, int channels, const JpegOptions& options, const CallScope& scope,
                       Workers threads);
/// The height, the width and the number of components, from the header alone.
Sizes jpeg_sizes(std::string_view file);

/// `type` is UInt8 or UInt16.
HostTensor decode_png(std::string_view file, int channels, Type type);

HostTensor decode_bmp(std::string_view file, int channels);

}  // namespace tfgraft::native
