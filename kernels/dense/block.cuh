// A dense cell in one launch, for a matrix so small that one block holds it. A block takes one sequence, and multiplies
// without the tensor cores, whose tiles it could not fill. Messages go through its shared memory.
//
// A unit has a lane for each of its products. The lanes share their results by shuffles, and all apply the cell's
// formulas. Each then stores some of the results.
#pragma once

#include <bit>

#include "common/cuda/launch.cuh"
#include "dense/passes.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Loads are made for this many rounds at a time, a batch ahead. One look at the masks serves as many.
inline constexpr int kBatchRounds = StepMask::kSteps - 1;

template <class Pass>
inline constexpr int kUnitLanes = std::bit_ceil<unsigned>(Pass::layout().products);

// One thread's row of one product's matrix, with zeros past its edge.
template <class T, int kWidth>
class MatrixRow {
  using V = PackOf<T, 1>;

 public:
  ELMAN_DEVICE MatrixRow(const View& matrix, int size, int product, int row, bool exists) {
    ELMAN_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      weights_[i] = widen<V>(Array<T, 1>{exists && i < size ? *matrix.at<T>(product, row, i) : T{}});
    }
  }

  [[nodiscard]] ELMAN_DEVICE V times(const float* message) const {
    Array<V, 4> sums{};
    ELMAN_UNROLL
    for (int first = 0; first < kWidth; first += 4) {
      const auto values = read_whole<4>(message + first);
      ELMAN_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] = sums[i] + weights_[first + i] * values[i];
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

 private:
  Array<V, kWidth> weights_;
};

// One thread's values of a stream, from the first round to the last.
template <class Pass>
class Cursor {
  using T = typename Pass::Stored;

 public:
  Cursor() = default;
  template <int kCount>
  ELMAN_DEVICE Cursor(const DenseSweep& sweep, const Group& group, const GroupedView (&streams)[kCount], int stream,
                      int64_t sequence, Channels channels) {
    const View view = group.in_order<T>(sweep, streams[min(stream, kCount - 1)]);
    next_ = view.at<T>(-Pass::kFirstRound, sequence, channels.first);
    stride_ = view.step_stride;
    step_ = static_cast<unsigned>(-Pass::kFirstRound);
    steps_ = ptx::opaque(view && stream < kCount && channels.count > 0 ? sweep.steps() : 0);
  }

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

// values[first + lane], or any value if that is past the end. Registers cannot be indexed.
template <int kLanes, class V, int kCount>
ELMAN_DEVICE V of_lane(const Array<V, kCount>& values, int first, int lane) {
  V value = values[first];
  ELMAN_UNROLL
  for (int i = 1; i < kLanes; ++i) {
    if (first + i < kCount) value = lane == i ? values[first + i] : value;
  }
  return value;
}

// A unit's products, from each of its lanes' own: forward they are side by side, and backward they add up.
template <class Pass>
ELMAN_DEVICE typename Pass::Products share_products(typename Pass::V own) {
  typename Pass::Products products;
  ELMAN_UNROLL
  for (int i = 0; i < Pass::kRows * Pass::kParts; ++i) {
    const typename Pass::V other = kUnitLanes<Pass> == 1 ? own[0] : __shfl_sync(kAllLanes, own[0], i, kUnitLanes<Pass>);
    products[i % Pass::kRows] = i < Pass::kRows ? other : products[0] + other;
  }
  return products;
}

// The grid is [sequences, or fewer][groups].
template <class Pass, int kWidth>
__global__ void __launch_bounds__(kWidth* kUnitLanes<Pass>)
    block_kernel(const __grid_constant__ DenseSweep sweep, const __grid_constant__ typename Pass::Io io) {
  using T = typename Pass::Stored;
  using V = typename Pass::V;
  constexpr int kLanes = kUnitLanes<Pass>;
  constexpr int kLoads = ceil_div(Pass::kLoads, kLanes), kStores = ceil_div(Pass::kStores, kLanes);  // of each lane
  // The padding puts the parts, which neighbouring lanes read, in different banks.
  alignas(16) __shared__ float messages[2][Pass::kParts][kWidth + 4];
  alignas(16) __shared__ V staged[kBatchRounds][kLoads][kWidth][kLanes];  // a warp reads only what it wrote

  const int unit = static_cast<int>(threadIdx.x) / kLanes, lane = static_cast<int>(threadIdx.x) % kLanes;
  const int part = min(lane, Pass::kParts - 1), steps = sweep.steps();
  const Group group(sweep, static_cast<int>(blockIdx.y));
  const Channels channels = pack_at(unit, 1, sweep.units);
  const MatrixRow<T, kWidth> matrix(group.matrix<T>(sweep), static_cast<int>(sweep.units), lane, unit,
                                    channels.count > 0 && lane < Pass::layout().products);
  Pass pass(sweep, group, Pass::load_biases(sweep, group, channels));
  if (lane < Pass::kParts) messages[1][part][unit] = 0;
  __syncthreads();

  for (int64_t sequence = blockIdx.x; sequence < sweep.batch.sequences; sequence += gridDim.x) {
    Array<Cursor<Pass>, kLoads> in;
    Array<Cursor<Pass>, kStores> out;
    ELMAN_UNROLL
    for (int i = 0; i < kLoads; ++i) in[i] = {sweep, group, io.loads, i * kLanes + lane, sequence, channels};
    ELMAN_UNROLL
    for (int i = 0; i < kStores; ++i) out[i] = {sweep, group, io.stores, i * kLanes + lane, sequence, channels};

    Array<Array<T, 1>, kBatchRounds * kLoads> fetched;
    const auto fetch = [&] {
      ELMAN_UNROLL
      for (int i = 0; i < kBatchRounds * kLoads; ++i) fetched[i] = {in[i % kLoads].read()};
    };
    fetch();
    pass.start(0, sequence, channels);
    const SequenceMask sequence_mask(sweep.batch, sequence, group.reverse);

    ELMAN_KEEP_LOOP
    for (int first = 0; first <= steps; first += kBatchRounds) {
      ELMAN_UNROLL
      for (int i = 0; i < kBatchRounds * kLoads; ++i) staged[i / kLoads][i % kLoads][unit][lane] = widen<V>(fetched[i]);
      __syncwarp();
      const int first_masked = min(step_of(sweep, first), step_of(sweep, first + kBatchRounds - 1));
      const StepMask step_mask = sequence_mask.step_mask(first_masked);
      fetch();

      ELMAN_KEEP_LOOP
      for (int round = first; round < min(first + kBatchRounds, steps + 1); ++round) {
        Array<V, Pass::kLoads> loaded;
        ELMAN_UNROLL
        for (int i = 0; i < Pass::kLoads; ++i) loaded[i] = staged[round - first][i / kLanes][unit][i % kLanes];
        pass.prepare(loaded, RoundMask(step_mask, step_of(sweep, round) - first_masked));

        const V product = matrix.times(messages[(round + 1) & 1][part]);
        const V message =
            of_lane<Pass::kParts>(pass.advance(share_products<Pass>(round > 0 ? product : V(0))), 0, lane);
        if (lane < Pass::kParts) messages[round & 1][part][unit] = channels.count > 0 ? message[0] : 0;

        const auto stored = pass.finish();
        ELMAN_UNROLL
        for (int i = 0; i < kStores; ++i) out[i].write(narrow<T>(of_lane<kLanes>(stored, i * kLanes, lane))[0]);
        __syncthreads();
      }
    }
    pass.suspend(sequence, lane == 0 ? channels : Channels{0, 0});
  }
}

// Widths come in steps that are whole warps.
template <class Pass, int kWidth = 32>
Status launch_narrowest(const DenseSweep& sweep, const Context& context) {
  if constexpr (kWidth > kMostBlockUnits) {
    return {"the matrix is too large for one block"};
  } else {
    if (sweep.units > kWidth) return launch_narrowest<Pass, kWidth + (kUnitLanes<Pass> > 1 ? 16 : 32)>(sweep, context);
    constexpr int64_t kBlocksEach = 32;  // more would only load the matrix more often
    const int64_t blocks = clamp(sweep.batch.sequences, 1, kBlocksEach * context.gpu.multiprocessors);
    return launch(block_kernel<Pass, kWidth>, {dim3(blocks, sweep.groups()), dim3(kWidth * kUnitLanes<Pass>)}, context,
                  sweep, Pass::streams(sweep));
  }
}

template <template <class> class Cell>
Status run_cell(const DenseThrough<Exchange::kBlock>& job, const Context& context) {
  return visit_pass_on_chip<Cell, 1>(
      job.sweep, [&]<class Pass>(std::type_identity<Pass>) { return launch_narrowest<Pass>(job.sweep, context); });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
