// Elementwise ops on complex64.

#include <cmath>
#include <complex>

#include "engine/host/broadcasting.h"
#include "engine/host/readers/reader_ops.h"

namespace tfgraft::native {
namespace {

using Complex64 = std::complex<float>;

void require_complex(const HostNode& node, std::string_view attr = "T") {
  require(node.attributes.type(attr) == Type::Complex64, "the native engine does not have the op for this type");
}

template <auto Function>
HostKernel on_complex(const HostNode& node) {
  require_complex(node);
  return [](HostCall& call) -> HostTensors { return {map_elements<Complex64>(call.input(0), call.threads, Function)}; };
}

template <auto Function>
HostKernel on_complex_pairs(const HostNode& node) {
  require_complex(node);
  return [](HostCall& call) -> HostTensors {
    return {map_pairs<Complex64>(call.input(0), call.input(1), call.threads, Function)};
  };
}

HostKernel prepare_make_complex(const HostNode& node) {
  require_complex(node, "Tout");
  return [](HostCall& call) -> HostTensors {
    return {map_pairs<float>(call.input(0), call.input(1), call.threads,
                             [](float real, float imaginary) { return Complex64(real, imaginary); })};
  };
}

/// A cast to a real number drops the imaginary part.
HostKernel prepare_complex_cast(const HostNode& node) {
  if (node.attributes.type("DstT") == Type::Float32) {
    require_complex(node, "SrcT");
    return [](HostCall& call) -> HostTensors {
      return {map_elements<Complex64>(call.input(0), call.threads, [](Complex64 z) { return z.real(); })};
    };
  }
  require_complex(node, "DstT");
  return with_element_type<float, double, int32_t>(node.attributes.type("SrcT"), []<class Real>(Real) -> HostKernel {
    return [](HostCall& call) -> HostTensors {
      return {map_elements<Real>(call.input(0), call.threads, [](Real x) { return Complex64(static_cast<float>(x)); })};
    };
  });
}

// No product of two floats overflows or underflows a double, so the next two need none of the usual scaling.

constexpr auto kMagnitude = [](Complex64 z) {
  const double square = (double{z.real()} * z.real()) + (double{z.imag()} * z.imag());
  return std::isnan(square) ? std::hypot(z.real(), z.imag()) : static_cast<float>(std::sqrt(square));
};

constexpr auto kQuotient = [](Complex64 a, Complex64 b) {
  const std::complex<double> divisor = b;
  const double square = (divisor.real() * divisor.real()) + (divisor.imag() * divisor.imag());
  return Complex64(std::complex<double>(a) * std::conj(divisor) / square);
};

}  // namespace

std::vector<HostOp> complex_ops() {
  return {
      {"Complex", prepare_make_complex},
      {"Cast", prepare_complex_cast},
      {"Real", on_complex<[](Complex64 z) { return z.real(); }>},
      {"Imag", on_complex<[](Complex64 z) { return z.imag(); }>},
      {"Conj", on_complex<[](Complex64 z) { return std::conj(z); }>},
      {"Angle", on_complex<[](Complex64 z) { return std::arg(z); }>},
      {"ComplexAbs", on_complex<kMagnitude>},
      {"Neg", on_complex<[](Complex64 z) { return -z; }>},
      {"Exp", on_complex<[](Complex64 z) { return std::exp(z); }>},
      {"Add AddV2", on_complex_pairs<[](Complex64 a, Complex64 b) { return a + b; }>},
      {"Sub", on_complex_pairs<[](Complex64 a, Complex64 b) { return a - b; }>},
      {"Mul", on_complex_pairs<[](Complex64 a, Complex64 b) { return a * b; }>},
      {"Div RealDiv", on_complex_pairs<kQuotient>},
  };
}

}  // namespace tfgraft::native
