// Calling the catalogue's own GPU kernels. They stand in for ATen ops only where nothing watches those.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TracerMode.h>

#include <algorithm>

#include "catalogue/entry.h"
#include "catalogue/gpu_jobs.h"
#include "gpu_context.h"

namespace elman::catalogue {

// Whether these are dense values on a GPU, and no autograd, compiler or tracer needs to see what is done with them.
inline bool suit_own_kernel([[maybe_unused]] at::TensorList tensors) {
#ifdef ELMAN_WITH_CUDA
  const auto suits = [](In x) {
    return x.is_cuda() && x.numel() > 0 && x.is_contiguous() && !x.is_neg() && !is_tracked(x);
  };
  return !at::areAnyTensorSubclassLike(tensors) && !at::tracer::impl::is_dispatch_enabled() &&
         std::ranges::all_of(tensors, suits);
#else
  return false;
#endif
}

template <class Job>
void run_own_kernel(const Job& job, at::Device device) {
  const c10::DeviceGuard current(device);
  ops::check(kernels::run_on_gpu(job, ops::gpu_context(device)));
}

}  // namespace elman::catalogue
