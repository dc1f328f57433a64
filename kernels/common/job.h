// The boundary between ops and kernels. A job is a plain struct of views and sizes; run() hands it to the build of
// its kernel that suits the context. CUDA jobs are queued on the stream: they never allocate or synchronise.
#pragma once

#include <functional>

#include "common/types.h"

namespace elman::kernels {

enum class Target : std::uint8_t { kPortable, kAvx2, kAvx512, kCuda };

// The widest instruction set that this CPU runs. ELMAN_CPU=portable, avx2 or avx512 in the environment picks one.
Target cpu_target();

struct GpuLimits {
  static constexpr int kMostClusterBlocks = 16;

  int multiprocessors = 0;
  int64_t shared_bytes = 0;   // the most that one block may have
  bool starts_early = false;  // a kernel can start before the last has ended, and wait for it itself
  // By the number of blocks in a cluster: how many such clusters run at once, with a multiprocessor to each block.
  Array<std::uint8_t, kMostClusterBlocks + 1> clusters{};
};

using Range = std::function<void(int64_t begin, int64_t end)>;

struct Context {
  Target target = Target::kPortable;
  // CPU: calls `range` on disjoint parts of [0, count), each of at least `grain`, perhaps from several threads.
  void (*parallel_for)(int64_t count, int64_t grain, const Range& range) = nullptr;
  // CUDA: a cudaStream_t of the current device.
  void* stream = nullptr;
  GpuLimits gpu;
};

struct [[nodiscard]] Status {
  const char* error = nullptr;
};

// Those of the current device. CUDA builds only.
Status find_gpu_limits(GpuLimits& limits);
// What is left of them for a stream, which may have only a share of the device: a green context.
GpuLimits limits_of_stream(GpuLimits device, void* stream);

// Each kernel's source specialises this for its job and for the target that it is being compiled for. The job's header
// declares those specialisations with one of the macros below.
template <Target kFor, class Job>
Status execute(const Job& job, const Context& context) = delete;

#define ELMAN_KERNEL_FOR(target, ...) \
  template <>                         \
  Status execute<Target::target>(const __VA_ARGS__& job, const Context& context)
#define ELMAN_GPU_KERNEL(...) ELMAN_KERNEL_FOR(kCuda, __VA_ARGS__)
#define ELMAN_CPU_KERNEL(...)               \
  ELMAN_KERNEL_FOR(kPortable, __VA_ARGS__); \
  ELMAN_KERNEL_FOR(kAvx2, __VA_ARGS__);     \
  ELMAN_KERNEL_FOR(kAvx512, __VA_ARGS__)
#define ELMAN_CPU_GPU_KERNEL(...) \
  ELMAN_CPU_KERNEL(__VA_ARGS__);  \
  ELMAN_GPU_KERNEL(__VA_ARGS__)

// A job whose cell is known at compile time. Each cell's kernels are compiled apart (cells/instantiate.in).
template <auto kCell, class Job>
struct ForCell {
  const Job& job;
};

template <class Job>
Status run_on_cpu(const Job& job, const Context& context) {
#ifdef __x86_64__
  if (context.target == Target::kAvx512) return execute<Target::kAvx512>(job, context);
  if (context.target == Target::kAvx2) return execute<Target::kAvx2>(job, context);
#endif
  return execute<Target::kPortable>(job, context);
}

template <class Job>
Status run_on_gpu([[maybe_unused]] const Job& job, [[maybe_unused]] const Context& context) {
#ifdef ELMAN_WITH_CUDA
  return execute<Target::kCuda>(job, context);
#else
  return {"this build has no CUDA kernels"};
#endif
}

template <class Job>
Status run(const Job& job, const Context& context) {
  return context.target == Target::kCuda ? run_on_gpu(job, context) : run_on_cpu(job, context);
}

}  // namespace elman::kernels
