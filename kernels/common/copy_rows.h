// A copy on the GPU that adds or drops padding, or gathers. It moves the widest words that the rows allow.
#pragma once

#include "common/job.h"

namespace elman::kernels {

// to[i, j, k, c] = from[index[i], j, k, c], or zero where that lies outside `from`. `to` is not empty, and its rows are
// contiguous.
struct CopyRows {
  struct Rows {
    char* data = nullptr;
    Array<int64_t, 4> sizes{}, strides{};  // strides in bytes
  };

  Rows to, from;
  int value_bytes = 0;
  const int64_t* index = nullptr;  // optional
};
ELMAN_GPU_KERNEL(CopyRows);

}  // namespace elman::kernels
