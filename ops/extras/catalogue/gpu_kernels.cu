#undef NDEBUG  // as in PyTorch, an index out of range fails an assertion
#include <cassert>

#include "catalogue/gpu_jobs.h"
#include "common/cuda/launch.cuh"

namespace elman::kernels {
namespace {

constexpr int kThreads = 256;

Launch over(int64_t count) { return {dim3(ceil_div(count, kThreads)), dim3(kThreads)}; }
ELMAN_DEVICE int64_t place() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

// The greatest claim to a place wins. It names the writer, counted from 1; and below that it has the value, if there is
// room, which saves a gather.
template <class T>
struct Claim {
  static constexpr bool kHasValue = sizeof(T) == 4;
  using Word = std::conditional_t<kHasValue, unsigned long long, unsigned>;  // NOLINT(google-runtime-int): atomicMax's

  ELMAN_DEVICE static Word of(const T* src, int64_t writer) {
    const auto name = static_cast<Word>(writer + 1);
    if constexpr (kHasValue) {
      return name << 32 | __float_as_uint(src[writer]);
    } else {
      return name;
    }
  }

  ELMAN_DEVICE static T value(const T* src, Word word) {
    return kHasValue ? __uint_as_float(static_cast<unsigned>(word)) : src[word - 1];
  }
};

template <class T>
__global__ void claim_kernel(const OrderedScatter job) {
  if (place() >= job.writes) return;
  const int64_t index = job.idx[place()];
  assert(index >= 0 && index < job.size && "elman::scatter: an index is out of range");
  atomicMax(static_cast<typename Claim<T>::Word*>(job.claims) + index,
            Claim<T>::of(static_cast<const T*>(job.src), place()));
}

// A thread takes this many places, so that their loads overlap.
constexpr int kCollected = 4;

template <class T>
__global__ void collect_kernel(const OrderedScatter job) {
  const auto at = [](int i) { return place() + int64_t{gridDim.x} * kThreads * i; };
  typename Claim<T>::Word claims[kCollected];
  T values[kCollected];
  ELMAN_UNROLL
  for (int i = 0; i < kCollected; ++i) {
    claims[i] = at(i) < job.size ? static_cast<const typename Claim<T>::Word*>(job.claims)[at(i)] : 0;
    values[i] = at(i) < job.size ? static_cast<const T*>(job.dst)[at(i)] : 0;
  }
  ELMAN_UNROLL
  for (int i = 0; i < kCollected; ++i) {
    if (claims[i] > 0) values[i] = Claim<T>::value(static_cast<const T*>(job.src), claims[i]);
  }
  ELMAN_UNROLL
  for (int i = 0; i < kCollected; ++i) {
    if (at(i) < job.size) static_cast<T*>(job.out)[at(i)] = values[i];
  }
}

__global__ void poison_kernel(const Poison job) {
  if (place() >= job.points) return;
  double zero = 0;
  for (int64_t axis = 0; axis < job.axes; ++axis) zero += 0 * job.coordinates[place() * job.axes + axis];
  if (zero != 0) job.values[place()] = zero;
}

}  // namespace

template <>
Status execute<kTarget>(const OrderedScatter& job, const Context& context) {
  return visit_wide(job.dtype, [&]<class T>(T) {
    Status status = fill_bytes(job.claims, 0, job.size * int64_t{sizeof(typename Claim<T>::Word)}, context);
    if (status.error == nullptr) status = launch(claim_kernel<T>, over(job.writes), context, job);
    return status.error == nullptr ? launch(collect_kernel<T>, over(ceil_div(job.size, kCollected)), context, job)
                                   : status;
  });
}

template <>
Status execute<kTarget>(const Poison& job, const Context& context) {
  return launch(poison_kernel, over(job.points), context, job);
}

}  // namespace elman::kernels
