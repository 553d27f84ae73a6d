// Tensor cores, as nvcuda::wmma offers them. Each operation is done once, for its whole warp.
#include "block.h"
#include "numbers.h"

namespace emu {
namespace {

constexpr int LARGEST_TILE = 32 * 16;
constexpr uint64_t WORK_OF_A_PRODUCT = 400;

struct Transfer {
  Tile tile;
  char* memory;
  unsigned stride;
  Action action;
};

struct Product {
  Tile result, left, right, addend;
};

size_t size_of(Number number) {
  if (number == Number::INT8 || number == Number::UINT8) return 1;
  return number == Number::HALF || number == Number::BFLOAT16 ? 2 : 4;
}

template <class Operands> const Operands& operands_of(const Thread& lane) {
  return *static_cast<const Operands*>(lane.operands);
}

void with_the_warp(void (*operation)(Thread*), const void* operands) {
  Thread& me = *running->me;
  me.lanes = ~0u;
  me.source = -1;
  me.operation = operation;
  me.operands = operands;
  running->wait(Thread::AT_WARP_OPERATION);
}

// A fragment is kept by rows, whatever the order of the memory that it meets.
void transfer(Thread* warp) {
  auto [tile, memory, stride, action] = operands_of<Transfer>(*warp);
  size_t size = size_of(tile.number), share = tile.rows * tile.columns / WARP * size;
  int lines = tile.column_major ? tile.columns : tile.rows, length = tile.column_major ? tile.rows : tile.columns;
  running->require_alignment(memory, 32);
  running->require_alignment(memory + stride * size, 16);

  char whole[LARGEST_TILE * 4];
  if (action == Action::WRITES)
    for (unsigned lane = 0; lane < WARP; lane++)
      memcpy(whole + lane * share, operands_of<Transfer>(warp[lane]).tile.elements, share);
  for (int line = 0; line < lines; line++) {
    char* start = memory + size_t(line) * stride * size;
    running->access(start, length * size, action);
    auto move = [action = action](char* own, char* theirs, size_t bytes) {
      action == Action::WRITES ? memcpy(theirs, own, bytes) : memcpy(own, theirs, bytes);
    };
    if (!tile.column_major) move(whole + line * length * size, start, length * size);
    else for (int n = 0; n < length; n++) {
      char* own = whole + (n * tile.columns + line) * size;
      size == 2 ? move(own, start + n * 2, 2) : move(own, start + n * size, size);  // the first is inlined
    }
  }
  if (action == Action::READS)
    for (unsigned lane = 0; lane < WARP; lane++)
      memcpy(operands_of<Transfer>(warp[lane]).tile.elements, whole + lane * share, share);
}

template <class Stored, class Sum, class Widen> void gather(Thread* warp, Tile Product::*which, Sum* matrix, Widen widen) {
  for (unsigned lane = 0; lane < WARP; lane++) {
    const Tile& tile = operands_of<Product>(warp[lane]).*which;
    auto* from = static_cast<const Stored*>(tile.elements);
    for (int n = 0, share = tile.rows * tile.columns / WARP; n < share; n++) *matrix++ = widen(from[n]);
  }
}

template <class Sum> void gather(Thread* warp, Tile Product::*which, Sum* matrix) {
  auto as_it_is = [](auto value) { return value; };
  switch ((operands_of<Product>(*warp).*which).number) {
    case Number::HALF: return gather<uint16_t>(warp, which, matrix, [](uint16_t bits) { return HALVES[bits]; });
    case Number::BFLOAT16: return gather<uint16_t>(warp, which, matrix, [](uint32_t bits) { return same_bits<float>(bits << 16); });
    case Number::FLOAT: return gather<float>(warp, which, matrix, as_it_is);
    case Number::INT8: return gather<int8_t>(warp, which, matrix, as_it_is);
    case Number::UINT8: return gather<uint8_t>(warp, which, matrix, as_it_is);
    case Number::INT32: return gather<int32_t>(warp, which, matrix, as_it_is);
  }
}

template <class Sum> void multiply(Thread* warp) {
  const Product& shapes = operands_of<Product>(*warp);
  int rows = shapes.result.rows, columns = shapes.result.columns, depth = shapes.left.columns;
  Sum left[LARGEST_TILE], right[LARGEST_TILE], sums[LARGEST_TILE];
  gather(warp, &Product::left, left);
  gather(warp, &Product::right, right);
  gather(warp, &Product::addend, sums);
  for (int row = 0; row < rows; row++)
    for (int first = 0; first < columns; first += 8) {  // a fixed count, for the vectoriser
      Sum eight[8];
      memcpy(eight, sums + row * columns + first, sizeof eight);
      for (int k = 0; k < depth; k++)
        for (int n = 0; n < 8; n++) eight[n] += left[row * depth + k] * right[k * columns + first + n];
      memcpy(sums + row * columns + first, eight, sizeof eight);
    }

  int share = rows * columns / WARP;
  for (unsigned lane = 0; lane < WARP; lane++) {
    void* to = operands_of<Product>(warp[lane]).result.elements;
    if (shapes.result.number != Number::HALF) memcpy(to, sums + lane * share, share * sizeof(Sum));
    else for (int n = 0; n < share; n++) static_cast<uint16_t*>(to)[n] = float_to_half(sums[lane * share + n]);
  }
  running->work += WORK_OF_A_PRODUCT;
}

}  // namespace
}  // namespace emu

using namespace emu;

void emu_load_tile(Tile tile, const void* memory, unsigned stride) {
  Transfer operands{tile, static_cast<char*>(const_cast<void*>(memory)), stride, Action::READS};
  with_the_warp(transfer, &operands);
}

void emu_store_tile(Tile tile, void* memory, unsigned stride) {
  Transfer operands{tile, static_cast<char*>(memory), stride, Action::WRITES};
  with_the_warp(transfer, &operands);
}

void emu_multiply_tiles(Tile result, Tile left, Tile right, Tile addend) {
  Product operands{result, left, right, addend};
  with_the_warp(result.number == Number::INT32 ? multiply<int32_t> : multiply<float>, &operands);
}
