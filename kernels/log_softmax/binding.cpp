// Checks the arguments and registers the operator.

#include "../common/binding.h"

#include "softmax.h"

namespace kg::softmax {
namespace {

// Along the last axis. `widen` asks for a float32 result.
Tensor run(Tensor x, bool logarithm, bool widen) {
  Call call(logarithm ? "log_softmax" : "softmax", x);
  const Dtype dtype = call.floating("the input", x);
  const Stream stream = call.enter_gpu();
  const auto sizes = x.sizes(), strides = x.strides();
  if (x.numel() && !sizes.empty() && sizes.back() > 1 && strides.back() != 1) {
    return run(torch::stable::contiguous(x), logarithm, widen);
  }
  const Tensor out = call.empty(sizes.vec(), widen ? ScalarType::Float : x.scalar_type());
  Rows rows{x.const_data_ptr(), dtype, 1, 1, target<void>(out), widen, logarithm};
  for (size_t axis = 0; axis + 1 < sizes.size(); ++axis) rows.axes.push(sizes[axis], strides[axis]);
  if (!sizes.empty()) rows.cols = sizes.back();
  rows.count = rows.axes.count();
  normalise(rows, call, stream);
  return out;
}

}  // namespace

KERNELGATE_LIBRARY(m) { m.def("forward(Tensor x, bool logarithm, bool widen) -> Tensor"); }

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) { m.impl("forward", TORCH_BOX(&run)); }

}  // namespace kg::softmax
