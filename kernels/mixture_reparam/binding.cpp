// Checks the arguments and registers the operators.

#include "../common/binding.h"

#include "reparam.h"

namespace kg::reparam {
namespace {

constexpr const char* kName = "mixture_reparam";

Mixture read_mixture(const Call& call, const Tensor& mu, const Tensor& log_var,
                     const std::optional<Tensor>& logits) {
  const Cube means = call.cube("mu", mu, kAnySize, kAnySize, kAnySize);
  if (means.layers < 1 || means.layers > (1 << 30)) {
    call.refuse("there must be between 1 and 2^30 components");
  }
  if (means.layers > 1 && !logits) call.refuse("several components need logits");
  return {means, call.cube("log_var", log_var, means.rows, means.layers, means.cols),
          logits ? call.vector("logits", *logits, means.layers) : Vector{}};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> run_forward(Tensor mu, Tensor log_var,
                                                       std::optional<Tensor> logits, Tensor seed,
                                                       bool training) {
  Call call(kName, mu);
  const Mixture m = read_mixture(call, mu, log_var, logits);
  const int64_t* key = call.saved<int64_t>("seed", seed, {1}, ScalarType::Long);
  const Stream stream = call.enter_gpu();
  const int64_t rows = m.mu.rows, kept = training ? rows : 0;
  const Tensor z = call.empty({rows, m.mu.cols}), log_q = call.empty({rows});
  const Tensor chosen = call.empty({kept}, ScalarType::Long);
  const Tensor shares = call.empty({kept, m.mu.layers});
  forward({m, key, target(z), target(log_q), target<int64_t>(chosen), target(shares)}, stream);
  return {z, log_q, chosen, shares};
}

std::tuple<Tensor, Tensor, Tensor> run_backward(Tensor grad_z, Tensor grad_log_q, Tensor mu,
                                                Tensor log_var, std::optional<Tensor> logits,
                                                Tensor z, Tensor chosen, Tensor shares) {
  Call call(kName, mu);
  const Mixture m = read_mixture(call, mu, log_var, logits);
  const int64_t rows = m.mu.rows, components = m.mu.layers, cols = m.mu.cols;
  Backward args{m,
                call.matrix("grad_z", grad_z, rows, cols),
                call.vector("grad_log_q", grad_log_q, rows),
                call.saved<float>("z", z, {rows, cols}, ScalarType::Float),
                call.saved<float>("shares", shares, {rows, components}, ScalarType::Float),
                call.saved<int64_t>("chosen", chosen, {rows}, ScalarType::Long)};
  const Stream stream = call.enter_gpu();
  args.chunks = backward_chunks(rows);
  const Tensor grad_mu = call.empty({rows, components, cols});
  const Tensor grad_log_var = call.empty({rows, components, cols});
  const Tensor grad_logits = call.empty({m.logits.size});
  const Tensor partials = call.empty({args.chunks, m.logits.size}, ScalarType::Double);
  args.grad_mu = target(grad_mu);
  args.grad_log_var = target(grad_log_var);
  args.grad_logits = target(grad_logits);
  args.partials = target<double>(partials);
  backward(args, stream);
  return {grad_mu, grad_log_var, grad_logits};
}

}  // namespace

KERNELGATE_LIBRARY(m) {
  m.def(
      "forward(Tensor mu, Tensor log_var, Tensor? logits, Tensor seed, bool training)"
      " -> (Tensor, Tensor, Tensor, Tensor)");
  m.def(
      "backward(Tensor grad_z, Tensor grad_log_q, Tensor mu, Tensor log_var, Tensor? logits,"
      " Tensor z, Tensor chosen, Tensor shares) -> (Tensor, Tensor, Tensor)");
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) {
  m.impl("forward", TORCH_BOX(&run_forward));
  m.impl("backward", TORCH_BOX(&run_backward));
}

}  // namespace kg::reparam
