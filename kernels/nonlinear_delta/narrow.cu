// E63 in one launch, for a matrix so small that one block holds it. A block takes a sequence, and a thread a row.
//
// Messages go through shared memory, which is quicker than L2 (persistent.cu).
#include "common/cuda/launch.cuh"
#include "nonlinear_delta/passes.h"

namespace elman::kernels {
namespace {

// Inputs are fetched for this many rounds at a time, a batch ahead.
constexpr int kBatch = kMarkedRounds;

// One thread's row of the matrix, with zeros past its edge.
template <class T, int kWidth>
class MatrixRow {
  using V = PackOf<T, 1>;

 public:
  ELMAN_DEVICE MatrixRow(const T* transposed, int size, int row) {
    ELMAN_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      weights_[i] = widen<V>(Array<T, 1>{row < size && i < size ? transposed[i * size + row] : T{}});
    }
  }

  [[nodiscard]] ELMAN_DEVICE V times(const float (&message)[kWidth]) const {
    Array<V, 4> sums{};
    ELMAN_UNROLL
    for (int first = 0; first < kWidth; first += 4) {
      const auto values = read_whole<4>(&message[first]);
      ELMAN_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] = sums[i] + weights_[first + i] * values[i];
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

 private:
  Array<V, kWidth> weights_;
};

// One thread's values of a stream, from the first round to the last.
template <class T>
class Cursor {
 public:
  Cursor() = default;
  ELMAN_DEVICE Cursor(const Stream& stream, int64_t sequence, Channels channels, int steps)
      : next_(stream.view.at<T>(0, sequence, channels.first)),
        stride_(stream.view.step_stride),
        step_(-stream.first),
        steps_(ptx::opaque(stream.view && channels.count > 0 ? steps : 0)) {}

  // Each takes one round. Where the stream has none, it reads zero or writes nothing.
  ELMAN_DEVICE T read() {
    const T value = step_ < steps_ ? *next_ : T{};
    move_on();
    return value;
  }

  ELMAN_DEVICE void write(T value) {
    if (step_ < steps_) *next_ = value;
    move_on();
  }

 private:
  ELMAN_DEVICE void move_on() {
    next_ += stride_;
    ++step_;
  }

  T* next_;
  int64_t stride_;
  unsigned step_, steps_;
};

template <class Pass, int kWidth>
__global__ void __launch_bounds__(kWidth)
    narrow_kernel(const __grid_constant__ DeltaNarrow job, const __grid_constant__ typename Pass::Io io) {
  using T = typename Pass::Stored;
  using V = PackOf<T, 1>;
  constexpr int kInputs = Pass::Io::kInputs, kOutputs = Pass::Io::kOutputs;
  alignas(16) __shared__ float messages[2][kWidth];
  __shared__ V staged[kBatch][kInputs][kWidth];  // a thread reads only what it wrote

  const DeltaSweep& sweep = job.sweep;
  const int row = static_cast<int>(threadIdx.x), steps = static_cast<int>(sweep.walk.steps);
  const Channels channels = pack_at(row, 1, sweep.channels);
  const MatrixRow<T, kWidth> matrix(static_cast<const T*>(job.transposed), static_cast<int>(sweep.channels), row);
  messages[1][row] = 0;
  __syncthreads();

  for (int64_t sequence = blockIdx.x; sequence < sweep.walk.sequences; sequence += gridDim.x) {
    Array<Cursor<T>, kInputs> in;
    Array<Cursor<T>, kOutputs> out;
    ELMAN_UNROLL
    for (int i = 0; i < kInputs; ++i) in[i] = {io.inputs[i], sequence, channels, steps};
    ELMAN_UNROLL
    for (int i = 0; i < kOutputs; ++i) out[i] = {io.outputs[i], sequence, channels, steps};

    Array<Array<T, 1>, kBatch * kInputs> fetched;
    const auto fetch = [&] {
      ELMAN_UNROLL
      for (int i = 0; i < kBatch * kInputs; ++i) fetched[i] = {in[i % kInputs].read()};
    };
    fetch();
    Pass pass(sweep, 0, sequence, channels);
    const Path path(sweep.walk, sequence);

    ELMAN_KEEP_LOOP
    for (int first = 0; first <= steps; first += kBatch) {
      ELMAN_UNROLL
      for (int i = 0; i < kBatch * kInputs; ++i) staged[i / kInputs][i % kInputs][row] = widen<V>(fetched[i]);
      const int marked = first_marked_step<Pass>(sweep, first);
      const Marks marks = path.marks(marked);
      fetch();

      ELMAN_KEEP_LOOP
      for (int round = first; round < min(first + kBatch, steps + 1); ++round) {
        Array<V, kInputs> inputs;
        ELMAN_UNROLL
        for (int i = 0; i < kInputs; ++i) inputs[i] = staged[round - first][i][row];
        pass.prepare(inputs, marks, Pass::step_of(sweep, round) - marked);

        const V product = matrix.times(messages[(round + 1) & 1]);
        const V message = pass.advance(round > 0 ? product : V(0));
        messages[round & 1][row] = channels.count > 0 ? message[0] : 0;

        const auto outputs = pass.finish();
        ELMAN_UNROLL
        for (int i = 0; i < kOutputs; ++i) out[i].write(narrow<T>(outputs[i])[0]);
        __syncthreads();
      }
    }
    pass.suspend(sequence, channels);
  }
}

template <class Pass, int kWidth = kWarpSize>
Status launch_narrowest(const DeltaNarrow& job, const Context& context) {
  if constexpr (kWidth > DeltaNarrow::kMostChannels) {
    return {"the matrix is too large for one block"};
  } else {
    if (job.sweep.channels > kWidth) return launch_narrowest<Pass, 2 * kWidth>(job, context);
    constexpr int64_t kBlocksEach = 32;  // more would only load the matrix more often
    const int64_t blocks = clamp(job.sweep.walk.sequences, 1, kBlocksEach * context.gpu.multiprocessors);
    return launch(narrow_kernel<Pass, kWidth>, {dim3(blocks), dim3(kWidth)}, context, job, Pass::streams(job.sweep));
  }
}

}  // namespace

template <>
Status execute<kTarget>(const DeltaNarrow& job, const Context& context) {
  return visit_pass_on_chip<1>(
      job.sweep, [&]<class Pass>(std::type_identity<Pass>) { return launch_narrowest<Pass>(job, context); });
}

}  // namespace elman::kernels
