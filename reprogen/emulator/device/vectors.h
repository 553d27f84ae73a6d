// CUDA's vector types, aligned as on a card.
#pragma once
#include "numbers.h"

// One load and then one store, each of the whole width, whatever the compiler.
template <class Vector> Vector& emu_assign(Vector& to, const Vector& from) {
  typedef char Bytes __attribute__((vector_size(sizeof(Vector)), aligned(alignof(Vector))));
  *reinterpret_cast<Bytes*>(&to) = *reinterpret_cast<const Bytes*>(&from);
  return to;
}

#define EMU_ASSIGNMENT(Vector) Vector& operator=(const Vector& other) { return emu_assign(*this, other); }
#define EMU_VECTORS(T, name)                                                                    \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; EMU_ASSIGNMENT(name##2) };                    \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; EMU_ASSIGNMENT(name##4) }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define EMU_ALL_VECTORS(T, name) struct name##3 { T x, y, z; }; struct name##1 { T x; }; EMU_VECTORS(T, name)

EMU_ALL_VECTORS(float, float) EMU_ALL_VECTORS(double, double)
EMU_ALL_VECTORS(signed char, char) EMU_ALL_VECTORS(unsigned char, uchar)
EMU_ALL_VECTORS(short, short) EMU_ALL_VECTORS(unsigned short, ushort)
EMU_ALL_VECTORS(long long, longlong) EMU_ALL_VECTORS(unsigned long long, ulonglong)
EMU_ALL_VECTORS(int, int)
struct uint1 { unsigned x; };
EMU_VECTORS(unsigned, uint)

#define EMU_PAIR(T, Pair, name)                                                         \
  struct alignas(4) Pair {                                                              \
    T x, y;                                                                             \
    Pair() = default;                                                                   \
    Pair(T x, T y) : x(x), y(y) {}                                                      \
    EMU_ASSIGNMENT(Pair)                                                                \
  };                                                                                    \
  inline Pair make_##name##2(T x, T y) { return {x, y}; }                               \
  inline Pair __halves2##name##2(T x, T y) { return {x, y}; }                           \
  inline Pair __float22##name##2_rn(float2 v) { return {v.x, v.y}; }                    \
  inline float2 __##name##22float2(Pair v) { return {v.x, v.y}; }                       \
  inline Pair __hadd2(Pair a, Pair b) { return {a.x + b.x, a.y + b.y}; }                \
  inline Pair __hmul2(Pair a, Pair b) { return {a.x * b.x, a.y * b.y}; }                \
  inline Pair operator+(Pair a, Pair b) { return __hadd2(a, b); }
EMU_PAIR(__half, __half2, half)
EMU_PAIR(__nv_bfloat16, __nv_bfloat162, bfloat16)

using half2 = __half2;
using nv_bfloat162 = __nv_bfloat162;

// PTX's ld and st: one access, for registers of SIZE bytes each.
template <int SIZE, class... Register> void emu_load(const char* from, Register&... registers) {
  static_assert(((sizeof(Register) == SIZE) && ...), "a load into a wider register");
  typedef char Bytes __attribute__((vector_size(SIZE * sizeof...(Register))));
  Bytes all = *reinterpret_cast<const Bytes*>(from);
  int n = 0;
  (__builtin_memcpy(&registers, reinterpret_cast<char*>(&all) + SIZE * n++, SIZE), ...);
}

template <int SIZE, class... Register> void emu_store(char* to, Register... registers) {
  typedef char Bytes __attribute__((vector_size(SIZE * sizeof...(Register))));
  Bytes all;
  int n = 0;
  (__builtin_memcpy(reinterpret_cast<char*>(&all) + SIZE * n++, &registers, SIZE), ...);
  *reinterpret_cast<Bytes*>(to) = all;
}
