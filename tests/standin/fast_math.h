// Each function errs by as much as the CUDA Programming Guide allows under --use_fast_math,
// up or down by a hash of its argument.
#pragma once

namespace emu {
constexpr double ULP = 0x1p-23;
inline double side(float x) { return __builtin_bit_cast(uint32_t, x) * 0x9e3779b9u >> 31 ? 1 : -1; }
inline float off_by(double share, double exact, float x) { return exact * (1 + side(x) * share); }

inline float fast_exp(float x) { return off_by((2 + floor(fmin(fabs(1.173 * x), 200))) * ULP, exp((double)x), x); }
inline float fast_exp2(float x) { return off_by(2 * ULP, exp2((double)x), x); }
inline float fast_exp10(float x) { return off_by((2 + floor(fmin(fabs(2.97 * x), 200))) * ULP, exp10((double)x), x); }
inline float fast_logarithm(double exact, double near_one, float x) {
  return x >= 0.5f && x <= 2 ? exact + side(x) * near_one : off_by(2 * ULP, exact, x);
}
inline float fast_log(float x) { return fast_logarithm(log((double)x), exp2(-21.41), x); }
inline float fast_log2(float x) { return fast_logarithm(log2((double)x), 0x1p-22, x); }
inline float fast_log10(float x) { return fast_logarithm(log10((double)x), 0x1p-24, x); }
// Beyond pi the guide gives no bound. The card first scales x by 1 / 2 pi, in float32.
inline double angle_error(float x) { return side(x) * (exp2(-21.41) + (fabs(x) > M_PI ? fabs(x) * ULP : 0)); }
inline float fast_sin(float x) { return sin((double)x) + angle_error(x); }
inline float fast_cos(float x) { return cos((double)x) + angle_error(x); }
inline float fast_tan(float x) { return fast_sin(x) / fast_cos(x); }
inline float fast_tanh(float x) { return off_by(0x1p-11, tanh((double)x), x); }
inline float fast_rsqrt(float x) { return off_by(2 * ULP, 1 / sqrt((double)x), x); }
inline float fast_pow(float x, float y) { return fast_exp2(y * fast_log2(x)); }
}  // namespace emu

#define expf emu::fast_exp
#define exp2f emu::fast_exp2
#define exp10f emu::fast_exp10
#define logf emu::fast_log
#define log2f emu::fast_log2
#define log10f emu::fast_log10
#define sinf emu::fast_sin
#define cosf emu::fast_cos
#define tanf emu::fast_tan
#define tanhf emu::fast_tanh
#define rsqrtf emu::fast_rsqrt
#undef powf
#define powf emu::fast_pow
