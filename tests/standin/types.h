// CUDA's vector types, half, bfloat16 and device maths, for the host. Needs GCC 12.
#pragma once
#include <math.h>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#define EMU_VECTORS(T, N) \
  struct alignas(2 * sizeof(T)) N##2 { T x, y; }; \
  struct N##3 { T x, y, z; }; \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) N##4 { T x, y, z, w; }; \
  inline N##2 make_##N##2(T x, T y) { return {x, y}; } \
  inline N##3 make_##N##3(T x, T y, T z) { return {x, y, z}; } \
  inline N##4 make_##N##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMU_VECTORS(float, float) EMU_VECTORS(double, double)
EMU_VECTORS(signed char, char) EMU_VECTORS(unsigned char, uchar)
EMU_VECTORS(short, short) EMU_VECTORS(unsigned short, ushort)
EMU_VECTORS(int, int) EMU_VECTORS(unsigned, uint)
EMU_VECTORS(long long, longlong) EMU_VECTORS(unsigned long long, ulonglong)

// As on a GPU, a NaN loses.
template <class A, class B> std::common_type_t<A, B> max(A a, B b) { return a > b || b != b ? a : b; }
template <class A, class B> std::common_type_t<A, B> min(A a, B b) { return a < b || b != b ? a : b; }
#include "fast_math.h"
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN

#define EMU_FROM_NUMBER template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
struct __half {
  _Float16 value;
  __half() = default;
  EMU_FROM_NUMBER __half(T x) : value((float)x) {}
  operator float() const { return value; }
};
struct __nv_bfloat16 {
  uint16_t bits;
  __nv_bfloat16() = default;
  EMU_FROM_NUMBER __nv_bfloat16(T x) {
    uint32_t wide = __builtin_bit_cast(uint32_t, (float)x);
    bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // to nearest even
  }
  operator float() const { return __builtin_bit_cast(float, (uint32_t)bits << 16); }
};

#define EMU_OPERATOR(T, op) inline T operator op(T a, T b) { return (float)a op (float)b; }
#define EMU_NARROW(T, pair) \
  EMU_OPERATOR(T, +) EMU_OPERATOR(T, -) EMU_OPERATOR(T, *) EMU_OPERATOR(T, /) \
  struct alignas(4) pair { T x, y; pair() = default; pair(T x, T y) : x(x), y(y) {} }; \
  inline bool __hgt(T a, T b) { return (float)a > (float)b; } \
  inline bool __hlt(T a, T b) { return (float)a < (float)b; } \
  inline T __habs(T x) { return fabsf(x); } \
  inline T hexp(T x) { return expf(x); } \
  inline T hlog(T x) { return logf(x); } \
  inline T hsin(T x) { return sinf(x); } \
  inline T hcos(T x) { return cosf(x); } \
  inline T hsqrt(T x) { return sqrtf(x); } \
  inline T hrsqrt(T x) { return rsqrtf(x); } \
  inline T htanh(T x) { return tanhf(x); }
EMU_NARROW(__half, __half2) EMU_NARROW(__nv_bfloat16, __nv_bfloat162)

using half = __half;
using half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
inline half2 make_half2(half x, half y) { return {x, y}; }
inline nv_bfloat162 make_bfloat162(nv_bfloat16 x, nv_bfloat16 y) { return {x, y}; }
inline half __float2half(float x) { return x; }
inline half __float2half_rn(float x) { return x; }
inline float __half2float(half x) { return x; }
inline nv_bfloat16 __float2bfloat16(float x) { return x; }
inline nv_bfloat16 __float2bfloat16_rn(float x) { return x; }
inline float __bfloat162float(nv_bfloat16 x) { return x; }
