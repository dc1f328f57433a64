#include "projection/gemv.h"

#include "projection/dot.h"

namespace elman::kernels {
namespace {

// A team takes kOutputs outputs of kRows rows. Those past the end repeat the first, and are not stored.
template <class T, int kRows, int kOutputs>
struct GemvTask {
  using V = PackOf<Wide<T>>;
  static constexpr int kWidth = V::kWidth;
  Gemv job;

  ELMAN_DEVICE void operator()(int64_t output_tile, int64_t row_tile, Team team) const {
    const auto first_output = static_cast<int>(output_tile) * kOutputs, first_row = static_cast<int>(row_tile) * kRows;
    Array<const T*, kOutputs> weights;
    ELMAN_UNROLL
    for (int i = 0; i < kOutputs; ++i)
      weights[i] = weights_of(first_output + i < job.outputs ? first_output + i : first_output);
    Array<const T*, kRows> rows;
    ELMAN_UNROLL
    for (int i = 0; i < kRows; ++i) rows[i] = row_of(job.x, first_row + i < job.rows ? first_row + i : first_row);

    team.use_totals(dot_parts(team, weights, rows, job.features), [&](int i, Wide<T> total) {
      const int row = first_row + i / kOutputs, output = first_output + i % kOutputs;
      if (row >= job.rows || output >= job.outputs) return;
      static_cast<T*>(job.out)[int64_t{row} * job.outputs + output] = narrow<T>(V(total))[0];
    });
  }

 private:
  [[nodiscard]] ELMAN_DEVICE const T* row_of(const void* matrix, int row) const {
    return static_cast<const T*>(matrix) + int64_t{row} * job.features;
  }

  [[nodiscard]] ELMAN_DEVICE const T* weights_of(int output) const {
    int which = 0;
    ELMAN_UNROLL
    for (int i = 1; i < Gemv::kMostWeights; ++i) {
      if (job.weights[i] != nullptr && output >= job.first_output[i]) which = i;
    }
    return row_of(job.weights[which], output - job.first_output[which]);
  }
};

template <class T, int kRows, int kOutputs>
Status project(const Gemv& job, const Context& context) {
  const Grid grid{ceil_div(job.outputs, kOutputs), ceil_div(job.rows, kRows), job.features};
  return for_each_row(context, grid, GemvTask<T, kRows, kOutputs>{job});
}

}  // namespace

template <>
Status execute<kTarget>(const Gemv& job, const Context& context) {
  // One row needs many warps on the GPU, and many independent sums on the CPU.
  constexpr bool kOnGpu = kTarget == Target::kCuda;
  return visit_real(job.dtype, [&]<class T>(T) {
    return job.rows == 1 ? project<T, 1, kOnGpu ? 1 : 8>(job, context) : project<T, 4, kOnGpu ? 4 : 2>(job, context);
  });
}

}  // namespace elman::kernels
