/* A stand-in for libcudart.so.13 and libcuda.so.1: what TVM's CUDA runtime imports.
 *
 * Device memory is host memory that ends at a guard page. A module image is
 * "HOST <library>\0" followed by the real cubin (see site/sitecustomize.py): the cubin
 * decides whether the module loads, and the library is what runs.
 * The settings are environment variables, listed in __init__.py.
 */
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, DEFAULT_SHARED = 48 << 10, MAX_QUEUE = 64 };

typedef struct {
  void *(*copy_args)(void **);
  void (*run)(const unsigned *dims, void *args);
  unsigned max_shared;
} Kernel;
typedef struct { Kernel *kernel; unsigned dims[6]; void *args; } Launch;
typedef struct { size_t mapped, used; } Allocation;

static size_t allocated;
static int sticky;  /* as on a card, a fault spoils every later call */
static Launch queue[MAX_QUEUE];
static int queued;

static long setting(const char *name, long fallback) {
  const char *value = getenv(name);
  return value ? atol(value) : fallback;
}
static int fault(const char *name) {
  const char *value = getenv("STANDIN_FAULT");
  return value && !strcmp(value, name);
}
static int sm(void) { return setting("STANDIN_SM", 86); }
static size_t memory(void) { return (size_t)setting("STANDIN_MEMORY_MIB", 8192) << 20; }
static int too_old(void) { return setting("STANDIN_DRIVER", 13000) < 13000; }
static int gpus(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!visible) return setting("STANDIN_GPUS", 1);
  int count = *visible != 0;
  for (; *visible; visible++) count += *visible == ',';
  return count;
}
static double now_ms(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}
static void note(const char *format, ...) {
  const char *path = getenv("STANDIN_LOG"), *gpu = getenv("CUDA_VISIBLE_DEVICES");
  FILE *log = path ? fopen(path, "a") : NULL;
  if (!log) return;
  va_list args;
  va_start(args, format);
  fprintf(log, "gpu=%s pid=%d ", gpu ? gpu : "0", getpid());
  vfprintf(log, format, args);
  va_end(args);
  fputc('\n', log);
  fclose(log);
}

/* ---- execution: a stray access becomes the error that a card would report */

static sigjmp_buf escape;
static void on_stray_access(int number) { siglongjmp(escape, number); }

static void execute(Launch *launch) {
  struct sigaction trap = {.sa_handler = on_stray_access}, before;
  sigaction(SIGSEGV, &trap, &before);
  if (sigsetjmp(escape, 1)) sticky = cudaErrorIllegalAddress;
  else launch->kernel->run(launch->dims, launch->args);
  sigaction(SIGSEGV, &before, NULL);
}
static void drain(int run) {
  for (int i = 0; i < queued; i++) {
    if (run && !sticky) execute(&queue[i]);
    free(queue[i].args);
  }
  queued = 0;
}

/* ---- the runtime API */

cudaError_t cudaGetDeviceCount(int *count) {
  *count = too_old() ? 0 : gpus();
  return too_old() ? cudaErrorInsufficientDriver : *count ? 0 : cudaErrorNoDevice;
}
cudaError_t cudaGetDevice(int *device) { return *device = 0; }
cudaError_t cudaSetDevice(int device) { return device < gpus() ? 0 : cudaErrorInvalidDevice; }
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = sm() / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = sm() % 10; break;
    case cudaDevAttrWarpSize: *value = 32; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = DEFAULT_SHARED; break;
    case cudaDevAttrMaxRegistersPerBlock: *value = 65536; break;
    case cudaDevAttrL2CacheSize: *value = 4 << 20; break;
    case cudaDevAttrMaxBlockDimZ: *value = 64; break;
    default: *value = 1024;
  }
  return too_old() ? cudaErrorInsufficientDriver : cudaSetDevice(device);
}
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
  *properties = (struct cudaDeviceProp){.totalGlobalMem = memory()};
  return 0;
}
cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
  *available = (*total = memory()) - allocated;
  return 0;
}
cudaError_t cudaMalloc(void **pointer, size_t size) {
  if (sticky) return sticky;
  if (fault("out_of_memory") || allocated + size > memory()) return cudaErrorMemoryAllocation;
  size_t used = (size + 255) / 256 * 256, mapped = (used + PAGE - 1) / PAGE * PAGE + 2 * PAGE;
  char *base = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return cudaErrorMemoryAllocation;
  *(Allocation *)base = (Allocation){mapped, used};
  mprotect(base + mapped - PAGE, PAGE, PROT_NONE);
  *pointer = memset(base + mapped - PAGE - used, 0xff, used); /* NaN in every float type */
  allocated += used;
  note("malloc %zu", size);
  return 0;
}
cudaError_t cudaFree(void *pointer) {
  if (!pointer) return 0;
  drain(0);
  Allocation *header = (Allocation *)((size_t)pointer / PAGE * PAGE - PAGE);
  allocated -= header->used;
  munmap(header, header->mapped);
  return 0;
}
cudaError_t cudaMallocHost(void **pointer, size_t size) { return cudaMalloc(pointer, size); }
cudaError_t cudaFreeHost(void *pointer) { return cudaFree(pointer); }
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
  drain(kind == cudaMemcpyDeviceToHost);
  note("copy kind=%d %zu", kind, size);
  if (!sticky) memmove(to, from, size);
  return sticky;
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return sticky; }
cudaError_t cudaEventCreate(cudaEvent_t *event) { return !(*event = calloc(1, sizeof(double))); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return free(event), 0; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *(double *)event = now_ms();
  note("event");
  return sticky;
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return sticky; }
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  *ms = *(double *)end - *(double *)start;
  return sticky;
}
cudaError_t cudaGetLastError(void) { return sticky; }
cudaError_t cudaPeekAtLastError(void) { return sticky; }

/* The two APIs share these numbers. */
static const struct { int code; const char *name, *text; } errors[] = {
    {1, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {35, "cudaErrorInsufficientDriver", "CUDA driver version is insufficient for CUDA runtime version"},
    {209, "CUDA_ERROR_NO_BINARY_FOR_GPU", "no kernel image is available for execution on the device"},
    {700, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {719, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"},
    {0, "CUDA_ERROR_UNKNOWN", "unknown error"},
};
static int error_index(int code) {
  int i = 0;
  while (errors[i].code && errors[i].code != code) i++;
  return i;
}
const char *cudaGetErrorName(cudaError_t code) { return errors[error_index(code)].name; }
const char *cudaGetErrorString(cudaError_t code) { return errors[error_index(code)].text; }

#define UNSUPPORTED(name) int no_##name(void) __asm__(#name); int no_##name(void) { return cudaErrorNotSupported; }
UNSUPPORTED(cudaGraphDestroy) UNSUPPORTED(cudaGraphExecDestroy) UNSUPPORTED(cudaGraphInstantiate)
UNSUPPORTED(cudaGraphLaunch) UNSUPPORTED(cudaMemcpyPeerAsync) UNSUPPORTED(cudaStreamBeginCapture)
UNSUPPORTED(cudaStreamEndCapture) UNSUPPORTED(cudaStreamCreate) UNSUPPORTED(cudaStreamCreateWithFlags)
UNSUPPORTED(cudaStreamDestroy) UNSUPPORTED(cudaStreamWaitEvent) UNSUPPORTED(cuTensorMapEncodeTiled)

/* ---- the driver API */

CUresult cuDriverGetVersion(int *version) { return *version = setting("STANDIN_DRIVER", 13000), 0; }
CUresult cuGetErrorName(CUresult code, const char **name) { return *name = errors[error_index(code)].name, 0; }
CUresult cuGetErrorString(CUresult code, const char **text) { return *text = errors[error_index(code)].text, 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  snprintf(name, size, "stand-in sm_%d (not a GPU)", sm());
  return 0;
}
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  if (strncmp(image, "HOST ", 5)) return CUDA_ERROR_INVALID_IMAGE;
  const unsigned char *cubin = (const unsigned char *)image + strlen(image) + 1;
  if (!memcmp(cubin, "\177ELF", 4)) {
    int built_for = cubin[cubin[8] >= 8 ? 49 : 48]; /* in e_flags; ELF ABI 8 moved it */
    note("load sm_%d", built_for);
    if (built_for / 10 != sm() / 10 || built_for > sm()) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  }
  if (fault("no_kernel_image")) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  *module = dlopen((const char *)image + 5, RTLD_NOW);
  if (!*module) fprintf(stderr, "stand-in: %s\n", dlerror());
  return *module ? 0 : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleUnload(CUmodule module) { return 0; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  Kernel *kernel = calloc(1, sizeof *kernel);
  char symbol[512];
  snprintf(symbol, sizeof symbol, "copy_args_%s", name);
  kernel->copy_args = dlsym(module, symbol);
  snprintf(symbol, sizeof symbol, "run_%s", name);
  kernel->run = dlsym(module, symbol);
  kernel->max_shared = DEFAULT_SHARED;
  *function = (CUfunction)kernel;
  return kernel->run ? 0 : CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  int most_kib = sm() == 75 ? 64 : sm() == 80 ? 163 : sm() == 90 ? 227 : 99;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return 0;
  if (value > most_kib << 10) return CUDA_ERROR_INVALID_VALUE;
  ((Kernel *)function)->max_shared = value;
  return 0;
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **args, void **extra) {
  static const unsigned most[6] = {0x7fffffff, 65535, 65535, 1024, 1024, 64};
  Launch launch = {(Kernel *)function, {c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ}};
  unsigned *d = launch.dims;
  note("launch grid=%u,%u,%u block=%u,%u,%u shared=%u", d[0], d[1], d[2], d[3], d[4], d[5], c->sharedMemBytes);
  if (sticky) return sticky;
  for (int i = 0; i < 6; i++)
    if (!d[i] || d[i] > most[i]) return CUDA_ERROR_INVALID_VALUE;
  if (d[3] * d[4] * d[5] > 1024 || c->sharedMemBytes > launch.kernel->max_shared) return CUDA_ERROR_INVALID_VALUE;
  while (fault("hang")) sleep(1);
  /* These two surface at the next call, since a launch returns before its kernel runs. */
  if (fault("illegal_address")) sticky = cudaErrorIllegalAddress;
  if (fault("launch_failure")) sticky = cudaErrorLaunchFailure;
  if (queued == MAX_QUEUE) drain(0);
  launch.args = launch.kernel->copy_args(args);
  queue[queued++] = launch;
  if (!setting("STANDIN_LAZY", 0)) drain(1);
  return 0;
}
