// The two passes that ATen's ops take too long over on the GPU. Vectors are contiguous, and not empty.
#pragma once

#include "common/job.h"

namespace elman::kernels {

// out = dst, but for out[idx_i] = src_i, where the largest i wins. In ATen's scatter, such writes race.
struct OrderedScatter {
  static constexpr int64_t kMostWrites = UINT32_MAX;

  DType dtype;  // float32 or float64
  int64_t size, writes;
  const void *dst, *src;
  const int64_t* idx;
  void* out;
  std::uint32_t* winners;  // scratch of `size`
};
ELMAN_GPU_KERNEL(OrderedScatter);

// Sets a point's value to NaN if any of its coordinates is not finite.
struct Poison {
  int64_t points, axes;
  const double* coordinates;  // [points, axes]
  double* values;
};
ELMAN_GPU_KERNEL(Poison);

}  // namespace elman::kernels
