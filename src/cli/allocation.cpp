// The executable's heap.
#include <mimalloc.h>

#include <new>

namespace {

/// In small pages, a large graph spends about a fifth of its time on page faults and address translation.
[[gnu::constructor]] void ask_for_huge_pages() { mi_option_set_enabled_default(mi_option_large_os_pages, true); }

}  // namespace

// mimalloc's own `new` aborts when memory runs out, which would leave no message and clean nothing up.
void* operator new(size_t size) {
  if (void* memory = mi_malloc(size)) return memory;
  throw std::bad_alloc();
}

void* operator new[](size_t size) { return operator new(size); }
void operator delete(void* memory) noexcept { mi_free(memory); }
void operator delete[](void* memory) noexcept { mi_free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { mi_free(memory); }
void operator delete[](void* memory, size_t /*size*/) noexcept { mi_free(memory); }
