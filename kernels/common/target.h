// The target that this translation unit is being compiled for. Code that differs between targets lives in
// `inline namespace ELMAN_TARGET`, so that their builds can share one library.
#pragma once

#include "common/job.h"

#ifdef __CUDACC__
#define ELMAN_TARGET for_cuda
#define ELMAN_TARGET_NAME kCuda
#elif defined(ELMAN_FOR_AVX512)
#define ELMAN_TARGET for_avx512
#define ELMAN_TARGET_NAME kAvx512
#elif defined(ELMAN_FOR_AVX2)
#define ELMAN_TARGET for_avx2
#define ELMAN_TARGET_NAME kAvx2
#else
#define ELMAN_TARGET for_portable
#define ELMAN_TARGET_NAME kPortable
#endif

namespace elman::kernels {
inline namespace ELMAN_TARGET {

inline constexpr Target kTarget = Target::ELMAN_TARGET_NAME;

struct Grid {
  int64_t rows, sequences, channels;
  bool chained = false;  // a hint that it is one of many short kernels of ours in a row
};

// The adjacent channels that one pack holds. Lanes past `count` load as zero and are not stored.
struct Channels {
  int64_t first;
  int count;
  bool whole = false;  // a promise that they fill the pack, and that one instruction moves them in every view
};

// The pack of `width` channels that starts at `first`, in a row of `channels`.
ELMAN_DEVICE Channels pack_at(int64_t first, int width, int64_t channels) {
  return {first, static_cast<int>(clamp(channels - first, 0, width))};
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
