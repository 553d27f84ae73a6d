// One launch of a kernel: its blocks, on all cores.
#pragma once
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "allocations.h"
#include "buffer.h"
#include "report.h"

namespace emu {

// A kernel, and what its launches have taught.
struct Function {
  Function(const Kernel& kernel)
      : kernel(kernel), written(kernel.parameter_count), in_step(kernel.parameter_count + kernel.array_count) {}

  const Kernel& kernel;
  size_t most_shared = 48 << 10;  // static and dynamic together
  std::vector<std::atomic<bool>> written;  // by parameter
  std::vector<std::atomic<bool>> in_step;  // by buffer: a warp's lanes take each access together
};

// In units of work, which are counted and not timed, so that every machine runs the same blocks.
struct Budget {
  double whole;  // a launch that takes no more than this runs all of its blocks
  double part;   // else it runs its corners, and other blocks for about this much
  unsigned seed;
};

class Launch {
 public:
  Launch(Function&, uint3 grid, uint3 block_size, size_t dynamic_shared, void** given);

  void run_within(const Budget&);
  void run_the_rest();
  uint64_t block_count() const { return uint64_t(grid.x) * grid.y * grid.z; }

  // Keeps one report for each place, and that of the lowest block.
  void add(const Report&, uint64_t block);
  std::vector<Report> reports() const;

  Function& function;
  const uint3 grid, block_size;
  const size_t dynamic_shared;
  std::vector<void*> arguments;
  std::deque<Buffer> tensors;
  uint64_t blocks_run = 0;
  bool is_quick = false;  // then every block is tried with other values for unwritten ones
  // By block, counted from 1, and thread: the time before which a fence and then an atomic
  // have made its accesses known to other blocks. A launch with atomics has one core.
  std::map<uint32_t, std::vector<uint32_t>> released;
  std::atomic<bool> has_stopped{false};  // a hazard leaves no sense in further blocks
  std::atomic<bool> is_out_of_memory{false};

 private:
  void add_tensor(unsigned parameter, const void* pointer);
  uint64_t run(const std::vector<uint64_t>& blocks);

  std::vector<std::vector<uint64_t>> values_;
  std::vector<std::shared_ptr<Allocation>> allocations_;
  std::vector<bool> has_run_;
  std::vector<std::pair<Report, uint64_t>> reports_;
  std::mutex adding_;
};

inline uint3 coordinates(uint64_t index, uint3 size) {
  return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

}  // namespace emu
