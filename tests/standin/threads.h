// CUDA's execution model on one x86-64 core: a fiber for each thread, one block at a time.
// Each warp runs alone as far as the next block barrier, so a missing barrier shows.
#pragma once
#include "types.h"

#define __CUDA_ARCH__ 860
#define __CUDACC_VER_MAJOR__ 13
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ static __attribute__((section("emu_shared")))

static uint3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" char __start_emu_shared[] __attribute__((weak)), __stop_emu_shared[] __attribute__((weak));

// Saves this fiber's registers and stack pointer, and resumes another.
extern "C" void emu_switch(void **save, void *resume);
asm(".text\n.hidden emu_switch\n.globl emu_switch\nemu_switch:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp,(%rdi); mov %rsi,%rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

namespace emu {
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };
constexpr int STACK = 128 << 10;
alignas(1024) static unsigned char dynamic_shared[228 << 10];
alignas(64) static char stacks[1024][STACK + 64];
static void *stack_pointer[1024], *scheduler;
static State state[1024];
static uint64_t mailbox[1024], *arguments;
static unsigned me, threads;
static void (*kernel)();

static void wait(State where) {
  state[me] = where;
  emu_switch(&stack_pointer[me], scheduler);
}
static void fiber() {
  kernel();
  wait(DONE);
}
static void enter_thread() { threadIdx = {me % blockDim.x, me / blockDim.x % blockDim.y, me / blockDim.x / blockDim.y}; }

static void run_warp(unsigned first) {
  for (bool more = true; more;) {
    more = false;
    for (me = first; me < first + 32 && me < threads; me++) {
      if (state[me] > AT_WARP_BARRIER) continue;
      enter_thread();
      emu_switch(&scheduler, stack_pointer[me]);
      more |= state[me] == AT_WARP_BARRIER;
    }
  }
}
static void run_block() {
  if (!EMU_COOPERATIVE) {
    for (me = 0; me < threads; me++) enter_thread(), kernel();
    return;
  }
  // Shared memory starts as NaN, not as the last block left it.
  memset(__start_emu_shared, 0xff, __stop_emu_shared - __start_emu_shared);
  if (EMU_DYNAMIC_SHARED) memset(dynamic_shared, 0xff, sizeof dynamic_shared);
  for (unsigned t = 0; t < threads; t++) {
    void **top = (void **)(stacks[t] + STACK);
    top[-2] = (void *)fiber;  // where emu_switch returns to, above six registers
    stack_pointer[t] = top - 8;
    state[t] = READY;
  }
  for (bool more = true; more;) {
    for (unsigned first = 0; first < threads; first += 32) run_warp(first);
    more = false;
    for (unsigned t = 0; t < threads; t++)
      if (state[t] == AT_BLOCK_BARRIER) state[t] = READY, more = true;
  }
}
static void launch(const unsigned *dims, void *args, void (*body)()) {
  gridDim = {dims[0], dims[1], dims[2]};
  blockDim = {dims[3], dims[4], dims[5]};
  threads = dims[3] * dims[4] * dims[5], arguments = (uint64_t *)args, kernel = body;
  FlushSubnormals as_a_card_does;
  for (unsigned z = 0; z < dims[2]; z++)
    for (unsigned y = 0; y < dims[1]; y++)
      for (unsigned x = 0; x < dims[0]; x++) blockIdx = {x, y, z}, run_block();
}

// Arguments are kept one to a 64-bit slot.
template <class... A> static void *copy_args(void (*)(A...), void **args) {
  uint64_t *slots = (uint64_t *)calloc(sizeof...(A) + 1, 8);
  int i = 0;
  ((memcpy(&slots[i], args[i], sizeof(A)), i++), ...);
  return slots;
}
template <class... A, size_t... I> static void call(void (*f)(A...), std::index_sequence<I...>) { f(*(A *)&arguments[I]...); }
template <class... A> static void call(void (*f)(A...)) { call(f, std::index_sequence_for<A...>()); }

template <class T> static T exchange(T value, unsigned from) {
  memcpy(&mailbox[me], &value, sizeof value);
  wait(AT_WARP_BARRIER);
  if (from < threads) memcpy(&value, &mailbox[from], sizeof value);
  wait(AT_WARP_BARRIER);
  return value;
}
}  // namespace emu

#define EMU_EXPORT extern "C" __attribute__((visibility("default")))
#define EMU_KERNEL(k) \
  EMU_EXPORT void *copy_args_##k(void **args) { return emu::copy_args(k, args); } \
  EMU_EXPORT void run_##k(const unsigned *dims, void *args) { emu::launch(dims, args, [] { emu::call(k); }); }

inline void __syncthreads() { emu::wait(emu::AT_BLOCK_BARRIER); }
inline void __syncwarp(unsigned = ~0u) { emu::wait(emu::AT_WARP_BARRIER); }
inline unsigned __activemask() { return ~0u; }
template <class T> T __shfl_sync(unsigned, T v, int lane, int width = 32) { return emu::exchange(v, emu::me / width * width + lane % width); }
template <class T> T __shfl_down_sync(unsigned, T v, int by, int width = 32) { return emu::exchange(v, emu::me + (emu::me % width + by < width ? by : 0)); }
template <class T> T __shfl_xor_sync(unsigned, T v, int mask, int = 32) { return emu::exchange(v, emu::me ^ mask); }

// Tensor cores, 16x16x16 only. Lane 0 of each warp holds the whole tile.
namespace nvcuda::wmma {
struct matrix_a; struct matrix_b; struct accumulator; struct row_major; struct col_major;
enum layout_t { mem_row_major, mem_col_major };
template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
  static_assert(M == 16 && N == 16 && K == 16);
  using type = T;
  using layout = Layout;
  float x[16][16];
};
#define EMU_TILE if (emu::me % 32 == 0) for (int i = 0; i < 16; i++) for (int j = 0; j < 16; j++)
template <class F> void fill_fragment(F &f, float value) { EMU_TILE f.x[i][j] = value; }
template <class F, class T> void load_matrix_sync(F &f, const T *from, unsigned stride) {
  __syncwarp();
  EMU_TILE f.x[i][j] = from[std::is_same_v<typename F::layout, col_major> ? j * stride + i : i * stride + j];
  __syncwarp();
}
template <class F, class T> void store_matrix_sync(T *to, const F &f, unsigned stride, layout_t layout) {
  __syncwarp();
  EMU_TILE to[layout == mem_col_major ? j * stride + i : i * stride + j] = f.x[i][j];
  __syncwarp();
}
template <class C, class A, class B> void mma_sync(C &d, const A &a, const B &b, const C &c) {
  EMU_TILE {
    float sum = c.x[i][j];
    for (int k = 0; k < 16; k++) sum += a.x[i][k] * b.x[k][j];
    d.x[i][j] = typename C::type(sum);
  }
}
}  // namespace nvcuda::wmma

#define volatile  // fibers switch only at barriers, and half has no volatile operators here
