// Global memory: what cudaMalloc gave out, and which of its bytes hold a value.
#pragma once
#include <cstring>
#include <map>
#include <memory>

#include "pages.h"

namespace emu {

struct Allocation {
  // Nothing else lies this close, so that a stray index seldom lands in another tensor.
  static constexpr size_t MARGIN = 64 << 20;

  explicit Allocation(size_t size)
      : size(size), pages(MARGIN + size + MARGIN, false), data(pages.make_usable(MARGIN, size)), flags(size) {}

  // A flag for each byte, or null if all are written.
  char* written() const { return all_written ? nullptr : flags.start(); }

  void forget() {
    madvise(flags.start(), size, MADV_DONTNEED);
    all_written = false;
  }

  // `source` has the flags of what is copied to `at`, or is null if all of that is written.
  void note_copy(const char* at, size_t count, const char* source) {
    if (!source && (all_written || count == size)) {
      all_written = true;
      return;
    }
    if (all_written) memset(flags.start(), 1, size);
    all_written = false;
    char* own = flags.start() + (at - data);
    source ? memmove(own, source, count) : memset(own, 1, count);
  }

  size_t size;
  Pages pages;
  char* data;
  Pages flags;
  bool all_written = false;
  bool was_stored_to = false;  // by a kernel
};

// By where their pages start.
inline std::map<const char*, std::shared_ptr<Allocation>> allocations;

// The one that has `address` in it or in its margins.
inline std::shared_ptr<Allocation> allocation_around(const void* address) {
  auto after = allocations.upper_bound(static_cast<const char*>(address));
  if (after == allocations.begin()) return nullptr;
  auto found = std::prev(after)->second;
  return found->pages.holds(address) ? found : nullptr;
}

}  // namespace emu
