// A tile: one chunk of one column in shared memory, with a plane of [steps, lanes] for each array. Each lane works on
// one channel, and results overwrite the inputs.
#pragma once

#include "common/cuda/launch.cuh"
#include "common/pack.h"
#include "scan/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

static_assert(ScanPlan::kColumnChannels == kWarpSize);

template <class S>
struct alignas(16) Plane {
  S values[kScanChunk][kWarpSize];
};

template <class Sweep>
struct Tile {
  using T = typename Sweep::T;
  using First = typename Sweep::First;
  using V = typename Sweep::V;
  static constexpr int kInputs = Sweep::Cell::kInputs;
  // y takes the place of the last input. Its gradient has a plane of its own.
  static constexpr int kRest = Sweep::kBackward ? kInputs : kInputs - 1, kPlanes = 1 + kRest;

  Plane<First> first;
  Plane<T> rest[kRest];

  // Calls visitor(k, plane k).
  template <class Visitor>
  ELMAN_DEVICE void for_each_plane(const Visitor& visitor) {
    visitor(0, first);
    ELMAN_UNROLL
    for (int k = 1; k < kPlanes; ++k) visitor(k, rest[k - 1]);
  }

  [[nodiscard]] ELMAN_DEVICE typename Sweep::Inputs inputs(int i) const {
    typename Sweep::Inputs z;
    z[0] = get(first, i);
    ELMAN_UNROLL
    for (int k = 1; k < kInputs; ++k) z[k] = get(rest[k - 1], i);
    return z;
  }

  [[nodiscard]] ELMAN_DEVICE V grad_y(int i) const { return get(rest[kRest - 1], i); }
  ELMAN_DEVICE void put_y(int i, V y) { put(rest[kRest - 1], i, y); }

  ELMAN_DEVICE void put_grads(int i, const typename Sweep::Inputs& grads) {
    put(first, i, grads[0]);
    ELMAN_UNROLL
    for (int k = 1; k < kInputs; ++k) put(rest[k - 1], i, grads[k]);
  }

 private:
  template <class S>
  ELMAN_DEVICE static V get(const Plane<S>& plane, int i) {
    return widen<V>(Array<S, 1>{plane.values[i][threadIdx.x]});
  }

  template <class S>
  ELMAN_DEVICE static void put(Plane<S>& plane, int i, V value) {
    plane.values[i][threadIdx.x] = narrow<S>(value)[0];
  }
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
