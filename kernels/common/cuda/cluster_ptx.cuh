// The PTX instructions of thread block clusters and mbarriers. They exist from sm_90 on. Addresses are those of the
// shared state space (ptx::shared_address).
#pragma once

#include "common/cuda/ptx.cuh"

namespace elman::kernels::ptx {

// The address of the same place in the shared memory of block `rank` of the cluster.
ELMAN_DEVICE uint32_t in_block(uint32_t address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// A barrier for all threads of the cluster, which also orders their accesses to memory.
ELMAN_DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// An mbarrier whose phases each end after one expect_bytes(), once those bytes have come.
ELMAN_DEVICE void init_mbarrier(uint32_t barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(barrier) : "memory");
}

ELMAN_DEVICE void expect_bytes(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.relaxed.cluster.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Waits for the end of the phase with this parity. What was counted towards it can then be read. A relaxed wait and a
// fence would also wait for all of the thread's cp.async.
ELMAN_DEVICE void await_phase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::
          "r"(barrier),
      "r"(parity)
      : "memory");
}

// Stores to the shared memory of a block of the cluster, and then counts the bytes at an mbarrier of that block.
ELMAN_DEVICE void store_async(uint32_t to, uint4 words, uint32_t barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(barrier)
               : "memory");
}

}  // namespace elman::kernels::ptx
