// How 16-bit tiles lie in shared memory: in rows of 128 bytes, whose eight words change places by
// the row's number, so that eight rows can be read at once.
//
// A row holds 64 steps along K of one line, if the operand is contiguous along K. Otherwise it
// holds 64 lines at one step, and 64 such rows make a panel.
#pragma once

#include "../common/element.cuh"

namespace kg::matmul {

constexpr int kRowBytes = 128, kRowElements = 64, kPanelBytes = 64 * kRowBytes;
constexpr int kSwizzleBytes = 8 * kRowBytes;

// The offset of a 16-byte word.
__device__ inline uint32_t swizzled(uint32_t row, uint32_t word) {
  return row * kRowBytes + (word ^ row % 8) * 16;
}

}  // namespace kg::matmul
