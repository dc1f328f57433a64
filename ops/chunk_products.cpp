#include "chunk_products.h"

#include <ATen/ops/empty.h>

#include <utility>

#include "gemm.h"

namespace elman::ops {
namespace {

// For any device, type and layout: copies a chunk's rows together, and has BLAS multiply them. The carry is brought up
// to date a chunk late, along with that copy.
class CopiedProducts : public ChunkProducts {
 public:
  explicit CopiedProducts(ChunkWork& work) : work_(work), chunk_(work.chunk) {
    const kernels::MatrixState& cell = chunk_.cell;
    rows_ = work.narrow(chunk_.row_count(), cell.channels);
    change_ = work.wide(cell.slots, cell.channels);
    chunk_.rows = rows_of(rows_);
    left_ = rows_.narrow(1, 0, work.dots.size(1));
    right_ = rows_.slice(1, chunk_.capacity).transpose(1, 2);
    vectors_ = rows_.slice(1, cell.backward ? 0 : chunk_.capacity, chunk_.state_row());
    by_slot_ = work.multiples.narrow(2, cell.backward ? chunk_.state_row() : 0, cell.slots).transpose(1, 2);
    if (cell.backward) grad_rows_ = work.narrow(chunk_.state_row(), cell.channels);
    chunk_.grad_rows = rows_of(grad_rows_);
  }

  void open_chunk() override {
    work_.start<kernels::LoadChunk>();
    gemm(work_.dots, left_, right_, Precision::kAsMatmul);
    // The later products weigh other documents' rows by zero. Within its own, a NaN has gone into the dots.
    if (work_.call.reset.defined()) rows_.nan_to_num_(0, 0, 0);
  }

  void close_chunk() override {
    gemm(change_, by_slot_, vectors_, Precision::kAsMatmul);
    chunk_.carry.change = rows_of(change_);
    if (!chunk_.cell.backward) return;
    gemm(grad_rows_, work_.multiples, rows_, Precision::kAsMatmul);
    work_.start<kernels::StoreGradients>();
  }

  void close_pass() override { work_.start<kernels::CloseCarry>(); }

 private:
  ChunkWork& work_;
  kernels::Chunk& chunk_;
  Tensor rows_, change_, grad_rows_;
  Tensor left_, right_, by_slot_, vectors_;  // views of the operands
};

// With kernels of our own, which move half as many bytes, and are much quicker to launch than cuBLAS's.
class DirectProducts : public ChunkProducts {
 public:
  static bool suit(const ChunkWork& work) {
    const kernels::MatrixState& cell = work.chunk.cell;
    const auto vectorized = [&](const kernels::View& view) { return view.vectorized(2, cell.channels); };
    return work.dots.is_cuda() && kernels::size_of(cell.dtype) == 2 && cell.slots % 8 == 0 &&
           std::in_range<int>(cell.channels) && vectorized(cell.key) && vectorized(cell.query) &&
           (!work.checkpoints.defined() || vectorized(rows_of(work.checkpoints[0])));
  }

  DirectProducts(ChunkWork& work, const Tensor& from)
      : work_(work), chunk_(work.chunk), saves_(!chunk_.cell.backward && work.checkpoints.defined()) {
    const Tensor rounded = saves_ ? work.checkpoints[0] : work.narrow(chunk_.cell.slots, chunk_.cell.channels);
    from.defined() ? rounded.copy_(from) : rounded.zero_();
    chunk_.checkpoint = chunk_.rounded = rows_of(rounded);
  }

  void open_chunk() override { start<kernels::DirectDots>(); }

  void close_chunk() override {
    if (chunk_.cell.backward) start<kernels::DirectGradients>();
    if (saves_) chunk_.rounded = rows_of(work_.checkpoints[chunk_.first / kernels::kMatrixChunk + 1]);
    start<kernels::DirectFold>();
  }

 private:
  template <class Job>
  void start() const {
    check(kernels::run_on_gpu(Job{chunk_}, work_.context));
  }

  ChunkWork& work_;
  kernels::Chunk& chunk_;
  bool saves_;  // each chunk leaves the next one's checkpoint
};

}  // namespace

Tensor ChunkWork::hold(int64_t rows, int64_t columns, at::ScalarType type) {
  return scratch.emplace_back(at::empty({chunk.cell.batch.sequences, rows, columns}, call.wide().dtype(type)));
}

std::unique_ptr<ChunkProducts> ChunkProducts::choose(ChunkWork& work, const Tensor& from) {
  if (DirectProducts::suit(work)) return std::make_unique<DirectProducts>(work, from);
  return std::make_unique<CopiedProducts>(work);
}

}  // namespace elman::ops
