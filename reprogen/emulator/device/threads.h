// How threads know who they are, and meet: barriers, shuffles, votes and atomics.
#pragma once
#include "numbers.h"

#define EMU_AXES(function) (uint3{function(0), function(1), function(2)})
#define threadIdx EMU_AXES(emu_thread_index)
#define blockIdx EMU_AXES(emu_block_index)
#define blockDim EMU_AXES(emu_block_size)
#define gridDim EMU_AXES(emu_grid_size)
constexpr int warpSize = 32;

inline void __syncthreads() { emu_barrier(false); }
inline int __syncthreads_count(int vote) { return emu_barrier(vote); }
inline int __syncthreads_or(int vote) { return emu_barrier(vote) != 0; }
inline int __syncthreads_and(int vote) { return emu_barrier(!vote) == 0; }
inline void __threadfence() { emu_fence(); }
inline void __threadfence_block() {}

inline void __syncwarp(unsigned lanes = ~0u) { emu_ballot(lanes, false); }
inline unsigned __activemask() { return emu_active_lanes(); }
inline unsigned __ballot_sync(unsigned lanes, int vote) { return emu_ballot(lanes, vote); }
inline int __any_sync(unsigned lanes, int vote) { return emu_ballot(lanes, vote) != 0; }
inline int __all_sync(unsigned lanes, int vote) { return emu_ballot(lanes, !vote) == 0; }

// `place` counts within this lane's group of `width`. Outside it, a lane keeps its own value.
template <class T> T emu_take_from(unsigned lanes, T value, int place, int width, bool is_inside) {
  static_assert(sizeof(T) <= 8);
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = emu_shuffle(lanes, bits, is_inside ? emu_lane() / width * width + place : emu_lane());
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T> T __shfl_sync(unsigned lanes, T value, int place, int width = 32) {
  return emu_take_from(lanes, value, place & (width - 1), width, true);
}
template <class T> T __shfl_down_sync(unsigned lanes, T value, unsigned by, int width = 32) {
  int place = emu_lane() % width + by % 32;
  return emu_take_from(lanes, value, place, width, place < width);
}
template <class T> T __shfl_up_sync(unsigned lanes, T value, unsigned by, int width = 32) {
  int place = emu_lane() % width - int(by % 32);
  return emu_take_from(lanes, value, place, width, place >= 0);
}
template <class T> T __shfl_xor_sync(unsigned lanes, T value, int mask, int width = 32) {
  int place = (emu_lane() ^ mask % 32) - emu_lane() / width * width;  // an earlier group can be read too
  return emu_take_from(lanes, value, place, width, place < width);
}

// No other thread runs between the read and the write: a launch with atomics has one core.
template <class T, class Change> T emu_atomically(T* address, Change change) {
  emu_atomic(true);
  T old = *address;
  *address = change(old);
  emu_atomic(false);
  return old;
}
#define EMU_ATOMIC(name, result)                                              \
  template <class T> T name(T* address, std::common_type_t<T> value) {        \
    return emu_atomically(address, [=](T old) -> T { return result; });       \
  }
EMU_ATOMIC(atomicAdd, old + value) EMU_ATOMIC(atomicSub, old - value) EMU_ATOMIC(atomicExch, value)
EMU_ATOMIC(atomicMax, max(old, value)) EMU_ATOMIC(atomicMin, min(old, value))
EMU_ATOMIC(atomicAnd, old & value) EMU_ATOMIC(atomicOr, old | value) EMU_ATOMIC(atomicXor, old ^ value)
EMU_ATOMIC(atomicInc, old >= value ? 0 : old + 1) EMU_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
template <class T> T atomicCAS(T* address, std::common_type_t<T> expected, std::common_type_t<T> value) {
  return emu_atomically(address, [=](T old) { return old == expected ? value : old; });
}

template <class T> T __ldg(const T* address) { return *address; }
inline size_t __cvta_generic_to_shared(const void* pointer) { return emu_shared_address(pointer); }
