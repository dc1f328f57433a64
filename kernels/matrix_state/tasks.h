// Launching the tasks of E63m.
#pragma once

#include "common/for_each.h"
#include "matrix_state/stages.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Packs along H are long enough for wide loads; packs along N are one slot, so that few slots still fill the GPU.
template <class T>
using ChannelPack = PackOf<Wide<T>, 8>;
template <class T>
using SlotPack = PackOf<Wide<T>>;

// Runs Task<T>{job} on `rows` rows of every sequence.
template <template <class> class Task, class Job>
Status for_each_pack_of(const Job& job, const MatrixState& cell, int64_t rows, int64_t channels,
                        const Context& context) {
  return visit_real(cell.dtype, [&]<class T>(T) {
    return for_each_pack(context, {rows, cell.batch.sequences, channels, /*chained=*/true}, Task<T>{job});
  });
}

template <template <class> class Task, class Job>
Status for_each_row_of(const Job& job, const MatrixState& cell, int64_t rows, int64_t channels,
                       const Context& context) {
  return visit_real(cell.dtype, [&]<class T>(T) {
    return for_each_row(context, {rows, cell.batch.sequences, channels, /*chained=*/true}, Task<T>{job});
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
