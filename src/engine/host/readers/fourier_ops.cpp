// Fourier transforms along the last axis.

#include "engine/host/readers/four_row_fourier.h"
#include "engine/host/readers/fourier.h"
#include "engine/host/readers/reader_ops.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

using Bin = std::complex<float>;

/// The rows of an input and of its transform. A row may be longer than the transform reads.
template <class In, class Out>
struct TransformRows {
  TransformRows(const HostTensor& input, int64_t needed, int64_t out_length)
      : in(input.elements<In>().data()), in_length(input.sizes.back()), out_length(out_length) {
    require(in_length >= needed || in_length == 0, "the input of a Fourier transform is shorter than its length needs");
    Sizes sizes = input.sizes;
    sizes.back() = out_length;
    if (in_length == 0) kValuesLimit.check(count_of(sizes));
    result = in_length == 0 ? HostTensor::zeros(type_for<Out>(), sizes) : HostTensor::allocate(type_for<Out>(), sizes);
    count = in_length == 0 ? 0 : input.count() / in_length;
  }

  const In* in_row(int64_t row) const { return in + (row * in_length); }
  Out* out_row(int64_t row) const { return reinterpret_cast<Out*>(result.data) + (row * out_length); }

  const In* in;
  int64_t in_length;
  int64_t out_length;
  int64_t count;
  HostTensor result;
};

/// The second input gives the length, or else the last axis of the first does.
int64_t transform_length_of(const HostCall& call) {
  require(call.input(0).rank() >= 1, "the input of a Fourier transform is a scalar");
  int64_t length = call.input(0).sizes.back();
  if (call.inputs.size() > 1) {
    require(call.input(1).sizes == Sizes{1} && call.input(1).integer() > 0, "fft_length is not one positive number");
    length = call.input(1).integer();
  }
  kTransformLimit.check(length);
  return length;
}

HostTensors transform_complex(HostCall& call) {
  const int64_t length = transform_length_of(call);
  const TransformRows<Bin, Bin> rows(call.input(0), length, length);
  share_transforms(call.threads, rows.count, length, [&](int64_t begin, int64_t end) {
    Fourier<float> fourier(length);
    for (int64_t row = begin; row < end; ++row) fourier.forward(rows.in_row(row), rows.out_row(row));
  });
  return {rows.result};
}

/// The inverse is the forward transform read backwards from bin 0, and divided by the length.
HostTensors invert_complex(HostCall& call) {
  HostTensors outputs = transform_complex(call);
  const int64_t length = outputs[0].sizes.back();
  const std::span<Bin> all = outputs[0].elements<Bin>();
  for (auto row = all.begin(); row != all.end(); row += length) std::reverse(row + 1, row + length);
  for (Bin& each : all) each /= static_cast<float>(length);
  return outputs;
}

void transform_in_fours(const TransformRows<float, Bin>& rows, int64_t length, int64_t begin, int64_t end) {
  FourRowFourier fourier(length);
  for (int64_t first = begin; first < end; first += FourRowFourier::kRows) {
    std::array<const float*, FourRowFourier::kRows> in{};
    std::array<Bin*, FourRowFourier::kRows> out{};
    for (int lane = 0; lane < FourRowFourier::kRows; ++lane) {
      const int64_t row = std::min(first + lane, end - 1);
      in[lane] = rows.in_row(row);
      out[lane] = rows.out_row(row);
    }
    fourier.forward(in, out);
  }
}

HostTensors transform_real(HostCall& call) {
  const int64_t length = transform_length_of(call);
  const TransformRows<float, Bin> rows(call.input(0), length, (length / 2) + 1);
  share_transforms(call.threads, rows.count, length, [&](int64_t begin, int64_t end) {
    if (FourRowFourier::takes(length)) return transform_in_fours(rows, length, begin, end);
    Fourier<float> fourier(length);
    for (int64_t row = begin; row < end; ++row) fourier.forward(rows.in_row(row), rows.out_row(row));
  });
  return {rows.result};
}

HostTensors invert_real(HostCall& call) {
  const int64_t length = transform_length_of(call);
  const TransformRows<Bin, float> rows(call.input(0), (length / 2) + 1, length);
  share_transforms(call.threads, rows.count, length, [&](int64_t begin, int64_t end) {
    Fourier<float> fourier(length);
    std::vector<Bin> conjugates(length);
    std::vector<Bin> signal(length);
    for (int64_t row = begin; row < end; ++row) {
      // The spectrum of a real signal is its own mirror image, conjugated.
      const Bin* bins = rows.in_row(row);
      for (int64_t i = 0; i <= length / 2; ++i) {
        const int64_t mirror = (length - i) % length;
        conjugates[mirror] = bins[i];
        conjugates[i] = mirror == i ? bins[i].real() : std::conj(bins[i]);
      }
      fourier.forward(conjugates.data(), signal.data());
      std::ranges::transform(signal, rows.out_row(row),
                             [length](Bin each) { return each.real() / static_cast<float>(length); });
    }
  });
  return {rows.result};
}

template <HostTensors (*Run)(HostCall&)>
HostKernel in_complex64(const HostNode& node) {
  const Attributes& attributes = node.attributes;
  require(attributes.type("Tcomplex") == Type::Complex64 &&
              (!attributes.has("Treal") || attributes.type("Treal") == Type::Float32),
          "the native engine does not have the op for this type");
  return Run;
}

}  // namespace

std::vector<HostOp> fourier_ops() {
  return {
      {"FFT", in_complex64<transform_complex>},
      {"IFFT", in_complex64<invert_complex>},
      {"RFFT", in_complex64<transform_real>},
      {"IRFFT", in_complex64<invert_real>},
  };
}

}  // namespace tfgraft::native
