// Dot products of a few rows of weights with a few vectors, for products too small to be worth a call of BLAS.
#pragma once

#include "common/for_each.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// A team member's part of each product, as [vectors][rows]. All rows are plain, as projection/gemv.h defines it.
template <class T, class S, int kRows, int kVectors>
ELMAN_DEVICE auto dot_parts(Team team, const Array<const T*, kRows>& rows, const Array<const S*, kVectors>& vectors,
                            int size) {
  using Part = PackOf<Wide<T>>;
  using V = PackOf<Wide<T>, 16 / sizeof(T)>;
  constexpr int kStride = Team::kSize * V::kWidth;
  Array<Part, kVectors * kRows> parts{};
  // The sums stay in registers only if these loops are unrolled, on the CPU too.
  const auto add = [&](int first, const auto& weights_of) __attribute__((always_inline)) {
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kVectors * kRows; ++i) {
      const V product = widen<V>(weights_of(i % kRows)) * widen<V>(read_whole<V::kWidth>(vectors[i / kRows] + first));
      if constexpr (std::is_same_v<V, Part>) {
        parts[i] = parts[i] + product;
      } else {
        parts[i] = parts[i] + sum(product);
      }
    }
  };

  if constexpr (kTarget != Target::kCuda) {
    for (int first = 0; first < size; first += kStride) {
      add(first, [&](int row) __attribute__((always_inline)) { return read_whole<V::kWidth>(rows[row] + first); });
    }
  } else {
    // The weights come from DRAM, so a batch of them is requested before any is used.
    constexpr int kBatch = 8 / kRows;
    for (int first = team.rank * V::kWidth; first < size; first += kBatch * kStride) {
      Array<T, V::kWidth> batch[kBatch][kRows];
      ELMAN_UNROLL
      for (int i = 0; i < kBatch * kRows; ++i) {
        const int at = first + i / kRows * kStride;
        if (at < size) batch[i / kRows][i % kRows] = read_whole<V::kWidth>(rows[i % kRows] + at);
      }
      ELMAN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kStride < size) add(first + i * kStride, [&](int row) { return batch[i][row]; });
      }
    }
  }
  return parts;
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
