#pragma once

#include <string>
#include <string_view>

namespace tfgraft {

/// The content of a SavedModel's fingerprint.pb, by which logs and caches tell models apart. Equal models have equal
/// fingerprints, though not the ones that TensorFlow would give them. The arguments are the contents of
/// saved_model.pb and variables.index.
std::string encode_fingerprint(std::string_view saved_model, std::string_view checkpoint_index);

}  // namespace tfgraft
