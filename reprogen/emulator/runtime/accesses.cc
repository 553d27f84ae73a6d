// Each load and store comes here first: is it in bounds, and has what it reads been written?
#include <dlfcn.h>

#include <algorithm>

#include "block.h"

namespace emu {
namespace {

// A shared address has 32 bits: the array's number, and then the offset from the middle of these.
constexpr unsigned OFFSET_BITS = 22;

bool all_set(const char* flags, size_t count) {
  char all = 1;
  for (size_t n = 0; n < count; n++) all &= flags[n];
  return all;
}

}  // namespace

void* Block::declare(unsigned id, Space space, const char* name, size_t size, unsigned element_size) {
  Buffer& array = arrays_[id];
  if (!array.data) {
    array.name = name;
    array.space = space;
    array.size = size ? size : launch.dynamic_shared;
    array.stride = space == Space::LOCAL ? round_up(size, 16) : 0;
    array.element_size = element_size;
    array.id = launch.function.kernel.parameter_count + id;
    size_t total = std::max(array.size, array.stride * threads_.size());
    try {
      if (total >= SLOT - DATA_IN_SLOT) throw OutOfMemory();
      array.flag_pages = std::make_unique<Pages>(total + PAGE);
      if (space == Space::SHARED) array.make_cells(size ? element_size : 2), array.is_watched = true;
      size_t apart = id % 16 * 256;  // so that the arrays don't all share cache lines
      array.written = array.flag_pages->start() + apart;
      array.data = slots_.make_usable(id * SLOT + DATA_IN_SLOT, apart + total) + apart;
    } catch (OutOfMemory) {
      launch.is_out_of_memory = launch.has_stopped = true;
    }
    if (!array.data) abandon();
  }
  return array.data + array.stride * me->index;
}

// The buffer that `address` is in or close to, and how far it is from this thread's start of it.
Buffer* Block::locate(char* address, int64_t& offset) {
  size_t slot = (uintptr_t(address) - uintptr_t(slots_.start())) / SLOT;
  if (slot < arrays_.size()) {
    Buffer& array = arrays_[slot];
    offset = address - array.data - array.stride * me->index;
    return array.data ? &array : nullptr;
  }
  for (Buffer& tensor : launch.tensors) {
    offset = address - tensor.data;
    if (offset + Allocation::MARGIN < tensor.size + 2 * Allocation::MARGIN) return &tensor;
  }
  return nullptr;
}

// Most accesses are to a thread's own array, or read a tensor that nothing writes.
void Block::access(char* address, size_t size, Action action) {
  work++;
  int64_t offset = 0;
  Buffer* buffer = locate(address, offset);
  if (buffer && offset >= 0 && offset + size <= buffer->size && !buffer->is_watched.load(std::memory_order_relaxed)) {
    size_t start = address - buffer->data;
    if (action == Action::READS && (!buffer->written || all_set(buffer->written + start, size))) return;
    if (action == Action::WRITES && buffer->space == Space::LOCAL) return void(memset(buffer->written + start, 1, size));
  }
  access_in_full(buffer, address, offset, size, action);
}

void Block::access_in_full(Buffer* buffer, char* address, int64_t offset, size_t size, Action action) {
  if (!launch.function.kernel.is_checked) return;
  if (!buffer) return access_outside_buffers(address, size, action);
  if (offset < 0 || offset + size > buffer->size) stop(report_of(Kind::BOUNDS, action, buffer, offset, size));

  bool writes = action == Action::WRITES;
  if (writes && buffer->space == Space::GLOBAL && !buffer->is_watched)
    buffer->is_watched = launch.function.written[buffer->id] = true;
  bool is_watched = buffer->is_watched.load(std::memory_order_relaxed);
  if (is_watched && ran_in_step_[buffer->id] && !(me->is_atomic && writes) && !me->operation) {
    keep_in_step(2 * me->writes_in_statement + (writes ? 2 : 1));
    me->writes_in_statement += writes;
  }

  size_t start = address - buffer->data;
  if (writes) {
    if (buffer->space == Space::GLOBAL) note_global_write(*buffer, start, size);
    if (buffer->written) memset(buffer->written + start, 1, size);
    if (is_watched && !is_probing_ && !me->is_atomic) me->unjudged.push_back({buffer, start, size, stamp()});
  } else {
    if (buffer->written && !all_set(buffer->written + start, size)) read_unwritten(*buffer, start, offset, size);
    if (is_watched && !is_probing_) judge_read(*buffer, start, size);
  }
}

void Block::access_outside_buffers(char* address, size_t size, Action action) {
  if (me->fiber->stack.holds(address)) return;
  if (auto allocation = allocation_around(address)) {  // through a table of pointers
    if (address >= allocation->data && address + size <= allocation->data + allocation->size) {
      if (action == Action::WRITES && allocation->written())
        memset(allocation->written() + (address - allocation->data), 1, size);
      return;
    }
  }
  Dl_info touched, kernel;  // a constant or a variable of the kernel's own library
  if (dladdr(address, &touched) && dladdr(&launch.function.kernel, &kernel) && touched.dli_fbase == kernel.dli_fbase) return;
  stop(report_of(Kind::BOUNDS, action, nullptr, 0, size));
}

void Block::read_unwritten(Buffer& buffer, size_t start, int64_t offset, size_t size) {
  char fill = note_undefined(report_of(Kind::UNINITIALISED, Action::READS, &buffer, offset, size));
  for (size_t at = start; at < start + size; at++)
    if (!buffer.written[at]) buffer.data[at] = fill;
}

void Block::note_global_write(Buffer& buffer, size_t offset, size_t size) {
  memset(buffer.stored->start() + offset, 1, size);
  if (!*buffer.was_stored_to) *buffer.was_stored_to = true;
  for (size_t end = offset + size; offset < end; offset += sizeof(Undo::bytes)) {
    Undo undo{&buffer, offset, std::min(end - offset, sizeof(Undo::bytes)), {}, {}};
    auto is_same = [&](const Undo& other) { return other.buffer == &buffer && other.offset == offset && other.size == undo.size; };
    if (std::any_of(undo_.end() - std::min<size_t>(undo_.size(), 4), undo_.end(), is_same)) continue;  // a running sum
    memcpy(undo.bytes, buffer.data + offset, undo.size);
    if (buffer.written) memcpy(undo.written, buffer.written + offset, undo.size);
    undo_.push_back(undo);
  }
}

void Block::require_alignment(char* address, size_t alignment) {
  int64_t offset;
  Buffer* buffer = locate(address, offset);
  if (buffer && uintptr_t(address) % alignment) stop(report_of(Kind::ALIGNMENT, Action::READS, buffer, offset, alignment));
}

uint32_t Block::shared_address(const void* pointer) {
  size_t within = uintptr_t(pointer) - uintptr_t(slots_.start());
  return (within / SLOT << OFFSET_BITS) + (within % SLOT - DATA_IN_SLOT) + (1 << (OFFSET_BITS - 1));
}

char* Block::shared_pointer(uint32_t address) {
  char* middle = slots_.start() + (address >> OFFSET_BITS) * SLOT + DATA_IN_SLOT;
  return middle + address % (1 << OFFSET_BITS) - (1 << (OFFSET_BITS - 1));
}

// Until the thread waits for the copy, its place counts as written by no one.
void Block::begin_copy(char* to, const char* from, unsigned size, unsigned count) {
  AsyncCopy copy{to, size, me->committed_groups, {}};
  if ((count = std::min(count, size))) {
    require_alignment(const_cast<char*>(from), size);
    access(const_cast<char*>(from), count, Action::READS);
    memcpy(copy.bytes, from, count);
  }
  require_alignment(copy.to, size);
  access(copy.to, size, Action::WRITES);
  memcpy(copy.to, copy.bytes, size);
  judge_writes();
  int64_t offset;
  if (Buffer* array = locate(copy.to, offset)) memset(array->written + offset, 0, size);
  me->copies.push_back(copy);
}

void Block::end_copies(unsigned groups_left) {
  auto copy = me->copies.begin();
  for (; copy != me->copies.end() && copy->group + groups_left < me->committed_groups; ++copy) {
    access(copy->to, copy->size, Action::WRITES);
    memcpy(copy->to, copy->bytes, copy->size);
  }
  me->copies.erase(me->copies.begin(), copy);
  judge_writes();
}

}  // namespace emu
