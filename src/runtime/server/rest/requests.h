// Reads the paths and the bodies of Serving's REST requests. Each function throws CodedError for what it refuses.
#pragma once

#include "runtime/server/core/json.h"
#include "runtime/server/core/repository.h"

namespace tfgraft::server {

struct Route {
  enum class Action : uint8_t { Predict, Classify, Regress, Status, Metadata };

  Action action;
  VersionChoice version;
};

/// For a target such as /v1/models/NAME/versions/2:predict.
Route route_of(std::string_view method, std::string_view target);

/// Empty if the body names none.
std::string_view signature_name_in(const JsonValue& body);

/// A request has "instances", which are rows, or "inputs", which are columns. Its reply has the same layout.
enum class Layout : uint8_t { Rows, Columns };

Layout layout_of(const JsonValue& body);
/// The nesting gives each tensor's shape, and the signature its type.
NamedTensors inputs_in(const JsonValue& body, const Signature& signature);

/// For a request to classify or regress.
Examples examples_in(const JsonValue& body);

}  // namespace tfgraft::server
