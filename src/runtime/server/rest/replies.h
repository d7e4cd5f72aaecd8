// Writes the bodies of Serving's REST replies.
#pragma once

#include "runtime/server/rest/requests.h"

namespace tfgraft::server {

/// Throws CodedError if the outputs do not fit the layout, or JSON cannot hold their type.
std::string predict_reply(const NamedTensors& outputs, Layout layout);
std::string classify_reply(const Classifications& classifications);
std::string regress_reply(const std::vector<float>& values);
std::string status_reply(const std::vector<VersionStatus>& statuses);
std::string metadata_reply(const Version& version);
std::string error_reply(std::string_view message);

}  // namespace tfgraft::server
