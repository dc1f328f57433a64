// The micro-kernel of a GEMM (Goto and van de Geijn, 2008). A panel is kPanelPacks packs of a matrix's rows, stored
// column by column, so that a product reads it straight through.
#pragma once

#include <algorithm>

#include "common/strip.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// The sums of kPanelVectors vectors by kPanelPacks packs fill most of the registers.
inline constexpr int kPanelVectors = kTarget == Target::kAvx512 ? 6 : 4;
inline constexpr int kPanelPacks = kTarget == Target::kAvx512 ? 4 : 3;

// The lanes of a and b from kFirst on, in turns.
template <int kFirst, class V, int... kLanes>
ELMAN_DEVICE V interleaved(V a, V b, std::integer_sequence<int, kLanes...> /*lanes*/) {
  return V::of(__builtin_shufflevector(a.lanes, b.lanes, (kFirst + kLanes / 2 + kLanes % 2 * V::kWidth)...));
}

template <class V>
ELMAN_DEVICE Array<V, V::kWidth> transposed(Array<V, V::kWidth> square) {
  constexpr int kHalf = V::kWidth / 2;
  constexpr auto kLanes = std::make_integer_sequence<int, V::kWidth>();
#pragma GCC unroll 4
  for (int done = 1; done < V::kWidth; done *= 2) {
    const Array<V, V::kWidth> last = square;
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      square[2 * i] = interleaved<0>(last[i], last[kHalf + i], kLanes);
      square[2 * i + 1] = interleaved<kHalf>(last[i], last[kHalf + i], kLanes);
    }
  }
  return square;
}

// Copies `rows` of a [1, rows, columns] matrix to one of a panel's packs, which starts at `to`. Missing rows are zero.
template <class V>
void fill_pack(const View& matrix, Channels rows, int64_t columns, V* to) {
  using Real = typename V::Real;
  constexpr int kWidth = V::kWidth;
  const auto whole_at = [&](int row, int64_t column) {
    return widen<V>(read_whole<kWidth>(matrix.at<Real>(0, rows.first + row, column)));
  };
  int64_t column = 0;
  if (rows.count == kWidth && matrix.sequence_stride == 1) {
    for (; column < columns; ++column) to[column * kPanelPacks] = whole_at(0, column);
  }
  for (; rows.count == kWidth && matrix.channel_stride == 1 && column + kWidth <= columns; column += kWidth) {
    Array<V, kWidth> square;
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) square[i] = whole_at(i, column);
    square = transposed(square);
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) to[(column + i) * kPanelPacks] = square[i];
  }
  for (; column < columns; ++column) {
    to[column * kPanelPacks] =
        widen<V>(read_each<kWidth>(matrix.at<Real>(0, rows.first, column), matrix.sequence_stride, rows.count));
  }
}

// A panel's packs may be stored in 16 bits, as arrays.
template <class V, class Stored = V>
struct PanelProduct {
  const Stored* panel;
  int64_t columns;
  View vectors;                // [1, vectors, columns]
  typename V::Real* products;  // [vectors, whole packs]
  int64_t pitch;
  bool adds = false;                       // to what the products hold
  const typename V::Real* bias = nullptr;  // [whole packs], optional

  [[nodiscard]] ELMAN_DEVICE V weights(int64_t column, int pack) const {
    if constexpr (std::is_same_v<Stored, V>) {
      return panel[column * kPanelPacks + pack];
    } else {
      return widen<V>(read_whole<V::kWidth>(panel[column * kPanelPacks + pack].item));
    }
  }
};

template <int kVectors, int kPacks, class V, class Stored>
void multiply_panel(const PanelProduct<V, Stored>& job) {
  // Too few sums cannot hide a multiply-add's latency, so they are split by column.
  constexpr int kWays = 2 * kVectors * kPacks <= kPanelVectors * kPanelPacks ? 2 : 1;
  V sums[kWays][kVectors][kPacks] = {};
  const auto add_column = [&](int way, int64_t column) {
#pragma GCC unroll 8
    for (int vector = 0; vector < kVectors; ++vector) {
      const V value = *job.vectors.template at<typename V::Real>(0, vector, column);
#pragma GCC unroll 4
      for (int pack = 0; pack < kPacks; ++pack) {
        sums[way][vector][pack] = sums[way][vector][pack] + job.weights(column, pack) * value;
      }
    }
  };
  int64_t column = 0;
  for (; column + kWays <= job.columns; column += kWays) {
#pragma GCC unroll 2
    for (int way = 0; way < kWays; ++way) add_column(way, column + way);
  }
  if (kWays > 1 && column < job.columns) add_column(0, column);

#pragma GCC unroll 32
  for (int i = 0; i < kVectors * kPacks; ++i) {
    const int vector = i / kPacks, pack = i % kPacks;
    typename V::Real* const to = job.products + vector * job.pitch + pack * V::kWidth;
    V total = kWays == 1 ? sums[0][vector][pack] : sums[0][vector][pack] + sums[kWays - 1][vector][pack];
    if (job.adds) total = total + widen<V>(read_whole<V::kWidth>(to));
    if (job.bias != nullptr) total = total + widen<V>(read_whole<V::kWidth>(job.bias + pack * V::kWidth));
    write_whole(to, narrow<typename V::Real>(total));
  }
}

// Takes as many vectors and packs as there are, up to the most that fit the registers.
template <class V, int kVectors = kPanelVectors, int kPacks = kPanelPacks, class Stored>
void multiply_up_to(int64_t vectors, int64_t packs, const PanelProduct<V, Stored>& job) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_up_to<V, kVectors - 1, kPacks>(vectors, packs, job);
  }
  if constexpr (kPacks > 1) {
    if (packs < kPacks) return multiply_up_to<V, kVectors, kPacks - 1>(vectors, packs, job);
  }
  multiply_panel<kVectors, kPacks>(job);
}

// Any number of vectors, in even batches.
template <class V, class Stored>
void multiply_all(int64_t vectors, int64_t packs, PanelProduct<V, Stored> job) {
  for (int64_t batches = ceil_div(vectors, kPanelVectors); batches > 0; --batches) {
    const int64_t batch = batches == 1 ? vectors : ceil_div(vectors, batches);
    multiply_up_to(batch, packs, job);
    vectors -= batch;
    job.vectors.data = job.vectors.template at<typename V::Real>(0, batch, 0);
    job.products += batch * job.pitch;
  }
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
