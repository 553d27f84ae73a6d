// float16 and bfloat16 in plain integer arithmetic.
#pragma once
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace emu {

template <class To, class From> To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

inline const std::array<float, 1 << 16> HALVES = [] {
  std::array<float, 1 << 16> values;
  for (unsigned bits = 0; bits < values.size(); bits++) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    values[bits] = bits >> 15 ? -size : size;
  }
  return values;
}();

// To the nearest, and from a tie to the even one.
inline uint16_t float_to_half(float value) {
  uint32_t bits = same_bits<uint32_t>(value), sign = bits >> 16 & 0x8000;
  float size = std::fabs(value);
  if (std::isnan(value)) return 0x7fff;
  if (size >= 65520) return sign | 0x7c00;
  // Adding 0.5 rounds to a multiple of 2^-24, which is the step between subnormals.
  if (size < 0x1p-14f) return sign | (same_bits<uint32_t>(size + 0.5f) - same_bits<uint32_t>(0.5f));
  uint32_t rebased = same_bits<uint32_t>(size) - ((127 - 15) << 23);
  return sign | (rebased + 0xfff + (rebased >> 13 & 1)) >> 13;
}

}  // namespace emu
