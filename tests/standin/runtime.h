// The CUDA runtime calls of an exported .cu file, on top of threads.h.
#pragma once
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <tuple>
#include <vector>

#include "threads.h"

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorNoKernelImageForDevice, cudaErrorNoDevice, cudaErrorInsufficientDriver };
enum { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaFuncAttributeMaxDynamicSharedMemorySize };
struct dim3 { unsigned x, y, z; dim3(unsigned x, unsigned y, unsigned z) : x(x), y(y), z(z) {} };
struct cudaDeviceProp { const char *name; };
using cudaEvent_t = std::chrono::steady_clock::time_point *;
static size_t emu_shared_limit = 48 << 10;

inline const char *cudaGetErrorString(cudaError_t) { return "the stand-in refused a call"; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp *card, int) { return card->name = "stand-in (not a GPU)", cudaSuccess; }
inline cudaError_t cudaMalloc(void **p, size_t size) { return posix_memalign(p, 256, size) ? cudaErrorMemoryAllocation : cudaSuccess; }
inline cudaError_t cudaFree(void *p) { return free(p), cudaSuccess; }
inline cudaError_t cudaMemset(void *p, int byte, size_t size) { return memset(p, byte, size), cudaSuccess; }
inline cudaError_t cudaMemcpy(void *to, const void *from, size_t size, int) { return memcpy(to, from, size), cudaSuccess; }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaEventCreate(cudaEvent_t *event) { return *event = new std::chrono::steady_clock::time_point, cudaSuccess; }
inline cudaError_t cudaEventRecord(cudaEvent_t event) { return *event = std::chrono::steady_clock::now(), cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t stop) {
  return *ms = std::chrono::duration<float, std::milli>(*stop - *start).count(), cudaSuccess;
}
template <class F> cudaError_t cudaFuncSetAttribute(F, int, size_t bytes) { return emu_shared_limit = bytes, cudaSuccess; }

template <class... A> cudaError_t cudaLaunchKernel(void (*kernel)(A...), dim3 grid, dim3 block, void **args, size_t shared) {
  static void (*current)(A...);
  unsigned dims[] = {grid.x, grid.y, grid.z, block.x, block.y, block.z};
  if (!grid.x || block.x * block.y * block.z > 1024 || shared > emu_shared_limit) return cudaErrorInvalidValue;
  current = kernel;
  void *slots = emu::copy_args(kernel, args);
  emu::launch(dims, slots, [] { emu::call(current); });
  return cudaFree(slots);
}
