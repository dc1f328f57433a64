// Moving packs to and from memory, at any stride and alignment.
#pragma once

#include "common/pack.h"
#include "common/sequence.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <int N, class S>
ELMAN_RARE Array<S, N> read_each(const S* from, int64_t stride, int count) {
  Array<S, N> stored{};
  ELMAN_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i < count) stored[i] = from[i * stride];
  }
  return stored;
}

template <int N, class S>
ELMAN_RARE void write_each(S* to, int64_t stride, int count, const Array<S, N>& stored) {
  ELMAN_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i < count) to[i * stride] = stored[i];
  }
}

// One pack's channels of one sequence of a view, at any step. S is the stored type and V the pack.
template <class S, class V>
class Strip {
  static constexpr int kWidth = V::kWidth;

 public:
  // It refers to the view, which must outlive it. `offset` moves the whole view by that many values.
  ELMAN_DEVICE Strip(const View& view, int64_t sequence, Channels channels, int64_t offset = 0)
      : view_(view),
        first_(
            (channels.whole ? view.at<S>(0, sequence, 0) + channels.first : view.at<S>(0, sequence, channels.first)) +
            offset),
        count_(channels.count),
        promised_(channels.whole),
        whole_(promised_ || (kWidth > 1 && count_ == kWidth && view.channel_stride == 1 &&
                             can_move_whole<kWidth>(first_, view.step_stride))) {}

  ELMAN_DEVICE V operator[](int64_t step) const {
    const S* from = first_ + step * view_.step_stride;
    return whole_ ? widen<V>(read_whole<kWidth>(from))
                  : widen<V>(read_each<kWidth>(from, view_.channel_stride, count_));
  }

  // An absent view reads as zeros.
  [[nodiscard]] ELMAN_DEVICE V or_zero(int64_t step = 0) const { return view_ ? (*this)[step] : V(0); }

  ELMAN_DEVICE void store(int64_t step, const V& pack) const {
    S* to = first_ + step * view_.step_stride;
#ifdef __CUDACC__
    if constexpr (kWidth == 4 && sizeof(S) <= 4) {
      if (promised_) return write_vector(to, narrow<S>(pack));
    }
#endif
    if (whole_) {
      write_whole(to, narrow<S>(pack));
    } else {
      write_each(to, view_.channel_stride, count_, narrow<S>(pack));
    }
  }

  ELMAN_DEVICE void prefetch_step(int64_t step) const { prefetch(first_ + step * view_.step_stride); }

 private:
  const View& view_;
  S* first_;
  int count_;
  bool promised_, whole_;
};

template <class T, class V>
ELMAN_DEVICE V load_bias(const Bias& bias, Channels channels) {
  return bias.wide ? Strip<Wide<T>, V>(bias.values, 0, channels).or_zero()
                   : Strip<T, V>(bias.values, 0, channels).or_zero();
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
