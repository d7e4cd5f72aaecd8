// Cast and Bitcast.
#include <algorithm>
#include <bit>
#include <limits>

#include "engine/host/numbers/number_ops.h"
#include "program/narrow_weights.h"

namespace tfgraft::native {
namespace {

constexpr uint32_t kFloatInfinity = 0x7f800000;

float widened(BFloat16 number) { return from_bfloat16(static_cast<uint16_t>(number)); }

float widened(Float16 number) {
  const auto bits = static_cast<uint16_t>(number);
  const float finite = from_float16(bits);
  const bool is_finite = (bits & kFloat16Infinity) != kFloat16Infinity;
  return is_finite ? finite : std::bit_cast<float>(std::bit_cast<uint32_t>(finite) | kFloatInfinity);
}

BFloat16 to_bfloat16(float number) { return static_cast<BFloat16>(bfloat16_bits_of(number)); }
Float16 to_float16(float number) { return static_cast<Float16>(float16_bits_of(number)); }

/// TensorFlow leaves a number out of range undefined. This is what its vector code gives on x86: the lowest integer
/// for a NaN or beyond the range of int32 or int64, and within that range the nearest end of a smaller type.
template <class Integer, class Float>
Integer truncated_to(Float number) {
  using Wide = std::conditional_t<sizeof(Integer) == sizeof(int64_t), int64_t, int32_t>;
  constexpr Wide kLowest = std::numeric_limits<Wide>::lowest();
  constexpr Float kLimit = -static_cast<Float>(kLowest);
  const auto whole = static_cast<Wide>(number >= -kLimit && number < kLimit ? number : -kLimit);
  return static_cast<Integer>(
      std::clamp<Wide>(whole, std::numeric_limits<Integer>::lowest(), std::numeric_limits<Integer>::max()));
}

/// The 16-bit floats are converted by way of float32, as in TensorFlow.
template <class To, class From>
To converted_to(From number) {
  if constexpr (std::is_enum_v<From>) {
    return converted_to<To>(widened(number));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return to_float16(static_cast<float>(number));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(static_cast<float>(number));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    return truncated_to<To>(number);
  } else {
    return static_cast<To>(number);
  }
}

template <class From, class To>
void convert_elements(const char* in, char* out, int64_t count) {
  const auto* numbers = reinterpret_cast<const From*>(in);
  for (int64_t i = 0; i < count; ++i) reinterpret_cast<To*>(out)[i] = converted_to<To>(numbers[i]);
}

decltype(auto) with_real_type(Type type, const auto& visit) {
  return with_element_type<float, double, Float16, BFloat16, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t,
                           bool>(type, visit);
}

HostKernel prepare_number_cast(const HostNode& node) {
  require(!node.attributes.has("Truncate") || !node.attributes.flag("Truncate"), "it truncates in place of rounding");
  const Type from = node.attributes.type("SrcT");
  const Type to = node.attributes.type("DstT");
  return [from, to, convert = conversion_between(from, to)](HostCall& call) -> HostTensors {
    const HostTensor& x = call.input(0);
    require(x.type == from, "an input has the wrong type");
    if (from == to) return {x};
    const HostTensor result = HostTensor::allocate(to, x.sizes);
    parallel_ranges(call.threads, x.count(), x.width() + result.width(), [&](int64_t begin, int64_t end) {
      convert(x.data + (begin * x.width()), result.data + (begin * result.width()), end - begin);
    });
    return {result};
  };
}

HostKernel prepare_bitcast(const HostNode& node) {
  const Type from = node.attributes.type("T");
  const Type to = node.attributes.type("type");
  for (const Type type : {from, to})
    require(type != Type::String && type != Type::List && type != Type::Bool, "it reinterprets what is not a number");
  return [from, to](HostCall& call) -> HostTensors {
    const HostTensor& x = call.input(0);
    require(x.type == from, "an input has the wrong type");
    Sizes sizes = x.sizes;
    if (width_of(from) > width_of(to)) sizes.push_back(width_of(from) / width_of(to));
    if (width_of(from) < width_of(to)) {
      require(!sizes.empty() && sizes.back() == width_of(to) / width_of(from),
              "Bitcast: the last axis does not hold one element of the new type");
      sizes.pop_back();
    }
    // A copy, since the bytes may not be aligned for a wider type.
    const HostTensor result = HostTensor::allocate(to, sizes);
    std::copy_n(x.data, x.bytes(), result.data);
    return {result};
  };
}

}  // namespace

Conversion conversion_between(Type from, Type to) {
  return with_real_type(from, [to]<class From>(From) {
    return with_real_type(to, []<class To>(To) -> Conversion { return convert_elements<From, To>; });
  });
}

std::vector<HostOp> cast_ops() { return {{"Cast", prepare_number_cast}, {"Bitcast", prepare_bitcast}}; }

}  // namespace tfgraft::native
