// Checks the arguments and registers the operators.

#include "../common/binding.h"

#include "dirichlet.h"

namespace kg::dirichlet {
namespace {

constexpr const char* kName = "dirichlet_multinomial";

// `room` holds two doubles for each row.
Totals totals_in(double* room, int64_t rows) {
  if (!room) return {};
  float* counts = reinterpret_cast<float*>(room + rows);
  return {room, counts, counts + rows};
}

std::tuple<Tensor, Tensor> run_forward(Tensor counts, Tensor log_alpha, bool training) {
  Call call(kName, counts);
  const Matrix n = call.matrix("counts", counts, kAnySize, kAnySize);
  const Vector a = call.vector("log_alpha", log_alpha, n.cols);
  const Stream stream = call.enter_gpu();
  const Tensor out = call.empty({n.rows});
  const Tensor totals = call.empty({training ? n.rows : 0, 2}, ScalarType::Double);
  forward({n, a, target(out), totals_in(target<double>(totals), n.rows)}, stream);
  return {out, totals};
}

std::tuple<Tensor, Tensor> run_backward(Tensor grad, Tensor counts, Tensor log_alpha, Tensor totals,
                                        bool for_counts) {
  Call call(kName, counts);
  const Matrix n = call.matrix("counts", counts, kAnySize, kAnySize);
  const Vector a = call.vector("log_alpha", log_alpha, n.cols);
  const Vector g = call.vector("grad", grad, n.rows);
  const double* room = call.saved<double>("totals", totals, {n.rows, 2}, ScalarType::Double);
  const Stream stream = call.enter_gpu();
  const Tensor grad_counts = call.empty({for_counts ? n.rows : 0, n.cols});
  const Tensor grad_log_alpha = call.empty({n.cols});
  const Totals sums = totals_in(const_cast<double*>(room), n.rows);
  backward({g, n, a, sums, target(grad_counts), target(grad_log_alpha)}, call, stream);
  return {grad_counts, grad_log_alpha};
}

}  // namespace

KERNELGATE_LIBRARY(m) {
  m.def("forward(Tensor counts, Tensor log_alpha, bool training) -> (Tensor, Tensor)");
  m.def(
      "backward(Tensor grad, Tensor counts, Tensor log_alpha, Tensor totals, bool for_counts)"
      " -> (Tensor, Tensor)");
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) {
  m.impl("forward", TORCH_BOX(&run_forward));
  m.impl("backward", TORCH_BOX(&run_backward));
}

}  // namespace kg::dirichlet
