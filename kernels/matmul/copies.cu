// Copies the operands that a kernel could not read as they are. Memory bounds it.
//
// A thread writes one word of a copy. One launch copies both operands.

#include "../common/element.cuh"
#include "../common/launch.cuh"
#include "matmul.h"

namespace kg::matmul {
namespace {

constexpr int kThreads = 256;

// The copy has zeros after the end of each run.
struct Copy {
  const void* from;
  void* to;
  int64_t length, step, per_matrix, stride, batch_stride, words_per_run, words;
};

template <typename From, typename To>
__global__ void __launch_bounds__(kThreads)
    copy_operands(const __grid_constant__ Copy a, const __grid_constant__ Copy b) {
  let_next_kernel_start();
  int64_t word = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const Copy& copy = word < a.words ? a : b;
  if (word >= a.words) word -= a.words;
  if (word >= copy.words) return;
  const int64_t run = word / copy.words_per_run;
  const int64_t first = word % copy.words_per_run * Word<To>::kSize;
  const From* from = static_cast<const From*>(copy.from) +
                     run / copy.per_matrix * copy.batch_stride +
                     run % copy.per_matrix * copy.stride;
  Word<To>::of([&](int i) {
    return first + i < copy.length ? float(from[(first + i) * copy.step]) : 0.0f;
  }).store(static_cast<To*>(copy.to) + word * Word<To>::kSize);
}

// The direction of a copy. It is the source's, unless that would pad short runs to a word each. A
// group starts anywhere, so words must not run along the axis of the groups.
bool should_run_along_depth(const Operand& x, const Product& p) {
  if (p.groups.axis == Groups::kDepth) return false;
  if (p.depth == 0 || (&x == &p.a && p.groups.axis == Groups::kRows)) return true;
  const bool is_short = min(x.lines, p.depth) < 8 && !p.groups.axis;
  return is_short ? p.depth > x.lines : x.depth_stride <= x.line_stride;
}

// Takes memory for a copy, and makes `x` describe it.
Copy plan_copy(Operand& x, const Product& p, Dtype to, bool along, Scratch& scratch) {
  Copy copy =
      along
          ? Copy{x.data, nullptr, p.depth, x.depth_stride, x.lines, x.line_stride, x.batch_stride}
          : Copy{x.data, nullptr, x.lines, x.line_stride, p.depth, x.depth_stride, x.batch_stride};
  const int per_word = 16 / bytes_of(to);
  copy.words_per_run = ceil_div(max(copy.length, int64_t{1}), per_word);
  copy.words = p.matrices_of(x) * copy.per_matrix * copy.words_per_run;
  copy.to = scratch.take(copy.words * 16);
  const int64_t pitch = copy.words_per_run * per_word;
  x = {copy.to, x.lines, along ? pitch : 1, along ? 1 : pitch,
       x.batch_stride ? copy.per_matrix * pitch : 0};
  return copy;
}

}  // namespace

bool is_readable(const Operand& x, int64_t depth, Dtype dtype) {
  const int per_word = 16 / bytes_of(dtype);
  const bool along = x.depth_stride == 1;
  const int64_t pitch = along ? x.line_stride : x.depth_stride, run = along ? depth : x.lines;
  // TMA stops at the end of a run by itself. The other kernels read whole words.
  const bool whole = (KG_HOPPER && dtype != Dtype::kFloat32) || run % per_word == 0;
  return (along || x.line_stride == 1) && whole && pitch >= run && pitch % per_word == 0 &&
         x.batch_stride % per_word == 0 && is_aligned(x.data);
}

void make_readable(Product& p, bool in_words, Scratch& scratch, Stream stream) {
  const Dtype wanted = KG_TENSOR_CORES ? p.dtype : Dtype::kFloat32;
  const auto copy_of = [&](Operand& x) {
    const bool along = should_run_along_depth(x, p);
    const bool misplaced = p.groups.axis && along != (x.depth_stride == 1);
    const bool ends_in_word = p.groups.axis == Groups::kDepth && x.lines % 8;  // not read by TMA
    const bool unreadable =
        misplaced || (in_words && (ends_in_word || !is_readable(x, p.depth, wanted)));
    const bool needed = unreadable || wanted != p.dtype || p.depth == 0;
    return needed ? plan_copy(x, p, wanted, along, scratch) : Copy{};
  };
  const Copy a = copy_of(p.a), b = copy_of(p.b);
  with_element(p.dtype, [&]<typename From>(From) {
    using To = std::conditional_t<KG_TENSOR_CORES, From, float>;
    launch(copy_operands<From, To>, {ceil_div(a.words + b.words, kThreads), kThreads, stream}, a,
           b);
  });
  p.dtype = wanted, p.depth = max(p.depth, int64_t{1});
}

}  // namespace kg::matmul
