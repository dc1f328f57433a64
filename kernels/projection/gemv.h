// A batched GEMV: a cell's whole projection of a few rows, as in generation, in one launch and with no copy of the
// weights.
#pragma once

#include "common/job.h"

namespace elman::kernels {

// A plain row is contiguous, starts at a multiple of 16 bytes, and has a multiple of this many values: whole packs on
// any target.
inline constexpr int kPlainRowMultiple = 16;

// out = x [weights[0]; weights[1]; ...]^T. All are contiguous and in `dtype`, and the rows of x and the weights are
// plain.
struct Gemv {
  static constexpr int kMostWeights = 4;

  DType dtype = DType::kFloat32;
  int rows = 0, features = 0, outputs = 0;
  const void* x = nullptr;
  const void* weights[kMostWeights] = {};
  int first_output[kMostWeights] = {};  // of each weight that there is
  void* out = nullptr;
};
ELMAN_CPU_GPU_KERNEL(Gemv);

}  // namespace elman::kernels
