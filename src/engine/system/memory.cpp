#include "engine/system/memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "engine/system/threads.h"

namespace tfgraft::native {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
/// A block up to this size is kept for good, since the calls that need so little would feel the page faults.
constexpr int64_t kLargestKeptBlock = int64_t{8} << 20;
constexpr std::chrono::milliseconds kLongestIdle{1500};

/// The blocks that no call is using.
class IdleBlocks {
 public:
  /// Never freed: TensorFlow's threads may still be in a call while the process exits.
  static IdleBlocks& instance() {
    static auto* const kIdle = new IdleBlocks();
    return *kIdle;
  }

  Memory borrow(int64_t bytes) {
    Blocks outgrown;
    {
      const std::scoped_lock lock(mutex_);
      // A small call leaves a large block idle, or small calls would keep it for ever.
      const auto suits = [&](const Block& block) {
        return block.memory.size() >= bytes && block.memory.size() <= std::max(4 * bytes, kLargestKeptBlock);
      };
      if (const auto found = std::ranges::find_if(blocks_, suits); found != blocks_.end()) {
        Memory memory = std::move(found->memory);
        blocks_.erase(found);
        return memory;
      }
      const auto smaller = std::ranges::find_if(blocks_, [&](const Block& each) { return each.memory.size() < bytes; });
      if (smaller != blocks_.end()) outgrown.splice(outgrown.end(), blocks_, smaller);
    }
    outgrown.clear();
    try {
      // With room to spare, so that requests that grow little by little do not each start on fresh pages.
      return Memory(bytes + (bytes / 2));
    } catch (const std::bad_alloc&) {
      free_large_blocks_idle_since(Clock::now());
      return Memory(bytes);
    }
  }

  void give_back(Memory memory) {
    const bool is_large = memory.size() > kLargestKeptBlock;
    const std::scoped_lock lock(mutex_);
    if (is_large && !has_sweeper_) {
      std::thread sweeper(&IdleBlocks::sweep, this);
      allow_all_cores(sweeper);
      sweeper.detach();
      has_sweeper_ = true;
    }
    blocks_.push_front({std::move(memory), is_large ? Clock::now() : Clock::time_point::max()});
  }

 private:
  /// The sweeper does not follow a fork, and must not hold the lock while one happens.
  IdleBlocks() {
    const auto unlock_in_child = [] {
      instance().has_sweeper_ = false;
      instance().mutex_.unlock();
    };
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); }, unlock_in_child);
  }

  using Clock = std::chrono::steady_clock;
  struct Block {
    Memory memory;
    /// For a small block, never.
    Clock::time_point idle_since;
  };
  using Blocks = std::list<Block>;

  void free_large_blocks_idle_since(Clock::time_point time) {
    // Freed after the lock is released, since that can take a while.
    Blocks freed;
    const std::scoped_lock lock(mutex_);
    for (auto next = blocks_.begin(); next != blocks_.end();) {
      const auto block = next++;
      if (block->idle_since <= time) freed.splice(freed.end(), blocks_, block);
    }
  }

  /// Runs on a thread of its own for as long as a large block is idle.
  void sweep() {
    for (;;) {
      std::this_thread::sleep_for(kLongestIdle / 4);
      free_large_blocks_idle_since(Clock::now() - kLongestIdle);
      const std::scoped_lock lock(mutex_);
      has_sweeper_ =
          std::ranges::any_of(blocks_, [](const Block& block) { return block.memory.size() > kLargestKeptBlock; });
      if (!has_sweeper_) return;
    }
  }

  std::mutex mutex_;
  /// The last to be used comes first, since it may still be in the cache.
  Blocks blocks_;
  bool has_sweeper_ = false;
};

/// A thread's block of one kind: its own if that is small, and else borrowed.
struct ScratchBlock {
  Memory own;
  std::optional<Arena> borrowed;
};

std::array<ScratchBlock, 4>& scratch_blocks() {
  thread_local std::array<ScratchBlock, 4> blocks;
  return blocks;
}

}  // namespace

void Memory::Release::operator()(void* block) const {
  if (mapped_bytes == 0) return std::free(block);
  munmap(block, mapped_bytes);
}

Memory::Memory(int64_t bytes) {
  if (bytes < kHugePage) {
    size_ = std::max(aligned(bytes), kAlignment);
    block_.reset(std::aligned_alloc(kAlignment, size_));
    if (!block_) throw std::bad_alloc();
    data_ = static_cast<char*>(block_.get());
    return;
  }
  size_ = (bytes + kHugePage - 1) / kHugePage * kHugePage;
  size_t space = size_ + kHugePage;
  void* start = mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  block_ = {start, Release{space}};
  data_ = static_cast<char*>(std::align(kHugePage, size_, start, space));
  madvise(data_, size_, MADV_HUGEPAGE);
}

void Memory::discard(int64_t offset, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t begin = (offset + page - 1) / page * page;
  const int64_t end = (offset + bytes) / page * page;
  if (block_.get_deleter().mapped_bytes > 0 && begin < end) madvise(data_ + begin, end - begin, MADV_DONTNEED);
}

Arena::Arena(int64_t bytes) : memory_(IdleBlocks::instance().borrow(bytes)) {}

Arena::~Arena() {
  try {
    IdleBlocks::instance().give_back(std::move(memory_));
  } catch (const std::exception&) {
    // With no memory or thread left to keep track of the block, it is freed now.
    memory_ = Memory();
  }
}

char* thread_scratch(Scratch kind, int64_t bytes) {
  ScratchBlock& block = scratch_blocks().at(static_cast<size_t>(kind));
  if (bytes > kLargestKeptBlock) {
    if (!block.borrowed || block.borrowed->size() < bytes) block.borrowed.emplace(bytes);
    return block.borrowed->data();
  }
  if (block.own.size() < std::max<int64_t>(bytes, 1)) block.own = Memory(bytes);
  return block.own.data();
}

void trim_thread_scratch() {
  for (ScratchBlock& block : scratch_blocks()) block.borrowed.reset();
}

}  // namespace tfgraft::native
