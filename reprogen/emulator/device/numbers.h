// half, bfloat16, and CUDA's maths. Each result is rounded from the C library's.
#pragma once
#include <math.h>

#include <limits>
#include <type_traits>

#include "interface.h"

#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define CUDART_INF double(INFINITY)
#define CUDART_NAN double(NAN)

// As on a card, a NaN loses.
template <class A, class B> std::common_type_t<A, B> max(A a, B b) { return a > b || b != b ? a : b; }
template <class A, class B> std::common_type_t<A, B> min(A a, B b) { return a < b || b != b ? a : b; }

inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __saturatef(float x) { return min(max(x, 0.f), 1.f); }
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf

// TVM compiles with fast math, and then both of NVIDIA's compilers make every power
// exp2(y * log2(x)). So that of a negative base is NaN, even for y = 2.
inline float emu_pow(float x, float y) { return exp2(double(y) * log2(double(x))); }
#define powf emu_pow
#define __powf powf

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }

// Each byte of a word is signed if the word is.
template <class A, class B, class Sum> Sum emu_dot_of_bytes(A a, B b, Sum sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (A(a << shift) >> 24) * (B(b << shift) >> 24);
  return sum;
}
inline int __dp4a(int a, int b, int sum) { return emu_dot_of_bytes(a, b, sum); }
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) { return emu_dot_of_bytes(a, b, sum); }

inline float emu_bfloat16_to_float(uint16_t bits) { return __uint_as_float(unsigned(bits) << 16); }
inline uint16_t emu_float_to_bfloat16(float x) {  // to the nearest, and from a tie to the even one
  unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// For a narrower type, which then rounds as if it had the exact value: a result that isn't
// exact gets an odd last bit, and so is never taken for a tie.
template <class Wide> float emu_round_to_odd(Wide x) {
  float near = float(x);
  if constexpr (std::is_arithmetic_v<Wide> && !std::is_same_v<Wide, float>) {
    long double exact = x;
    if (near != exact && near == near && !(__float_as_uint(near) & 1))
      return nextafterf(near, exact > near ? INFINITY : -INFINITY);
  }
  return near;
}

#ifdef EMU_MATHS  // a header that replaces functions of the above
#include EMU_MATHS
#endif

#define EMU_OPERATOR(T, sign)                                                \
  inline T operator sign(T a, T b) { return float(a) sign float(b); }        \
  inline T& operator sign##=(T & a, T b) { return a = a sign b; }
#define EMU_FUNCTION(T, name) inline T h##name(T x) { return name##f(x); }

// The assignment is spelt out so that the driver hears of its read before its write.
#define EMU_NARROW_FLOAT(T, name)                                                                      \
  struct T {                                                                                           \
    uint16_t bits;                                                                                     \
    T() = default;                                                                                     \
    T(const T&) = default;                                                                             \
    template <class Other, class = std::enable_if_t<std::is_convertible_v<Other, float>>>              \
    T(Other x) : bits(emu_float_to_##name(emu_round_to_odd(x))) {}                                                \
    T& operator=(const T& other) { return bits = other.bits, *this; }                                  \
    operator float() const { return emu_##name##_to_float(bits); }                                     \
  };                                                                                                   \
  EMU_OPERATOR(T, +) EMU_OPERATOR(T, -) EMU_OPERATOR(T, *) EMU_OPERATOR(T, /)                          \
  EMU_FUNCTION(T, exp) EMU_FUNCTION(T, exp2) EMU_FUNCTION(T, exp10) EMU_FUNCTION(T, tanh)              \
  EMU_FUNCTION(T, log) EMU_FUNCTION(T, log2) EMU_FUNCTION(T, log10) EMU_FUNCTION(T, sin)               \
  EMU_FUNCTION(T, cos) EMU_FUNCTION(T, sqrt) EMU_FUNCTION(T, rsqrt) EMU_FUNCTION(T, rint)              \
  EMU_FUNCTION(T, floor) EMU_FUNCTION(T, ceil) EMU_FUNCTION(T, trunc)                                  \
  inline T operator-(T x) { return -float(x); }                                                        \
  inline T __habs(T x) { return fabsf(x); }                                                            \
  inline T __hadd(T a, T b) { return a + b; }                                                          \
  inline T __hsub(T a, T b) { return a - b; }                                                          \
  inline T __hmul(T a, T b) { return a * b; }                                                          \
  inline T __hfma(T a, T b, T c) { return fmaf(a, b, c); }                                             \
  inline T __hmax(T a, T b) { return fmaxf(a, b); }                                                    \
  inline T __hmin(T a, T b) { return fminf(a, b); }                                                    \
  inline bool __hgt(T a, T b) { return float(a) > float(b); }                                          \
  inline bool __hlt(T a, T b) { return float(a) < float(b); }                                          \
  inline bool __hisnan(T x) { return isnan(float(x)); }                                                \
  inline T __float2##name(float x) { return x; }                                                       \
  inline T __float2##name##_rn(float x) { return x; }                                                  \
  inline float __##name##2float(T x) { return x; }                                                     \
  inline unsigned short __##name##_as_ushort(T x) { return x.bits; }                                   \
  inline T __ushort_as_##name(unsigned short bits) { T x; return x.bits = bits, x; }
EMU_NARROW_FLOAT(__half, half)
EMU_NARROW_FLOAT(__nv_bfloat16, bfloat16)

using half = __half;
using nv_bfloat16 = __nv_bfloat16;

// PTX's cvt.rzi: it saturates, where this CPU would wrap or give its least integer.
template <class Integer, class Float> constexpr Integer emu_saturated(Float x) {
  using Limits = std::numeric_limits<Integer>;
  if (x != x) return sizeof(Float) == 8 || sizeof(Integer) == 8 ? Integer(1ull << (8 * sizeof(Integer) - 1)) : 0;
  return x <= Float(Limits::min()) ? Limits::min() : x >= Float(Limits::max()) ? Limits::max() : Integer(x);
}

// rewriting.py puts a cast to this before each cast to an integer.
template <class Integer> struct emu_cast {
  template <class From> constexpr emu_cast(From x) : value(converted(x)) {}
  constexpr explicit operator Integer() const { return value; }

 private:
  // A float goes to 32 bits, and a narrower integer keeps the low ones of those.
  using Word = std::conditional_t<(sizeof(Integer) > 4), Integer, std::conditional_t<std::is_signed_v<Integer>, int, unsigned>>;
  template <class From> static constexpr Integer converted(From x) {
    if constexpr (std::is_floating_point_v<From>) return Integer(emu_saturated<Word>(x));
    else if constexpr (std::is_same_v<From, half> || std::is_same_v<From, nv_bfloat16>) return emu_saturated<Integer>(float(x));
    else return (Integer)x;
  }
  Integer value;
};
