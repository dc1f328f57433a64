#pragma once

#include "common/job.h"

namespace elman::kernels {

// Copies integers from the host to the GPU, as kernel arguments. Unlike a copy from pageable memory, that never waits
// for the stream and can be captured in a graph. CUDA only.
struct Upload {
  const int64_t* from;
  int64_t* to;
  int64_t count;
};
ELMAN_GPU_KERNEL(Upload);

}  // namespace elman::kernels
