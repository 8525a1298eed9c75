// C = round(scale × A B) + bias, for each matrix of a batch.
//
// One float32 sum over a long K would lose its later terms, so K is cut at fixed places:
//
//   - Fused multiply-adds sum a segment of 512 steps. A part is 32 segments, added in order.
//   - The tensor cores sum a part of 32768 steps in order.
//   - Parts are added in order in groups of 32, those groups likewise, and so on.
//
// A term's place in this order follows from its k alone. So neither the tile that an element falls
// in, nor the size of the batch, nor zeros after the end of K can change its bits.
#pragma once

#include "../common/views.h"

namespace kg::matmul {

constexpr int kSegmentDepth = 512, kGroupSize = 32;
constexpr int kFmaPartDepth = kGroupSize * kSegmentDepth, kTensorCorePartDepth = 32768;

// The rows of A or the columns of B: lines that run along K.
struct Operand {
  const void* data;
  int64_t lines, line_stride, depth_stride, batch_stride;
};

// Groups of neighbouring rows of A, each with a matrix of B of its own. Or groups of steps along K,
// each with a matrix of the result of its own. A group's sums have the bits that they have alone.
struct Groups {
  enum Axis { kNone, kRows, kDepth } axis = kNone;
  int count = 0;
  const int32_t* ends = nullptr;  // in the GPU's memory, ascending
  int first = 0;                  // the row or the group at which a slice of the product starts
};

struct Product {
  Dtype dtype;
  Operand a, b;
  int64_t batch, depth;
  float scale;
  const void* bias;  // or null
  int64_t bias_stride;
  void* out;
  Dtype out_dtype;  // that of the operands, or else float32 and there is no bias
  int64_t out_row_stride, out_batch_stride;
  Groups groups = {};
  // Set by `multiply`. The kernels write each part of K as a result of its own. A float32 product
  // with few tiles takes single segments as its parts, which changes no bit.
  int64_t parts = 1;
  int part_depth = 0;

  int64_t matrices_of(const Operand& x) const {
    return !x.batch_stride ? 1 : groups.axis == Groups::kRows ? groups.count : batch;
  }
};

// Counts matrices, rows and columns of a result.
struct Extent {
  int64_t batch, rows, cols;
};

// The product of the results from `first` on, and of at most `most` of them.
Product slice_of(const Product& whole, Extent first, Extent most);

void multiply(Product product, Scratch& scratch, Stream stream);

// Whether the kernels can read it in aligned 16-byte words, along K or across it.
bool is_readable(const Operand& x, int64_t depth, Dtype dtype);
// Replaces operands by copies where their layout or dtype needs it, and a K of 0 by one step of
// zeros.
void make_readable(Product& product, bool in_words, Scratch& scratch, Stream stream);

using Multiply = void (*)(const Product&, Stream);

// A kernel with an estimate of its time. The default stands for one that cannot run.
struct Choice {
  Multiply run = nullptr;
  float cycles = 1e38f;
};

template <typename... Others>
Choice cheapest(Choice best, Others... others) {
  ((best = others.cycles < best.cycles ? others : best), ...);
  return best;
}

// 16-bit operands in aligned runs, on Hopper.
void multiply_in_warpgroups(const Product& product, Stream stream);
// The same with `mma.sync`. On Hopper it serves only groups along K, where TMA cannot stop.
void multiply_in_warps(const Product& product, Stream stream);
// The same, for the float32 sums of the parts, where each operand is one contiguous line.
void multiply_parts_of_dots(const Product& product, Stream stream);

// Float32 operands, whatever the result's dtype. Rows and wide tiles need them in aligned runs.
bool prefers_dots(const Product& product);
void multiply_in_dots(const Product& product, Stream stream);
bool prefers_rows(const Product& product);
void multiply_in_rows(const Product& product, Stream stream);
Choice choose_wide_tile(const Product& product);
Choice choose_narrow_tile(const Product& product);

// The product whose results are the plain float32 sums of each part, in rows of whole words.
Product with_part_sums(Product product, float* sums);

// Finishes the product from those sums, which it overwrites.
void add_parts(const Product& product, float* sums, Stream stream);

}  // namespace kg::matmul
