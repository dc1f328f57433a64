// The matrix products of E63m's chunks, which are all of their work along H. kernels/matrix_state/jobs.h has the
// method.
#pragma once

#include <memory>

#include "matrix_state/jobs.h"
#include "recurrence.h"

namespace elman::ops {

// What the stages of one pass over the chunks share.
struct ChunkWork {
  const Call& call;
  kernels::Context context;
  kernels::Chunk chunk;
  Tensor checkpoints;  // undefined in a forward pass that saves nothing
  Tensor dots;
  Tensor multiples;  // chunk.writes, or in backward chunk.weights
  Tensors scratch;

  // Scratch of [B, rows, columns] that lasts as long as the pass.
  Tensor hold(int64_t rows, int64_t columns, at::ScalarType type);
  Tensor narrow(int64_t rows, int64_t columns) { return hold(rows, columns, call.main().scalar_type()); }
  Tensor wide(int64_t rows, int64_t columns) { return hold(rows, columns, state_type(call.main().scalar_type())); }

  template <class Job>
  void start() const {
    submit(Job{chunk}, context);
  }
};

class ChunkProducts {
 public:
  // `from` holds the first value of the carry, and may be undefined.
  static std::unique_ptr<ChunkProducts> choose(ChunkWork& work, const Tensor& from);
  virtual ~ChunkProducts() = default;

  // Fills the chunk's dots.
  virtual void open_chunk() = 0;
  // Applies its multiples: to the carry, and in backward to give the gradients of keys and queries.
  virtual void close_chunk() = 0;
  // Leaves the carry's last value in carry.to.
  virtual void close_pass() {}
};

}  // namespace elman::ops
