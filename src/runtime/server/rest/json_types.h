#pragma once

#include "runtime/server/core/refusal.h"
#include "runtime/server/core/tensor.h"

namespace tfgraft::server {

/// Calls `visit.operator()<Element>()` with the C++ type of a tensor's elements. Refuses a type that JSON cannot hold.
void visit_json_type(DType type, std::string_view key, const auto& visit) {
  switch (type) {
    case DType::Float32: return visit.template operator()<float>();
    case DType::Float64: return visit.template operator()<double>();
    case DType::Int8: return visit.template operator()<int8_t>();
    case DType::Int16: return visit.template operator()<int16_t>();
    case DType::Int32: return visit.template operator()<int32_t>();
    case DType::Int64: return visit.template operator()<int64_t>();
    case DType::UInt8: return visit.template operator()<uint8_t>();
    case DType::UInt16: return visit.template operator()<uint16_t>();
    case DType::UInt32: return visit.template operator()<uint32_t>();
    case DType::UInt64: return visit.template operator()<uint64_t>();
    case DType::Bool: return visit.template operator()<bool>();
    case DType::String: return visit.template operator()<std::string>();
    default: reject("'{}' is {}, which REST cannot carry; use gRPC", key, name_of(type));
  }
}

}  // namespace tfgraft::server
