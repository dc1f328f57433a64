// The limits of some GPUs, for planning work as they would.
#pragma once

#include <algorithm>
#include <string_view>

#include "common/job.h"

namespace elman::kernels {

inline constexpr GpuLimits kH100{.multiprocessors = 132,
                                 .shared_bytes = 232448,
                                 .starts_early = true,
                                 .clusters = {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};
inline constexpr GpuLimits kA100{.multiprocessors = 108, .shared_bytes = 166912};
inline constexpr GpuLimits kRtx4090{.multiprocessors = 128, .shared_bytes = 101376};
inline constexpr GpuLimits kRtx3060{.multiprocessors = 28, .shared_bytes = 101376};
inline constexpr GpuLimits kGpus[] = {kH100, kA100, kRtx4090, kRtx3060};

// Narrows a GPU's limits to those of "a100", "rtx4090" or "rtx3060", so that it takes the paths that the other would.
inline Status imitate_gpu(std::string_view name, GpuLimits& limits) {
  const GpuLimits* other = name == "a100"      ? &kA100
                           : name == "rtx4090" ? &kRtx4090
                           : name == "rtx3060" ? &kRtx3060
                                               : nullptr;
  if (other == nullptr) return {"ELMAN_GPU must be a100, rtx4090 or rtx3060"};
  limits = {.multiprocessors = std::min(limits.multiprocessors, other->multiprocessors),
            .shared_bytes = std::min(limits.shared_bytes, other->shared_bytes)};
  return {};
}

}  // namespace elman::kernels
