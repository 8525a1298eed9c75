// Division by a number that the host knows, as one multiplication.
#pragma once

#include "launch.cuh"

namespace kg {

// Divides numbers whose product with the divisor is below 2^31.
struct Divisor {
  uint32_t value, inverse;

  Divisor() = default;
  explicit Divisor(int value) : value(value), inverse(ceil_div(int64_t{1} << 31, value)) {}

  __device__ int into(int number) const { return __umulhi(2 * number, inverse); }
};

}  // namespace kg
