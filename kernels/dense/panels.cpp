#include "dense/panels.h"

#include <algorithm>

namespace elman::kernels {
inline namespace ELMAN_TARGET {
namespace {

template <class V>
struct PanelProduct {
  const V* panel;
  const typename V::Real* vectors;  // `columns` apart
  V* products;                      // `pitch` apart
  int64_t columns, pitch;
};

template <int kVectors, int kPacks, class V>
void multiply_panel(const PanelProduct<V>& job) {
  // Few vectors have too few sums to hide a multiply-add's latency, so theirs are split by column.
  constexpr int kWays = std::min(kPanelVectors / kVectors, V::kWidth);
  V sums[kWays][kVectors][kPacks] = {};
  for (int64_t first = 0; first < job.columns; first += kWays) {
#pragma GCC unroll 16
    for (int i = 0; i < kWays * kVectors; ++i) {
      const int way = i / kVectors, vector = i % kVectors;
      const V value = job.vectors[vector * job.columns + first + way];
#pragma GCC unroll 4
      for (int pack = 0; pack < kPacks; ++pack) {
        sums[way][vector][pack] = sums[way][vector][pack] + job.panel[(first + way) * kPanelPacks + pack] * value;
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kVectors * kPacks; ++i) {
    const int vector = i / kPacks, pack = i % kPacks;
    V total = sums[0][vector][pack];
#pragma GCC unroll 4
    for (int way = 1; way < kWays; ++way) total = total + sums[way][vector][pack];
    job.products[vector * job.pitch + pack] = total;
  }
}

// Takes as many vectors and packs as there are, up to the most that fit the registers.
template <class V, int kVectors = kPanelVectors, int kPacks = kPanelPacks>
void multiply_up_to(int64_t vectors, int64_t packs, const PanelProduct<V>& job) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_up_to<V, kVectors - 1, kPacks>(vectors, packs, job);
  }
  if constexpr (kPacks > 1) {
    if (packs < kPacks) return multiply_up_to<V, kVectors, kPacks - 1>(vectors, packs, job);
  }
  multiply_panel<kVectors, kPacks>(job);
}

}  // namespace

template <class Real>
Panels<Real>::Panels(const View& blocks, int64_t size, int rows, int parts)
    : row_packs_(rows * ceil_div(size, V::kWidth)),
      columns_(parts * round_up(size, V::kWidth)),
      packs_(count() * columns_ * kPanelPacks) {
  for (int64_t pack = 0; pack < row_packs_; ++pack) {
    const Channels lanes = pack_at(pack / rows * V::kWidth, V::kWidth, size);
    for (int part = 0; part < parts; ++part) {
      const Real* from = blocks.at<Real>(pack % rows + part, lanes.first, 0);
      V* to = &packs_[(pack / kPanelPacks * columns_ + part * columns_ / parts) * kPanelPacks + pack % kPanelPacks];
      for (int64_t column = 0; column < size; ++column, from += blocks.channel_stride, to += kPanelPacks) {
        if (blocks.sequence_stride == 1 && lanes.count == V::kWidth) {
          *to = widen<V>(read_whole<V::kWidth>(from));
        } else {
          for (int i = 0; i < lanes.count; ++i) reinterpret_cast<Real*>(to)[i] = from[i * blocks.sequence_stride];
        }
      }
    }
  }
}

template <class Real>
void Panels<Real>::multiply(int64_t begin, int64_t end, int64_t count, const V* vectors, V* products) const {
  for (int64_t panel = begin; panel < end; ++panel) {
    for (int64_t first = 0; first < count; first += kPanelVectors) {
      const PanelProduct<V> job{&packs_[panel * columns_ * kPanelPacks],
                                reinterpret_cast<const Real*>(vectors) + first * columns_,
                                products + first * row_packs_ + panel * kPanelPacks, columns_, row_packs_};
      multiply_up_to(count - first, row_packs_ - panel * kPanelPacks, job);
    }
  }
}

template class Panels<float>;
template class Panels<double>;

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
