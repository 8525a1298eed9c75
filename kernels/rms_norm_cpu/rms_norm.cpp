// y[b,d] = x[b,d] weight[d] / sqrt(mean over d of x[b,d]^2 + 1e-6), on the CPU.
//
// One thread takes the rows in turn and reads each twice, the second time from the cache. It is
// the smallest whole example: a machine without a GPU builds, checks and times it for real.

#include <cmath>

#include "../common/binding.h"

namespace kg::rms_norm {
namespace {

constexpr int kLanes = 16;  // independent sums, which the compiler keeps in vector registers

float sum_of_squares(const float* row, int64_t cols) {
  float lanes[kLanes] = {}, sum = 0;
  int64_t d = 0;
  for (; d + kLanes <= cols; d += kLanes) {
    for (int i = 0; i < kLanes; ++i) lanes[i] += row[d + i] * row[d + i];
  }
  for (; d < cols; ++d) sum += row[d] * row[d];
  for (float lane : lanes) sum += lane;
  return sum;
}

Tensor run(Tensor input, Tensor weight) {
  const Call call("rms_norm_cpu", input);
  if (!input.is_cpu()) call.refuse("the tensors must be on the CPU");
  const Tensor rows = torch::stable::contiguous(input), scales = torch::stable::contiguous(weight);
  const Matrix x = call.matrix("x", rows, kAnySize, kAnySize);
  const Vector w = call.vector("weight", scales, x.cols);
  const Tensor out = call.empty({x.rows, x.cols});
  float* y = target(out);
  for (int64_t b = 0; b < x.rows; ++b) {
    const float* row = x.data + b * x.cols;
    const float scale = 1 / std::sqrt(sum_of_squares(row, x.cols) / x.cols + 1e-6f);
    for (int64_t d = 0; d < x.cols; ++d) y[b * x.cols + d] = row[d] * scale * w.data[d];
  }
  return out;
}

}  // namespace

KERNELGATE_LIBRARY(m) { m.def("forward(Tensor x, Tensor weight) -> Tensor"); }

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) { m.impl("forward", TORCH_BOX(&run)); }

}  // namespace kg::rms_norm
