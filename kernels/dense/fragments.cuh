// A thread's share of the matrix, as the A operands of its MMAs, for the whole of a persistent kernel.
#pragma once

#include "common/cuda/launch.cuh"
#include "dense/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// The first kInRegisters fragments are in registers, and any others in shared memory, where a thread reads only what it
// wrote. The prologue has put them in order; each exchange says what its order is.
template <int kInRegisters, int kThreads>
class Fragments {
 public:
  // `block` counts the blocks of one copy of each group.
  ELMAN_DEVICE Fragments(const DensePersistent& job, int block, int count, uint4* shared)
      : shared_(shared + threadIdx.x) {
    const uint4* from = static_cast<const uint4*>(job.scratch) + (int64_t{block} * count * kThreads + threadIdx.x);
    ELMAN_UNROLL_BY_4
    for (int i = kInRegisters; i < count; ++i) shared_[(i - kInRegisters) * kThreads] = from[i * kThreads];
    ELMAN_UNROLL
    for (int i = 0; i < kInRegisters; ++i) registers_[i] = i < count ? from[i * kThreads] : uint4{};
  }

  // `i` must be known at compile time.
  ELMAN_DEVICE uint4 operator[](int i) const { return i < kInRegisters ? registers_[i] : in_shared(i); }
  [[nodiscard]] ELMAN_DEVICE uint4 in_shared(int i) const { return shared_[(i - kInRegisters) * kThreads]; }

 private:
  uint4 registers_[kInRegisters];
  uint4* shared_;
};

// The values as a single product on the tensor cores is to see them. Narrowing does this for the 16-bit types.
template <class T, class V>
ELMAN_DEVICE V as_factor(V values) {
  if constexpr (sizeof(T) == 4) return V::each([&](int i) { return ptx::round_to_tf32(values[i]); });
  return values;
}

// Where in a group's matrix a word of a fragment comes from. A word is one TF32 value, or two adjacent 16-bit ones.
struct MatrixWord {
  int product, row, column;
};

// The lanes of a warp, as an MMA's operands see them (ptx::mma).
ELMAN_DEVICE int warp_index() { return static_cast<int>(threadIdx.x) / kWarpSize; }
ELMAN_DEVICE int lane_index() { return static_cast<int>(threadIdx.x) % kWarpSize; }
ELMAN_DEVICE int quad_index() { return lane_index() / 4; }
ELMAN_DEVICE int lane_in_quad() { return lane_index() % 4; }

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
