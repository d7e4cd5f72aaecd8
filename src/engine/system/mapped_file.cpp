#include "engine/system/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <system_error>
#include <vector>

#include "program/errors.h"

namespace tfgraft::native {
namespace {

/// Linux caches a file in pieces of up to this size, and a read of one byte may map a whole piece.
constexpr size_t kLargestFolio = size_t{2} << 20;

struct Mappings {
  /// Never freed: a model may be closed while the process exits.
  static Mappings& instance() {
    static auto* const kMappings = new Mappings();
    return *kMappings;
  }

  std::mutex mutex;
  std::vector<std::string_view> all;
};

/// Empty if the bytes lie in no MappedFile.
std::string_view mapping_of(std::string_view bytes) {
  const std::scoped_lock lock(Mappings::instance().mutex);
  for (const std::string_view mapping : Mappings::instance().all) {
    const size_t offset = reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(mapping.data());
    if (offset < mapping.size()) return mapping;
  }
  return {};
}

[[noreturn]] void reject_file(int number) {
  Code code = Code::FailedPrecondition;
  if (number == ENOENT || number == ENOTDIR) code = Code::NotFound;
  if (number == EACCES) code = Code::PermissionDenied;
  if (number == ENOMEM) code = Code::ResourceExhausted;
  throw CodedError(code, std::generic_category().message(number));
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without blocking, since a pipe in the file's place would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) reject_file(errno);
  struct stat status{};
  const bool is_empty = fstat(file, &status) == 0 && status.st_size == 0;
  const void* start = is_empty ? nullptr : mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  const int error = errno;
  close(file);
  if (start == MAP_FAILED) reject_file(error);
  if (is_empty) return;
  bytes_ = {static_cast<const char*>(start), static_cast<size_t>(status.st_size)};
  const std::scoped_lock lock(Mappings::instance().mutex);
  Mappings::instance().all.push_back(bytes_);
}

MappedFile::~MappedFile() {
  if (bytes_.empty()) return;
  const std::scoped_lock lock(Mappings::instance().mutex);
  std::erase_if(Mappings::instance().all, [this](std::string_view each) { return each.data() == bytes_.data(); });
  munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

bool is_mapped(std::string_view bytes) { return !mapping_of(bytes).empty(); }

void release_if_mapped(std::string_view bytes) {
  const std::string_view mapping = mapping_of(bytes);
  if (mapping.empty()) return;
  const size_t offset = bytes.data() - mapping.data();
  const size_t begin = offset / kLargestFolio * kLargestFolio;
  const size_t end = (offset + bytes.size() + kLargestFolio - 1) / kLargestFolio * kLargestFolio;
  madvise(const_cast<char*>(mapping.data()) + begin, std::min(end, mapping.size()) - begin, MADV_DONTNEED);
}

}  // namespace tfgraft::native
