// Checks the arguments and registers the operator.

#include "../common/binding.h"

#include "mean.h"

namespace kg::mean {
namespace {

// Sums over the axes from `first` up to `end`, as one, and divides.
Tensor run(Tensor x, int64_t first, int64_t end, int64_t divisor, ScalarType type) {
  Call call("mean", x);
  const Dtype dtype = call.floating("the input", x);
  if (first < 0 || first > end || end > x.dim()) call.refuse("the axes are out of range");
  const Stream stream = call.enter_gpu();
  const auto sizes = x.sizes(), strides = x.strides();
  Axes kept, summed;
  std::vector<int64_t> shape;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    const bool keep = axis < first || axis >= end;
    (keep ? kept : summed).push(sizes[axis], strides[axis]);
    if (keep) shape.push_back(sizes[axis]);
  }
  if (summed.used > 1 && x.numel())
    return run(torch::stable::contiguous(x), first, end, divisor, type);
  const Tensor out = call.empty(shape, type);
  reduce(
      {x.const_data_ptr(), dtype, kept.count(), summed.count(), summed.used ? summed.strides[0] : 1,
       target<void>(out), call.floating("the result", out), static_cast<float>(divisor), kept},
      call, stream);
  return out;
}

}  // namespace

KERNELGATE_LIBRARY(m) {
  m.def("forward(Tensor x, int first, int end, SymInt divisor, ScalarType dtype) -> Tensor");
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) { m.impl("forward", TORCH_BOX(&run)); }

}  // namespace kg::mean
