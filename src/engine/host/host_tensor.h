// A tensor that exists: between the stages of a program, and in the ops that run on the host.
#pragma once

#include <complex>
#include <memory>
#include <span>

#include "engine/plan/layout.h"
#include "program/type.h"

namespace tfgraft::native {

/// The bits of the floats that C++ lacks.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

template <class Element>
constexpr Type type_for() {
  using Bare = std::remove_const_t<Element>;
  if constexpr (std::is_same_v<Bare, float>) return Type::Float32;
  if constexpr (std::is_same_v<Bare, double>) return Type::Float64;
  if constexpr (std::is_same_v<Bare, Float16>) return Type::Float16;
  if constexpr (std::is_same_v<Bare, BFloat16>) return Type::BFloat16;
  if constexpr (std::is_same_v<Bare, int8_t>) return Type::Int8;
  if constexpr (std::is_same_v<Bare, int16_t>) return Type::Int16;
  if constexpr (std::is_same_v<Bare, int32_t>) return Type::Int32;
  if constexpr (std::is_same_v<Bare, int64_t>) return Type::Int64;
  if constexpr (std::is_same_v<Bare, uint8_t>) return Type::UInt8;
  if constexpr (std::is_same_v<Bare, uint16_t>) return Type::UInt16;
  if constexpr (std::is_same_v<Bare, bool>) return Type::Bool;
  if constexpr (std::is_same_v<Bare, std::complex<float>>) return Type::Complex64;
  if constexpr (std::is_same_v<Bare, Text>) return Type::String;
  return Type::List;
}

/// Calls `visit(Element())` for the one of these element types that `type` is. Throws std::invalid_argument if it is
/// none of them.
template <class First, class... Rest>
decltype(auto) with_element_type(Type type, const auto& visit) {
  if constexpr (sizeof...(Rest) > 0) {
    if (type != type_for<First>()) return with_element_type<Rest...>(type, visit);
  }
  require(type == type_for<First>(), "the native engine does not have the op for this type");
  return visit(First());
}

/// Dense, in row-major order. Copies share their elements.
struct HostTensor {
  Type type = Type::Float32;
  Sizes sizes;
  char* data = nullptr;
  /// Null if the elements are a constant's or the caller's.
  std::shared_ptr<void> owner;

  /// The elements are not initialised. Throws as `count_of` does.
  static HostTensor allocate(Type type, Sizes sizes);
  /// For strings, zeros are empty ones.
  static HostTensor zeros(Type type, Sizes sizes);
  template <class Element>
  static HostTensor of(Sizes sizes, const std::vector<Element>& elements) {
    HostTensor tensor = allocate(type_for<Element>(), std::move(sizes));
    require_well_formed(tensor.count() == std::ssize(elements));
    std::copy(elements.begin(), elements.end(), tensor.elements<Element>().begin());
    return tensor;
  }

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t count() const { return count_of(sizes); }
  int64_t width() const { return width_of(type); }
  int64_t bytes() const { return count() * width(); }

  /// Throws std::invalid_argument if the tensor has another type.
  template <class Element>
  std::span<Element> elements() const {
    require(type == type_for<Element>(), "an input has the wrong type");
    return {reinterpret_cast<Element*>(data), static_cast<size_t>(count())};
  }
  /// Throws std::invalid_argument unless the tensor has one element.
  template <class Element>
  Element scalar() const {
    require(count() == 1, "an input is not one value");
    return elements<Element>().front();
  }
  /// These two take int32 and int64.
  Sizes ints() const;
  int64_t integer() const;

  /// The same elements. Throws std::invalid_argument if the count differs.
  HostTensor reshaped(Sizes new_sizes) const;
  /// Whether nothing else sees the elements, so that they may be written.
  bool is_unshared() const { return owner.use_count() == 1; }
};

using HostTensors = std::vector<HostTensor>;

}  // namespace tfgraft::native
