// Checks the arguments and registers the operator.

#include "../common/binding.h"

#include "softmax.h"

namespace kg::softmax {
namespace {

// `widen` asks for a float32 result, and then the axis must be the last.
Tensor run(Tensor x, int64_t axis, bool logarithm, bool widen) {
  Call call(logarithm ? "log_softmax" : "softmax", x);
  const Dtype dtype = call.floating("the input", x);
  const int64_t last = std::max<int64_t>(x.dim() - 1, 0);
  if (axis < (widen ? last : 0) || axis > last) call.refuse("the axis is out of range");
  const Stream stream = call.enter_gpu();
  const auto sizes = x.sizes(), strides = x.strides();
  Axes before;
  for (int64_t i = 0; i < axis; ++i) before.push(sizes[i], strides[i]);
  Slabs shape{before.count(), sizes.empty() ? 1 : sizes[axis], 1};
  for (int64_t i = axis + 1; i <= last; ++i) shape.after *= sizes[i];
  const bool in_rows = shape.after == 1 && (shape.length == 1 || strides[axis] == 1);
  if (!in_rows && !x.is_contiguous()) {
    return run(torch::stable::contiguous(x), axis, logarithm, widen);
  }
  const Tensor out = call.empty(sizes.vec(), widen ? ScalarType::Float : x.scalar_type());
  if (x.numel() == 0) return out;
  const void* data = x.const_data_ptr();
  void* result = target<void>(out);
  in_rows
      ? normalise(Rows{data, dtype, shape.before, shape.length, result, widen, logarithm, before},
                  call, stream)
      : normalise(RowsOfSlabs{data, dtype, shape, result, logarithm}, call, stream);
  return out;
}

}  // namespace

KERNELGATE_LIBRARY(m) {
  m.def("forward(Tensor x, int axis, bool logarithm, bool widen) -> Tensor");
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) { m.impl("forward", TORCH_BOX(&run)); }

}  // namespace kg::softmax
