// E63 in one launch, with the matrix on chip. In each round a block
//
//   1. receives a tile's whole message, each warp its own columns (mailbox.cuh),
//   2. multiplies on the tensor cores, and adds the warps' partial sums (product.cuh),
//   3. advances its own rows, two to a thread (passes.h), and sends them.
//
// The time of a round is the latency of that chain. Gates, loads and stores are done while the message travels, and
// go through shared memory (stream_porter.cuh), since the matrix leaves few registers for addresses.
#include <iterator>

#include "nonlinear_delta/mailbox.cuh"
#include "nonlinear_delta/stream_porter.cuh"

namespace elman::kernels {
namespace {

// A turn is one round of one tile. Inputs come from DRAM, which is slower than a turn, so they are requested early.
constexpr int kTurnsAhead = 6;
// Marks are looked up once in this many rounds.
constexpr int kMarkedRounds = Marks::kSteps - 1;

// One thread's work on one tile.
template <class Pass, int kShape>
class TileWork {
  using T = typename Pass::Stored;
  using V = PackOf<T, 2>;
  using Io = typename Pass::Io;

 public:
  static constexpr int kPieces = DeltaTiling::kShapes[kShape].pieces, kBands = DeltaTiling::kShapes[kShape].bands;
  static constexpr int kTiles = DeltaTiling::kShapes[kShape].tiles_at_once, kRoundsAhead = kTurnsAhead / kTiles;

  using Matrix = Weights<T, kPieces, kBands, DeltaTiling::kShapes[kShape].shared_bands>;
  using Message = Array<uint4, kPieces>;
  using Sums = PartialSums<kBands>;
  using Mover = StreamPorter<T, kBands>;

  struct Shared {
    static constexpr int kStages = 8 / kTiles;
    alignas(16) T inputs[kStages][Io::kInputs * Mover::kValues];
    alignas(16) T outputs[2][Io::kOutputs * Mover::kValues];  // two, so that one barrier a turn is enough

    // Rows past the matrix are never loaded. With zero inputs they send zeros, which is what their columns expect.
    ELMAN_DEVICE void clear() {
      if (Mover::piece_offset() >= Io::kInputs * Mover::kValues) return;
      for (auto& stage : inputs) write_whole(&stage[Mover::piece_offset()], Array<T, Mover::kWidth>{});
    }
  };

  ELMAN_DEVICE static int first_row() { return static_cast<int>(blockIdx.x) * kBands * kBandRows; }

  ELMAN_DEVICE TileWork(const DeltaPersistent& job, const Io& io, int64_t tile, Shared& shared)
      : TileWork(job, io, tile, shared, Sequences::of(job, tile)) {}

  ELMAN_DEVICE void request(int round) const {
    in_.load(shared_.inputs[round & (Shared::kStages - 1)], round, steps());
    ptx::commit_copies();
  }

  // For the next kMarkedRounds rounds.
  ELMAN_DEVICE void look_up_marks(int round) {
    marked_ = min(Pass::step_of(sweep_, round), Pass::step_of(sweep_, round + kMarkedRounds - 1));
    marks_ = Path(sweep_.walk, sequence_).marks(marked_);
  }

  // A turn is prepare(), multiply() and advance(). The whole block calls them, with other `sums` than in the turn
  // before.
  ELMAN_DEVICE void prepare(int round) {
    request(round + kRoundsAhead);
    if (advances()) {
      const T* const stage = shared_.inputs[round & (Shared::kStages - 1)];
      Array<V, Io::kInputs> inputs;
      ELMAN_UNROLL
      for (int i = 0; i < Io::kInputs; ++i) inputs[i] = widen<V>(read_whole<2>(&stage[i * Mover::kValues + pair_at_]));
      pass_.prepare(inputs, marks_, Pass::step_of(sweep_, round) - marked_);
    }
    ptx::await_copies<kTurnsAhead - 1>();
  }

  [[nodiscard]] ELMAN_DEVICE Message peek(int round) const { return mailbox_.peek(round - 1); }

  // first_look() gives what peek() gave.
  template <class Look>
  ELMAN_DEVICE void multiply(int round, const Look& first_look, const Matrix& matrix, Sums& sums) const {
    const bool receives = round > 0 && (kTiles == 1 || !empty_);
    sums.put(put_at_, receives ? matrix.times(mailbox_.receive(round - 1, first_look())) : Array<float4, kBands>{});
  }

  ELMAN_DEVICE void advance(int round, const Sums& sums) {
    __syncthreads();
    if (advances()) {
      mailbox_.send(round, pass_.advance(sums.template total<V>(total_at_)));
      const auto outputs = pass_.finish();
      ELMAN_UNROLL
      for (int i = 0; i < Io::kOutputs; ++i) {
        write_whole(&shared_.outputs[round & 1][i * Mover::kValues + pair_at_], narrow<T>(outputs[i]));
      }
    }
    store(round - 1);
  }

  // After a barrier that follows the last turn.
  ELMAN_DEVICE void close() const {
    store(steps());
    pass_.suspend(sequence_, channels_);
  }

 private:
  ELMAN_DEVICE static int thread() { return static_cast<int>(threadIdx.x); }
  ELMAN_DEVICE static bool advances() { return thread() < Sums::kThreads; }
  ELMAN_DEVICE static Place pair() { return {Sums::sequence_of(thread()), first_row() + Sums::row_of(thread())}; }

  ELMAN_DEVICE TileWork(const DeltaPersistent& job, const Io& io, int64_t tile, Shared& shared, Sequences sequences)
      : sweep_(job.sweep),
        shared_(shared),
        sequence_(pair().sequence < sequences.count ? sequences.first + pair().sequence : 0),
        channels_(pack_at(pair().column, 2, advances() && pair().sequence < sequences.count ? sweep_.channels : 0)),
        empty_(sequences.count == 0),
        mailbox_(job, tile, sequences.count, Matrix::first_place(job.tiling), pair()),
        in_(io.inputs, sequences, first_row(), sweep_.channels),
        out_(io.outputs, sequences, first_row(), sweep_.channels),
        pass_(sweep_, 0, sequence_, channels_) {}

  [[nodiscard]] ELMAN_DEVICE int steps() const { return static_cast<int>(sweep_.walk.steps); }
  ELMAN_DEVICE void store(int round) const { out_.store(shared_.outputs[round & 1], round, steps()); }

  const DeltaSweep& sweep_;
  Shared& shared_;
  int64_t sequence_;
  Channels channels_;
  bool empty_;
  Mailbox<T, kPieces> mailbox_;
  Mover in_, out_;
  Pass pass_;
  int put_at_ = Sums::put_offset(thread()), total_at_ = Sums::total_offset(thread());
  int pair_at_ = Mover::offset_of(Sums::sequence_of(thread()), Sums::row_of(thread()));
  int marked_ = 0;
  Marks marks_;
};

template <class Work>
struct BlockMemory {
  typename Work::Sums sums[2];
  typename Work::Shared tiles[Work::kTiles];
};

template <class Work>
ELMAN_DEVICE void take_turns(int round, const typename Work::Matrix& matrix, BlockMemory<Work>& shared,
                             typename Work::Message& /*peeked*/, Work& tile) {
  tile.prepare(round);
  tile.multiply(round, [&] { return tile.peek(round); }, matrix, shared.sums[round & 1]);
  tile.advance(round, shared.sums[round & 1]);
}

// Each tile's message is fetched while the other advances.
template <class Work>
ELMAN_DEVICE void take_turns(int round, const typename Work::Matrix& matrix, BlockMemory<Work>& shared,
                             typename Work::Message& peeked, Work& first, Work& second) {
  const auto first_look = [&] { return peeked; };
  first.prepare(round);
  first.multiply(round, first_look, matrix, shared.sums[0]);
  peeked = second.peek(round);
  first.advance(round, shared.sums[0]);

  second.prepare(round);
  second.multiply(round, first_look, matrix, shared.sums[1]);
  peeked = first.peek(round + 1);
  second.advance(round, shared.sums[1]);
}

// Takes tiles through all rounds.
template <class Work, class... Works>
ELMAN_DEVICE void play(int steps, const typename Work::Matrix& matrix, BlockMemory<Work>& shared, Works... tiles) {
  ELMAN_KEEP_LOOP
  for (int round = 0; round < Work::kRoundsAhead; ++round) (tiles.request(round), ...);
  ptx::await_copies<kTurnsAhead - 1>();
  __syncthreads();

  typename Work::Message peeked{};
  for (int round = 0; round <= steps;) {
    (tiles.look_up_marks(round), ...);
    ELMAN_KEEP_LOOP
    for (const int stop = min(round + kMarkedRounds, steps + 1); round < stop; ++round) {
      take_turns(round, matrix, shared, peeked, tiles...);
    }
  }
  __syncthreads();
  (tiles.close(), ...);
}

template <class Pass, int kShape>
__global__ void __launch_bounds__(kBlockWarps* kWarpSize, 1)
    persistent_kernel(const __grid_constant__ DeltaPersistent job, const __grid_constant__ typename Pass::Io io) {
  using Work = TileWork<Pass, kShape>;
  BlockMemory<Work>& shared = *shared_memory<BlockMemory<Work>>();
  const typename Work::Matrix matrix(job, Work::first_row(), reinterpret_cast<uint4*>(&shared + 1));
  const int steps = static_cast<int>(job.sweep.walk.steps);
  for (auto& tile : shared.tiles) tile.clear();

  for (int64_t first = blockIdx.y * Work::kTiles; first < job.tiling.tiles; first += gridDim.y * Work::kTiles) {
    const auto tile = [&](int i) { return Work(job, io, first + i, shared.tiles[i]); };
    if constexpr (Work::kTiles == 1) {
      play(steps, matrix, shared, tile(0));
    } else {
      play(steps, matrix, shared, tile(0), tile(1));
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
                           .cooperative = true};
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
  const auto launch_as = [&]<class T>(T) {
    return visit_pass<T, PackOf<T, 2>>(
        job.sweep, [&]<class Pass>(std::type_identity<Pass>) { return launch_shape<Pass>(job, context); });
  };
  return job.sweep.dtype == DType::kFloat32 ? launch_as(float{}) : visit_16_bit(job.sweep.dtype, launch_as);
}

}  // namespace elman::kernels
