// A dense cell in one cooperative launch, with each copy of the matrix spread over many blocks. In each turn a block
//
//   1. receives a tile's whole message through L2, each warp its own slices (l2_exchange.cuh),
//   2. multiplies on the tensor cores, and adds the warps' partial sums (split_k.cuh),
//   3. computes its own units, two to a thread (passes.h), and sends them.
//
// The time of a round is the latency of that chain. Loads, stores and what needs no product are done while the message
// travels. In a large batch, other tiles take their turns meanwhile, and the time is that of the block's own
// instructions.
#pragma once

#include <algorithm>

#include "dense/split_k.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

ELMAN_DEVICE void spin(unsigned cycles) {
  const auto now = [] { return static_cast<unsigned>(clock()); };
  for (const unsigned start = now(); now() - start < cycles;) {
  }
}

template <class Pass, int kIndex>
inline constexpr GridShape kGridShape = grid_shapes(Pass::layout(), Pass::kBackward)[kIndex];

// One thread's work on the tiles that its block has at once. All threads multiply, and the first ones also compute.
template <class Pass, int kIndex>
class GridBlock {
  using T = typename Pass::Stored;
  using V = typename Pass::V;
  static constexpr int kSlices = kGridShape<Pass, kIndex>.slices, kBands = kGridShape<Pass, kIndex>.bands;
  static constexpr int kStages = kGridShape<Pass, kIndex>.stages(), kAhead = kStages - (kStages > 4 ? 2 : 1);
  static constexpr int kAllBands = Pass::kRows * kBands;
  using Peeked = typename Mailbox<T, kSlices>::Peeked;
  using WarpSums = Array<float4, kAllBands>;
  using Sums = PartialSums<Pass::kRows, kBands>;
  using Stager = Staging<Pass, kBands * kMmaRows, kBlockThreads, kStages>;

 public:
  static constexpr bool kRotates = kGridShape<Pass, kIndex>.rotates;
  static constexpr int kFragments = kGridShape<Pass, kIndex>.fragments(Pass::kRows);
  static constexpr int kInRegisters = std::min(kFragments, kGridShape<Pass, kIndex>.register_fragments);
  using Matrix = Fragments<kInRegisters, kBlockThreads>;

  // It is followed by part of the matrix.
  struct Shared {
    Sums sums[2];  // so that one barrier a turn is enough
    typename Stager::Shared staging;
    std::conditional_t<kRotates, WaitingTile<Pass, Sums::kThreads>[GridShape::kMostTilesAtOnce], uint4> waiting;
  };

  ELMAN_DEVICE GridBlock(const DensePersistent& job, const DenseScratch& scratch, const typename Pass::Io& io,
                         int64_t first_tile, Shared& shared)
      : job_(job),
        scratch_(scratch),
        shared_(shared),
        tiles_(job, static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.x), first_tile),
        mailbox_(job, scratch, tiles_,
                 {quad_index(), SplitKOrder::first_slice(job.tiling, kSlices) * kSliceColumns<T> +
                                    lane_in_quad() * (kSliceColumns<T> / 4)},
                 {pair().sequence, tiles_.first_unit + pair().unit}),
        staging_(job, scratch, io, tiles_, pair(), shared.staging) {}

  // Takes one tile through all rounds, as quickly as its messages travel.
  ELMAN_DEVICE void run_alone(const Matrix& matrix) {
    // Cycles to wait before the first poll. A poll that fails costs another trip to L2, and longer messages arrive
    // later.
    const int pause = min(5 * kSlices * job_.tiling.tile_sequences, 150);
    const int rounds = job_.sweep.steps() + 1;
    Pass pass = new_pass<Pass>(job_, scratch_, tiles_, computes() ? pair() : Pair{});
    pass.start(0, sequence(0), channels(0));
    start_loads(1);

    ELMAN_KEEP_LOOP
    for (int round = 0; round < rounds; ++round) {
      const Turn turn = Turn::alone(round);
      staging_.request(Turn::alone(round + kAhead));
      if (computes()) staging_.prepare(turn, pass);
      Stager::template await_loads<kAhead - 1>();
      if (kSlices > 1 && pause >= 40) spin(pause);
      put(turn, round > 0 ? multiply(turn, matrix, mailbox_.peek(turn)) : WarpSums{});
      __syncthreads();
      if (computes()) advance(turn, pass);
      if (round > 0) staging_.store(Turn::alone(round - 1));
    }
    __syncthreads();
    staging_.store(Turn::alone(rounds - 1));
    pass.suspend(sequence(0), channels(0));
  }

  // Takes several tiles through all rounds. Each one's message is fetched while the one before it is computed.
  ELMAN_DEVICE void run_in_rotation(const Matrix& matrix) {
    const int rounds = job_.sweep.steps() + 1, tiles = job_.tiling.tiles_at_once;
    Pass pass = new_pass<Pass>(job_, scratch_, tiles_, computes() ? pair() : Pair{});
    ELMAN_KEEP_LOOP
    for (int tile = 0; computes() && tile < tiles; ++tile) {
      pass.start(0, sequence(tile), channels(tile));
      shared_.waiting[tile].keep(pass);
    }
    Turn last{.tile = 1, .round = -1, .number = ~0U};  // has nothing to store, and does not start a round
    Turn requested = start_loads(tiles);
    Peeked peeked{};
    // Backward has more to load, which would hold up the message.
    constexpr bool kRequestsLast = Pass::kBackward;
    const auto request = [&](Turn turn) {
      requested.number = turn.number + kAhead;  // as it is already, but now it needs no register
      staging_.request(requested);
      requested = requested.next(tiles);
    };

    ELMAN_KEEP_LOOP
    for (Turn turn; rounds > turn.round; turn = turn.next(tiles)) {
      // With no branch between them, the next loads start as soon as the MMAs have read their registers.
      const WarpSums sums = multiply(turn, matrix, peeked);
      peeked = mailbox_.peek(turn.next(tiles));
      put(turn, turn.round > 0 ? sums : WarpSums{});
      if constexpr (!kRequestsLast) request(turn);

      if (computes()) {
        shared_.waiting[turn.tile].resume(pass);
        staging_.prepare(turn, pass);
      }
      Stager::template await_loads<kAhead - (kRequestsLast ? 2 : 1)>();
      __syncthreads();
      if (computes()) {
        advance(turn, pass);
        shared_.waiting[turn.tile].keep(pass);
      }
      staging_.store(last);
      if constexpr (kRequestsLast) request(turn);
      last = turn;
    }
    __syncthreads();
    staging_.store(last);
    ELMAN_KEEP_LOOP
    for (int tile = 0; computes() && tile < tiles; ++tile) {
      shared_.waiting[tile].resume(pass);
      pass.suspend(sequence(tile), channels(tile));
    }
  }

 private:
  ELMAN_DEVICE static int thread() { return static_cast<int>(threadIdx.x); }
  ELMAN_DEVICE static bool computes() { return thread() < Sums::kThreads; }
  ELMAN_DEVICE static Pair pair() { return Sums::pair_of(thread()); }

  [[nodiscard]] ELMAN_DEVICE int64_t sequence(int tile) const { return tiles_.sequence(tile, pair().sequence); }
  [[nodiscard]] ELMAN_DEVICE Channels channels(int tile) const {
    return computes() ? pair().channels(job_.sweep, tiles_, tile) : Channels{0, 0};
  }

  // Fills the pipeline, and returns the turn to request next.
  ELMAN_DEVICE Turn start_loads(int tiles) {
    Stager::clear(shared_.staging);
    __syncthreads();
    const Turn requested = staging_.template fill<kAhead>(tiles);
    Stager::template await_loads<kAhead - 1>();
    __syncthreads();
    return requested;
  }

  [[nodiscard]] ELMAN_DEVICE WarpSums multiply(Turn turn, const Matrix& matrix, const Peeked& peeked) const {
    const auto message = mailbox_.receive(turn, peeked);
    return sizeof(T) == 2 || job_.sweep.tf32 ? multiply_slices<T, kAllBands, false>(matrix, message)
                                             : multiply_slices<T, kAllBands, sizeof(T) == 4>(matrix, message);
  }

  ELMAN_DEVICE void put(Turn turn, const WarpSums& sums) const { shared_.sums[turn.number % 2].put(put_at_, sums); }

  ELMAN_DEVICE void advance(Turn turn, Pass& pass) const {
    const auto message = pass.advance(shared_.sums[turn.number % 2].template totals<V>(total_at_));
    ELMAN_UNROLL
    for (int i = 0; i < Pass::kParts; ++i)
      mailbox_.send(turn, i, job_.sweep.tf32 ? as_factor<T>(message[i]) : message[i]);
    staging_.finish(turn, pass.finish());
  }

  const DensePersistent& job_;
  const DenseScratch& scratch_;
  Shared& shared_;
  BlockTiles tiles_;
  Mailbox<T, kSlices> mailbox_;
  Stager staging_;
  int put_at_ = Sums::put_offset(thread()), total_at_ = Sums::total_offset(thread());
};

// The grid is [blocks of a copy][copies][groups]. More tiles than the copies have at once run in waves.
template <class Pass, int kIndex>
__global__ void __launch_bounds__(kBlockThreads, 1)
    grid_kernel(const __grid_constant__ DensePersistent job, const __grid_constant__ DenseScratch scratch,
                const __grid_constant__ typename Pass::Io io) {
  using Block = GridBlock<Pass, kIndex>;
  auto& shared = *shared_memory<typename Block::Shared>();
  const typename Block::Matrix matrix(job, static_cast<int>(blockIdx.z * gridDim.x + blockIdx.x), Block::kFragments,
                                      reinterpret_cast<uint4*>(&shared + 1));
  const int at_once = job.tiling.tiles_at_once;
  for (int64_t first = blockIdx.y * at_once; first < job.tiling.tiles; first += gridDim.y * at_once) {
    Block block(job, scratch, io, first, shared);
    if constexpr (Block::kRotates) {
      block.run_in_rotation(matrix);
    } else {
      block.run_alone(matrix);
    }
  }
}

template <class Pass, int kIndex = 0>
Status launch_grid(const DensePersistent& job, const Context& context) {
  if constexpr (kIndex == grid_shapes(Pass::layout(), Pass::kBackward).size()) {
    return {"the tiling is not one for this type"};
  } else {
    constexpr GridShape kShape = kGridShape<Pass, kIndex>;
    constexpr int kValueBytes = sizeof(typename Pass::Stored);
    if constexpr (kShape.takes(kValueBytes)) {
      using Block = GridBlock<Pass, kIndex>;
      static_assert(sizeof(typename Block::Shared) +
                        (Block::kFragments - Block::kInRegisters) * kBlockThreads * kFragmentBytes ==
                    kShape.shared_bytes(Pass::layout(), Pass::kBackward, kValueBytes));
      if (job.tiling.shape == kIndex) {
        const Launch shape{.blocks = dim3(job.tiling.blocks, job.tiling.copies, job.sweep.groups()),
                           .threads = dim3(kBlockThreads),
                           .shared_bytes = job.tiling.shared_bytes,
                           .start = Start::kTogether};
        return launch(grid_kernel<Pass, kIndex>, shape, context, job, job.offsets(), Pass::streams(job.sweep));
      }
    }
    return launch_grid<Pass, kIndex + 1>(job, context);
  }
}

template <template <class> class Cell>
Status run_cell(const DenseThrough<Exchange::kL2>& job, const Context& context) {
  return visit_pass_on_chip<Cell, 2>(
      job.sweep, [&]<class Pass>(std::type_identity<Pass>) { return launch_grid<Pass>(job, context); });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
