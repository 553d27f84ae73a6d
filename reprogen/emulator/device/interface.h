// What a kernel's library and the driver know of each other.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct uint3 { unsigned x, y, z; };

namespace emu {

enum class Space { GLOBAL, SHARED, LOCAL };

struct Parameter {
  const char* name;
  unsigned size;
  unsigned element_size;  // 0 unless it is a pointer
  bool looks_written;     // then its reads are watched for races from the start
};

struct Kernel {
  void (*run_thread)(void* const* arguments);
  const Parameter* parameters;
  unsigned parameter_count;
  unsigned array_count;  // shared and local
  size_t static_shared;  // in bytes
  unsigned architecture;
  bool has_atomics;
  bool has_fences;
  bool is_checked;  // whether it was compiled to announce its accesses
};

enum class Number { HALF, BFLOAT16, FLOAT, INT8, UINT8, INT32 };

// One lane's part of a tensor-core fragment: a 32nd of the matrix, counted along its rows.
struct Tile {
  void* elements;
  Number number;
  int rows, columns;
  bool column_major;  // of the memory that it is loaded from or stored to
};

}  // namespace emu

#pragma GCC visibility push(default)
extern "C" {
unsigned emu_thread_index(int axis) __attribute__((const));
unsigned emu_block_index(int axis) __attribute__((const));
unsigned emu_block_size(int axis) __attribute__((const));
unsigned emu_grid_size(int axis) __attribute__((const));
int emu_lane() __attribute__((const));

// Where the thread is. `depth` counts the loops around the statement.
void emu_statement(unsigned line, unsigned depth);
void emu_iteration(unsigned depth);

// The memory of an array. A size of 0 stands for the launch's dynamic shared memory.
void* emu_array(unsigned id, emu::Space, const char* name, size_t size, unsigned element_size);

void emu_misaligned(const void*, size_t alignment);

// Gives the number of threads in the block that voted yes.
int emu_barrier(bool vote);
unsigned emu_active_lanes();
uint64_t emu_shuffle(unsigned lanes, uint64_t value, int source);
unsigned emu_ballot(unsigned lanes, bool vote);
void emu_atomic(bool begins);
void emu_fence();

void emu_load_tile(emu::Tile, const void* memory, unsigned stride);
void emu_store_tile(emu::Tile, void* memory, unsigned stride);
void emu_multiply_tiles(emu::Tile result, emu::Tile left, emu::Tile right, emu::Tile addend);

// PTX has addresses of 32 bits for shared memory.
uint32_t emu_shared_address(const void*);
char* emu_shared_pointer(uint32_t);

// cp.async. What `count` leaves of `size` becomes zero.
void emu_copy_async(char* to, const void* from, unsigned size, unsigned count);
void emu_commit_copies();
void emu_wait_for_copies(unsigned groups_left);

float emu_half_to_float(uint16_t) __attribute__((const));
uint16_t emu_float_to_half(float) __attribute__((const));

[[noreturn]] void emu_unmodelled(const char* what);
[[noreturn]] void emu_trap();
}
#pragma GCC visibility pop
