// Counter-based random numbers: Philox 4x32-10 (Salmon et al., 2011), and what is made of it.
// A draw depends on the seed, the row and its place in the row, and never on the grid.
#pragma once

#include "../common/fast_math.cuh"
#include "../common/quad.cuh"

namespace kg::reparam {

class RowNoise {
 public:
  __device__ RowNoise(uint64_t seed, uint64_t row) : seed_(seed), row_(row) {}

  // Four standard normals for the columns from `col`, by the Box-Muller transform.
  __device__ Quad normals(int64_t col) const {
    const uint4 bits = philox(col / 4);
    Quad out;
    pair(bits.x, bits.y, out[0], out[1]);
    pair(bits.z, bits.w, out[2], out[3]);
    return out;
  }

  // A whole number below `count`, for choosing the component.
  __device__ uint64_t below(uint64_t count) const {
    const uint4 bits = philox(~uint64_t{0});
    return __umul64hi(uint64_t{bits.x} << 32 | bits.y, count);
  }

 private:
  // In (0, 1], and finest near zero, which is where the transform finds its tails.
  __device__ static float uniform(uint32_t bits) { return fmaf(bits, 0x1p-32f, 0x1p-33f); }

  __device__ static void pair(uint32_t first, uint32_t second, float& x, float& y) {
    const float radius = fast_sqrt(fabsf(2 * fast_log(uniform(first))));
    const float angle = static_cast<int32_t>(second) * (3.14159265358979f * 0x1p-31f);
    x = radius * __cosf(angle);
    y = radius * __sinf(angle);
  }

  __device__ uint4 philox(uint64_t place) const {
    uint4 c = make_uint4(place, place >> 32, row_, row_ >> 32);
    uint32_t key0 = seed_, key1 = seed_ >> 32;
#pragma unroll
    for (int round = 0; round < 10; ++round) {
      const uint64_t a = uint64_t{0xD2511F53u} * c.x, b = uint64_t{0xCD9E8D57u} * c.z;
      c = make_uint4((b >> 32) ^ c.y ^ key0, b, (a >> 32) ^ c.w ^ key1, a);
      key0 += 0x9E3779B9u;
      key1 += 0xBB67AE85u;
    }
    return c;
  }

  uint64_t seed_, row_;
};

}  // namespace kg::reparam
