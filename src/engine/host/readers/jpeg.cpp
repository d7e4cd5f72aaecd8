// jpeglib.h needs FILE.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
// clang-format on

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/host/readers/pictures.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

constexpr const char* kTruncatedJpeg = "invalid JPEG data: the file ends too soon";

/// libjpeg's state for one file in memory. Its callbacks throw, and the destructor frees all that libjpeg holds.
class JpegFile {
 public:
  explicit JpegFile(std::string_view file, const CallScope* scope = nullptr) : scope_(scope) {
    info.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail;
    errors_.output_message = [](j_common_ptr) {};
    jpeg_create_decompress(&info);
    source_ = {.next_input_byte = reinterpret_cast<const JOCTET*>(file.data()),
               .bytes_in_buffer = file.size(),
               .init_source = [](j_decompress_ptr) {},
               .fill_input_buffer = run_dry,
               .skip_input_data = skip,
               .resync_to_restart = jpeg_resync_to_restart,
               .term_source = [](j_decompress_ptr) {}};
    progress_.progress_monitor = watch;
    info.src = &source_;
    info.progress = &progress_;
    info.client_data = this;
  }
  JpegFile(const JpegFile&) = delete;
  JpegFile& operator=(const JpegFile&) = delete;
  ~JpegFile() { jpeg_destroy_decompress(&info); }

  void read_header() { require(jpeg_read_header(&info, TRUE) == JPEG_HEADER_OK, kTruncatedJpeg); }

  void read_row(uint8_t* row) { require(jpeg_read_scanlines(&info, &row, 1) == 1, kTruncatedJpeg); }

  jpeg_decompress_struct info{};

 private:
  static void fail(j_common_ptr common) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    common->err->format_message(common, message.data());
    throw std::invalid_argument(std::string("invalid JPEG data: ") + message.data());
  }

  /// As in TensorFlow, a file that ends within a marker or a block suspends the decoder. That is harmless only once all
  /// the rows are read.
  static boolean run_dry(j_decompress_ptr reader) {
    require(reader->src->bytes_in_buffer > 0, kTruncatedJpeg);
    return FALSE;
  }

  static void skip(j_decompress_ptr reader, long count) {
    if (count < 0) return;
    require(static_cast<size_t>(count) <= reader->src->bytes_in_buffer, kTruncatedJpeg);
    reader->src->next_input_byte += count;
    reader->src->bytes_in_buffer -= count;
  }

  /// A scan takes a few bytes, and can cost a pass over the whole picture.
  static void watch(j_common_ptr common) {
    constexpr Limit kScansLimit{256, "scans in a progressive JPEG"};
    JpegFile& file = *static_cast<JpegFile*>(common->client_data);
    if (file.info.input_scan_number == file.scans_) return;
    file.scans_ = file.info.input_scan_number;
    kScansLimit.check(file.scans_);
    if (file.scope_) file.scope_->check_deadline();
  }

  const CallScope* scope_;
  int scans_ = 0;
  jpeg_error_mgr errors_{};
  jpeg_source_mgr source_{};
  jpeg_progress_mgr progress_{};
};

/// Adobe's files hold each ink inverted.
void inks_to_rgb(const uint8_t* inks, int64_t pixels, bool are_inverted, uint8_t* rgb) {
  const auto light = [=](uint8_t ink) { return are_inverted ? ink : 255 - ink; };
  for (int64_t i = 0; i < pixels; ++i, inks += 4) {
    for (int colour = 0; colour < 3; ++colour) *rgb++ = light(inks[3]) * light(inks[colour]) / 255;
  }
}

/// libjpeg widens the window to the left, to the edge of a block.
void start_at_window(jpeg_decompress_struct& info, const CropWindow& window) {
  require(window.height > 0 && window.width > 0 && window.top >= 0 && window.left >= 0 &&
              window.top + window.height <= info.output_height && window.left + window.width <= info.output_width,
          "the crop window does not lie within the picture");
  auto left = static_cast<JDIMENSION>(window.left);
  auto width = static_cast<JDIMENSION>(window.width);
  jpeg_crop_scanline(&info, &left, &width);
  require(jpeg_skip_scanlines(&info, window.top) == window.top, kTruncatedJpeg);
}

void read_jpeg_rows(JpegFile& file, const HostTensor& picture, int64_t begin, int64_t end) {
  const jpeg_decompress_struct& info = file.info;
  const int64_t width = picture.sizes[1];
  const int64_t row_bytes = width * picture.sizes[2];
  std::vector<uint8_t> whole_row(size_t{info.output_width} * info.output_components);
  const uint8_t* wanted = whole_row.data() + ((info.output_width - width) * info.output_components);
  for (int64_t y = begin; y < end; ++y) {
    auto* out = reinterpret_cast<uint8_t*>(picture.data) + (y * row_bytes);
    if (std::ssize(whole_row) == row_bytes) {
      file.read_row(out);
      continue;
    }
    file.read_row(whole_row.data());
    if (info.out_color_space == JCS_CMYK) {
      inks_to_rgb(wanted, width, info.saw_Adobe_marker, out);
    } else {
      std::memcpy(out, wanted, row_bytes);
    }
  }
}

/// Returns the number of channels.
int start_decoding(JpegFile& jpeg, int channels, const JpegOptions& options) {
  jpeg.read_header();
  jpeg_decompress_struct& info = jpeg.info;
  kPixelsLimit.product(info.image_height, info.image_width);
  if (channels == 0) channels = std::min(info.num_components, 3);
  require(channels == 1 || channels == 3, "a JPEG is decoded into 1 or 3 channels");
  const bool has_inks = info.jpeg_color_space == JCS_CMYK || info.jpeg_color_space == JCS_YCCK;
  info.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  if (channels == 1) info.out_color_space = JCS_GRAYSCALE;
  info.do_fancy_upsampling = options.fancy_upscaling;
  info.scale_num = 1;
  info.scale_denom = options.ratio;
  info.dct_method = options.accurate_dct ? JDCT_ISLOW : JDCT_IFAST;
  require(jpeg_start_decompress(&info), kTruncatedJpeg);
  return channels;
}

/// What follows the rows that were wanted can still make the file invalid.
void finish_decoding(jpeg_decompress_struct& info) {
  if (info.output_scanline < info.output_height) jpeg_skip_scanlines(&info, info.output_height - info.output_scanline);
  jpeg_finish_decompress(&info);
}

/// A second thread can make the lower rows, but must read the codes of the upper ones to find them. Returns the row at
/// which both then finish together, or 0 if that gains too little.
int64_t first_row_of_second_thread(jpeg_decompress_struct& info, const JpegOptions& options, size_t file_bytes) {
  constexpr double kFewestPixels = 1 << 16;
  // Reading a byte of codes takes about as long as making so many pixels.
  constexpr double kPixelsPerByte = 4;
  const double pixels = static_cast<double>(info.output_height) * info.output_width;
  if (options.crop || options.ratio != 1 || !options.fancy_upscaling || jpeg_has_multiple_scans(&info) ||
      pixels < kFewestPixels)
    return 0;
  const double whole = pixels + (kPixelsPerByte * static_cast<double>(file_bytes));
  const int64_t block_rows = int64_t{DCTSIZE} * info.max_v_samp_factor;
  return static_cast<int64_t>(info.output_height * whole / (whole + pixels)) / block_rows * block_rows;
}

}  // namespace

HostTensor decode_jpeg(std::string_view file, int channels, const JpegOptions& options, const CallScope& scope,
                       Workers threads) {
  JpegFile jpeg(file, &scope);
  jpeg_decompress_struct& info = jpeg.info;
  channels = start_decoding(jpeg, channels, options);

  const CropWindow window = options.crop.value_or(CropWindow{0, 0, info.output_height, info.output_width});
  if (options.crop) start_at_window(info, window);
  HostTensor picture = HostTensor::allocate(Type::UInt8, {window.height, window.width, channels});
  const int64_t split = threads.count > 1 ? first_row_of_second_thread(info, options, file.size()) : 0;
  // If no other thread has come by then, the first one reads on.
  std::atomic_flag is_rest_taken;
  const auto read_rest = [&](JpegFile& reader) {
    read_jpeg_rows(reader, picture, split, window.height);
    finish_decoding(reader.info);
  };
  parallel_for(threads, split > 0 ? 2 : 1, [&](int64_t task) {
    if (task == 0) read_jpeg_rows(jpeg, picture, 0, split);
    if (is_rest_taken.test_and_set()) return;
    if (task == 0) return read_rest(jpeg);
    JpegFile second(file, &scope);
    start_decoding(second, channels, options);
    require(jpeg_skip_scanlines(&second.info, split) == split, kTruncatedJpeg);
    read_rest(second);
  });
  return picture;
}

Sizes jpeg_sizes(std::string_view file) {
  JpegFile jpeg(file);
  jpeg.read_header();
  jpeg_calc_output_dimensions(&jpeg.info);
  return {jpeg.info.output_height, jpeg.info.output_width, jpeg.info.output_components};
}

}  // namespace tfgraft::native
