#include <png.h>

#include <algorithm>

#include "engine/host/readers/file_reader.h"
#include "engine/host/readers/pictures.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

/// libpng's state for one file in memory. Its callbacks throw, and the destructor frees all that libpng holds.
class PngFile {
 public:
  explicit PngFile(std::string_view file)
      : bytes_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngFile(const PngFile&) = delete;
  PngFile& operator=(const PngFile&) = delete;
  ~PngFile() { png_destroy_read_struct(&png_, &info_, nullptr); }

  /// Gives 16 bits only if they are wanted and the file has them.
  HostTensor read(int channels, bool wants_16_bits) {
    if (!info_) throw std::bad_alloc();
    png_set_read_fn(png_, &bytes_, copy_bytes);
    png_read_info(png_, info_);
    const int64_t height = png_get_image_height(png_, info_);
    const int64_t width = png_get_image_width(png_, info_);
    kPixelsLimit.product(height, width);
    if (channels == 0) channels = own_channels();
    const bool keeps_16_bits = wants_16_bits && png_get_bit_depth(png_, info_) == 16;
    ask_for_alpha(channels % 2 == 0);
    ask_for_colour(channels >= 3);
    (keeps_16_bits ? png_set_swap : png_set_strip_16)(png_);
    png_set_packing(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);

    HostTensor picture = HostTensor::allocate(keeps_16_bits ? Type::UInt16 : Type::UInt8, {height, width, channels});
    const size_t row_bytes = picture.bytes() / height;
    require(png_get_rowbytes(png_, info_) == row_bytes, "a PNG cannot be decoded into this number of channels");
    for (int64_t i = 0; i < passes * height; ++i)
      png_read_row(png_, reinterpret_cast<png_bytep>(picture.data) + ((i % height) * row_bytes), nullptr);
    png_read_end(png_, info_);
    return picture;
  }

 private:
  static void fail(png_structp /*png*/, png_const_charp message) {
    throw std::invalid_argument(std::string("invalid PNG data: ") + message);
  }

  static void copy_bytes(png_structp png, png_bytep out, size_t count) {
    static_cast<FileReader*>(png_get_io_ptr(png))->take(count).copy(reinterpret_cast<char*>(out), count);
  }

  bool has(int colour_mask) const { return (png_get_color_type(png_, info_) & colour_mask) != 0; }
  bool has_transparent_colours() const { return png_get_valid(png_, info_, PNG_INFO_tRNS) != 0; }

  int own_channels() const {
    if (!has(PNG_COLOR_MASK_PALETTE)) return png_get_channels(png_, info_);
    return has_transparent_colours() ? 4 : 3;
  }

  void ask_for_alpha(bool is_wanted) {
    if (!is_wanted) {
      if (has(PNG_COLOR_MASK_ALPHA) || has_transparent_colours()) png_set_strip_alpha(png_);
    } else if (has_transparent_colours()) {
      png_set_tRNS_to_alpha(png_);
    } else if (!has(PNG_COLOR_MASK_ALPHA)) {
      // TensorFlow's opaque is the largest value of the file's own depth, even one of under 8 bits.
      png_set_add_alpha(png_, (1U << png_get_bit_depth(png_, info_)) - 1, PNG_FILLER_AFTER);
    }
  }

  void ask_for_colour(bool is_wanted) {
    if (has(PNG_COLOR_MASK_PALETTE)) png_set_palette_to_rgb(png_);
    if (has(PNG_COLOR_MASK_COLOR)) {
      // The weights of red and green are those of Rec. 601.
      if (!is_wanted) png_set_rgb_to_gray(png_, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
      return;
    }
    if (png_get_bit_depth(png_, info_) < 8) png_set_expand_gray_1_2_4_to_8(png_);
    if (is_wanted) png_set_gray_to_rgb(png_);
  }

  FileReader bytes_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

HostTensor decode_png(std::string_view file, int channels, Type type) {
  HostTensor picture = PngFile(file).read(channels, type == Type::UInt16);
  if (picture.type == type) return picture;
  HostTensor widened = HostTensor::allocate(Type::UInt16, picture.sizes);
  std::ranges::transform(picture.elements<uint8_t>(), widened.elements<uint16_t>().begin(),
                         [](uint8_t value) { return value * 0x101; });
  return widened;
}

}  // namespace tfgraft::native
