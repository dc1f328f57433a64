// A block's rows of the matrix times a tile's message, on the tensor cores, with K split over the block's warps.
#pragma once

#include "dense/l2_exchange.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// A product does not care how its rows and columns are numbered. So a lane's columns are the adjacent ones that it
// receives, and an MMA's rows g and g + 8 are the units 2g and 2g + 1, which one thread then computes. Fragments are
// [products][bands of 16 units][the warp's slices][2 MMAs].
struct SplitKOrder {
  // The first slice that a warp reads. One whose share would pass the end reads the last slices instead, and has zeros
  // for those that belong to others.
  ELMAN_DEVICE static int first_slice(const DenseTiling& tiling, int warp_slices) {
    return min(warp_index() * warp_slices, tiling.buffer_bytes / (kSliceBytes * kMmaSequences) - warp_slices);
  }

  // Word `word` of the thread's fragment `index`, in a block that starts at `first_unit`.
  ELMAN_DEVICE static MatrixWord source(const DenseTiling& tiling, int rows, int value_bytes, int first_unit, int index,
                                        int word) {
    const int bands = tiling.block_units / kMmaRows, warp_slices = tiling.fragments / (2 * rows * bands);
    const int band = index / (2 * warp_slices), slice = first_slice(tiling, warp_slices) + index / 2 % warp_slices;
    const int byte = slice % tiling.slices * kSliceBytes + lane_in_quad() * 16 + index % 2 * 8 + word / 2 * 4;
    return {band / bands + slice / tiling.slices, first_unit + band % bands * kMmaRows + 2 * quad_index() + word % 2,
            slice < warp_index() * warp_slices ? INT32_MAX / 2 : byte / value_bytes};
  }
};

// A float as the sum of two TF32 values, which hold its first 11 bits and the next 11.
struct Split {
  std::uint32_t high, low;

  ELMAN_DEVICE Split(std::uint32_t bits, std::uint32_t mask)
      : high(bits & mask), low(bits_as<std::uint32_t>(bits_as<float>(bits) - bits_as<float>(high))) {}
};

// A warp's partial sums for kBands bands of rows. If kSplits, each float32 product is three in TF32, which are as good
// to about 1e-6.
template <class T, int kBands, bool kSplits, class Matrix, int kSlices>
ELMAN_DEVICE Array<float4, kBands> multiply_slices(const Matrix& matrix, const Array<uint4, kSlices>& message) {
  // Without afresh(), the weights would be split once, into twice the registers.
  const std::uint32_t mask = kSplits ? ptx::afresh(0xFFFFE000) : 0;
  // The small terms of split products; or, where bands are few, more chains of MMAs to keep a tensor core busy.
  constexpr int kWays = kSplits ? (kBands < 4 ? 3 : 2) : (kBands == 1 && kSlices > 2 ? 2 : 1);
  Array<float4, kBands> sums[kWays] = {};
  ELMAN_UNROLL
  for (int step = 0; step < 2 * kSlices; ++step) {
    const uint4 slice = message[step / 2];
    const uint2 b = step % 2 == 0 ? uint2{slice.x, slice.y} : uint2{slice.z, slice.w};
    ELMAN_UNROLL
    for (int band = 0; band < kBands; ++band) {
      const uint4 a = matrix[band * 2 * kSlices + step];
      if constexpr (kSplits) {
        const Split x(a.x, mask), y(a.y, mask), z(a.z, mask), w(a.w, mask), first(b.x, mask), second(b.y, mask);
        ptx::mma<T>(sums[0][band], {x.high, y.high, z.high, w.high}, {first.high, second.high});
        ptx::mma<T>(sums[1][band], {x.high, y.high, z.high, w.high}, {first.low, second.low});
        ptx::mma<T>(sums[kWays - 1][band], {x.low, y.low, z.low, w.low}, {first.high, second.high});
      } else {
        ptx::mma<T>(sums[step % kWays][band], a, b);
      }
    }
  }
  using Four = PackOf<float, 4>;
  ELMAN_UNROLL
  for (int i = (kWays - 1) * kBands - 1; i >= 0; --i) {
    float4& sum = sums[i / kBands][i % kBands];
    sum = bits_as<float4>(bits_as<Four>(sum) + bits_as<Four>(sums[i / kBands + 1][i % kBands]));
  }
  return sums[0];
}

// The split-K reduction, through shared memory. The first kThreads threads each get a Pair's products.
template <int kRows, int kBands>
class PartialSums {
  static constexpr int kBandThreads = kMmaRows * kMmaSequences / 2;

 public:
  static constexpr int kThreads = kBands * kBandThreads;
  ELMAN_DEVICE static Pair pair_of(int thread) {
    return {thread / 16 % 4 * 2 + thread % 2, thread / kBandThreads * kMmaRows + thread % 16 / 2 * 2};
  }

  // Where a thread writes and reads, to be worked out once.
  ELMAN_DEVICE static int put_offset(int thread) {
    return thread / kWarpSize * kWarpPairs + thread % 4 * kPitch + thread % kWarpSize / 4 * 2;
  }
  ELMAN_DEVICE static int total_offset(int thread) { return thread / 16 * kPitch + thread % 16; }

  ELMAN_DEVICE void put(int offset, const Array<float4, kRows * kBands>& sums) {
    ELMAN_UNROLL
    for (int band = 0; band < kRows * kBands; ++band) {
      const float4 sum = sums[band];
      *reinterpret_cast<float4*>(&pairs_[offset + band * 4 * kPitch]) = {sum.x, sum.z, sum.y, sum.w};
    }
  }

  template <class V>
  [[nodiscard]] ELMAN_DEVICE Array<V, kRows> totals(int offset) const {
    Array<V, kRows> totals;
    ELMAN_UNROLL
    for (int row = 0; row < kRows; ++row) totals[row] = total<V>(offset + row * kBands * 4 * kPitch);
    return totals;
  }

 private:
  // Sequences 2q and 2q + 1 of a band are 16 pairs of units; 4 more keep the writes off each other's banks.
  static constexpr int kPitch = 20, kWarpPairs = kRows * kBands * 4 * kPitch;

  template <class V, int kCount = kBlockWarps>
  [[nodiscard]] ELMAN_DEVICE V total(int offset) const {
    if constexpr (kCount == 1) {
      const float2 pair = pairs_[offset];
      return bits_as<V>(pair);
    } else {
      return total<V, kCount / 2>(offset) + total<V, kCount / 2>(offset + kCount / 2 * kWarpPairs);
    }
  }

  alignas(16) float2 pairs_[kBlockWarps * kWarpPairs];
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
