#pragma once

#include <cstdint>
#include <memory>

namespace tfgraft::native {

constexpr int64_t kAlignment = 64;
constexpr int64_t aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

/// Aligned and not initialised. A large block asks for huge pages, takes memory only where it is touched, and goes
/// straight back to the system.
class Memory {
 public:
  Memory() = default;
  /// Throws std::bad_alloc.
  explicit Memory(int64_t bytes);

  char* data() const { return data_; }
  int64_t size() const { return block_ ? size_ : 0; }
  /// Gives the whole pages among these bytes back to the system, if the block is a large one. Their content is lost.
  void discard(int64_t offset, int64_t bytes);

 private:
  struct Release {
    /// 0 for a block from the heap.
    size_t mapped_bytes;
    void operator()(void* block) const;
  };

  std::unique_ptr<void, Release> block_{nullptr, Release{0}};
  char* data_ = nullptr;
  int64_t size_ = 0;
};

/// The working memory of one call. Calls borrow from one list for the process, so memory grows with the number of calls
/// at once, and not with clusters or shapes. A large block that no call has needed for a while is freed.
class Arena {
 public:
  explicit Arena(int64_t bytes);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  char* data() const { return memory_.data(); }
  int64_t size() const { return memory_.size(); }

 private:
  Memory memory_;
};

/// A task may hold one block of each kind at once.
enum class Scratch : uint8_t { Product, Formula, Chain, Windows };

/// This thread's own. Valid until it next asks for that kind, or trims its scratch.
char* thread_scratch(Scratch kind, int64_t bytes);
/// Gives this thread's large blocks back, as an arena is given back.
void trim_thread_scratch();

}  // namespace tfgraft::native
