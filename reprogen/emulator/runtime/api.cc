// The functions of libcuda and libcudart that TVM's CUDA runtime imports, and those that
// driver.py calls. All work is done by the time a call returns, so streams need no queues.
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <string>
#include <utility>

#include "launch.h"

#pragma GCC visibility push(default)
#define uint3 cuda_uint3
#include <cuda.h>
#include <cuda_runtime_api.h>
#undef uint3
#pragma GCC visibility pop

namespace {

using namespace emu;

struct Callbacks {
  const Kernel* (*load)(const void* image, const char* name);  // null if it can't be run
  void (*report)(const Kernel*, const Report*);
};

// What of a call was run. Only its last launch may leave blocks out, as no other one reads from it.
struct Coverage {
  uint64_t blocks, blocks_run;
  bool is_cut_short;  // an earlier launch was over the budget too, so the rest were dropped
};

std::mutex driver;
Callbacks python;
std::string explanation;  // of the latest hazard, or of what isn't modelled
int architecture = 86;

Budget budget{INFINITY, 0, 0};
bool must_finish = true;
Coverage coverage;
std::unique_ptr<Launch> latest;

// Python hears the reports once the lock is given up. A thread that holds Python's own lock may
// be waiting for this one.
thread_local std::vector<std::pair<const Kernel*, Report>> unheard;

struct Lock {
  Lock() { driver.lock(); }
  ~Lock() {
    driver.unlock();
    for (auto& [kernel, report] : std::exchange(unheard, {})) python.report(kernel, &report);
  }
};

int outcome_of_latest() {
  int code = latest->is_out_of_memory ? cudaErrorMemoryAllocation : cudaSuccess;
  for (const Report& report : latest->reports()) {
    unheard.emplace_back(&latest->function.kernel, report);
    if (report.kind == Kind::LOCKSTEP || code) continue;
    code = report.kind == Kind::UNMODELLED ? cudaErrorNotSupported : cudaErrorLaunchFailure;
  }
  if (code || std::isinf(budget.whole)) latest.reset();
  return code;
}

// Something is about to use what the latest launch wrote.
int finish_latest() {
  int code = cudaSuccess;
  if (latest && latest->blocks_run < latest->block_count()) {
    coverage.is_cut_short = !must_finish;
    if (must_finish) {
      coverage.blocks_run += latest->block_count() - latest->blocks_run;
      latest->run_the_rest();
      code = outcome_of_latest();
    }
  }
  latest.reset();
  return code;
}

int unmodelled(const char* what) {
  Report report{Kind::UNMODELLED, what};
  python.report(nullptr, &report);
  return cudaErrorNotSupported;
}

size_t memory_size() { return size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE); }

size_t memory_in_use() {
  size_t total = 0;
  for (auto& [start, allocation] : allocations) total += allocation->size;
  return total;
}

size_t most_shared_on(unsigned sm) {
  size_t kib = sm < 80 ? 64 : sm == 80 || sm == 87 ? 163 : sm >= 90 && sm < 120 ? 227 : 99;
  return kib << 10;
}

bool fits(uint3 size, uint3 most) {
  return size.x && size.y && size.z && size.x <= most.x && size.y <= most.y && size.z <= most.z;
}

const char* describe(int code) {
  switch (code) {
    case cudaErrorLaunchFailure:
    case cudaErrorNotSupported: return explanation.c_str();
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidValue: return "CUDA_ERROR_INVALID_VALUE";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    default: return "unknown error";
  }
}

double milliseconds() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// ---- for driver.py

void emulator_connect(Callbacks callbacks) { python = callbacks; }
void emulator_explain(const char* text) { explanation = text; }
void emulator_set_architecture(int sm) { architecture = sm; }

// From now on no byte counts as written, but for what is copied or stored anew.
void emulator_forget_values() {
  for (auto& [start, allocation] : allocations) allocation->forget();
}

void emulator_forget_tensor(const void* data) { allocation_around(data)->forget(); }

int emulator_was_stored_to(const void* data) { return allocation_around(data)->was_stored_to; }

void emulator_begin_call(Budget given, bool finish_earlier_launches) {
  budget = given;
  must_finish = finish_earlier_launches;
  coverage = {};
}

// Marks the bytes of the tensor that are final: all, unless the latest launch left blocks out.
void emulator_mark_final(const void* data, bool* marks, size_t size) {
  memset(marks, !coverage.is_cut_short, size);
  if (!latest || latest->blocks_run == latest->block_count()) return;
  for (const Buffer& tensor : latest->tensors)
    if (tensor.data == data) memcpy(marks, tensor.stored->start(), size);
}

Coverage emulator_coverage() { return coverage; }

void emulator_end_call() {
  latest.reset();
  emulator_begin_call({INFINITY, 0, 0}, true);
}

// ---- devices

cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return device ? cudaErrorInvalidDevice : cudaSuccess; }
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  snprintf(name, size, "emulator (not a GPU)");
  return CUDA_SUCCESS;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = architecture / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = architecture % 10; break;
    case cudaDevAttrWarpSize: *value = 32; break;
    case cudaDevAttrMultiProcessorCount: *value = 46; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = 48 << 10; break;
    case cudaDevAttrMaxRegistersPerBlock: *value = 65536; break;
    case cudaDevAttrL2CacheSize: *value = 4 << 20; break;
    case cudaDevAttrMaxBlockDimZ: *value = 64; break;
    default: *value = 1024;
  }
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  cuDeviceGetName(properties->name, sizeof properties->name, 0);
  properties->totalGlobalMem = memory_size();
  return cudaSuccess;
}

// ---- memory

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  *available = *total = memory_size();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t size) try {
  Lock lock;
  if (size > (1 << 20) && memory_in_use() + size > memory_size()) return cudaErrorMemoryAllocation;
  auto made = std::make_shared<Allocation>(size);
  allocations[made->pages.start()] = made;
  return *pointer = made->data, cudaSuccess;
} catch (OutOfMemory) {
  return cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* pointer) {
  Lock lock;
  if (auto allocation = allocation_around(pointer)) allocations.erase(allocation->pages.start());
  return cudaSuccess;
}

// The host writes to this unseen.
cudaError_t cudaMallocHost(void** pointer, size_t size) {
  cudaError_t code = cudaMalloc(pointer, size);
  Lock lock;
  if (!code) allocation_around(*pointer)->all_written = true;
  return code;
}

cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t) {
  Lock lock;
  if (int code = finish_latest()) return cudaError_t(code);
  auto target = allocation_around(to), source = allocation_around(from);
  auto *start = static_cast<const char*>(to), *origin = static_cast<const char*>(from);
  if (target && (start < target->data || start + size > target->data + target->size)) return cudaErrorInvalidValue;
  if (source && (origin < source->data || origin + size > source->data + source->size)) return cudaErrorInvalidValue;
  bool has_gaps = source && source->written();
  if (target) target->note_copy(start, size, has_gaps ? source->written() + (origin - source->data) : nullptr);
  memmove(to, from, size);
  return cudaSuccess;
}

// ---- streams and events

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = cudaStream_t(new char), cudaSuccess; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete reinterpret_cast<char*>(stream), cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return *event = cudaEvent_t(new double()), cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete reinterpret_cast<double*>(event), cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  *reinterpret_cast<double*>(event) = milliseconds();
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* elapsed, cudaEvent_t start, cudaEvent_t end) {
  static const Report timed{Kind::TIMED};
  static std::once_flag once;
  std::call_once(once, python.report, nullptr, &timed);
  *elapsed = *reinterpret_cast<double*>(end) - *reinterpret_cast<double*>(start);
  return cudaSuccess;
}

// ---- errors, whose numbers the two APIs share

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t code) { return describe(code); }
const char* cudaGetErrorString(cudaError_t code) { return describe(code); }
CUresult cuGetErrorName(CUresult code, const char** name) { return *name = describe(code), CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult code, const char** text) { return *text = describe(code), CUDA_SUCCESS; }

// ---- kernels

// TVM keeps the image for as long as the module.
CUresult cuModuleLoadData(CUmodule* module, const void* image) { return *module = CUmodule(image), CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const Kernel* kernel = python.load(module, name);
  if (!kernel) return CUDA_ERROR_NOT_SUPPORTED;
  Lock lock;
  static std::map<const Kernel*, Function> functions;
  *function = CUfunction(&functions.try_emplace(kernel, *kernel).first->second);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  auto& function = *reinterpret_cast<Function*>(handle);
  if (size_t(value) + function.kernel.static_shared > most_shared_on(function.kernel.architecture)) return CUDA_ERROR_INVALID_VALUE;
  function.most_shared = value + function.kernel.static_shared;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** arguments, void**) try {
  auto& function = *reinterpret_cast<Function*>(handle);
  uint3 grid{config->gridDimX, config->gridDimY, config->gridDimZ};
  uint3 block{config->blockDimX, config->blockDimY, config->blockDimZ};
  if (!fits(grid, {0x7fffffff, 65535, 65535}) || !fits(block, {1024, 1024, 64})) return CUDA_ERROR_INVALID_VALUE;
  size_t shared = function.kernel.static_shared + config->sharedMemBytes;
  if (block.x * block.y * block.z > 1024 || shared > function.most_shared) return CUDA_ERROR_INVALID_VALUE;
  for (unsigned n = 0; n < config->numAttrs; n++)
    if (config->attrs[n].id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      return CUresult(unmodelled("a cluster or cooperative launch"));

  Lock lock;
  if (int code = finish_latest()) return CUresult(code);
  coverage.blocks += uint64_t(grid.x) * grid.y * grid.z;
  if (coverage.is_cut_short) return CUDA_SUCCESS;
  latest = std::make_unique<Launch>(function, grid, block, config->sharedMemBytes, arguments);
  // With atomics, what one block leaves is only a part of a sum.
  bool is_all_or_nothing = function.kernel.has_atomics || function.kernel.has_fences;
  is_all_or_nothing && must_finish ? latest->run_the_rest() : latest->run_within(budget);
  coverage.blocks_run += latest->blocks_run;
  int code = outcome_of_latest();
  return CUresult(code || !is_all_or_nothing ? code : finish_latest());
} catch (OutOfMemory) {
  return CUDA_ERROR_OUT_OF_MEMORY;
}

// ---- what isn't modelled

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return cudaError_t(unmodelled("a CUDA graph")); }

CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*, const cuuint64_t*,
                                const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return CUresult(unmodelled("TMA"));
}
}
#pragma GCC visibility pop
