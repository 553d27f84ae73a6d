// Two accesses to the same bytes race if one writes and nothing orders them. Which of them ran
// first here makes no difference.
#include <algorithm>
#include <thread>
#include <utility>

#include "block.h"

namespace emu {
namespace {

constexpr uint64_t WORK_OF_A_SHARED_CELL = 1, WORK_OF_A_GLOBAL_CELL = 8;
constexpr unsigned ANY_THREAD = ~0u;

// Blocks on other cores share the cells of global memory.
class CellLock {
 public:
  CellLock(const Buffer& buffer, const Cell& cell) {
    static struct alignas(64) { std::atomic<bool> is_held; } locks[1024];
    if (buffer.space != Space::GLOBAL) return;
    held_ = &locks[uintptr_t(&cell) / 1024 % 1024].is_held;
    while (held_->exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  ~CellLock() {
    if (held_) held_->store(false, std::memory_order_release);
  }

 private:
  std::atomic<bool>* held_ = nullptr;
};

// Calls `visit` with each cell of an access, the cell's offset, and a stamp for its bytes.
template <class Visit>
void for_cells(const Buffer& buffer, size_t offset, size_t size, Stamp stamp, uint64_t& work, Visit visit) {
  size_t width = size_t(1) << buffer.cell_shift, end = offset + size;
  for (size_t at = offset & ~(width - 1); at < end; at += width) {
    stamp.bytes = (1u << std::min(end - at, width)) - (1u << (at < offset ? offset - at : 0));
    Cell& cell = buffer.cell_at(at);
    CellLock lock(buffer, cell);
    visit(cell, at, stamp);
    work += buffer.space == Space::GLOBAL ? WORK_OF_A_GLOBAL_CELL : WORK_OF_A_SHARED_CELL;
  }
}

// Another block is further off than another warp, and that further than another lane.
int distance(const Stamp& a, const Stamp& b) {
  return a.block != b.block ? 3 : a.thread / WARP != b.thread / WARP ? 2 : a.thread != b.thread;
}

}  // namespace

Stamp Block::stamp() const {
  return {uint32_t(index_ + 1), clock_, me->position.line(), me->index, me->is_atomic, 0};
}

Block::Order Block::order_of(const Buffer& buffer, const Stamp& earlier, const Stamp& now) const {
  // The cells of shared memory also hold the stamps of this core's earlier blocks.
  if (buffer.space == Space::SHARED && earlier.time < barrier_at_) return Order::EARLIER;
  if (!(earlier.bytes & now.bytes)) return Order::EARLIER;
  if (earlier.block != now.block) return was_released(earlier) ? Order::EARLIER : Order::NONE;
  if (earlier.time < barrier_at_ || earlier.thread == now.thread) return Order::EARLIER;
  if (earlier.thread / WARP != now.thread / WARP) return Order::NONE;
  uint32_t met_at = std::min(threads_[earlier.thread].synchronised_at, me->synchronised_at);
  return earlier.time < met_at ? Order::EARLIER : Order::ONLY_IN_STEP;
}

// A fence alone orders nothing between blocks. One block has to follow it with an atomic, and
// the other has to make an atomic before its own access, as the last block of a reduction does.
bool Block::was_released(const Stamp& earlier) const {
  if (!has_acquired_) return false;
  auto times = launch.released.find(earlier.block);
  return times != launch.released.end() && (earlier.is_atomic || earlier.time < times->second[earlier.thread]);
}

// It covers the thread's own accesses, and those of its block before the last barrier.
void Block::fence() {
  fenced_at_.resize(threads_.size());
  for (uint32_t& time : fenced_at_) time = std::max(time, barrier_at_);
  fenced_at_[me->index] = ++clock_;
  has_new_fence_ = true;
}

void Block::note_atomic() {
  has_acquired_ = true;
  if (std::exchange(has_new_fence_, false) && !is_probing_) launch.released[index_ + 1] = fenced_at_;
}

// An atomic is kept among the reads: like one, it races with a write, and not with its own kind.
void Block::judge_read(Buffer& buffer, size_t offset, size_t size) {
  bool has_atomics = launch.function.kernel.has_atomics;
  auto action_of = [](const Stamp& stamp) { return stamp.is_atomic ? Action::WRITES : Action::READS; };
  for_cells(buffer, offset, size, stamp(), work, [&](Cell& cell, size_t at, const Stamp& now) {
    if (buffer.space == Space::SHARED && cell.write.time < barrier_at_ && !has_atomics) {  // the usual case
      auto& [first, second] = cell.reads;
      if (first.time < barrier_at_) first = now;
      else if (second.time < barrier_at_ || first.thread / WARP == second.thread / WARP)
        if (first.thread != now.thread) second = now;
      return;
    }
    Order order = order_of(buffer, cell.write, now);
    if (order != Order::EARLIER && !wrote_the_same(cell))
      conflict(buffer, at, order, cell.write, Action::WRITES, now, action_of(now));
    for (const Stamp& read : cell.reads)
      if (read.is_atomic != now.is_atomic && (order = order_of(buffer, read, now)) != Order::EARLIER)
        conflict(buffer, at, order, read, action_of(read), now, action_of(now));

    auto is_outdated = [&](const Stamp& read) {
      bool is_repeated = read.thread == now.thread && read.is_atomic == now.is_atomic;
      bool is_of_this_block = buffer.space == Space::SHARED || read.block == now.block;
      return !read.bytes || (is_of_this_block && (read.time < barrier_at_ || is_repeated));
    };
    auto& [first, second] = cell.reads;
    if (is_outdated(first)) first = now;
    else if (is_outdated(second) || distance(first, now) > distance(first, second)) second = now;
    else if (first.is_atomic == second.is_atomic && first.is_atomic != now.is_atomic) second = now;
  });
}

void Block::judge_writes() {
  for (const Write& write : me->unjudged)
    for_cells(*write.buffer, write.offset, write.size, write.stamp, work,
              [&](Cell& cell, size_t at, const Stamp& now) { judge_write(cell, write, at, now); });
  me->unjudged.clear();
  if (needs_step_) abandon();
}

void Block::judge_write(Cell& cell, const Write& write, size_t offset, const Stamp& now) {
  const Buffer& buffer = *write.buffer;
  uint32_t value = 0;
  for (unsigned n = 0; n < 4; n++)
    if (now.bytes >> n & 1) value |= uint32_t(uint8_t(buffer.data[offset + n])) << 8 * n;

  if (Order order = order_of(buffer, cell.write, now); order != Order::EARLIER) {
    // Lanes that all do `count = count + 1` at once store one value too, and all but one are lost.
    bool is_update = std::any_of(cell.reads, cell.reads + 2, [&](const Stamp& read) {
      return read.line == now.line && read.block == now.block && read.time >= barrier_at_;
    });
    if (cell.write.bytes == now.bytes && cell.value == value && !is_update) {  // as when all threads store one sum
      agreed_[{&cell, now.thread}] = now.time;
      agreed_.insert({{&cell, ANY_THREAD}, now.time});
      return;
    }
    bool is_one_store = cell.write.time == now.time && ran_in_step_[buffer.id];
    conflict(buffer, offset, is_one_store ? Order::NONE : order, cell.write, Action::WRITES, now, Action::WRITES);
  }
  for (const Stamp& read : cell.reads)
    if (Order order = order_of(buffer, read, now); order != Order::EARLIER)
      conflict(buffer, offset, order, read, read.is_atomic ? Action::WRITES : Action::READS, now, Action::WRITES);
  cell.write = now;
  cell.value = value;
}

// Whether the reader, or its block before a barrier, wrote the cell's value too.
bool Block::wrote_the_same(const Cell& cell) const {
  if (cell.write.block == index_ + 1) {
    auto own = agreed_.find({&cell, me->index});
    return own != agreed_.end() && own->second >= cell.write.time;
  }
  auto any = agreed_.find({&cell, ANY_THREAD});
  return agreed_.count({&cell, me->index}) || (any != agreed_.end() && any->second < barrier_at_);
}

void Block::conflict(const Buffer& buffer, size_t offset, Order order, const Stamp& earlier, Action did,
                     const Stamp& now, Action does) {
  if (order == Order::ONLY_IN_STEP && !ran_in_step_[buffer.id]) {
    launch.function.in_step[buffer.id] = needs_step_ = true;
    return;
  }
  Kind kind = order == Order::ONLY_IN_STEP ? Kind::LOCKSTEP : Kind::RACE;
  if (!conflicts_.emplace(kind, buffer.id, earlier.line, now.line).second) return;
  Report report = report_of(kind, does, &buffer, offset, size_t(1) << buffer.cell_shift);
  report.parties[0].line = now.line;
  report.parties[report.party_count++] = {
      emu::coordinates(earlier.block - 1, launch.grid), threads_[earlier.thread].coordinates, earlier.line, did};
  found_.push_back(report);
}

}  // namespace emu
