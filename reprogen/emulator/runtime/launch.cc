#include "launch.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <thread>
#include <tuple>

#include "block.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace emu {
namespace {

constexpr size_t MOST_REPORTS = 20;
constexpr double RUNS_OF_A_DOUBTED_BLOCK = 4;
constexpr double QUICK_WORK = 2.4e8;  // for a launch with no budget: about two seconds of one core

// TVM compiles with fast math, which takes float32 subnormals for zero.
void flush_subnormals() {
#ifdef __SSE__
  _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
}

unsigned cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

auto place_of(const Report& report) {
  auto [first, second] = std::minmax(report.parties[0].line, report.parties[1].line);
  return std::tuple(report.kind, first, second, report.subject);
}

}  // namespace

Launch::Launch(Function& function, uint3 grid, uint3 block_size, size_t dynamic_shared, void** given)
    : function(function), grid(grid), block_size(block_size), dynamic_shared(dynamic_shared), has_run_(block_count()) {
  for (unsigned n = 0; n < function.kernel.parameter_count; n++) {
    const Parameter& parameter = function.kernel.parameters[n];
    auto& value = values_.emplace_back(parameter.size / 8 + 1);
    arguments.push_back(memcpy(value.data(), given[n], parameter.size));
    if (parameter.element_size) add_tensor(n, *static_cast<void**>(given[n]));
  }
}

void Launch::add_tensor(unsigned n, const void* pointer) {
  auto allocation = allocation_around(pointer);
  if (!allocation) return;
  const Parameter& parameter = function.kernel.parameters[n];
  size_t index = std::find(allocations_.begin(), allocations_.end(), allocation) - allocations_.begin();
  if (index == tensors.size()) {  // else two parameters point into one allocation
    allocations_.push_back(allocation);
    Buffer& tensor = tensors.emplace_back();
    tensor.name = parameter.name;
    tensor.data = allocation->data;
    tensor.size = allocation->size;
    tensor.element_size = parameter.element_size;
    tensor.written = allocation->written();
    tensor.id = n;
    tensor.stored = std::make_unique<Pages>(tensor.size);
    tensor.was_stored_to = &allocation->was_stored_to;
    tensor.make_cells(parameter.element_size);
  }
  if (parameter.looks_written || function.written[n]) tensors[index].is_watched = true;
}

void Launch::run_within(const Budget& budget) {
  // The last block of a launch with atomics may count on all the others having run.
  bool in_order = function.kernel.has_atomics || function.kernel.has_fences;
  if (std::isinf(budget.whole) && in_order) return run_the_rest();
  std::set<uint64_t> chosen;
  for (uint64_t z : {0u, grid.z - 1})
    for (uint64_t y : {0u, grid.y - 1})
      for (uint64_t x : {0u, grid.x - 1}) chosen.insert(x + grid.x * (y + grid.y * z));
  double each = run({chosen.begin(), chosen.end()});
  double room = std::isinf(budget.whole) ? QUICK_WORK : budget.whole;
  is_quick = each * block_count() * RUNS_OF_A_DOUBTED_BLOCK <= room;
  if (each * block_count() <= budget.whole) return run_the_rest();

  // Pairs of neighbours, as those are the likeliest to race. The golden ratio spreads them.
  for (unsigned n = 1; 2 * n * each <= budget.part; n++) {
    uint64_t block = std::fmod(n * 0.6180339887 + budget.seed * 0.4142135624, 1) * (block_count() - 1);
    chosen.insert({block, std::min(block + 1, block_count() - 1)});
  }
  run({chosen.begin(), chosen.end()});
}

void Launch::run_the_rest() {
  constexpr uint64_t AT_ONCE = 1 << 16;
  for (uint64_t first = 0; first < block_count(); first += AT_ONCE) {
    std::vector<uint64_t> blocks;
    for (uint64_t n = first; n < std::min(first + AT_ONCE, block_count()); n++) blocks.push_back(n);
    run(blocks);
  }
}

// Runs those of `blocks` that haven't run, and gives the work of the longest.
uint64_t Launch::run(const std::vector<uint64_t>& blocks) {
  std::vector<uint64_t> waiting;
  for (uint64_t block : blocks)
    if (!has_run_[block]) waiting.push_back(block), has_run_[block] = true;

  // With atomics, one block at a time: the sums are the same each time, and a block can be undone.
  size_t count = std::min<size_t>(function.kernel.has_atomics ? 1 : cores(), waiting.size());
  static std::deque<Fibers> fibers;
  if (fibers.size() < count) fibers.resize(count);
  std::atomic<size_t> next{0};
  std::vector<uint64_t> longest(count + 1);
  auto work = [&](size_t worker) {
    flush_subnormals();
    try {
      Block block(*this, fibers[worker]);
      for (size_t n; !has_stopped && (n = next++) < waiting.size();)
        longest[worker] = std::max(longest[worker], block.run(waiting[n]));
    } catch (OutOfMemory) {
      is_out_of_memory = has_stopped = true;
    }
  };
  std::vector<std::thread> workers;
  for (size_t worker = 0; worker < count; worker++) workers.emplace_back(work, worker);
  for (auto& worker : workers) worker.join();
  blocks_run += std::min(next.load(), waiting.size());
  return *std::max_element(longest.begin(), longest.end());
}

void Launch::add(const Report& report, uint64_t block) {
  std::lock_guard lock(adding_);
  if (report.kind != Kind::LOCKSTEP) has_stopped = true;
  for (auto& known : reports_) {
    if (place_of(known.first) != place_of(report)) continue;
    if (block < known.second) known = {report, block};
    return;
  }
  reports_.emplace_back(report, block);
}

std::vector<Report> Launch::reports() const {
  auto sorted = reports_;
  std::stable_sort(sorted.begin(), sorted.end(), [](auto& a, auto& b) {
    return std::pair(a.first.kind, a.second) < std::pair(b.first.kind, b.second);
  });
  std::vector<Report> found;
  for (size_t n = 0; n < std::min(sorted.size(), MOST_REPORTS); n++) found.push_back(sorted[n].first);
  return found;
}

}  // namespace emu
