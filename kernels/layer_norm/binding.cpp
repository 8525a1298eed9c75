// Checks the arguments and registers the operators and their routes.

#include <cfloat>

#include "../common/routes.h"
#include "norm.h"

namespace kg::norm {
namespace {

using Sizes = std::vector<int64_t>;
using Parameter = std::optional<Tensor>;

// PyTorch's C++ API passes an undefined tensor for None.
bool is_given(const Parameter& parameter) { return parameter && parameter->defined(); }

// The rows run along the last axes of `x`, which must have the sizes `shape`.
void check_shapes(const Call& call, const Tensor& x, const Sizes& shape, const Parameter& weight,
                  const Parameter& bias) {
  const auto sizes = x.sizes();
  if (shape.empty()) call.refuse("there must be a dimension to normalise over");
  if (shape.size() > sizes.size() ||
      !std::equal(shape.begin(), shape.end(), sizes.end() - shape.size())) {
    call.refuse("the input's shape must end in " + Call::spell(shape) + ", not be " +
                Call::spell(sizes));
  }
  if (is_given(weight)) call.expect("weight", *weight, shape, x.scalar_type());
  if (is_given(bias)) call.expect("bias", *bias, shape, x.scalar_type());
}

// Returns the result. With `statistics` it also returns each row's mean, if `centred`, and rstd.
std::tuple<Tensor, Tensor, Tensor> run(const Tensor& x, const Sizes& shape, Parameter weight,
                                       Parameter bias, double eps, bool centred, bool statistics) {
  Call call(centred ? "layer_norm" : "rms_norm", x);
  const Dtype dtype = call.floating("the input", x);
  check_shapes(call, x, shape, weight, bias);
  const Stream stream = call.enter_gpu();
  const auto sizes = x.sizes(), strides = x.strides();
  Sizes of_rows = sizes.vec();
  Axes before, along;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const bool in_row = axis + shape.size() >= sizes.size();
    (in_row ? along : before).push(sizes[axis], strides[axis]);
    if (in_row) of_rows[axis] = 1;
  }
  const bool in_words = along.used == 1 && along.strides[0] == 1 &&
                        are_whole_words(along.count(), dtype) &&
                        before.strides_divide_by(16 / bytes_of(dtype));
  if (!(in_words || x.is_contiguous()) || (x.numel() && !is_aligned(x.const_data_ptr()))) {
    return run(call.copy(x, x.scalar_type()), shape, weight, bias, eps, centred, statistics);
  }
  const auto readable = [&](Parameter& parameter) -> const void* {
    if (!is_given(parameter)) return nullptr;
    if (!parameter->is_contiguous() || !is_aligned(parameter->const_data_ptr())) {
      parameter = call.copy(*parameter, x.scalar_type());
    }
    return parameter->const_data_ptr();
  };
  Tensor out = call.empty(sizes, x.scalar_type()), means, rstds;
  float* to_means = statistics && centred ? target(means = call.empty(of_rows)) : nullptr;
  float* to_rstds = statistics ? target(rstds = call.empty(of_rows)) : nullptr;
  normalise(
      {x.const_data_ptr(), readable(weight), readable(bias), dtype, before.count(), along.count(),
       static_cast<float>(eps), centred, target<void>(out), to_means, to_rstds, before},
      call, stream);
  return {std::move(out), std::move(means), std::move(rstds)};
}

// The mode leaves other dtypes to PyTorch.
template <bool kRouted>
std::tuple<Tensor, Tensor, Tensor> layer_norm(const Tensor& x, const Sizes& shape,
                                              const Parameter& weight, const Parameter& bias,
                                              double eps) {
  if (!kRouted || is_floating(x.scalar_type()))
    return run(x, shape, weight, bias, eps, /*centred=*/true, /*statistics=*/true);
  check_shapes(Call("layer_norm", x), x, shape, weight, bias);
  return call_original<Tensor, Tensor, Tensor>("native_layer_norm", "", x, shape, weight, bias,
                                               eps);
}

template <bool kRouted>
std::tuple<Tensor, Tensor> rms_norm(const Tensor& x, const Sizes& shape, const Parameter& weight,
                                    std::optional<double> eps) {
  if (!kRouted || is_floating(x.scalar_type())) {
    const auto [out, _, rstds] = run(x, shape, weight, {}, eps.value_or(FLT_EPSILON),
                                     /*centred=*/false, /*statistics=*/true);
    return {out, rstds};
  }
  check_shapes(Call("rms_norm", x), x, shape, weight, {});
  return call_original<Tensor, Tensor>("_fused_rms_norm", "", x, shape, weight, eps);
}

// For calls that want no gradient. The statistics of a short row take as many bytes as the row.
Tensor result_alone(const Tensor& x, const Sizes& shape, const Parameter& weight,
                    const Parameter& bias, std::optional<double> eps, bool centred) {
  return std::get<0>(
      run(x, shape, weight, bias, eps.value_or(FLT_EPSILON), centred, /*statistics=*/false));
}

constexpr char kLayerNorm[] =
    "(Tensor x, SymInt[] shape, Tensor? weight, Tensor? bias, float eps) -> (Tensor, Tensor, "
    "Tensor)";
constexpr char kRmsNorm[] =
    "(Tensor x, SymInt[] shape, Tensor? weight, float? eps) -> (Tensor, Tensor)";
constexpr Route kRoutes[]{{"native_layer_norm", kLayerNorm, TORCH_BOX(&layer_norm<true>)},
                          {"_fused_rms_norm", kRmsNorm, TORCH_BOX(&rms_norm<true>)}};

}  // namespace

KERNELGATE_LIBRARY(m) {
  m.def((std::string("layer_norm") + kLayerNorm).c_str());
  m.def((std::string("rms_norm") + kRmsNorm).c_str());
  m.def(
      "result_alone(Tensor x, SymInt[] shape, Tensor? weight, Tensor? bias, float? eps, bool "
      "centred) -> Tensor");
  define_routes<kRoutes>(m);
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) {
  m.impl("layer_norm", TORCH_BOX(&layer_norm<false>));
  m.impl("rms_norm", TORCH_BOX(&rms_norm<false>));
  m.impl("result_alone", TORCH_BOX(&result_alone));
}

}  // namespace kg::norm
