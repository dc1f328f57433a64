// A block's rows of the matrix times a tile's message, with the matrix on chip and its columns split over warps.
#pragma once

#include "nonlinear_delta/mailbox.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

inline constexpr int kBlockWarps = DeltaTiling::kBlockWarps, kBandRows = DeltaTiling::kBandRows;

// A float as the sum of two TF32 values, which hold its first 11 bits and the next 11.
struct Split {
  std::uint32_t high, low;

  ELMAN_DEVICE Split(std::uint32_t bits, std::uint32_t mask)
      : high(bits & mask), low(bits_as<std::uint32_t>(bits_as<float>(bits) - bits_as<float>(high))) {}
};

// A warp's share of the block's rows, as A operands of the tensor cores: in registers, but for the last kSharedBands.
//
// A product does not care how its rows and columns are numbered. So a lane's columns are the adjacent ones that it
// receives, and its rows g and g + 8 are the matrix's rows 2g and 2g + 1, which one thread then advances.
template <class T, int kPieces, int kBands, int kSharedBands>
class Weights {
  static constexpr int kRegisterBands = kBands - kSharedBands, kThreads = kBlockWarps * kWarpSize;

 public:
  static constexpr int kSharedBytes = kSharedBands * 2 * kPieces * kThreads * sizeof(uint4);

  // Where a lane starts to read a message. A warp whose share would pass the end reads the last pieces instead, and has
  // zeros for the columns that belong to others.
  ELMAN_DEVICE static Place first_place(const DeltaTiling& tiling) {
    const int warp = static_cast<int>(threadIdx.x) / kWarpSize, lane = static_cast<int>(threadIdx.x) % kWarpSize;
    const int piece = min(warp * kPieces, tiling.message_pieces - kPieces);
    return {lane / 4, piece * kPieceColumns<T> + lane % 4 * (kPieceColumns<T> / 4)};
  }

  ELMAN_DEVICE Weights(const DeltaPersistent& job, int first_row, uint4* shared) : shared_(shared + threadIdx.x) {
    const int warp = static_cast<int>(threadIdx.x) / kWarpSize, lane = static_cast<int>(threadIdx.x) % kWarpSize;
    const int size = static_cast<int>(job.sweep.channels), pitch = static_cast<int>(round_up(size, 8));
    const auto columns = [&](int row, int column) {
      const bool mine = row < size && column < size && column >= warp * kPieces * kPieceColumns<T>;
      return mine ? *reinterpret_cast<const uint4*>(static_cast<const T*>(job.matrix) + row * pitch + column) : uint4{};
    };
    ELMAN_UNROLL
    for (int band = kBands - 1; band >= 0; --band) {  // the shared ones first, while registers are free
      ELMAN_UNROLL
      for (int piece = 0; piece < kPieces; ++piece) {
        const int row = first_row + band * kBandRows + lane / 4 * 2;
        const int column = first_place(job.tiling).column + piece * kPieceColumns<T>;
        const uint4 even = columns(row, column), odd = columns(row + 1, column);
        operand(*this, band, 2 * piece) = {even.x, odd.x, even.y, odd.y};
        operand(*this, band, 2 * piece + 1) = {even.z, odd.z, even.w, odd.w};
      }
    }
  }

  [[nodiscard]] ELMAN_DEVICE Array<float4, kBands> times(const Array<uint4, kPieces>& message) const
    requires(sizeof(T) == 2)
  {
    Array<float4, kBands> sums{};
    for_each_operand(message, [&](int band, uint4 a, uint2 b) { ptx::mma<T>(sums[band], a, b); });
    return sums;
  }

  // Three TF32 products are as good as one in float32, to about 1e-6.
  [[nodiscard]] ELMAN_DEVICE Array<float4, kBands> times(const Array<uint4, kPieces>& message) const
    requires(sizeof(T) == 4)
  {
    const std::uint32_t mask = ptx::afresh(0xFFFFE000);  // or else the weights are split once, into twice the registers
    Array<float4, kBands> sums{}, low_weights{}, low_values{};
    for_each_operand(message, [&](int band, uint4 a, uint2 b) {
      const Split x(a.x, mask), y(a.y, mask), z(a.z, mask), w(a.w, mask), first(b.x, mask), second(b.y, mask);
      ptx::mma<T>(sums[band], {x.high, y.high, z.high, w.high}, {first.high, second.high});
      ptx::mma<T>(low_values[band], {x.high, y.high, z.high, w.high}, {first.low, second.low});
      ptx::mma<T>(low_weights[band], {x.low, y.low, z.low, w.low}, {first.high, second.high});
    });
    using Four = PackOf<float, 4>;
    ELMAN_UNROLL
    for (int band = 0; band < kBands; ++band) {
      const Four low = bits_as<Four>(low_weights[band]) + bits_as<Four>(low_values[band]);
      sums[band] = bits_as<float4>(bits_as<Four>(sums[band]) + low);
    }
    return sums;
  }

 private:
  template <class Self>
  ELMAN_DEVICE static auto& operand(Self& self, int band, int i) {
    return band < kRegisterBands ? self.operands_[band][i]
                                 : self.shared_[((band - kRegisterBands) * 2 * kPieces + i) * kThreads];
  }

  template <class Multiply>
  ELMAN_DEVICE void for_each_operand(const Array<uint4, kPieces>& message, const Multiply& multiply) const {
    ELMAN_UNROLL
    for (int i = 0; i < 2 * kPieces; ++i) {
      const uint4 piece = message[i / 2];
      const uint2 values = i % 2 == 0 ? uint2{piece.x, piece.y} : uint2{piece.z, piece.w};
      ELMAN_UNROLL
      for (int band = 0; band < kBands; ++band) multiply(band, operand(*this, band, i), values);
    }
  }

  uint4 operands_[kRegisterBands][2 * kPieces];
  uint4* shared_;  // a thread reads only what it wrote
};

// Adds the warps' products through shared memory. The first kThreads threads each get two rows of one sequence.
template <int kBands>
class PartialSums {
  static constexpr int kBandThreads = kBandRows * kTileSequences / 2;

 public:
  static constexpr int kThreads = kBands * kBandThreads;
  ELMAN_DEVICE static int sequence_of(int thread) { return thread / 16 % 4 * 2 + thread % 2; }
  ELMAN_DEVICE static int row_of(int thread) { return thread / kBandThreads * kBandRows + thread % 16 / 2 * 2; }

  // Where a thread writes and reads, to be worked out once.
  ELMAN_DEVICE static int put_offset(int thread) {
    return thread / kWarpSize * kWarpPairs + thread % 4 * kPitch + thread % kWarpSize / 4 * 2;
  }
  ELMAN_DEVICE static int total_offset(int thread) { return thread / 16 * kPitch + thread % 16; }

  ELMAN_DEVICE void put(int offset, const Array<float4, kBands>& sums) {
    ELMAN_UNROLL
    for (int band = 0; band < kBands; ++band) {
      const float4 sum = sums[band];
      *reinterpret_cast<float4*>(&pairs_[offset + band * 4 * kPitch]) = {sum.x, sum.z, sum.y, sum.w};
    }
  }

  template <class V, int kCount = kBlockWarps>
  [[nodiscard]] ELMAN_DEVICE V total(int offset) const {
    if constexpr (kCount == 1) {
      const float2 pair = pairs_[offset];
      return bits_as<V>(pair);
    } else {
      return total<V, kCount / 2>(offset) + total<V, kCount / 2>(offset + kCount / 2 * kWarpPairs);
    }
  }

 private:
  // Sequences 2q and 2q + 1 of a band are 16 pairs of rows; 4 more keep the writes off each other's banks.
  static constexpr int kPitch = 20, kWarpPairs = kBands * 4 * kPitch;
  alignas(16) float2 pairs_[kBlockWarps * kWarpPairs];
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
