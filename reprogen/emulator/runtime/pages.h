// Memory straight from the system: it is zero, and costs nothing until it is touched.
#pragma once
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace emu {

constexpr size_t PAGE = 64 << 10;  // a whole number of pages on every system

inline size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

struct OutOfMemory {};

class Pages {
 public:
  explicit Pages(size_t size, bool usable = true) : size_(round_up(size + 1, PAGE)) {
    int access = usable ? PROT_READ | PROT_WRITE : PROT_NONE;
    void* start = mmap(nullptr, size_, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) throw OutOfMemory();
    start_ = static_cast<char*>(start);
  }
  Pages(const Pages&) = delete;
  ~Pages() { munmap(start_, size_); }

  char* start() const { return start_; }
  bool holds(const void* address) const { return uintptr_t(address) - uintptr_t(start_) < size_; }

  char* make_usable(size_t offset, size_t size) {
    if (mprotect(start_ + offset, round_up(size, PAGE), PROT_READ | PROT_WRITE)) throw OutOfMemory();
    return start_ + offset;
  }

 private:
  char* start_;
  size_t size_;
};

}  // namespace emu
