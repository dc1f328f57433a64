// A float32 matrix product on the CPU, for processors on which PyTorch's BLAS is slow. MKL keeps its best kernels,
// and all of AVX-512, for Intel's. PyTorch offers oneDNN's only behind its own layers, and compiles anew for each
// shape.
#pragma once

#include "common/job.h"
#include "common/sequence.h"

namespace elman::kernels {

// out = a b. No size is zero.
struct CpuGemm {
  static constexpr int64_t kLeastShare = 32;  // of the rows or the columns of `out`, for one thread

  int64_t rows = 0, columns = 0, depth = 0;
  View a, b;  // [1, rows, depth] and [1, depth, columns]
  float* out = nullptr;
  int64_t pitch = 0;  // between its rows, which are contiguous
};
ELMAN_CPU_KERNEL(CpuGemm);

}  // namespace elman::kernels
