// Picks the kernel for a product, and cuts the product into slices that one launch can take.

#include "../common/element.cuh"
#include "../common/launch.cuh"
#include "groups.cuh"

namespace kg::matmul {
namespace {

// One launch takes no more than this, so that its kernel can count in 32 bits.
constexpr Extent kLargestSlice{1 << 15, 1 << 30, 1 << 30};
// The sums of the parts of K take no more than this many floats, which is 256 MiB.
constexpr int64_t kMostPartSums = 1 << 26;
// The cycles of one more launch, and those of one SM to add a part's sum or to copy an element.
constexpr float kLaunchCycles = 4000, kCyclesPerSum = 0.2f, kCyclesPerCopy = 0.6f;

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
        f(slice_of(whole, {matrix, row, col}, most));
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
  Choice wide = choose_wide_tile(p);
  for (const Operand& x : {p.a, p.b}) {
    if (is_readable(x, p.depth, p.dtype)) continue;
    wide.cycles +=
        kLaunchCycles + p.matrices_of(x) * x.lines * p.depth * kCyclesPerCopy / sm_count();
  }
  const Choice narrow = choose_narrow_tile(p);
  Route route{p, cheapest(narrow, wide), wide.cycles < narrow.cycles};
  const float sums = p.parts * p.batch * p.a.lines * p.b.lines;
  if (p.parts > 1) route.kernel.cycles += kLaunchCycles + sums * kCyclesPerSum / sm_count();
  return route;
}

Route choose_route(const Product& given) {
#if KG_TENSOR_CORES
  if (given.dtype != Dtype::kFloat32) {
    const Product p = in_parts_of(given, kTensorCorePartDepth);
    const auto is_line = [](const Operand& x) { return x.lines == 1 && x.depth_stride == 1; };
    const bool dots = p.parts > 1 && !p.groups.axis && is_line(p.a) && is_line(p.b);
    if (dots) return {p, {multiply_parts_of_dots}, true};
#if KG_HOPPER
    if (p.groups.axis != Groups::kDepth) return {p, {multiply_in_warpgroups}, true};
#endif
    return {p, {multiply_in_warps}, true};
  }
#endif
  if (given.groups.axis) {
    const Product p = in_parts_of(given, kFmaPartDepth);
    return {p, choose_narrow_tile(p), false};
  }
  const bool is_column = given.b.lines == 1 && given.out_row_stride == 1;
  const Product p = in_parts_of(is_column ? transposed(given) : given, kFmaPartDepth);
  if (prefers_dots(p)) return {p, {multiply_in_dots}, false};
  if (prefers_rows(p) && is_readable(p.b, p.depth, p.dtype)) return {p, {multiply_in_rows}, true};
  const Route whole = route_in_tiles(p);
  const Product cut = in_parts_of(p, kSegmentDepth);
  if (cut.parts == 1 || p.batch * p.a.lines * p.b.lines > kMostPartSums / cut.parts) return whole;
  const Route by_segments = route_in_tiles(cut);
  return by_segments.kernel.cycles < whole.kernel.cycles ? by_segments : whole;
}

void multiply_slice(Product given, Scratch& scratch, Stream stream) {
  for (Operand* x : {&given.a, &given.b}) {
    // The stride of a lone line or matrix means nothing.
    if (x->lines == 1 && x->depth_stride == 1) x->line_stride = round_up(given.depth, 8);
    if (given.matrices_of(*x) == 1) x->batch_stride = 0;
  }
  auto [p, kernel, reads_words] = choose_route(given);
  make_readable(p, reads_words, scratch, stream);
  p.parts > 1 ? multiply_by_parts(p, kernel.run, scratch, stream) : kernel.run(p, stream);
}

// Clears the rows after the last group.
__global__ void clear_other_rows(const Product p) {
  const int64_t first = start_of(p.groups, p.groups.count, 0, p.a.lines);
  const int64_t row_halves = p.out_row_stride * (p.out_dtype == Dtype::kFloat32 ? 2 : 1);
  for (int64_t i = first * row_halves + blockIdx.x * blockDim.x + threadIdx.x;
       i < p.a.lines * row_halves; i += gridDim.x * blockDim.x) {
    static_cast<uint16_t*>(p.out)[i] = 0;
  }
}

}  // namespace

Product slice_of(const Product& whole, Extent first, Extent most) {
  const auto [matrix, row, col] = first;
  Product p = whole;
  p.batch = min(whole.batch - matrix, most.batch);
  p.a = slice(whole.a, matrix, row, most.rows, p.dtype);
  p.b = slice(whole.b, matrix, col, most.cols, p.dtype);
  p.groups.first += p.groups.axis == Groups::kRows ? row : matrix;
  p.bias = advance(p.bias, col * p.bias_stride, p.out_dtype);
  p.out = advance(p.out, matrix * p.out_batch_stride + row * p.out_row_stride + col, p.out_dtype);
  return p;
}

void multiply(Product whole, Scratch& scratch, Stream stream) {
  for_each_slice(whole, kLargestSlice,
                 [&](const Product& p) { multiply_slice(p, scratch, stream); });
  if (whole.groups.axis == Groups::kRows)
    launch(clear_other_rows, {sm_count(), 1024, stream}, whole);
}

}  // namespace kg::matmul
