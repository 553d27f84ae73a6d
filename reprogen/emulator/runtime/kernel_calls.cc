// What a kernel calls: the functions of interface.h, and those that the compiler's sanitizers put
// before each access. Their own libraries are not used, as they know nothing of blocks and warps.
#include "block.h"
#include "numbers.h"

using namespace emu;

static unsigned along(int axis, const uint3& values) { return axis == 0 ? values.x : axis == 1 ? values.y : values.z; }

unsigned emu_thread_index(int axis) { return along(axis, running->me->coordinates); }
unsigned emu_block_index(int axis) { return along(axis, running->coordinates); }
unsigned emu_block_size(int axis) { return along(axis, running->launch.block_size); }
unsigned emu_grid_size(int axis) { return along(axis, running->launch.grid); }
int emu_lane() { return running->me->index % WARP; }

void emu_statement(unsigned line, unsigned depth) {
  Thread& me = *running->me;
  running->work++;
  me.position.depth = std::min(depth, Position::DEEPEST);
  me.position.path[me.position.depth] = uint64_t(line) << 32;
  me.position.phase = me.writes_in_statement = 0;
  if (!me.unjudged.empty()) running->judge_writes();
}

void emu_iteration(unsigned depth) {
  running->me->position.path[std::min(depth, Position::DEEPEST)]++;
  if (++running->work > running->most_work) running->abandon();
}

void* emu_array(unsigned id, Space space, const char* name, size_t size, unsigned element_size) {
  return running->declare(id, space, name, size, element_size);
}

void emu_misaligned(const void* address, size_t alignment) {
  running->require_alignment(static_cast<char*>(const_cast<void*>(address)), alignment);
}

int emu_barrier(bool vote) {
  running->me->given = vote;
  running->wait(Thread::AT_BARRIER);
  return running->me->received;
}

unsigned emu_active_lanes() {
  running->wait(Thread::AT_STEP);
  return running->me->received;
}

// With a `source` of -1, it gives a bit for each lane whose value isn't zero.
uint64_t emu_shuffle(unsigned lanes, uint64_t value, int source) {
  Thread& me = *running->me;
  me.lanes = lanes;
  me.given = value;
  me.source = source;
  running->wait(Thread::AT_WARP_OPERATION);
  if (!me.has_received)
    memset(&me.received, running->note_undefined(running->report_of(Kind::UNINITIALISED, Action::READS)), sizeof me.received);
  return me.received;
}

unsigned emu_ballot(unsigned lanes, bool vote) { return emu_shuffle(lanes, vote, -1); }
void emu_fence() { running->fence(); }
void emu_atomic(bool begins) {
  running->me->is_atomic = begins;
  if (begins) running->note_atomic();
}

uint32_t emu_shared_address(const void* pointer) { return running->shared_address(pointer); }
char* emu_shared_pointer(uint32_t address) { return running->shared_pointer(address); }
void emu_copy_async(char* to, const void* from, unsigned size, unsigned count) {
  running->begin_copy(to, static_cast<const char*>(from), size, count);
}
void emu_commit_copies() { running->me->committed_groups++; }
void emu_wait_for_copies(unsigned groups_left) { running->end_copies(groups_left); }

float emu_half_to_float(uint16_t bits) { return HALVES[bits]; }
uint16_t emu_float_to_half(float value) { return float_to_half(value); }

void emu_unmodelled(const char* what) {
  Report report = running->report_of(Kind::UNMODELLED, Action::READS);
  report.subject = what;
  running->stop(report);
}

void emu_trap() { running->stop(running->report_of(Kind::TRAP, Action::HAS_ENDED)); }

#pragma GCC visibility push(default)
extern "C" {

void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit(void*) {}
void __tsan_read_range(void* at, long size) { running->access(static_cast<char*>(at), size, Action::READS); }
void __tsan_write_range(void* at, long size) { running->access(static_cast<char*>(at), size, Action::WRITES); }

#define ACCESS(name, size, action) \
  __attribute__((flatten)) void name(void* at) { running->access(static_cast<char*>(at), size, Action::action); }
#define ACCESSES_OF(size)                          \
  ACCESS(__tsan_read##size, size, READS)           \
  ACCESS(__tsan_write##size, size, WRITES)         \
  void __tsan_unaligned_read##size(void* at) { __tsan_read_range(at, size); } \
  void __tsan_unaligned_write##size(void* at) { __tsan_write_range(at, size); }
ACCESSES_OF(1) ACCESSES_OF(2) ACCESSES_OF(4) ACCESSES_OF(8) ACCESSES_OF(16)

void* __tsan_memset(void* to, int byte, size_t size) {
  __tsan_write_range(to, size);
  return memset(to, byte, size);
}
void* __tsan_memmove(void* to, const void* from, size_t size) {
  __tsan_read_range(const_cast<void*>(from), size);
  __tsan_write_range(to, size);
  return memmove(to, from, size);
}
void* __tsan_memcpy(void* to, const void* from, size_t size) { return __tsan_memmove(to, from, size); }

struct TypeMismatch {
  const char* file;
  uint32_t line, column;
  const void* type;
  uint8_t log_alignment, kind;
};
void __ubsan_handle_type_mismatch_v1(void* data, void* at) {
  emu_misaligned(at, size_t(1) << static_cast<TypeMismatch*>(data)->log_alignment);
}

// A card goes on with some value, and this CPU may trap.
void __ubsan_handle_divrem_overflow(void*, void*, void*) { emu_unmodelled("an integer division by zero"); }
}
#pragma GCC visibility pop
