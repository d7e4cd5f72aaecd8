#include "runtime/server/rest/replies.h"

#include <absl/strings/escaping.h>
#include <rapidjson/writer.h>

#include <array>
#include <cmath>
#include <limits>

#include "runtime/buffer.h"
#include "runtime/server/core/text.h"
#include "runtime/server/rest/json_types.h"

namespace tfgraft::server {
namespace {

void append_string(std::string& json, std::string_view text) {
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer>(buffer).String(text.data(), text.size());
  json.append(buffer.GetString(), buffer.GetSize());
}

std::string json_string(std::string_view text) {
  std::string json;
  append_string(json, printable(text));
  return json;
}

/// Bytes that are not UTF-8 would make the whole reply unreadable, so they go as base64 too.
void append_bytes(std::string& json, const std::string& bytes, bool is_binary) {
  if (!is_binary && is_utf8(bytes)) return append_string(json, bytes);
  json += fmt::format(R"({{"b64":"{}"}})", absl::Base64Escape(bytes));
}

/// As Serving spells it: 3.0, 0.0003, 9e+06, NaN.
template <class Real>
void append_real(std::string& json, Real number) {
  if (!std::isfinite(number)) {
    json += std::isnan(number) ? "NaN" : (number < 0 ? "-Infinity" : "Infinity");
    return;
  }
  std::array<char, 32> buffer{};
  const auto with_digits = [&](int digits) {
    return std::string_view(
        buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number, std::chars_format::general, digits).ptr);
  };
  constexpr int kUsualDigits = 6;
  std::string_view text = with_digits(kUsualDigits);
  if (number_in<Real>(text) != number) text = with_digits(std::numeric_limits<Real>::max_digits10);
  json += text;
  if (text.find_first_of(".e") == std::string_view::npos) json += ".0";
}

/// Appends the items between brackets, with commas between them.
void append_list(std::string& json, int64_t count, const auto& append_item) {
  json += '[';
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) json += ',';
    append_item(i);
  }
  json += ']';
}

/// Appends one of the parts that the axes before `axis` cut the tensor into.
template <class Element>
void append_part(std::string& json, const Tensor& tensor, bool is_binary, size_t axis, int64_t part) {
  if (axis < tensor.sizes.size()) {
    const int64_t size = tensor.sizes[axis];
    append_list(json, size,
                [&](int64_t i) { append_part<Element>(json, tensor, is_binary, axis + 1, (part * size) + i); });
  } else if constexpr (std::is_same_v<Element, std::string>) {
    append_bytes(json, tensor.strings[part], is_binary);
  } else if constexpr (std::is_same_v<Element, bool>) {
    json += tensor.at<uint8_t>(part) != 0 ? "true" : "false";
  } else if constexpr (std::is_floating_point_v<Element>) {
    append_real(json, tensor.at<Element>(part));
  } else {
    json += std::to_string(tensor.at<Element>(part));
  }
}

/// Appends the same part of each output: bare for one output, and else as an object.
void append_outputs(std::string& json, const NamedTensors& outputs, size_t axis, int64_t part) {
  const bool has_keys = outputs.size() != 1;
  if (has_keys) json += '{';
  for (const auto& output : outputs) {
    const std::string& key = output.first;
    if (has_keys) json += (json.back() == '{' ? "" : ",") + json_string(key) + ':';
    visit_json_type(output.second.type, key, [&]<class Element>() {
      append_part<Element>(json, output.second, key.ends_with("_bytes"), axis, part);
    });
  }
  if (has_keys) json += '}';
}

int64_t shared_rows(const NamedTensors& outputs) {
  std::optional<int64_t> rows;
  for (const auto& [key, output] : outputs) {
    if (output.sizes.empty() || rows.value_or(output.sizes.front()) != output.sizes.front()) {
      reject(R"(the output '{}' has the shape {}, so the reply has no rows; send "inputs", and not "instances")", key,
             runtime::describe(output.sizes));
    }
    rows = output.sizes.front();
  }
  return rows.value_or(0);
}

const char* state_name(VersionStatus::State state) {
  switch (state) {
    case VersionStatus::State::Loading: return "LOADING";
    case VersionStatus::State::Available: return "AVAILABLE";
    case VersionStatus::State::Unloading: return "UNLOADING";
    default: return "END";
  }
}

}  // namespace

std::string predict_reply(const NamedTensors& outputs, Layout layout) {
  std::string json = layout == Layout::Rows ? R"({"predictions":)" : R"({"outputs":)";
  if (layout == Layout::Rows) {
    append_list(json, shared_rows(outputs), [&](int64_t row) { append_outputs(json, outputs, 1, row); });
  } else {
    append_outputs(json, outputs, 0, 0);
  }
  return std::move(json) + "}\n";
}

std::string classify_reply(const Classifications& classifications) {
  std::string json = R"({"results":)";
  append_list(json, std::ssize(classifications), [&](int64_t row) {
    append_list(json, std::ssize(classifications[row]), [&](int64_t i) {
      json += '[';
      append_bytes(json, classifications[row][i].label, false);
      json += ',';
      append_real(json, classifications[row][i].score);
      json += ']';
    });
  });
  return std::move(json) + "}\n";
}

std::string regress_reply(const std::vector<float>& values) {
  std::string json = R"({"results":)";
  append_list(json, std::ssize(values), [&](int64_t i) { append_real(json, values[i]); });
  return std::move(json) + "}\n";
}

std::string status_reply(const std::vector<VersionStatus>& statuses) {
  std::string json = R"({"model_version_status":)";
  append_list(json, std::ssize(statuses), [&](int64_t i) {
    const VersionStatus& each = statuses[i];
    json += fmt::format(R"({{"version":"{}","state":"{}","status":{{"error_code":"{}","error_message":{}}}}})",
                        each.number, state_name(each.state), info_of(each.code).name, json_string(each.message));
  });
  return std::move(json) + "}\n";
}

std::string metadata_reply(const Version& version) {
  return fmt::format(
             R"({{"model_spec":{{"name":{},"signature_name":"","version":"{}"}},"metadata":{{"signature_def":{}}}}})",
             json_string(version.name()), version.number(), version.description().json) +
         '\n';
}

std::string error_reply(std::string_view message) { return fmt::format("{{\"error\":{}}}\n", json_string(message)); }

}  // namespace tfgraft::server
