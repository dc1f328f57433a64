// How blocks that take turns at a column tell each other their spans, through L2 and without a fence.
//
// A span is one 128-bit word, with the number of its turn, and is written and read with relaxed atomics. A reader polls
// a place until it has the turn that it wants, so what it accepts is right. Every wait ends:
//
//   - A block waits only for earlier turns, and a cooperative launch keeps their writers running.
//   - A place is used again at least four rounds later. By then its new writer has heard from every block of a round
//     that none of them could publish before it had accepted the old word.
#pragma once

#include <cooperative_groups.h>

#include "common/cuda/launch.cuh"
#include "scan/jobs.h"
#include "scan/span.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// One lane's places, for a float state.
template <class Run>
class Ring {
  static constexpr int kPlaces = ScanPlan::kRingTurns;

 public:
  // The grid is (column, block).
  ELMAN_DEVICE explicit Ring(const Scan& job)
      : words_(static_cast<uint4*>(job.relay) + int64_t{blockIdx.x} * kPlaces * kWarpSize + threadIdx.x) {}

  // The whole grid must call this first. It is a barrier.
  ELMAN_DEVICE void open() const {
    for (unsigned turn = blockIdx.y * blockDim.y + threadIdx.y; turn < kPlaces; turn += gridDim.y * blockDim.y) {
      ptx::store_relaxed(place(turn), uint4{0, 0, 0, ~0U});
    }
    cooperative_groups::this_grid().sync();
  }

  ELMAN_DEVICE void publish(int turn, const Run& span) const {
    const auto bits = [](auto value) { return bits_as<std::uint32_t>(value); };
    ptx::store_relaxed(
        place(turn), uint4{bits(span.gate.keep), bits(span.gate.leak), bits(span.add), 2U * turn + (span.cut ? 1 : 0)});
  }

  // Waits for the spans of turns [begin, end), and applies them. Turns before the first do nothing.
  template <class V>
  [[nodiscard]] ELMAN_DEVICE V carry_through(int begin, int end, V carry) const {
    constexpr int kBatch = 8;  // loads in flight
    ELMAN_KEEP_LOOP
    for (int first = max(begin, 0); first < end; first += kBatch) {
      const auto turn = [&](int i) { return min(first + i, end - 1); };
      Array<uint4, kBatch> words;
      std::uint32_t wrong;
      do {
        wrong = 0;
        ELMAN_UNROLL
        for (int i = 0; i < kBatch; ++i) words[i] = ptx::load_relaxed(place(turn(i)));
        ELMAN_UNROLL
        for (int i = 0; i < kBatch; ++i) wrong |= words[i].w ^ 2U * turn(i);
      } while (__any_sync(kAllLanes, wrong > 1) != 0);
      ELMAN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < end) carry = span_in(words[i]).apply(carry);
      }
    }
    return carry;
  }

 private:
  [[nodiscard]] ELMAN_DEVICE uint4* place(unsigned turn) const { return words_ + turn % kPlaces * kWarpSize; }

  ELMAN_DEVICE static Run span_in(uint4 word) {
    return {{bits_as<float>(word.x), bits_as<float>(word.y)}, bits_as<float>(word.z), (word.w & 1) != 0};
  }

  uint4* words_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
