// Checks the arguments and registers the operator and its routes.

#include "../common/routes.h"

#include "matmul.h"

namespace kg::matmul {
namespace {

// The kernels count along K in 32 bits, and a stage may reach past its end.
constexpr int64_t kMostDepth = (int64_t{1} << 31) - 1024;
constexpr int64_t kMostGroups = 1 << 16;

// `a` is (M, K) or (batch, M, K), and `b` has as many axes. `widen` asks for a float32 result.
Tensor run(Tensor a, Tensor b, std::optional<Tensor> bias, double scale, bool widen) {
  Call call("matmul", a);
  const Dtype dtype = call.floating("a", a);
  const ScalarType type = a.scalar_type();
  const bool batched = a.dim() == 3;
  if (!batched) call.expect("a", a, {kAnySize, kAnySize}, type);
  const int down = batched, across = down + 1;
  const int64_t batch = batched ? a.size(0) : 1, rows = a.size(down), depth = a.size(across);
  batched ? call.expect("b", b, {batch, depth, kAnySize}, type)
          : call.expect("b", b, {depth, kAnySize}, type);
  const int64_t cols = b.size(across);
  if (bias) call.expect("bias", *bias, {cols}, type);
  if (bias && widen) call.refuse("a widened product takes no bias");
  if (depth > kMostDepth) call.refuse("K must be at most " + std::to_string(kMostDepth));

  const Stream stream = call.enter_gpu();
  const ScalarType out_type = widen ? ScalarType::Float : type;
  const Tensor out =
      batched ? call.empty({batch, rows, cols}, out_type) : call.empty({rows, cols}, out_type);
  const auto operand = [&](const Tensor& t, int lines, int steps) {
    return Operand{t.const_data_ptr(), t.size(lines), t.stride(lines), t.stride(steps),
                   batched ? t.stride(0) : 0};
  };
  multiply({dtype, operand(a, down, across), operand(b, across, down), batch, depth,
            static_cast<float>(scale), bias ? bias->const_data_ptr() : nullptr,
            bias ? bias->stride(0) : 0, target<void>(out), widen ? Dtype::kFloat32 : dtype, cols,
            rows * cols},
           call, stream);
  return out;
}

// A product in batch-invariant mode, where the ATen operator fixes the rank.
Tensor routed(int64_t rank, Tensor a, Tensor b, std::optional<Tensor> bias, double scale,
              bool widen) {
  require_kernel("matrix product", a.scalar_type());
  Call call("matmul", a);
  const ScalarType type = a.scalar_type();
  rank == 3 ? call.expect("a", a, {kAnySize, kAnySize, kAnySize}, type)
            : call.expect("a", a, {kAnySize, kAnySize}, type);
  return run(a, b, bias, scale, widen);
}

template <int kRank>
Tensor plain(Tensor a, Tensor b) {
  return routed(kRank, a, b, std::nullopt, 1, false);
}

// `a` is (M, K). Its rows are in groups if `b` is (groups, K, N), and K is if `b` is (K, N).
Tensor grouped(Tensor a, Tensor b, Tensor ends) {
  Call call("grouped_matmul", a);
  const Dtype dtype = call.floating("a", a);
  const ScalarType type = a.scalar_type();
  call.expect("a", a, {kAnySize, kAnySize}, type);
  call.expect("ends", ends, {kAnySize}, ScalarType::Int);
  const int64_t rows = a.size(0), depth = a.size(1), count = ends.size(0);
  const bool of_rows = b.dim() != 2;
  of_rows ? call.expect("b", b, {count, depth, kAnySize}, type)
          : call.expect("b", b, {depth, kAnySize}, type);
  if (std::max(rows, depth) > kMostDepth || count > kMostGroups) {
    call.refuse("M and K must be at most " + std::to_string(kMostDepth) + ", in at most " +
                std::to_string(kMostGroups) + " groups");
  }

  const Stream stream = call.enter_gpu();
  const int64_t cols = b.size(1 + of_rows);
  Tensor out = of_rows ? call.empty({rows, cols}, type) : call.empty({count, rows, cols}, type);
  if (!count || !depth || !out.numel()) return torch::stable::zero_(out);
  ends = torch::stable::contiguous(ends);
  const Groups groups{of_rows ? Groups::kRows : Groups::kDepth, static_cast<int>(count),
                      static_cast<const int32_t*>(ends.const_data_ptr())};
  const Operand left{a.const_data_ptr(), rows, a.stride(0), a.stride(1), 0};
  const Operand right{b.const_data_ptr(), cols, b.stride(1 + of_rows), b.stride(of_rows),
                      of_rows * b.stride(0)};
  multiply({dtype, left, right, of_rows ? 1 : count, depth, 1, nullptr, 0, target<void>(out), dtype,
            cols, rows * cols, groups},
           call, stream);
  return out;
}

// The usual `addmm`. Each argument that Python need not convert shortens the call.
Tensor linear(Tensor a, Tensor b, Tensor bias) { return routed(2, a, b, bias, 1, false); }

// The stable ABI cannot pass a Scalar, so `addmm` and its like come through Python.
constexpr Route kRoutes[]{{"mm", "(Tensor a, Tensor b) -> Tensor", TORCH_BOX(&plain<2>)},
                          {"bmm", "(Tensor a, Tensor b) -> Tensor", TORCH_BOX(&plain<3>)}};

}  // namespace

KERNELGATE_LIBRARY(m) {
  m.def("forward(Tensor a, Tensor b, Tensor? bias, float scale, bool widen=False) -> Tensor");
  m.def("grouped(Tensor a, Tensor b, Tensor ends) -> Tensor");
  m.def("routed(int rank, Tensor a, Tensor b, Tensor? bias, float scale, bool widen) -> Tensor");
  m.impl("routed", TORCH_BOX(&routed));
  m.def("linear(Tensor a, Tensor b, Tensor bias) -> Tensor").impl("linear", TORCH_BOX(&linear));
  define_routes<kRoutes>(m);
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) {
  m.impl("forward", TORCH_BOX(&run));
  m.impl("grouped", TORCH_BOX(&grouped));
}

}  // namespace kg::matmul
