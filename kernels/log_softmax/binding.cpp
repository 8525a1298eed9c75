// Checks the arguments and registers the operator and its routes.

#include "../common/routes.h"

#include "softmax.h"

namespace kg::softmax {
namespace {

// `widen` asks for a float32 result.
Tensor run(Tensor x, int64_t dim, bool logarithm, bool widen) {
  Call call(logarithm ? "log_softmax" : "softmax", x);
  const Dtype dtype = call.floating("the input", x);
  const int64_t axis = call.axis(dim), last = call.axis(-1);
  const Stream stream = call.enter_gpu();
  if (widen && axis != last) return run(call.copy(x, ScalarType::Float), axis, logarithm, false);
  const auto sizes = x.sizes(), strides = x.strides();
  Axes before;
  for (int64_t i = 0; i < axis; ++i) before.push(sizes[i], strides[i]);
  Slabs shape{before.count(), sizes.empty() ? 1 : sizes[axis], 1};
  for (int64_t i = axis + 1; i <= last; ++i) shape.after *= sizes[i];
  const bool in_rows = shape.after == 1 && (shape.length == 1 || strides[axis] == 1);
  if (!in_rows && !x.is_contiguous()) {
    return run(call.copy(x, x.scalar_type()), axis, logarithm, widen);
  }
  const Tensor out = call.empty(sizes, widen ? ScalarType::Float : x.scalar_type());
  if (x.numel() == 0) return out;
  const void* data = x.const_data_ptr();
  void* result = target<void>(out);
  in_rows
      ? normalise(Rows{data, dtype, shape.before, shape.length, result, widen, logarithm, before},
                  call, stream)
      : normalise(RowsOfSlabs{data, dtype, shape, result, logarithm}, call, stream);
  return out;
}

template <bool kLogarithm>
Tensor routed(Tensor x, int64_t dim, bool widen) {
  require_kernel(kLogarithm ? "log_softmax" : "softmax", x.scalar_type());
  return run(x, dim, kLogarithm, widen && x.scalar_type() != ScalarType::Float);
}

constexpr char kSignature[] = "(Tensor x, int dim, bool half_to_float) -> Tensor";
constexpr Route kRoutes[]{{"_softmax", kSignature, TORCH_BOX(&routed<false>)},
                          {"_log_softmax", kSignature, TORCH_BOX(&routed<true>)}};

}  // namespace

KERNELGATE_LIBRARY(m) {
  m.def("forward(Tensor x, int dim, bool logarithm, bool widen) -> Tensor");
  define_routes<kRoutes>(m);
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) { m.impl("forward", TORCH_BOX(&run)); }

}  // namespace kg::softmax
