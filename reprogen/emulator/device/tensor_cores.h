// nvcuda::wmma. CUDA doesn't say which lane holds which elements, so a kernel can't depend on it.
#pragma once
#include "numbers.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

constexpr emu::Number number_of(const half*) { return emu::Number::HALF; }
constexpr emu::Number number_of(const nv_bfloat16*) { return emu::Number::BFLOAT16; }
constexpr emu::Number number_of(const float*) { return emu::Number::FLOAT; }
constexpr emu::Number number_of(const signed char*) { return emu::Number::INT8; }
constexpr emu::Number number_of(const unsigned char*) { return emu::Number::UINT8; }
constexpr emu::Number number_of(const int*) { return emu::Number::INT32; }

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
  static_assert(M * N == 256 && K == 16, "this shape of fragment");
  static constexpr int rows = std::is_same_v<Use, matrix_b> ? K : M;
  static constexpr int columns = std::is_same_v<Use, matrix_a> ? K : N;
  static constexpr int num_elements = rows * columns / 32;
  T x[num_elements];

  emu::Tile tile(bool column_major = std::is_same_v<Layout, col_major>) const {
    return {const_cast<T*>(x), number_of(x), rows, columns, column_major};
  }
};

template <class Fragment, class T> void fill_fragment(Fragment& fragment, T value) {
  for (auto& element : fragment.x) element = value;
}
template <class Fragment> void load_matrix_sync(Fragment& fragment, const void* memory, unsigned stride) {
  emu_load_tile(fragment.tile(), memory, stride);
}
template <class Fragment> void load_matrix_sync(Fragment& fragment, const void* memory, unsigned stride, layout_t layout) {
  emu_load_tile(fragment.tile(layout == mem_col_major), memory, stride);
}
template <class Fragment> void store_matrix_sync(void* memory, const Fragment& fragment, unsigned stride, layout_t layout) {
  emu_store_tile(fragment.tile(layout == mem_col_major), memory, stride);
}
template <class D, class A, class B, class C> void mma_sync(D& result, const A& left, const B& right, const C& addend) {
  emu_multiply_tiles(result.tile(), left.tile(), right.tile(), addend.tile());
}

}  // namespace nvcuda::wmma
