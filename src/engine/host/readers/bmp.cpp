// Like TensorFlow, this reads every BMP as uncompressed, and takes the indices of a palette for shades of grey.

#include <cstdlib>

#include "engine/host/readers/file_reader.h"
#include "engine/host/readers/pictures.h"
#include "engine/size_limits.h"

namespace tfgraft::native {

HostTensor decode_bmp(std::string_view file, int channels) {
  require(channels != 1, "a BMP is decoded into 3 or 4 channels, or its own number");
  FileReader header(file);
  header.take(10);
  const int64_t first_pixel = header.number<int32_t>();
  header.take(4);
  const int64_t width = header.number<int32_t>();
  // Rows run from the bottom up, unless the height is negative.
  const int64_t signed_height = header.number<int32_t>();
  header.take(2);
  const int own_channels = header.number<int16_t>() / 8;
  header.take(2);

  const int64_t height = std::abs(signed_height);
  require(own_channels == 1 || own_channels == 3 || own_channels == 4, "a BMP must have 8, 24 or 32 bits to a pixel");
  require(width > 0 && height > 0 && first_pixel >= 0, "a BMP has an invalid header");
  kPixelsLimit.product(height, width);
  const int64_t row_bytes = divide_up(width * own_channels, 4) * 4;
  require(first_pixel + (height * row_bytes) == std::ssize(file), "the size of a BMP is not the one in its header");

  if (channels == 0) channels = own_channels;
  HostTensor picture = HostTensor::allocate(Type::UInt8, {height, width, channels});
  char* out = picture.data;
  for (int64_t y = 0; y < height; ++y) {
    const char* in = file.data() + first_pixel + ((signed_height < 0 ? y : height - 1 - y) * row_bytes);
    for (int64_t x = 0; x < width; ++x, in += own_channels) {
      for (int colour = 0; colour < std::min(channels, 3); ++colour) *out++ = in[own_channels == 1 ? 0 : 2 - colour];
      if (channels == 4) *out++ = own_channels == 4 ? in[3] : '\xFF';
    }
  }
  return picture;
}

}  // namespace tfgraft::native
