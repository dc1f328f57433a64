// E63 in one launch, with the matrix on chip. In each round a block
//
//   1. receives a tile's whole message, each warp its own columns (mailbox.cuh),
//   2. multiplies on the tensor cores, and adds the warps' partial sums (product.cuh),
//   3. advances its own rows, two to a thread (passes.h), and sends them.
//
// The time of a round is the latency of that chain. Gates, loads and stores are done while the message travels, and
// go through shared memory (stream_porter.cuh), since the matrix leaves few registers for addresses. In a large batch,
// other tiles take their turns meanwhile, and the time is that of the block's own instructions.
#include <iterator>
#include <variant>

#include "nonlinear_delta/tile_work.cuh"

namespace elman::kernels {
namespace {

ELMAN_DEVICE void spin(unsigned cycles) {
  const auto now = [] { return static_cast<unsigned>(clock()); };
  for (const unsigned start = now(); now() - start < cycles;) {
  }
}

// Takes one tile through all rounds, as quickly as its messages travel.
template <class Work>
ELMAN_DEVICE void play_alone(const DeltaPersistent& job, const typename Work::Matrix& matrix, Work work) {
  // A look that comes too early costs a second one, and the longer the message, the later it is whole.
  const int pause = min(5 * Work::kPieces * job.tiling.tile_sequences, 150);
  const int rounds = work.steps() + 1;
  auto pass = work.start(0);
  work.fill_stages(1);

  for (int round = 0; round < rounds;) {
    const int marked = work.first_marked(round);
    const Marks marks = work.marks(0, marked);
    ELMAN_KEEP_LOOP
    for (const int stop = min(round + kMarkedRounds, rounds); round < stop; ++round) {
      const Turn turn = Turn::alone(round);
      work.request(Turn::alone(round + Work::kTurnsAhead));
      if (Work::advances()) work.prepare(turn, pass, marks, marked);
      Work::await_inputs();
      if (Work::kPieces > 1 && pause >= 40) spin(pause);
      work.multiply(turn, matrix, [&] { return work.peek(turn); });
      __syncthreads();
      if (Work::advances()) work.advance(turn, pass);
      work.store(Turn::alone(round - 1));
    }
  }
  __syncthreads();
  work.store(Turn::alone(rounds - 1));
  work.finish(0, pass);
}

// What the threads keep of the tiles that wait for their turn. A thread reads only what it wrote.
template <class Work>
struct Bench {
  typename Work::Carried carried[DeltaTiling::kMostTilesAtOnce][Work::kAdvancing];
  Marks marks[DeltaTiling::kMostTilesAtOnce][Work::kAdvancing];
};

// Takes several tiles through all rounds. Each one's message is fetched while the one before it advances.
template <class Work>
ELMAN_DEVICE void play_in_rotation(const DeltaPersistent& job, const typename Work::Matrix& matrix, Work work,
                                   Bench<Work>& bench) {
  const int rounds = work.steps() + 1, tiles = job.tiling.tiles_at_once;
  const auto for_each_tile = [&](const auto& visit) {
    if (!Work::advances()) return;
    ELMAN_KEEP_LOOP
    for (int tile = 0; tile < tiles; ++tile) visit(tile);
  };
  for_each_tile([&](int tile) { bench.carried[tile][threadIdx.x] = work.start(tile).carried(); });
  auto pass = work.start(0);
  Turn last = Turn::alone(-1), turn, requested = work.fill_stages(tiles);
  typename Work::Peeked peeked{};

  while (rounds > turn.round) {
    const int marked = work.first_marked(turn.round);
    for_each_tile([&](int tile) { bench.marks[tile][threadIdx.x] = work.marks(tile, marked); });
    ELMAN_KEEP_LOOP
    for (const int stop = min(turn.round + kMarkedRounds, rounds); stop > turn.round;) {
      work.multiply(turn, matrix, [&] { return peeked; });
      peeked = work.peek(turn.next(tiles));

      work.request(requested);
      if (Work::advances()) {
        pass.resume(bench.carried[turn.tile][threadIdx.x]);
        work.prepare(turn, pass, bench.marks[turn.tile][threadIdx.x], marked);
      }
      Work::await_inputs();
      __syncthreads();
      if (Work::advances()) {
        work.advance(turn, pass);
        bench.carried[turn.tile][threadIdx.x] = pass.carried();
      }
      work.store(last);

      last = turn;
      turn = turn.next(tiles);
      requested = requested.next(tiles);
      requested.number = turn.number + Work::kTurnsAhead;  // as it is already, but now it needs no register
    }
  }
  __syncthreads();
  work.store(last);
  for_each_tile([&](int tile) {
    pass.resume(bench.carried[tile][threadIdx.x]);
    work.finish(tile, pass);
  });
}

template <class Work>
struct BlockMemory {
  typename Work::Shared work;
  std::conditional_t<Work::kRotates, Bench<Work>, std::monostate> bench;
};

template <class Pass, int kShape>
__global__ void __launch_bounds__(kBlockWarps* kWarpSize, 1)
    persistent_kernel(const __grid_constant__ DeltaPersistent job, const __grid_constant__ typename Pass::Io io) {
  using Work = TileWork<Pass, kShape>;
  BlockMemory<Work>& shared = *shared_memory<BlockMemory<Work>>();
  const typename Work::Matrix matrix(job, Work::first_row(), reinterpret_cast<uint4*>(&shared + 1));
  shared.work.clear();

  const int at_once = job.tiling.tiles_at_once;
  for (int64_t first = blockIdx.y * at_once; first < job.tiling.tiles; first += gridDim.y * at_once) {
    if constexpr (Work::kRotates) {
      play_in_rotation(job, matrix, Work(job, io, first, shared.work), shared.bench);
    } else {
      play_alone(job, matrix, Work(job, io, first, shared.work));
    }
  }
}

template <class Pass, int kShape = 0>
Status launch_shape(const DeltaPersistent& job, const Context& context) {
  if constexpr (kShape == std::size(DeltaTiling::kShapes)) {
    return {"the tiling is not one for this type"};
  } else {
    if constexpr (DeltaTiling::kShapes[kShape].takes(sizeof(typename Pass::Stored))) {
      using Work = TileWork<Pass, kShape>;
      constexpr int kSharedBytes = sizeof(BlockMemory<Work>) + Work::Matrix::kSharedBytes;
      static_assert(kSharedBytes <= DeltaTiling::kShapes[kShape].shared_bytes(sizeof(typename Pass::Stored)));
      if (job.tiling.shape == kShape) {
        const Launch shape{.blocks = dim3(job.tiling.group_blocks, job.tiling.groups),
                           .threads = dim3(kBlockWarps * kWarpSize),
                           .shared_bytes = kSharedBytes,
                           .start = Start::kTogether};
        return launch(persistent_kernel<Pass, kShape>, shape, context, job, Pass::streams(job.sweep));
      }
    }
    return launch_shape<Pass, kShape + 1>(job, context);
  }
}

}  // namespace

template <>
Status execute<kTarget>(const DeltaPersistent& job, const Context& context) {
  const Status emptied = fill_bytes(job.mailboxes, kEmptyMailboxByte, job.tiling.mailbox_bytes(), context);
  if (emptied.error != nullptr) return emptied;
  return visit_pass_on_chip<2>(job.sweep,
                               [&]<class Pass>(std::type_identity<Pass>) { return launch_shape<Pass>(job, context); });
}

}  // namespace elman::kernels
