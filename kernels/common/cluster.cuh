// Hopper's clusters: blocks that run at the same time and reach each other's shared memory.
#pragma once

#include <cstdint>

namespace kg {

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Where `address` lies in the block of that rank.
__device__ inline uint32_t address_in_block(uint32_t address, int rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

// An arrival at the cluster's barrier that publishes no writes, and so costs no fence.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// A barrier in shared memory. A phase ends when its arrivals and the bytes that it expects are in.
struct Barrier {
  uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  // After `init`, and before the `cluster_arrive` that lets other blocks use the barriers.
  __device__ static void publish() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  __device__ void arrive_in_block(int rank) const {
    asm volatile(
        "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(address, rank))
        : "memory");
  }

  // Writes eight bytes to `to` in the block of that rank, and counts them at its barrier.
  __device__ void send(float2 value, uint32_t to, int rank) const {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(
            address_in_block(to, rank)),
        "f"(value.x), "f"(value.y), "r"(address_in_block(address, rank))
        : "memory");
  }

  __device__ void wait(int parity) const {
    asm volatile(
        "{\n.reg .pred ended;\nagain:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

}  // namespace kg
