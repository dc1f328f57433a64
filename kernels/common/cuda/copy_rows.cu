#include <algorithm>
#include <bit>

#include "common/copy_rows.h"
#include "common/cuda/launch.cuh"

namespace elman::kernels {
namespace {

constexpr int kThreads = 256;

// The loads of each thread. It needs more of narrow words, or finding its row would take longer than the copy.
template <class Word>
constexpr int kInFlight = sizeof(Word) < 8 ? 32 / sizeof(Word) : 4;

// A row goes to blockDim.x threads. The job's last dimension counts Words.
template <class Word>
__global__ void __launch_bounds__(kThreads) copy_rows_kernel(const __grid_constant__ CopyRows job) {
  const CopyRows::Rows &to = job.to, &from = job.from;
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y, plane = row / to.sizes[2];
  const int64_t i = plane / to.sizes[1], j = plane - i * to.sizes[1], k = row - plane * to.sizes[2];
  if (i >= to.sizes[0]) return;
  const int64_t source = job.index != nullptr ? job.index[i] : i;
  const int64_t given = source < from.sizes[0] && j < from.sizes[1] && k < from.sizes[2] ? from.sizes[3] : 0;
  const char* const in = from.data + (source * from.strides[0] + j * from.strides[1] + k * from.strides[2]);
  Word* const out = reinterpret_cast<Word*>(to.data + (i * to.strides[0] + j * to.strides[1] + k * to.strides[2]));

  const int across = static_cast<int>(blockDim.x), span = kInFlight<Word> * across;
  for (int64_t first = threadIdx.x; first < to.sizes[3]; first += span) {
    const auto read = static_cast<int>(clamp(given - first, 0, span));
    const auto written = static_cast<int>(clamp(to.sizes[3] - first, 0, span));
    const char* next = in + first * from.strides[3];
    Word words[kInFlight<Word>] = {};
    ELMAN_UNROLL
    for (int n = 0; n < kInFlight<Word>; ++n, next += across * from.strides[3]) {
      if (n * across < read) words[n] = *reinterpret_cast<const Word*>(next);
    }
    ELMAN_UNROLL
    for (int n = 0; n < kInFlight<Word>; ++n) {
      if (n * across < written) (out + first)[n * across] = words[n];
    }
  }
}

int widest_word(const CopyRows& job) {
  if (job.from.strides[3] != job.value_bytes) return job.value_bytes;
  std::uint64_t places = sizeof(uint4);
  for (const CopyRows::Rows& rows : {job.to, job.from}) {
    places |= reinterpret_cast<std::uintptr_t>(rows.data) | rows.strides[0] | rows.strides[1] | rows.strides[2] |
              rows.sizes[3] * job.value_bytes;
  }
  return 1 << std::countr_zero(places);
}

template <class Word>
Status copy_as(CopyRows job, const Context& context) {
  const int values = static_cast<int>(sizeof(Word)) / job.value_bytes;
  job.to.sizes[3] /= values, job.from.sizes[3] /= values, job.from.strides[3] *= values;
  const int64_t rows = job.to.sizes[0] * job.to.sizes[1] * job.to.sizes[2];
  const unsigned across = std::bit_ceil<unsigned>(clamp(ceil_div(job.to.sizes[3], kInFlight<Word>), 2, kThreads));
  return launch(copy_rows_kernel<Word>, {dim3(ceil_div(rows, kThreads / across)), dim3(across, kThreads / across)},
                context, job);
}

}  // namespace

template <>
Status execute<kTarget>(const CopyRows& job, const Context& context) {
  switch (widest_word(job)) {
    case 2:
      return copy_as<std::uint16_t>(job, context);
    case 4:
      return copy_as<std::uint32_t>(job, context);
    case 8:
      return copy_as<uint2>(job, context);
    default:
      return copy_as<uint4>(job, context);
  }
}

}  // namespace elman::kernels
