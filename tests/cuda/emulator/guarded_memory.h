#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstring>

#include "failure.h"

namespace tfgraft::emulator {

/// Memory that ends where a page begins which cannot be touched, as nearly as its alignment allows.
class GuardedMemory {
 public:
  GuardedMemory(size_t bytes, size_t alignment) : bytes_(bytes), page_bytes_(round_up(bytes, kPage)) {
    void* mapped = mmap(nullptr, page_bytes_ + (2 * kPage), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(mapped != MAP_FAILED, "the host has no memory left");
    pages_ = static_cast<char*>(mapped) + kPage;
    data_ = pages_ + page_bytes_ - round_up(bytes, alignment);
    set_reachable(true);
  }
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory() { munmap(pages_ - kPage, page_bytes_ + (2 * kPage)); }

  char* data() const { return data_; }
  size_t bytes() const { return bytes_; }

  /// As floats these bytes are NaN, and as indices out of range.
  void poison() const { std::memset(data_, 0xff, bytes_); }
  void set_reachable(bool is_reachable) const {
    mprotect(pages_, page_bytes_, is_reachable ? PROT_READ | PROT_WRITE : PROT_NONE);
  }

 private:
  static constexpr size_t kPage = 4096;
  static size_t round_up(size_t bytes, size_t multiple) { return (bytes + multiple - 1) / multiple * multiple; }

  size_t bytes_;
  size_t page_bytes_;
  char* pages_;
  char* data_;
};

}  // namespace tfgraft::emulator
