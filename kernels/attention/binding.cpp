// Checks the arguments and registers the operators.

#include "../common/binding.h"

#include <cmath>

#include "attention.h"

namespace kg::attention {
namespace {

using Maybe = std::optional<Tensor>;

// The arguments of one call. It keeps the copies that it had to make.
class Arguments : public Call {
 public:
  Problem problem{};

  Arguments(const Tensor& q, const Tensor& k, const Tensor& v, const Maybe& mask,
            const Maybe& origins, const Maybe& query_offsets, const Maybe& key_offsets,
            const Maybe& key_lengths, const Maybe& page_table, double scale, bool causal,
            int64_t window)
      : Call("attention", q), type_(q.scalar_type()) {
    Problem& p = problem;
    p.dtype = floating("q", q);
    expect("q", q, {query_offsets ? 1 : kAnySize, kAnySize, kAnySize, kAnySize}, type_);
    if (query_offsets) expect("query_offsets", *query_offsets, {kAnySize}, ScalarType::Int);
    const int64_t sequences = query_offsets ? query_offsets->size(0) - 1 : q.size(0);
    if (sequences < 0) refuse("query_offsets must not be empty");
    const int64_t batches = key_offsets ? 1 : page_table ? kAnySize : sequences;
    expect("k", k, {batches, kAnySize, kAnySize, q.size(3)}, type_);
    expect("v", v, {k.size(0), k.size(1), k.size(2), kAnySize}, type_);
    if (k.size(1) == 0 || q.size(1) % k.size(1)) {
      refuse("the number of heads of q must be a multiple of that of k");
    }
    if (mask && (query_offsets || key_offsets || page_table)) {
      refuse("a mask cannot be used with offsets or a page_table");
    }
    if (page_table && (key_offsets || origins || !key_lengths)) {
      refuse("a page_table needs key_lengths, and takes no key_offsets or origins");
    }
    if (window < 0 || (window && !causal)) refuse("a window must be positive, and needs causal");
    p.scale = scale, p.inverse_scale = 1 / scale;
    if (!std::isnormal(p.scale) || !std::isnormal(p.inverse_scale) || scale < 0) {
      refuse("the scale must be positive and finite");
    }
    p.sequences = counted(sequences), p.causal = causal;
    p.window = window && window < kMostTokens ? window : kMostTokens;
    p.origins = integers("origins", origins, {sequences}), p.origin_stride = 1;
    p.query_offsets = integers("query_offsets", query_offsets, {sequences + 1});
    p.key_offsets = integers("key_offsets", key_offsets, {sequences + 1});
    p.key_lengths = integers("key_lengths", key_lengths, {sequences});
    p.page_table = integers("page_table", page_table, {sequences, kAnySize});
    if (page_table) {
      p.pages_per_sequence = counted(page_table->size(1));
      counted(page_table->size(1) * k.size(2));
    }
    if (mask) p.mask = mask_of(*mask, {q.size(0), q.size(1), q.size(2), k.size(2)});
    aligned_ = uses_tensor_cores(p.dtype, q.size(3), v.size(3));
    p.q = input(q), p.k = input(k), p.v = input(v);
  }

  Heads input(const Tensor& t) {
    bool fits = (t.size(3) == 1 || t.stride(3) == 1) && (!aligned_ || is_aligned(t.data_ptr()));
    for (int axis = 0; aligned_ && axis < 3; ++axis) {
      fits &= t.size(axis) == 1 || (t.stride(axis) && t.stride(axis) % 8 == 0);
    }
    return view(fits ? t : copy(t));
  }

  // A new tensor like `t` with rows of `dim`. Its heads change faster than its tokens if t's do.
  Tensor output(const Tensor& t, int64_t dim, Heads& heads) const {
    const Tensor out = t.size(2) > 1 && t.stride(1) < t.stride(2)
                           ? transpose(empty({t.size(0), t.size(2), t.size(1), dim}, type_), 1, 2)
                           : empty({t.size(0), t.size(1), t.size(2), dim}, type_);
    heads = view(out);
    return out;
  }

 private:
  int counted(int64_t size) const {
    if (size > kMostTokens) refuse("a size must be at most " + std::to_string(kMostTokens));
    return size;
  }

  Heads view(const Tensor& t) const {
    return {t.data_ptr(),       t.stride(0),        t.stride(1),        t.stride(2),
            counted(t.size(0)), counted(t.size(1)), counted(t.size(2)), counted(t.size(3))};
  }

  Tensor copy(const Tensor& t) { return copies_.emplace_back(Call::copy(t, t.scalar_type())); }

  const int* integers(const char* name, const Maybe& t, Shape shape) {
    if (!t) return nullptr;
    expect(name, *t, shape, ScalarType::Int);
    return static_cast<const int*>((t->is_contiguous() ? *t : copy(*t)).const_data_ptr());
  }

  Mask mask_of(const Tensor& given, const int64_t (&full)[4]) {
    const bool additive = given.scalar_type() != ScalarType::Bool;
    const auto size = [&](int axis) {
      return given.dim() == 4 && given.size(axis) == 1 ? 1 : full[axis];
    };
    expect("the mask", given, {size(0), size(1), size(2), full[3]},
           additive ? type_ : ScalarType::Bool);
    if (given.numel() == 0) return {};
    const Tensor t = full[3] == 1 || given.stride(3) == 1 ? given : copy(given);
    const auto stride = [&](int axis) { return t.size(axis) > 1 ? t.stride(axis) : 0; };
    const auto distinct = [&](int axis) { return stride(axis) ? counted(t.size(axis)) : 1; };
    return {t.const_data_ptr(), additive,    stride(0),   stride(1),
            stride(2),          distinct(0), distinct(1), distinct(2)};
  }

  ScalarType type_;
  bool aligned_ = false;
  std::vector<Tensor> copies_;
};

// Writes `log_sums` for the backward pass, if it is given.
Tensor forward(Tensor q, Tensor k, Tensor v, Maybe mask, Maybe origins, Maybe query_offsets,
               Maybe key_offsets, Maybe key_lengths, Maybe page_table, double scale, bool causal,
               int64_t window, Maybe* log_sums) {
  Arguments call(q, k, v, mask, origins, query_offsets, key_offsets, key_lengths, page_table, scale,
                 causal, window);
  Problem& p = call.problem;
  const Stream stream = call.enter_gpu();
  const Tensor out = call.output(q, v.size(3), p.out);
  if (log_sums)
    p.log_sums = target(log_sums->emplace(call.empty({q.size(0), q.size(1), q.size(2)})));
  if (p.mask.data) scan_mask(p, call, stream);
  attend(p, call, stream);
  return out;
}

// Two operators, so that decoding does not pay for making a second tensor.
template <typename... Args>
struct Forward {
  static Tensor infer(Args... args) { return forward(args..., nullptr); }

  static std::tuple<Tensor, Tensor> train(Args... args) {
    Maybe log_sums;
    const Tensor out = forward(args..., &log_sums);
    return {out, *log_sums};
  }
};

// The last result is the gradient of the scaled scores, and is empty unless `of_scores`.
std::tuple<Tensor, Tensor, Tensor, Tensor> backward(Tensor grad, Tensor out, Tensor log_sums,
                                                    Tensor q, Tensor k, Tensor v, Maybe mask,
                                                    Maybe query_offsets, Maybe key_offsets,
                                                    Maybe key_lengths, double scale, bool causal,
                                                    int64_t window, bool of_scores) {
  Arguments call(q, k, v, mask, {}, query_offsets, key_offsets, key_lengths, {}, scale, causal,
                 window);
  Problem& p = call.problem;
  call.expect("out", out, {q.size(0), q.size(1), q.size(2), v.size(3)}, q.scalar_type());
  call.expect("grad", grad, {q.size(0), q.size(1), q.size(2), v.size(3)}, q.scalar_type());
  p.log_sums = const_cast<float*>(call.saved<float>(
      "log_sums", log_sums, {q.size(0), q.size(1), q.size(2)}, ScalarType::Float));
  const Stream stream = call.enter_gpu();
  p.out = call.input(out);
  Gradients g{call.input(grad)};
  const Tensor of_q = call.output(q, q.size(3), g.q), of_k = call.output(k, k.size(3), g.k);
  const Tensor of_v = call.output(v, v.size(3), g.v);
  Tensor scores = call.empty({of_scores ? q.size(0) : 0, q.size(1), q.size(2), k.size(2)});
  if ((g.scores = target(scores))) zero_(scores);
  if (p.mask.data) scan_mask(p, call, stream);
  differentiate(p, g, call, stream);
  return {of_q, of_k, of_v, scores};
}

}  // namespace

KERNELGATE_LIBRARY(m) {
  const std::string arguments =
      "(Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? origins, Tensor? query_offsets, "
      "Tensor? key_offsets, Tensor? key_lengths, Tensor? page_table, float scale, bool causal, "
      "int window)";
  m.def(("forward" + arguments + " -> Tensor").c_str());
  m.def(("train" + arguments + " -> (Tensor, Tensor)").c_str());
  m.def(
      "backward(Tensor grad, Tensor out, Tensor log_sums, Tensor q, Tensor k, Tensor v, "
      "Tensor? mask, Tensor? query_offsets, Tensor? key_offsets, Tensor? key_lengths, float scale, "
      "bool causal, int window, bool of_scores) -> (Tensor, Tensor, Tensor, Tensor)");
}

KERNELGATE_LIBRARY_IMPL(CompositeExplicitAutograd, m) {
  using Both = Forward<Tensor, Tensor, Tensor, Maybe, Maybe, Maybe, Maybe, Maybe, Maybe, double,
                       bool, int64_t>;
  m.impl("forward", TORCH_BOX(&Both::infer));
  m.impl("train", TORCH_BOX(&Both::train));
  m.impl("backward", TORCH_BOX(&backward));
}

}  // namespace kg::attention
