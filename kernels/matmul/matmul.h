// C = round(scale × A B) + bias, for each matrix of a batch.
//
// Every element is one float32 sum over K, from first to last. No kernel splits K, so the tile that
// an element falls in, and with it the size of the batch, cannot change its bits.
#pragma once

#include "../common/views.h"

namespace kg::matmul {

// The rows of A or the columns of B: lines that run along K.
struct Operand {
  const void* data;
  int64_t lines, line_stride, depth_stride, batch_stride;
};

struct Product {
  Dtype dtype;
  Operand a, b;
  int64_t batch, depth;
  float scale;
  const void* bias;  // or null
  int64_t bias_stride;
  void* out;
  int64_t out_row_stride, out_batch_stride;
};

void multiply(Product product, Scratch& scratch, Stream stream);

// 16-bit operands in aligned runs, on Hopper.
void multiply_on_tensor_cores(const Product& product, Stream stream);

// Float32 operands, whatever the result's dtype. The wide tiles need them in aligned runs.
bool prefers_narrow_tiles(const Product& product);
void multiply_in_wide_tiles(const Product& product, Stream stream);
void multiply_in_narrow_tiles(const Product& product, Stream stream);

}  // namespace kg::matmul
