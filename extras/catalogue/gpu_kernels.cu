#undef NDEBUG  // as in PyTorch, an index out of range fails an assertion
#include <cassert>

#include "catalogue/gpu_jobs.h"
#include "common/cuda/launch.cuh"

namespace elman::kernels {
namespace {

constexpr int kThreads = 256;

Launch over(int64_t count) {
  return {.blocks = dim3(ceil_div(count, kThreads)), .threads = dim3(kThreads), .start = Start::kEarly};
}
ELMAN_DEVICE int64_t place() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

// Winners count from 1, and 0 is none.
__global__ void claim_kernel(const OrderedScatter job) {
  ptx::await_earlier_kernels();
  if (place() >= job.writes) return;
  const int64_t index = job.idx[place()];
  assert(index >= 0 && index < job.size && "elman::scatter: an index is out of range");
  atomicMax(&job.winners[index], static_cast<std::uint32_t>(place() + 1));
}

template <class T>
__global__ void collect_kernel(const OrderedScatter job) {
  ptx::await_earlier_kernels();
  if (place() >= job.size) return;
  const std::uint32_t winner = job.winners[place()];
  static_cast<T*>(job.out)[place()] =
      winner > 0 ? static_cast<const T*>(job.src)[winner - 1] : static_cast<const T*>(job.dst)[place()];
}

__global__ void poison_kernel(const Poison job) {
  ptx::await_earlier_kernels();
  if (place() >= job.points) return;
  double zero = 0;
  for (int64_t axis = 0; axis < job.axes; ++axis) zero += 0 * job.coordinates[place() * job.axes + axis];
  if (zero != 0) job.values[place()] = zero;
}

}  // namespace

template <>
Status execute<kTarget>(const OrderedScatter& job, const Context& context) {
  Status status = fill_bytes(job.winners, 0, job.size * int64_t{sizeof(*job.winners)}, context);
  if (status.error == nullptr) status = launch(claim_kernel, over(job.writes), context, job);
  if (status.error != nullptr) return status;
  return visit_wide(job.dtype, [&]<class T>(T) { return launch(collect_kernel<T>, over(job.size), context, job); });
}

template <>
Status execute<kTarget>(const Poison& job, const Context& context) {
  return launch(poison_kernel, over(job.points), context, job);
}

}  // namespace elman::kernels
