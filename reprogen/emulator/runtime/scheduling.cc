// Takes a block's threads in turn: each warp runs alone as far as the next barrier.
#include <algorithm>

#include "block.h"

namespace emu {
namespace {

constexpr uint64_t WORK_OF_A_SWITCH = 8;

unsigned lanes_in(Thread::State state, const Thread* warp, unsigned count) {
  unsigned lanes = 0;
  for (unsigned lane = 0; lane < count; lane++) lanes |= unsigned(warp[lane].state == state) << lane;
  return lanes;
}

}  // namespace

bool Position::operator<(const Position& other) const {
  for (unsigned level = 0; level <= std::min(depth, other.depth); level++)
    if (path[level] != other.path[level]) return path[level] < other.path[level];
  return depth != other.depth ? depth < other.depth : phase < other.phase;
}

void Block::run_threads() {
  idle_.clear();
  for (Fiber& fiber : fibers_) idle_.push_back(&fiber);
  for (Thread& thread : threads_) {
    thread.state = Thread::NEW;
    thread.is_atomic = false;
    thread.operation = nullptr;
    thread.committed_groups = 0;
    thread.position.depth = 0;
    thread.unjudged.clear();
    thread.copies.clear();
  }
  do {
    barrier_at_ = ++clock_;
    for (unsigned first = 0; first < threads_.size(); first += WARP) run_warp(first);
  } while (release_barrier());
}

void Block::run_warp(unsigned first) {
  Thread* warp = &threads_[first];
  unsigned count = std::min<size_t>(WARP, threads_.size() - first);
  do {
    for (unsigned lane = 0; lane < count; lane++)
      if (warp[lane].state <= Thread::READY) resume(warp[lane]);
    if (launch.is_out_of_memory) abandon();
  } while (release_operation(warp, count) || release_step(warp, count));
}

void Block::resume(Thread& thread) {
  me = &thread;
  work += WORK_OF_A_SWITCH;
  if (thread.state == Thread::NEW) {
    if (idle_.empty()) idle_.push_back(&fibers_.emplace_back(run_thread));
    thread.fiber = idle_.back();
    idle_.pop_back();
  }
  if (_setjmp(scheduler_)) return;
  if (thread.state == Thread::NEW) thread.fiber->start();
  _longjmp(thread.fiber->paused, 1);
}

void Block::run_thread() {
  Block& block = *running;
  block.launch.function.kernel.run_thread(block.launch.arguments.data());
  block.judge_writes();
  block.me->state = Thread::ENDED;
  block.idle_.push_back(block.me->fiber);
  _longjmp(block.scheduler_, 1);
}

void Block::wait(Thread::State state) {
  if (state != Thread::AT_STEP) judge_writes();
  me->state = state;
  if (!_setjmp(me->fiber->paused)) _longjmp(scheduler_, 1);
}

// Waits for the lanes that are behind, unless it has done so in this phase of this statement.
void Block::keep_in_step(unsigned phase) {
  if (me->position.phase == phase) return;
  me->position.phase = phase;
  wait(Thread::AT_STEP);
}

// A shuffle, a vote or a tensor-core operation happens once all the lanes that it names are there.
bool Block::release_operation(Thread* warp, unsigned count) {
  unsigned waiting = lanes_in(Thread::AT_WARP_OPERATION, warp, count);
  if (!waiting) return false;
  unsigned alive = (count == WARP ? ~0u : (1u << count) - 1) & ~lanes_in(Thread::ENDED, warp, count);
  for (unsigned first = 0; first < count; first++) {
    unsigned named = warp[first].lanes | 1u << first, group = named & alive;
    if (!(waiting >> first & 1) || (group & ~waiting)) continue;
    if (warp[first].operation && group != ~0u) continue;  // tensor cores need a whole warp

    // Lanes that name one another may be on different lines, but then all name the same.
    unsigned votes = 0;
    bool agree = true;
    for (unsigned lane = 0; lane < count; lane++) {
      if (!(group >> lane & 1)) continue;
      agree &= ((warp[lane].lanes | 1u << lane) & alive) == group && warp[lane].operation == warp[first].operation;
      votes |= unsigned(warp[lane].given != 0) << lane;
    }
    if (!agree) continue;

    auto synchronise = [&] {
      ++clock_;
      for (unsigned lane = 0; lane < count; lane++)
        if (named >> lane & 1) warp[lane].synchronised_at = clock_;
    };
    synchronise();
    if (warp[first].operation) {
      me = warp;
      warp->operation(warp);
      judge_writes();
      synchronise();
    }
    for (unsigned lane = 0; lane < count; lane++) {
      Thread& thread = warp[lane];
      if (!(group >> lane & 1)) continue;
      thread.has_received = thread.source < 0 || (group >> thread.source & 1);
      if (thread.has_received) thread.received = thread.source < 0 ? votes : warp[thread.source].given;
      thread.operation = nullptr;
      thread.state = Thread::READY;
    }
    return true;
  }
  return false;
}

// The lanes that are furthest behind go on together, and learn who they are.
bool Block::release_step(Thread* warp, unsigned count) {
  const Position* least = nullptr;
  for (unsigned lane = 0; lane < count; lane++)
    if (warp[lane].state == Thread::AT_STEP && (!least || warp[lane].position < *least)) least = &warp[lane].position;
  if (!least) return false;
  unsigned group = 0;
  for (unsigned lane = 0; lane < count; lane++)
    group |= unsigned(warp[lane].state == Thread::AT_STEP && !(*least < warp[lane].position)) << lane;
  for (unsigned lane = 0; lane < count; lane++)
    if (group >> lane & 1) warp[lane].state = Thread::READY, warp[lane].received = group;
  ++clock_;
  return true;
}

// No thread can go on by itself now. Either all have ended, or all are at one barrier.
bool Block::release_barrier() {
  auto is_in = [](Thread::State state) { return [=](const Thread& thread) { return thread.state == state; }; };
  auto waiter = std::find_if(threads_.begin(), threads_.end(), is_in(Thread::AT_WARP_OPERATION));
  if (waiter == threads_.end()) waiter = std::find_if(threads_.begin(), threads_.end(), is_in(Thread::AT_BARRIER));
  if (waiter == threads_.end()) return false;

  me = &*waiter;
  bool is_for_warp = me->state == Thread::AT_WARP_OPERATION;
  Report report = report_of(Kind::BARRIER, Action::WAITS);
  unsigned votes = 0;
  for (const Thread& other : threads_) {
    votes += other.given != 0;
    if (is_for_warp && (other.index / WARP != me->index / WARP || !(me->lanes >> other.index % WARP & 1))) continue;
    if (other.state == me->state && other.position.line() == me->position.line()) continue;
    report.parties[report.party_count++] = party(other, other.state == Thread::ENDED ? Action::HAS_ENDED : Action::WAITS);
    stop(report);
  }
  if (is_for_warp) stop(report);
  for (Thread& thread : threads_) thread.state = Thread::READY, thread.received = votes;
  return true;
}

}  // namespace emu
