// An array or a tensor as one launch sees it, with what is known of each of its elements.
#pragma once
#include <atomic>
#include <memory>

#include "../device/interface.h"
#include "pages.h"

namespace emu {

// Who touched a cell, and when.
struct Stamp {
  uint32_t block;  // counted from 1; 0 if nobody has
  uint32_t time;
  uint32_t line : 17, thread : 10, is_atomic : 1;
  uint32_t bytes : 4;  // a bit for each byte of the cell
};

// The history of up to four bytes. Of many readers, two that are far apart are enough:
// no writer can be ordered after both and yet race with a third.
struct Cell {
  Stamp write, reads[2];
  uint32_t value;  // as it was last written
};

struct Buffer {
  const char* name = nullptr;
  Space space = Space::GLOBAL;
  char* data = nullptr;
  size_t size = 0;
  size_t stride = 0;  // from one thread's copy to the next, in local memory
  unsigned element_size = 1;
  char* written = nullptr;  // a flag for each byte, or null if all are written
  unsigned id = 0;          // among the kernel's parameters and arrays

  unsigned cell_shift = 0;  // a cell has 1 << cell_shift bytes
  std::atomic<bool> is_watched{false};  // whether its accesses go into cells
  std::unique_ptr<Pages> cell_pages, flag_pages;

  // Of a tensor: a flag for each byte that this launch has written, and whether any launch has.
  std::unique_ptr<Pages> stored;
  bool* was_stored_to = nullptr;

  // A narrower access than this is still judged rightly, but leaves a shorter history.
  void make_cells(unsigned narrowest) {
    cell_shift = narrowest == 1 ? 0 : narrowest == 4 || narrowest == 8 ? 2 : 1;
    cell_pages = std::make_unique<Pages>(((size >> cell_shift) + 1) * sizeof(Cell));
  }
  Cell& cell_at(size_t offset) const { return reinterpret_cast<Cell*>(cell_pages->start())[offset >> cell_shift]; }
};

}  // namespace emu
