// A block's 64 x 64 tile of a 16-bit matrix product on the tensor cores, summed over patches of its two operands.
#pragma once

#include "common/cuda/launch.cuh"
#include "common/pack.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

inline constexpr int kPatchSide = 64, kTeamWarps = 4, kTeamThreads = kTeamWarps * kWarpSize;

// The corner of an array, up to kPatchSide square. All else in that square counts as zero, and is not read.
template <class T>
struct Patch {
  const T* corner;  // aligned to 16 bytes, as every row is
  int64_t pitch;
  int first_row, end_row, columns;

  // The patch that is `place`-th along the rows.
  [[nodiscard]] ELMAN_DEVICE Patch along(int place) const {
    return {corner + place * kPatchSide, pitch, first_row, end_row, columns - place * kPatchSide};
  }
};

template <class T>
struct PatchPair {
  Patch<T> left, right;
};

// A thread's part of a patch, and of the result: the same 8 columns of some rows. A block is one team of warps; or,
// where blocks are too few to fill the GPU, 2 or 4 teams that each take a part of every sum.
template <int kTeams>
struct PatchShare {
  static constexpr int kColumns = 8, kWarpRows = kPatchSide / kTeamWarps,
                       kRowsAtOnce = kWarpSize * kColumns / kPatchSide;
  static constexpr int kRows = kWarpRows / kRowsAtOnce / kTeams;
  static constexpr int kThreads = kTeams * kTeamThreads;

  ELMAN_DEVICE static int team() { return kTeams == 1 ? 0 : static_cast<int>(threadIdx.y); }
  ELMAN_DEVICE static int warp_row() { return static_cast<int>(threadIdx.x) / kWarpSize * kWarpRows; }
  ELMAN_DEVICE static int lane() { return static_cast<int>(threadIdx.x) % kWarpSize; }
  ELMAN_DEVICE static int row(int i) { return warp_row() + (team() * kRows + i) * kRowsAtOnce + lane() / kColumns; }
  ELMAN_DEVICE static int column() { return lane() % kColumns * kColumns; }

  // Calls use(i, row) for this thread's rows of a tile that has `height` of them.
  template <class Use>
  ELMAN_DEVICE static void for_my_rows(int height, const Use& use) {
    ELMAN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if (row(i) < height) use(i, row(i));
    }
  }
};

// The way in which the sum runs through a patch.
enum class Summed : std::uint8_t { kAcross, kDown };

template <class T, Summed kLeft, Summed kRight, int kStages, int kTeams = 1>
class PatchProduct : public PatchShare<kTeams> {
  using Share = PatchShare<kTeams>;
  using Share::lane, Share::row, Share::team, Share::warp_row;

 public:
  using Share::column, Share::kColumns, Share::kRows;
  using V = PackOf<float, kColumns>;

  // The whole block calls it. pair_of(i) gives the patches of each term. With `scrub`, the right one's NaN and Inf
  // count as zero.
  template <class PairOf>
  ELMAN_DEVICE Array<V, kRows> sum(int terms, bool scrub, const PairOf& pair_of) {
    const auto request = [&](int term) {
      if (term < terms) {
        const PatchPair<T> pair = pair_of(term);
        stages_[term % kStages].left.request(pair.left);
        stages_[term % kStages].right.request(pair.right);
      }
      ptx::commit_copies();
    };
    ELMAN_KEEP_LOOP
    for (int term = 0; term < kStages; ++term) request(term);

    Sums sums{};
    ELMAN_KEEP_LOOP
    for (int term = 0; term < terms; ++term) {
      Stage& stage = stages_[term % kStages];
      ptx::await_copies<kStages - 1>();
      if (scrub) stage.right.scrub();
      __syncthreads();
      multiply(stage, sums);
      __syncthreads();
      request(term + kStages);
    }
    return shared_out(sums);
  }

 private:
  static constexpr int kSquare = 16;                     // the side of what one instruction loads
  using Sums = Array<float4, 2 * kPatchSide / kSquare>;  // a warp's rows, 8 columns at a time

  class Operand {
   public:
    ELMAN_DEVICE void request(const Patch<T>& patch) {
      ELMAN_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const bool inside = row(i) >= patch.first_row && row(i) < patch.end_row && column() < patch.columns;
        ptx::copy_or_zero_async(vector(i), patch.corner + (row(i) * patch.pitch + column()), inside);
      }
    }

    ELMAN_DEVICE void scrub() {
      constexpr std::uint32_t kExponents = std::is_same_v<T, Half> ? 0x7C007C00 : 0x7F807F80;
      const auto finite = [](std::uint32_t pair) { return pair & __vcmpne2(pair & kExponents, kExponents); };
      ELMAN_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const uint4 pairs = *vector(i);
        *vector(i) = {finite(pairs.x), finite(pairs.y), finite(pairs.z), finite(pairs.w)};
      }
    }

    // 16 of the result's rows or columns from `outer` on, by 16 terms from `inner` on: as ptx::mma()'s a, or as two of
    // its b.
    template <Summed kWay, bool kAsB>
    [[nodiscard]] ELMAN_DEVICE uint4 square(int outer, int inner) const {
      (kAsB ? inner : outer) += lane() / 8 % 2 * 8;
      (kAsB ? outer : inner) += lane() / 16 * 8;
      if constexpr (kWay == Summed::kAcross) return ptx::load_matrices<false>(&values_[outer + lane() % 8][inner]);
      return ptx::load_matrices<true>(&values_[inner + lane() % 8][outer]);
    }

   private:
    ELMAN_DEVICE uint4* vector(int i) { return reinterpret_cast<uint4*>(&values_[row(i)][column()]); }

    alignas(16) T values_[kPatchSide][kPatchSide + kColumns];  // the padding keeps 8 rows off each other's banks
  };

  struct Stage {
    Operand left, right;
  };

  ELMAN_DEVICE static void multiply(const Stage& stage, Sums& sums) {
    ELMAN_UNROLL
    for (int first = 0; first < kPatchSide; first += kTeams * kSquare) {
      const int inner = first + team() * kSquare;
      const uint4 a = stage.left.template square<kLeft, false>(warp_row(), inner);
      ELMAN_UNROLL
      for (int i = 0; i < kPatchSide / kSquare; ++i) {
        const uint4 b = stage.right.template square<kRight, true>(i * kSquare, inner);
        ptx::mma<T>(sums[2 * i], a, {b.x, b.y});
        ptx::mma<T>(sums[2 * i + 1], a, {b.z, b.w});
      }
    }
  }

  // From the tensor cores' layout to the threads' shares. With one team, a warp's rows stay with it.
  ELMAN_DEVICE Array<V, kRows> shared_out(const Sums& sums) {
    ELMAN_UNROLL
    for (int i = 0; i < 2 * kPatchSide / kSquare; ++i) {
      const int upper = warp_row() + lane() / 4, first = 8 * i + lane() % 4 * 2;
      write_whole(&results_[team()][upper][first], Array<float, 2>{sums[i].x, sums[i].y});
      write_whole(&results_[team()][upper + 8][first], Array<float, 2>{sums[i].z, sums[i].w});
    }
    kTeams == 1 ? __syncwarp() : __syncthreads();
    Array<V, kRows> packs;
    ELMAN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const auto part = [&](int team) { return widen<V>(read_whole<kColumns>(&results_[team][row(i)][column()])); };
      packs[i] = part(0);
      ELMAN_UNROLL
      for (int other = 1; other < kTeams; ++other) packs[i] = packs[i] + part(other);
    }
    return packs;
  }

  union {
    Stage stages_[kStages];
    alignas(16) float results_[kTeams][kPatchSide][kPatchSide + kColumns];
  };
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
