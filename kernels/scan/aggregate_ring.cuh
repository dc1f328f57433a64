// How the blocks of the look-back publish their aggregates to each other: through a ring buffer in L2, with no fence.
//
// A block tile is the chunks that one block takes in one round. Block tiles are numbered along the column. As in CUB's
// ScanTileState, the value and its status share one word, here of 128 bits: (keep, leak, add, block tile and cut flag).
// It is written and read with relaxed atomics. A reader polls a slot until it holds the block tile that it wants, so
// what it accepts is whole and current. Every wait ends:
//
//   - A block waits only for earlier block tiles, and a cooperative launch keeps their writers running.
//   - No word is overwritten while a block still needs it. Block tile t + kRingSlots, at least four rounds after t,
//     reuses t's slot. Before its block writes there, it has read a later aggregate from every block, and each block
//     published that only after its own poll for t had succeeded. As in dense/l2_exchange.cuh, this chain of
//     dependencies is what orders the relaxed accesses.
#pragma once

#include <cooperative_groups.h>

#include "common/cuda/launch.cuh"
#include "scan/affine_map.h"
#include "scan/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// The ring of one lane, which is one channel, for a float state.
template <class Aggregate>
class AggregateRing {
  static constexpr int kSlots = ScanPlan::kRingSlots;

 public:
  // The grid is (column, block).
  ELMAN_DEVICE explicit AggregateRing(const Scan& job)
      : words_(static_cast<uint4*>(job.ring) + int64_t{blockIdx.x} * kSlots * kWarpSize + threadIdx.x) {}

  // Marks every slot as empty. All threads of the grid must call this first, since it ends in a grid-wide barrier.
  ELMAN_DEVICE void clear() const {
    for (unsigned block_tile = blockIdx.y * blockDim.y + threadIdx.y; block_tile < kSlots;
         block_tile += gridDim.y * blockDim.y) {
      ptx::store_relaxed(slot(block_tile), uint4{0, 0, 0, ~0U});
    }
    cooperative_groups::this_grid().sync();
  }

  ELMAN_DEVICE void publish(int block_tile, const Aggregate& aggregate) const {
    const auto bits = [](auto value) { return bits_as<std::uint32_t>(value); };
    ptx::store_relaxed(slot(block_tile), uint4{bits(aggregate.gate.keep), bits(aggregate.gate.leak),
                                               bits(aggregate.add), 2U * block_tile + (aggregate.cut ? 1 : 0)});
  }

  // Waits for the aggregates of block tiles [begin, end), and applies them to `carry` in order. `begin` may be
  // negative.
  template <class V>
  [[nodiscard]] ELMAN_DEVICE V carry_through(int begin, int end, V carry) const {
    constexpr int kBatch = 8;  // loads in flight
    ELMAN_KEEP_LOOP
    for (int first = max(begin, 0); first < end; first += kBatch) {
      const auto block_tile = [&](int i) { return min(first + i, end - 1); };
      Array<uint4, kBatch> words;
      std::uint32_t wrong;
      do {
        wrong = 0;
        ELMAN_UNROLL
        for (int i = 0; i < kBatch; ++i) words[i] = ptx::load_relaxed(slot(block_tile(i)));
        ELMAN_UNROLL
        for (int i = 0; i < kBatch; ++i) wrong |= words[i].w ^ 2U * block_tile(i);
      } while (__any_sync(kAllLanes, wrong > 1) != 0);
      ELMAN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < end) carry = unpack(words[i]).apply(carry);
      }
    }
    return carry;
  }

 private:
  [[nodiscard]] ELMAN_DEVICE uint4* slot(unsigned block_tile) const { return words_ + block_tile % kSlots * kWarpSize; }

  ELMAN_DEVICE static Aggregate unpack(uint4 word) {
    return {{bits_as<float>(word.x), bits_as<float>(word.y)}, bits_as<float>(word.z), (word.w & 1) != 0};
  }

  uint4* words_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
