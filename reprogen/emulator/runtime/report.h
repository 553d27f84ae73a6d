// What a launch found, as Python gets it. reports.py has the same fields.
#pragma once
#include "../device/interface.h"

namespace emu {

enum class Kind { BOUNDS, ALIGNMENT, RACE, UNINITIALISED, BARRIER, LOCKSTEP, UNMODELLED, TRAP, TIMED };
enum class Action { READS, WRITES, WAITS, HAS_ENDED };

struct Party {
  uint3 block, thread;
  unsigned line;
  Action action;
};

struct Report {
  Kind kind;
  const char* subject;  // the buffer, or what isn't modelled; may be null
  Space space;
  int64_t offset, buffer_size, element_size;
  int64_t width;  // the bytes accessed, or the alignment that they need
  unsigned party_count;
  Party parties[2];
};

}  // namespace emu
