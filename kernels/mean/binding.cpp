// Checks the arguments and registers the operator and its routes.

#include "../common/routes.h"

#include "mean.h"

namespace kg::mean {
namespace {

using Dims = std::optional<std::vector<int64_t>>;

// Which axes are summed. As in PyTorch, naming none means all of them.
std::vector<bool> summed_axes(const Call& call, const Tensor& x, const Dims& dims) {
  const bool all = !dims || dims->empty();
  std::vector<bool> summed(call.axis(-1) + 1, all);
  for (size_t i = 0; !all && i < dims->size(); ++i) {
    const int64_t axis = call.axis((*dims)[i]);
    if (summed[axis]) call.refuse("dim names dimension " + std::to_string(axis) + " twice");
    summed[axis] = true;
  }
  summed.resize(x.dim());
  return summed;
}

// Sums over the axes from `first` up to `end`, as one, and divides. `out` is contiguous.
void sum_run(Call& call, const Tensor& x, int64_t first, int64_t end, int64_t divisor,
             const Tensor& out, Stream stream) {
  const auto sizes = x.sizes(), strides = x.strides();
  Axes kept, summed;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    (axis < first || axis >= end ? kept : summed).push(sizes[axis], strides[axis]);
  }
  if (summed.used > 1 && x.numel()) {
    return sum_run(call, call.copy(x, x.scalar_type()), first, end, divisor, out, stream);
  }
  reduce({x.const_data_ptr(), call.floating("the input", x), kept.count(), summed.count(),
          summed.used ? summed.strides[0] : 1, target<void>(out), call.floating("the result", out),
          static_cast<float>(divisor), kept},
         call, stream);
}

// Neighbouring axes are summed as one. The last run of them goes first, in float32.
Tensor run(Tensor x, Dims dims, bool keepdim, std::optional<ScalarType> dtype, bool divide) {
  Call call(divide ? "mean" : "sum", x);
  const ScalarType given = x.scalar_type(), type = dtype.value_or(given);
  call.floating("the input", type);
  const std::vector<bool> summed = summed_axes(call, x, dims);
  const Stream stream = call.enter_gpu();
  const auto sizes = x.sizes();
  std::vector<int64_t> shape;
  int64_t count = 1, first = 0, end = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (summed[axis]) count *= sizes[axis];
    if (!summed[axis] || keepdim) shape.push_back(summed[axis] ? 1 : sizes[axis]);
  }
  const bool read_as_given = type == given || (type == ScalarType::Float && is_floating(given));
  Tensor rest = read_as_given ? x : call.copy(x, type);
  for (int64_t axis = x.dim() - 1; axis >= 0; --axis) {
    if (!summed[axis]) continue;
    if (end && axis + 1 < first) {
      std::vector<int64_t> smaller = rest.sizes().vec();
      smaller.erase(smaller.begin() + first, smaller.begin() + end);
      const Tensor sums = call.empty(smaller);
      sum_run(call, rest, first, end, 1, sums, stream);
      rest = sums, end = 0;
    }
    first = axis, end = std::max(end, axis + 1);
  }
  const Tensor out = call.empty(shape, type);
  sum_run(call, rest, first, end, divide ? count : 1, out, stream);
  return out;
}

Tensor mean(Tensor x, Dims dims, bool keepdim, std::optional<ScalarType> dtype) {
  require_kernel("mean", dtype.value_or(x.scalar_type()));
  return run(x, std::move(dims), keepdim, dtype, true);
}

// The mode leaves sums in other dtypes to PyTorch.
Tensor sum(Tensor x, Dims dims, bool keepdim, std::optional<ScalarType> dtype) {
  if (is_floating(dtype.value_or(x.scalar_type()))) {
    return run(x, std::move(dims), keepdim, dtype, false);
  }
  summed_axes(Call("sum", x), x, dims);
  return std::get<0>(call_original<Tensor>("sum", "dim_IntList", x, dims, keepdim, dtype));
}

constexpr char kSignature[] =
    "(Tensor x, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor";
constexpr Route kRoutes[]{{"mean.dim", kSignature, TORCH_BOX(&mean)},
                          {"sum.dim_IntList", kSignature, TORCH_BOX(&sum)}};

}  // namespace

KERNELGATE_LIBRARY(m) {
  m.def(
      "forward(Tensor x, int[]? dim, bool keepdim, ScalarType? dtype, bool divide=True) -> Tensor");
  define_routes<kRoutes>(m);
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) { m.impl("forward", TORCH_BOX(&run)); }

}  // namespace kg::mean
