#include "engine/cuda/driver/cubin_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "program/checksum.h"

namespace tfgraft::native::cuda {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }

  /// Nothing unless it is open, and only this user can write to it.
  std::optional<size_t> size_if_private() const {
    struct stat status{};
    if (fstat(number_, &status) != 0 || status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
      return std::nullopt;
    return status.st_size;
  }

 private:
  int number_;
};

/// Files are opened through the folder's descriptor, so the folder that was checked is the one that is used.
Descriptor open_folder(const std::filesystem::path& folder) {
  return Descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

/// 32 hexadecimal digits.
std::string digest_of(std::string_view bytes) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes.data(), bytes.size()));
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digest;
  for (const unsigned char byte : hash.digest) digest += {kDigits[byte / 16], kDigits[byte % 16]};
  return digest;
}

/// A file is this, and then the cubin. The name is part of it, so that one file cannot pass for another.
std::string seal_of(const std::string& name, std::string_view cubin) { return digest_of(name + digest_of(cubin)); }

}  // namespace

std::filesystem::path cubin_cache_folder() {
  if (const char* chosen = secure_getenv("TFGRAFT_CUDA_CACHE")) return chosen;
  if (const char* caches = secure_getenv("XDG_CACHE_HOME"); caches && *caches)
    return std::filesystem::path(caches) / "tfgraft/cuda";
  if (const char* home = secure_getenv("HOME"); home && *home)
    return std::filesystem::path(home) / ".cache/tfgraft/cuda";
  return {};
}

std::optional<std::string> CubinCache::find(std::string_view key) const {
  const Descriptor folder = open_folder(folder_);
  if (!folder.size_if_private()) return std::nullopt;
  const std::string name = digest_of(key);
  const Descriptor file(openat(folder.number(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
  std::string bytes(file.size_if_private().value_or(0), '\0');
  const size_t seal_size = name.size();
  if (bytes.size() <= seal_size || read(file.number(), bytes.data(), bytes.size()) != std::ssize(bytes))
    return std::nullopt;
  std::string cubin = bytes.substr(seal_size);
  return bytes.starts_with(seal_of(name, cubin)) ? std::optional(std::move(cubin)) : std::nullopt;
}

void CubinCache::keep(std::string_view key, std::string_view cubin) const {
  std::error_code ignored;
  std::filesystem::create_directories(folder_.parent_path(), ignored);
  mkdir(folder_.c_str(), S_IRWXU);
  const Descriptor folder = open_folder(folder_);
  if (!folder.size_if_private()) return;

  static std::atomic<int> files_made = 0;
  const std::string name = digest_of(key);
  const std::string draft = name + '.' + std::to_string(getpid()) + '.' + std::to_string(files_made++);
  const Descriptor file(
      openat(folder.number(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file.number() < 0) return;
  const std::string bytes = seal_of(name, cubin).append(cubin);
  const bool is_kept = write(file.number(), bytes.data(), bytes.size()) == std::ssize(bytes) &&
                       renameat(folder.number(), draft.c_str(), folder.number(), name.c_str()) == 0;
  if (!is_kept) unlinkat(folder.number(), draft.c_str(), 0);
}

}  // namespace tfgraft::native::cuda
