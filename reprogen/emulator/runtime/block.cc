// A block can be undone and run again: with its warps in step, or with other values in place
// of those that nothing wrote.
#include "block.h"

#include <algorithm>

namespace emu {

Block::Block(Launch& launch, Fibers& fibers)
    : launch(launch),
      threads_(launch.block_size.x * launch.block_size.y * launch.block_size.z),
      fibers_(fibers),
      slots_(launch.function.kernel.array_count * SLOT, false),
      arrays_(launch.function.kernel.array_count) {
  for (unsigned n = 0; n < threads_.size(); n++) {
    threads_[n].index = n;
    threads_[n].coordinates = emu::coordinates(n, launch.block_size);
  }
  running = this;
}

uint64_t Block::run(uint64_t index) {
  index_ = index;
  coordinates = emu::coordinates(index, launch.grid);
  undefined_.clear();
  bool has_ended = attempt();
  while (needs_step_) {
    undo();
    undefined_.clear();
    has_ended = attempt();
  }
  uint64_t total = work;
  auto is_warning = [](const Report& report) { return report.kind == Kind::LOCKSTEP; };
  bool is_clean = has_ended && std::all_of(found_.begin(), found_.end(), is_warning);
  for (const Report& report : found_) launch.add(report, index);
  if (is_clean && launch.function.kernel.is_checked && has_undefined_values_to_judge()) judge_undefined_values();
  return undefined_.empty() ? total : total * 3 / 2;
}

// A place that was harmless in one block nearly always is in the next, so in a long launch only
// some try it again.
bool Block::has_undefined_values_to_judge() {
  bool is_new = false;
  for (const Report& read : undefined_) is_new |= judged_.emplace(read.subject, read.parties[0].line).second;
  auto is_last = [](unsigned index, unsigned count) { return count > 1 && index == count - 1; };
  const uint3& grid = launch.grid;
  bool is_at_an_edge = is_last(coordinates.x, grid.x) || is_last(coordinates.y, grid.y) || is_last(coordinates.z, grid.z);
  return !undefined_.empty() && (launch.is_quick || is_new || is_at_an_edge || index_ < 32 || index_ % 7 == 0);
}

// Whether every thread ran to its end.
bool Block::attempt() {
  work = 0;
  needs_step_ = false;
  if (!is_probing_) ran_in_step_.assign(launch.function.in_step.begin(), launch.function.in_step.end());
  undo_.clear();
  found_.clear();
  conflicts_.clear();
  agreed_.clear();
  fenced_at_.clear();
  has_acquired_ = has_new_fence_ = false;
  for (Buffer& array : arrays_)
    if (array.data) memset(array.written, 0, array.stride ? array.stride * threads_.size() : array.size);
  if (_setjmp(abandoned_)) return false;
  run_threads();
  return true;
}

void Block::abandon() { _longjmp(abandoned_, 1); }

void Block::stop(const Report& report) {
  found_.push_back(report);
  abandon();
}

void Block::undo() {
  for (auto each = undo_.rbegin(); each != undo_.rend(); ++each) {
    memcpy(each->buffer->data + each->offset, each->bytes, each->size);
    if (each->buffer->written) memcpy(each->buffer->written + each->offset, each->written, each->size);
  }
}

// What the block has left in global memory.
std::map<char*, char> Block::outcome() const {
  std::map<char*, char> bytes;
  for (const Undo& each : undo_)
    for (char* at = each.buffer->data + each.offset; at < each.buffer->data + each.offset + each.size; at++)
      bytes[at] = *at;
  return bytes;
}

// Right kernels read unwritten values too, as in the idle lanes of a reduction. So such a read
// is a hazard only if its value changes what the block writes.
void Block::judge_undefined_values() {
  auto usual = outcome();
  is_probing_ = true;
  most_work = 4 * work + 100000;  // an undefined value may be a loop's count
  if (changes_outcome(usual)) {
    bool has_culprit = false;
    for (const Report& read : undefined_) {
      altered_ = &read;
      if (changes_outcome(usual)) launch.add(read, index_), has_culprit = true;
    }
    if (!has_culprit) launch.add(undefined_[0], index_);
  }
  is_probing_ = false;
  altered_ = nullptr;
  most_work = UINT64_MAX;
}

// The usual fill is NaN, or -1. As max and min drop a NaN, the others are 0, 1e36 and -1e36.
bool Block::changes_outcome(const std::map<char*, char>& usual) {
  for (char fill : {'\x00', '\x7b', '\xfb'}) {
    undo();
    fill_ = fill;
    if (!attempt() || outcome() != usual) return true;
  }
  return false;
}

// Gives the byte that stands for the undefined value.
char Block::note_undefined(Report read) {
  auto is_same_place = [&](const Report& other) {
    return other.subject == read.subject && other.parties[0].line == read.parties[0].line;
  };
  if (is_probing_) return !altered_ || is_same_place(*altered_) ? fill_ : NAN_FILL;
  if (std::none_of(undefined_.begin(), undefined_.end(), is_same_place)) undefined_.push_back(read);
  return NAN_FILL;
}

Party Block::party(const Thread& thread, Action action) const {
  return {coordinates, thread.coordinates, thread.position.line(), action};
}

Report Block::report_of(Kind kind, Action action, const Buffer* buffer, int64_t offset, int64_t width) const {
  Report report{kind, nullptr, Space::GLOBAL, offset, 0, 1, width, 1, {party(*me, action)}};
  if (buffer) {
    report.subject = buffer->name;
    report.space = buffer->space;
    report.buffer_size = buffer->size;
    report.element_size = buffer->element_size;
  }
  return report;
}

}  // namespace emu
