// Gathers one pair of floats from each warp of a block, or of a cluster, in every block's shared
// memory.
#pragma once

#include "cluster.cuh"
#include "team.cuh"

namespace kg {

constexpr int kMostClusterBlocks = KG_HOPPER ? 16 : 1;

class WarpExchange {
 public:
  // All threads of the `blocks` blocks make one, early, and then call `gather` once.
  __device__ explicit WarpExchange(int blocks) : blocks_(blocks) {
    __shared__ float2 pairs[kMostClusterBlocks * kWarp];
    __shared__ uint64_t arrived;
    pairs_ = pairs, arrived_ = {shared_address(&arrived)};
#if KG_HOPPER
    if (blocks == 1) return;
    if (threadIdx.x == 0) {
      arrived_.init(1);
      arrived_.arrive_expecting(blocks * blockDim.x / kWarp * sizeof(float2));
      Barrier::publish();
    }
    cluster_arrive();
#endif
  }

  // `warp` counts through the cluster. Every lane passes the same pair.
  __device__ const float2* gather(float2 own, int warp) const {
    const int lane = threadIdx.x % kWarp;
    if (blocks_ == 1) {
      if (lane == 0) pairs_[warp] = own;
      __syncthreads();
    } else {
#if KG_HOPPER
      cluster_wait();
      if (lane < blocks_) arrived_.send(own, shared_address(pairs_ + warp), lane);
      arrived_.wait(0);
#endif
    }
    return pairs_;
  }

 private:
  int blocks_;
  float2* pairs_;
  Barrier arrived_;
};

}  // namespace kg
