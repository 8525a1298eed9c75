// Picks the kernel for a product, copies an operand that it could not read, and cuts the product
// into slices that one launch can take.

#include "../common/element.cuh"
#include "../common/launch.cuh"
#include "matmul.h"

namespace kg::matmul {
namespace {

struct Extent {
  int64_t batch, rows, cols;
};

// One launch takes no more than this, so that its kernel can count in 32 bits.
constexpr Extent kLargestSlice{1 << 15, 1 << 30, 1 << 30};
// The sums of the parts of K take no more than this many floats, which is 256 MiB.
constexpr int64_t kMostPartSums = 1 << 26;
// What adding them costs: a launch, and the cycles of one SM to write and read each.
constexpr float kAddingCycles = 4000, kCyclesPerSum = 0.4f;
// Segments as parts take scratch memory, so their estimated time must be below this share.
constexpr float kMostShareBySegments = 2.0f / 3;
constexpr int kPackThreads = 256;

struct Runs {
  int64_t length, step, per_matrix, stride, batch_stride, words_per_run, words;
};

template <typename From, typename To>
__global__ void __launch_bounds__(kPackThreads) pack(const From* from, To* to, Runs runs) {
  const int64_t word = int64_t{blockIdx.x} * kPackThreads + threadIdx.x;
  if (word >= runs.words) return;
  const int64_t run = word / runs.words_per_run;
  const int64_t first = word % runs.words_per_run * Word<To>::kSize;
  from += run / runs.per_matrix * runs.batch_stride + run % runs.per_matrix * runs.stride;
  Word<To>::of([&](int i) {
    return first + i < runs.length ? float(from[(first + i) * runs.step]) : 0.0f;
  }).store(to + word * Word<To>::kSize);
}

// Whether the kernels can read it in aligned 16-byte words, along K or across it.
bool is_readable(const Operand& x, int64_t depth, Dtype dtype) {
  const int per_word = 16 / bytes_of(dtype);
  const bool along = x.depth_stride == 1;
  const int64_t pitch = along ? x.line_stride : x.depth_stride, run = along ? depth : x.lines;
  // TMA stops at the end of a run by itself. The float32 kernels read whole words.
  const bool whole = dtype != Dtype::kFloat32 || run % per_word == 0;
  return (along || x.line_stride == 1) && whole && pitch >= run && pitch % per_word == 0 &&
         x.batch_stride % per_word == 0 && is_aligned(x.data);
}

// A readable copy, in the same dtype or in float32, with zeros after the end of each run.
Operand repack(const Operand& x, const Product& p, Dtype to, Scratch& scratch, Stream stream) {
  // The copy runs the way the source does, unless that would pad short runs to a word each.
  const bool source_along = x.depth_stride <= x.line_stride;
  const bool along = p.depth == 0 || (min(x.lines, p.depth) < 8 ? p.depth > x.lines : source_along);
  Runs runs = along ? Runs{p.depth, x.depth_stride, x.lines, x.line_stride, x.batch_stride}
                    : Runs{x.lines, x.line_stride, p.depth, x.depth_stride, x.batch_stride};
  const int per_word = 16 / bytes_of(to);
  runs.words_per_run = ceil_div(max(runs.length, int64_t{1}), per_word);
  runs.words = (x.batch_stride ? p.batch : 1) * runs.per_matrix * runs.words_per_run;
  void* copy = scratch.take(runs.words * 16);
  const Grid grid{ceil_div(runs.words, kPackThreads), kPackThreads, stream};
  with_element(p.dtype, [&]<typename From>(From) {
    using To = std::conditional_t<KG_TENSOR_CORES, From, float>;
    launch(pack<From, To>, grid, static_cast<const From*>(x.data), static_cast<To*>(copy), runs);
  });
  const int64_t pitch = runs.words_per_run * per_word;
  return {copy, x.lines, along ? pitch : 1, along ? 1 : pitch,
          x.batch_stride ? runs.per_matrix * pitch : 0};
}

template <typename T>
T* advance(T* data, int64_t elements, Dtype dtype) {
  return data ? reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(data) + elements * bytes_of(dtype))
              : nullptr;
}

Operand slice(Operand x, int64_t matrix, int64_t line, int64_t most_lines, Dtype dtype) {
  x.data = advance(x.data, matrix * x.batch_stride + line * x.line_stride, dtype);
  x.lines = min(x.lines - line, most_lines);
  return x;
}

template <typename F>
void for_each_slice(const Product& whole, Extent most, F f) {
  for (int64_t matrix = 0; matrix < whole.batch; matrix += most.batch) {
    for (int64_t row = 0; row < whole.a.lines; row += most.rows) {
      for (int64_t col = 0; col < whole.b.lines; col += most.cols) {
        Product p = whole;
        p.batch = min(whole.batch - matrix, most.batch);
        p.a = slice(whole.a, matrix, row, most.rows, p.dtype);
        p.b = slice(whole.b, matrix, col, most.cols, p.dtype);
        p.bias = advance(p.bias, col * p.bias_stride, p.out_dtype);
        p.out =
            advance(p.out, matrix * p.out_batch_stride + row * p.out_row_stride + col, p.out_dtype);
        f(p);
      }
    }
  }
}

void multiply_by_parts(const Product& whole, Multiply run, Scratch& scratch, Stream stream) {
  Extent most{whole.batch, whole.a.lines, round_up(whole.b.lines, 4)};
  const auto sums = [&] { return whole.parts * most.batch * most.rows * most.cols; };
  while (sums() > kMostPartSums) {
    // To a power of two, so that each slice starts on an aligned word.
    int64_t& size = most.batch > 1 ? most.batch : most.rows > most.cols ? most.rows : most.cols;
    size = power_of_two(size, 1 << 30) / 2;
  }
  float* part_sums = static_cast<float*>(scratch.take(sums() * sizeof(float)));
  for_each_slice(whole, most, [&](const Product& p) {
    run(with_part_sums(p, part_sums), stream);
    add_parts(p, part_sums, stream);
  });
}

// A result of one column as a row, which has the same bits and fills the float32 tiles better.
Product transposed(Product p) {
  const Operand column = p.b;
  p.b = p.a, p.a = column;
  p.out_row_stride = p.b.lines, p.bias_stride = 0;
  return p;
}

Product in_parts_of(Product p, int depth) {
  p.part_depth = depth, p.parts = max(ceil_div(p.depth, depth), int64_t{1});
  return p;
}

struct Route {
  Product product;
  Choice kernel;
  bool reads_words;
};

Route route_in_tiles(const Product& p) {
  const Choice wide = choose_wide_tile(p), narrow = choose_narrow_tile(p);
  Route route{p, cheapest(narrow, wide), wide.cycles < narrow.cycles};
  const float sums = p.parts * p.batch * p.a.lines * p.b.lines;
  if (p.parts > 1) route.kernel.cycles += kAddingCycles + sums * kCyclesPerSum / sm_count();
  return route;
}

Route choose_route(const Product& given) {
#if KG_TENSOR_CORES
  if (given.dtype != Dtype::kFloat32) {
    const Product p = in_parts_of(given, kTensorCorePartDepth);
    const auto is_line = [](const Operand& x) { return x.lines == 1 && x.depth_stride == 1; };
    const bool dots = p.parts > 1 && is_line(p.a) && is_line(p.b);
    return {p, {dots ? multiply_parts_of_dots : multiply_on_tensor_cores}, true};
  }
#endif
  const bool is_column = given.b.lines == 1 && given.out_row_stride == 1;
  const Product p = in_parts_of(is_column ? transposed(given) : given, kFmaPartDepth);
  if (prefers_dots(p)) return {p, {multiply_in_dots}, false};
  const Route whole = route_in_tiles(p);
  const Product cut = in_parts_of(p, kSegmentDepth);
  if (cut.parts == 1 || p.batch * p.a.lines * p.b.lines > kMostPartSums / cut.parts) return whole;
  const Route by_segments = route_in_tiles(cut);
  return by_segments.kernel.cycles < kMostShareBySegments * whole.kernel.cycles ? by_segments
                                                                                : whole;
}

void multiply_slice(const Product& given, Scratch& scratch, Stream stream) {
  auto [p, kernel, reads_words] = choose_route(given);
  const Dtype wanted = KG_TENSOR_CORES ? p.dtype : Dtype::kFloat32;
  for (Operand* x : {&p.a, &p.b}) {
    // The stride of a lone line or matrix means nothing.
    if (x->lines == 1 && x->depth_stride == 1) x->line_stride = round_up(p.depth, 8);
    if (p.batch == 1) x->batch_stride = 0;
    const bool unreadable = reads_words && !is_readable(*x, p.depth, wanted);
    if (unreadable || wanted != p.dtype || p.depth == 0) {
      *x = repack(*x, p, wanted, scratch, stream);
    }
  }
  p.dtype = wanted, p.depth = max(p.depth, int64_t{1});
  p.parts > 1 ? multiply_by_parts(p, kernel.run, scratch, stream) : kernel.run(p, stream);
}

}  // namespace

void multiply(Product whole, Scratch& scratch, Stream stream) {
  for_each_slice(whole, kLargestSlice,
                 [&](const Product& p) { multiply_slice(p, scratch, stream); });
}

}  // namespace kg::matmul
