// The ops that decode pictures. As in TensorFlow, the first bytes of a file choose its decoder, and not the op.

#include "engine/host/broadcasting.h"
#include "engine/host/readers/pictures.h"
#include "engine/host/readers/reader_ops.h"
#include "engine/host/readers/texts.h"
#include "engine/host/rows.h"

namespace tfgraft::native {
namespace {

enum class PictureFormat : uint8_t { Jpeg, Png, Bmp, Lacking };

PictureFormat format_of_picture(std::string_view file) {
  if (file.starts_with("\xFF\xD8\xFF")) return PictureFormat::Jpeg;
  if (file.starts_with("\x89PNG\r\n\x1A\n")) return PictureFormat::Png;
  if (file.starts_with("BM")) return PictureFormat::Bmp;
  const bool is_webp = file.size() > 12 && file.starts_with("RIFF") && file.substr(8).starts_with("WEBP");
  const bool is_jpeg_xl = file.starts_with("\xFF\x0A") || (file.size() > 8 && file.substr(4).starts_with("JXL "));
  require(file.starts_with("GIF8") || is_webp || is_jpeg_xl, "unknown image file format: not JPEG, PNG or BMP");
  return PictureFormat::Lacking;
}

JpegOptions jpeg_options_of(const Attributes& attributes) {
  const int64_t ratio = attributes.integer("ratio");
  const std::string& method = attributes.text("dct_method");
  require(ratio == 1 || ratio == 2 || ratio == 4 || ratio == 8, "its ratio is not 1, 2, 4 or 8");
  require(method.empty() || method == "INTEGER_FAST" || method == "INTEGER_ACCURATE", "its dct_method is unknown");
  require(!attributes.flag("try_recover_truncated") && attributes.real("acceptable_fraction") == 1,
          "the native engine does not recover truncated JPEGs");
  return {static_cast<int>(ratio), attributes.flag("fancy_upscaling"), method == "INTEGER_ACCURATE"};
}

class PictureDecoder {
 public:
  explicit PictureDecoder(const HostNode& node)
      : op_(node.op),
        channels_(node.attributes.integer("channels")),
        type_(node.attributes.has("dtype") ? node.attributes.type("dtype") : Type::UInt8) {
    require(channels_ == 0 || channels_ == 1 || channels_ == 3 || channels_ == 4, "its channels are not 0, 1, 3 or 4");
    require(type_ == Type::UInt8 || type_ == Type::UInt16 || type_ == Type::Float32, "its type is not one of pixels");
    if (op_.ends_with("Jpeg")) jpeg_ = jpeg_options_of(node.attributes);
  }

  HostTensors operator()(HostCall& call) const {
    const HostTensor picture = decode(only_text(call.input(0)), call);
    if (picture.type == type_) return {picture};
    if (type_ == Type::UInt16)
      return {map_elements<uint8_t>(picture, call.threads, [](uint8_t value) -> uint16_t { return value << 8; })};
    return {with_element_type<uint8_t, uint16_t>(picture.type, [&]<class Pixel>(Pixel) {
      constexpr auto kScale = static_cast<float>(1.0 / std::numeric_limits<Pixel>::max());
      return map_elements<Pixel>(picture, call.threads, [](Pixel value) { return value * kScale; });
    })};
  }

 private:
  bool takes(PictureFormat format) const {
    if (op_ == "DecodeAndCropJpeg") return format == PictureFormat::Jpeg;
    return op_ == "DecodeImage" || (op_ == "DecodeBmp") == (format == PictureFormat::Bmp);
  }

  HostTensor decode(std::string_view file, const HostCall& call) const {
    const PictureFormat format = format_of_picture(file);
    if (!takes(format)) throw std::invalid_argument(op_ + " does not take a picture of this format");
    const auto channels = static_cast<int>(channels_);
    switch (format) {
      case PictureFormat::Jpeg: return decode_jpeg(file, channels, jpeg_options_for(call), call.scope, call.threads);
      case PictureFormat::Png: return decode_png(file, channels, type_ == Type::UInt8 ? Type::UInt8 : Type::UInt16);
      case PictureFormat::Bmp: return decode_bmp(file, channels);
      default:
        throw CodedError(Code::Unimplemented,
                         "the native engine does not decode GIF, WebP or JPEG XL; send JPEG or PNG, or compile the "
                         "model with --exclude for its " +
                             op_ + " node");
    }
  }

  JpegOptions jpeg_options_for(const HostCall& call) const {
    JpegOptions options = jpeg_;
    if (op_ == "DecodeAndCropJpeg") {
      require(call.input(1).sizes == Sizes{4}, "a crop window is not four numbers");
      const std::span<const int32_t> window = call.input(1).elements<int32_t>();
      options.crop = {window[0], window[1], window[2], window[3]};
    }
    return options;
  }

  std::string op_;
  int64_t channels_;
  Type type_;
  JpegOptions jpeg_;
};

HostKernel prepare_extract_jpeg_shape(const HostNode& node) {
  return [type = node.attributes.type("output_type")](HostCall& call) -> HostTensors {
    return {index_vector(type, jpeg_sizes(only_text(call.input(0))))};
  };
}

}  // namespace

std::vector<HostOp> picture_ops() {
  return {
      {"DecodeJpeg DecodeAndCropJpeg DecodePng DecodeBmp DecodeImage",
       [](const HostNode& node) -> HostKernel { return PictureDecoder(node); }, for_every_output},
      {"ExtractJpegShape", prepare_extract_jpeg_shape},
  };
}

}  // namespace tfgraft::native
