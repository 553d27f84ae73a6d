// The CUDA runtime calls of an exported .cu file, for a host compiler and the stand-in.
#pragma once
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <tuple>
#include <vector>

enum cudaError_t : int {
  cudaSuccess = 0,
  cudaErrorMemoryAllocation = 2,
};
enum { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };
struct dim3 { unsigned x, y, z; dim3(unsigned x, unsigned y, unsigned z) : x(x), y(y), z(z) {} };
struct cudaDeviceProp { char name[256], rest[4096]; };
struct LaunchConfig { dim3 grid, block; unsigned shared; void *stream, *attributes; unsigned attribute_count; };
using cudaEvent_t = void *;

extern "C" {
extern const char standin_image[];
const char *cudaGetErrorString(cudaError_t);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *, int);
cudaError_t cudaMalloc(void **, size_t);
cudaError_t cudaFree(void *);
cudaError_t cudaMemcpyAsync(void *, const void *, size_t, int, void *);
cudaError_t cudaStreamSynchronize(void *);
cudaError_t cudaEventCreate(cudaEvent_t *);
cudaError_t cudaEventRecord(cudaEvent_t, void *stream = nullptr);
cudaError_t cudaEventSynchronize(cudaEvent_t);
cudaError_t cudaEventElapsedTime(float *, cudaEvent_t, cudaEvent_t);
cudaError_t cuModuleGetFunction(void **, const void *module, const char *name);
cudaError_t cuFuncSetAttribute(void *, int, int);
cudaError_t cuLaunchKernelEx(const LaunchConfig *, void *, void **, void **);
}

inline cudaError_t cudaMemset(void *p, int byte, size_t size) { return memset(p, byte, size), cudaSuccess; }
inline cudaError_t cudaMemcpy(void *to, const void *from, size_t size, int kind) { return cudaMemcpyAsync(to, from, size, kind, nullptr); }
inline cudaError_t cudaDeviceSynchronize() { return cudaStreamSynchronize(nullptr); }

// The file's own kernels are empty here, and only lend their names.
template <class Kernel> void *function_of(Kernel *kernel) {
  Dl_info about;
  void *function = nullptr;
  dladdr((void *)kernel, &about);
  cuModuleGetFunction(&function, standin_image, about.dli_sname);
  return function;
}
template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel *kernel, int attribute, size_t bytes) {
  return cuFuncSetAttribute(function_of(kernel), attribute, bytes);
}
template <class Kernel> cudaError_t cudaLaunchKernel(Kernel *kernel, dim3 grid, dim3 block, void **args, size_t shared) {
  LaunchConfig config{grid, block, unsigned(shared), nullptr, nullptr, 0};
  return cuLaunchKernelEx(&config, function_of(kernel), args, nullptr);
}
