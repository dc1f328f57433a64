// The order of E63m's stages (stages.h).
#include "matrix_state/stages.h"

namespace elman::kernels {
namespace {

class Schedule {
 public:
  Schedule(const ChunkedPass& job, const Context& context) : job_(job), context_(context), chunk_(job.chunk) {}

  Status run() {
    const int64_t steps = chunk_.cell.batch.steps, chunks = ceil_div(steps, kMatrixChunk);
    launch(fill_workspace);
    for (int64_t visit = 0; visit < chunks && status_.error == nullptr; ++visit) {
      const int64_t index = chunk_.cell.backward ? chunks - 1 - visit : visit;
      chunk_.first = index * kMatrixChunk;
      chunk_.steps = static_cast<int>(clamp(steps - chunk_.first, 0, kMatrixChunk));
      chunk_.checkpoint = checkpoint(index);
      job_.gemms != nullptr ? chunk_through_blas(*job_.gemms) : chunk_directly(index);
      chunk_.carry.from = chunk_.carry.to;
    }
    if (job_.gemms != nullptr) launch(close_carry);
    return status_;
  }

 private:
  // The direct products move half as many bytes as BLAS's, and are much quicker to launch.
  void chunk_directly([[maybe_unused]] int64_t index) {
    if constexpr (kTarget == Target::kCuda) {
      launch(direct_dots);
      between_products();
      if (chunk_.cell.backward) {
        launch(direct_gradients);
      } else {
        chunk_.rounded = checkpoint(index + 1);
      }
      launch(direct_fold);
    } else {
      status_ = {"the CPU has no direct products"};
    }
  }

  void chunk_through_blas(const ChunkGemms& gemms) {
    launch(load_rows);
    gemms.dots();
    between_products();
    gemms.fold();
    chunk_.carry.change = gemms.change;
    if (chunk_.cell.backward) {
      gemms.gradients();
      launch(store_gradients);
    }
  }

  // From the dots to the multiples of the rows. Nothing here depends on H.
  void between_products() {
    if (chunk_.cell.backward) {
      launch(seed_gradients, serial_steps, sum_keep_terms, weigh_pairs, finish_gradients);
    } else {
      launch(serial_steps, read_out);
    }
  }

  [[nodiscard]] View checkpoint(int64_t index) const {
    View view = job_.chunk.checkpoint;
    view.data = static_cast<char*>(view.data) + index * job_.checkpoint_bytes;
    return view;
  }

  // In order. After a failure, nothing more is launched.
  template <class... Stages>
  void launch(Stages... stages) {
    ((status_ = status_.error != nullptr ? status_ : stages(chunk_, context_)), ...);
  }

  const ChunkedPass& job_;
  const Context& context_;
  Chunk chunk_;
  Status status_;
};

}  // namespace

template <>
Status execute<kTarget>(const ChunkedPass& job, const Context& context) {
  return Schedule(job, context).run();
}

}  // namespace elman::kernels
