#pragma once

#include <filesystem>
#include <string_view>

namespace tfgraft::native {

/// A whole file in read-only memory, which takes room only for the pages that are read.
class MappedFile {
 public:
  /// Throws CodedError, whose message does not name the file.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

bool is_mapped(std::string_view bytes);
/// If the bytes lie in a MappedFile, gives the pages around them back to the system, which maps them again if they are
/// read.
void release_if_mapped(std::string_view bytes);

}  // namespace tfgraft::native
