// Runs a launch's blocks, one after another on one core, and checks each access.
//
// block.cc decides how often a block runs, scheduling.cc takes its threads in turn, accesses.cc
// checks bounds and unwritten bytes, and races.cc compares each access with earlier ones.
#pragma once
#include <deque>
#include <map>
#include <set>
#include <vector>

#include "fiber.h"
#include "launch.h"

namespace emu {

constexpr unsigned WARP = 32;
using Fibers = std::deque<Fiber>;

// How far a thread has come. In structured code, the least one is the next that a warp executes.
struct Position {
  static constexpr unsigned DEEPEST = 23;
  unsigned depth;
  unsigned phase;  // within the statement, whose reads come before its write
  uint64_t path[DEEPEST + 1];  // for each loop and then the statement: its line, and its iteration

  unsigned line() const { return path[depth] >> 32; }
  bool operator<(const Position&) const;
};

struct Write {
  Buffer* buffer;
  size_t offset, size;
  Stamp stamp;
};

struct AsyncCopy {
  char* to;
  unsigned size, group;
  char bytes[16];
};

struct Thread {
  enum State { NEW, READY, AT_STEP, AT_WARP_OPERATION, AT_BARRIER, ENDED } state;
  unsigned index;
  uint3 coordinates;
  Fiber* fiber;
  bool is_atomic;
  unsigned writes_in_statement;
  uint32_t synchronised_at;  // when it last met its warp
  std::vector<Write> unjudged;  // announced, and judged once their values are in memory
  Position position;

  // What it brings to a barrier or an operation of its warp, and what it takes away.
  unsigned lanes;
  int source;
  uint64_t given, received;
  bool has_received;
  const void* operands;
  void (*operation)(Thread* warp);

  std::vector<AsyncCopy> copies;
  unsigned committed_groups;
};

class Block {
 public:
  Block(Launch&, Fibers&);

  // Gives the work that it took.
  uint64_t run(uint64_t index);

  // ---- scheduling.cc
  void wait(Thread::State);
  void keep_in_step(unsigned phase);

  // ---- accesses.cc
  void* declare(unsigned id, Space, const char* name, size_t size, unsigned element_size);
  void access(char* address, size_t size, Action);
  void require_alignment(char* address, size_t alignment);
  uint32_t shared_address(const void*);
  char* shared_pointer(uint32_t);
  void begin_copy(char* to, const char* from, unsigned size, unsigned count);
  void end_copies(unsigned groups_left);
  char note_undefined(Report);

  // ---- races.cc
  __attribute__((noinline)) void judge_writes();
  void fence();
  void note_atomic();

  // ---- block.cc
  Report report_of(Kind, Action, const Buffer* = nullptr, int64_t offset = 0, int64_t width = 0) const;
  [[noreturn]] void stop(const Report&);

  Launch& launch;
  Thread* me = nullptr;
  uint3 coordinates{};
  uint64_t work = 0;
  uint64_t most_work = UINT64_MAX;
  [[noreturn]] void abandon();

 private:
  // Each array has a slot of address space, so an address tells which array it was made from.
  static constexpr size_t SLOT = size_t(1) << 28, DATA_IN_SLOT = SLOT / 2;
  static constexpr char NAN_FILL = char(0xff);
  enum class Order { EARLIER, ONLY_IN_STEP, NONE };
  struct Undo {
    Buffer* buffer;
    size_t offset, size;
    char bytes[16], written[16];
  };

  bool attempt();
  void undo();
  std::map<char*, char> outcome() const;
  bool has_undefined_values_to_judge();
  void judge_undefined_values();
  bool changes_outcome(const std::map<char*, char>& usual);
  Party party(const Thread&, Action) const;

  static void run_thread();
  void run_threads();
  void run_warp(unsigned first);
  void resume(Thread&);
  bool release_operation(Thread* warp, unsigned count);
  bool release_step(Thread* warp, unsigned count);
  bool release_barrier();

  Buffer* locate(char* address, int64_t& offset);
  __attribute__((noinline)) void access_in_full(Buffer*, char* address, int64_t offset, size_t size, Action);
  void access_outside_buffers(char* address, size_t size, Action);
  void read_unwritten(Buffer&, size_t start, int64_t offset, size_t size);
  void note_global_write(Buffer&, size_t offset, size_t size);

  Stamp stamp() const;
  Order order_of(const Buffer&, const Stamp& earlier, const Stamp& now) const;
  bool was_released(const Stamp&) const;
  void judge_read(Buffer&, size_t offset, size_t size);
  void judge_write(Cell&, const Write&, size_t offset, const Stamp&);
  bool wrote_the_same(const Cell&) const;
  void conflict(const Buffer&, size_t offset, Order, const Stamp& earlier, Action, const Stamp& now, Action);

  uint64_t index_ = 0;
  std::vector<Thread> threads_;
  Fibers& fibers_;
  std::vector<Fiber*> idle_;
  jmp_buf scheduler_, abandoned_;

  Pages slots_;
  std::vector<Buffer> arrays_;
  std::vector<Undo> undo_;

  uint32_t clock_ = 0, barrier_at_ = 0;
  std::map<std::pair<const Cell*, unsigned>, uint32_t> agreed_;  // when a thread wrote what was there
  std::set<std::tuple<Kind, unsigned, unsigned, unsigned>> conflicts_;
  std::vector<Report> found_;
  std::vector<char> ran_in_step_;  // by buffer: as Function had it when this attempt began
  bool needs_step_ = false;
  std::vector<uint32_t> fenced_at_;  // by thread: a fence has followed its accesses before then
  bool has_new_fence_ = false, has_acquired_ = false;

  // Reads of what nothing wrote. While `is_probing_`, those that `altered_` picks get `fill_`.
  std::vector<Report> undefined_;
  std::set<std::pair<const char*, unsigned>> judged_;  // buffer and line
  bool is_probing_ = false;
  const Report* altered_ = nullptr;  // all, if null
  char fill_ = NAN_FILL;
};

inline thread_local Block* running __attribute__((tls_model("initial-exec")));

}  // namespace emu
