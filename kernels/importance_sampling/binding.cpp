// Checks the arguments and registers the operator.

#include "../common/binding.h"

#include "importance.h"

namespace kg::importance {
namespace {

std::tuple<Tensor, Tensor> run(Tensor samples, Tensor mix_weights, Tensor mix_mus, Tensor mix_stds,
                               Tensor q_mu, Tensor q_std) {
  Call call("importance_sampling", samples);
  const Matrix x = call.matrix("samples", samples, kAnySize, kAnySize);
  const Vector weights = call.vector("mix_weights", mix_weights, kAnySize);
  const Problem problem{x,
                        weights,
                        call.matrix("mix_mus", mix_mus, weights.size, x.cols),
                        call.matrix("mix_stds", mix_stds, weights.size, x.cols),
                        call.vector("q_mu", q_mu, x.cols),
                        call.vector("q_std", q_std, x.cols)};
  if (x.rows == 0) call.refuse("there must be at least one sample");
  if (weights.size == 0) call.refuse("there must be at least one component");
  const Stream stream = call.enter_gpu();

  const Pass& pass = pass_for(problem);
  const int64_t blocks = pass.blocks(problem);
  const Tensor partials = call.empty({blocks, kFields + x.cols}, ScalarType::Double);
  const Tensor mean = call.empty({x.cols}), ess = call.empty({});
  pass.launch(problem, blocks, target<double>(partials), call, stream);
  merge(target<double>(partials), blocks, x.cols, target(mean), target(ess), stream);
  return {mean, ess};
}

}  // namespace

KERNELGATE_LIBRARY(m) {
  m.def(
      "forward(Tensor samples, Tensor mix_weights, Tensor mix_mus, Tensor mix_stds, Tensor q_mu,"
      " Tensor q_std) -> (Tensor, Tensor)");
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) { m.impl("forward", TORCH_BOX(&run)); }

}  // namespace kg::importance
