// CUDA C++ for a host compiler: what rewriting.py puts before each kernel.
#pragma once
#include <stdio.h>

#include <cstdint>
#include <type_traits>
#include <utility>

#include "interface.h"
#include "numbers.h"
#include "tensor_cores.h"
#include "threads.h"
#include "vectors.h"

namespace emu {

// The arguments lie outside the kernel's memory, so reading them is not checked.
template <class... Type, size_t... N>
__attribute__((no_sanitize("thread"))) void call(void (*kernel)(Type...), void* const* arguments, std::index_sequence<N...>) {
  kernel(*static_cast<Type*>(arguments[N])...);
}

template <class... Type> void call(void (*kernel)(Type...), void* const* arguments) {
  call(kernel, arguments, std::index_sequence_for<Type...>());
}

template <class Type> constexpr Parameter parameter(const char* name, bool looks_written) {
  using Element = std::remove_cv_t<std::remove_pointer_t<Type>>;
  unsigned element_size = sizeof(std::conditional_t<std::is_void_v<Element>, char, Element>);
  return {name, sizeof(Type), std::is_pointer_v<Type> ? element_size : 0, looks_written};
}

// In place of a cast to a vector. Clang's own check leaves out a vector that is copied whole.
template <class Vector> Vector* aligned(const void* address) {
  if (uintptr_t(address) % alignof(Vector)) emu_misaligned(address, alignof(Vector));
  return static_cast<Vector*>(const_cast<void*>(address));
}

template <class Array> Array& array(unsigned id, Space space, const char* name) {
  unsigned element_size = sizeof(std::remove_all_extents_t<Array>);
  return *static_cast<Array*>(emu_array(id, space, name, sizeof(Array), element_size));
}

template <class Element> Element* dynamic_array(unsigned id, const char* name) {
  return static_cast<Element*>(emu_array(id, Space::SHARED, name, 0, sizeof(Element)));
}

}  // namespace emu

#ifndef EMU_IS_CHECKED
#define EMU_IS_CHECKED true
#endif

extern "C" void* __tsan_memcpy(void*, const void*, size_t);
extern "C" void* __tsan_memset(void*, int, size_t);
#define memcpy __tsan_memcpy
#define memset __tsan_memset
#define assert(condition) ((condition) ? void() : emu_trap())
#define __trap emu_trap

// GCC doesn't report a structure that a call reads or writes, so every call is inlined.
#define __global__ __attribute__((flatten, noinline))
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// With the first, a value could stay in a register across a barrier. Without it, none does.
#define __restrict__
#define volatile
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
