#include <cctype>

#include "runtime/server/core/text.h"
#include "runtime/server/rest/requests.h"

namespace tfgraft::server {
namespace {

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Takes the text up to the next separator, and decodes its %NN.
std::string take_segment(std::string_view& path) {
  std::string segment;
  while (!path.empty() && path.front() != '/' && path.front() != ':') {
    uint8_t byte = path.front();
    const bool is_escape =
        byte == '%' && path.size() >= 3 && std::from_chars(&path[1], path.data() + 3, byte, 16).ptr == path.data() + 3;
    segment += is_escape ? static_cast<char>(byte) : path.front();
    path.remove_prefix(is_escape ? 3 : 1);
  }
  return segment;
}

std::optional<Route> match_route(std::string_view method, std::string_view path) {
  using Action = Route::Action;
  if (!take_prefix(path, "/v1/models/")) return std::nullopt;
  VersionChoice choice{take_segment(path)};
  if (take_prefix(path, "/versions/")) {
    choice.number = number_in<int64_t>(take_segment(path));
    if (choice.number.value_or(-1) < 0) return std::nullopt;
  } else if (take_prefix(path, "/labels/")) {
    choice.label = take_segment(path);
  }
  if (method == "POST" && path == ":predict") return Route{Action::Predict, choice};
  if (method == "POST" && path == ":classify") return Route{Action::Classify, choice};
  if (method == "POST" && path == ":regress") return Route{Action::Regress, choice};
  if (method == "GET" && path == "/metadata") return Route{Action::Metadata, choice};
  if (method == "GET" && path.empty()) return Route{Action::Status, choice};
  return std::nullopt;
}

}  // namespace

Route route_of(std::string_view method, std::string_view target) {
  const auto route = match_route(method, method == "GET" ? target.substr(0, target.find('?')) : target);
  if (!route) {
    reject(
        "there is no request {} {}; POST /v1/models/NAME[/versions/N|/labels/L]:predict, :classify or :regress, or GET "
        "its status or /metadata",
        method, target);
  }
  return *route;
}

}  // namespace tfgraft::server
