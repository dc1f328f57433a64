// One thread's work on the tiles that its group has in play.
#pragma once

#include "nonlinear_delta/mailbox.cuh"
#include "nonlinear_delta/stream_porter.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// A turn has one barrier. Before it come request(), prepare(), await_inputs() and multiply(), and after it advance().
// Only the threads that advances() names prepare and advance.
template <class Pass, int kShape>
class TileWork {
  static constexpr int kBands = DeltaTiling::kShapes[kShape].bands;

  using T = typename Pass::Stored;
  using V = PackOf<T, 2>;
  using Io = typename Pass::Io;
  using Sums = PartialSums<kBands>;
  using Mover = StreamPorter<T, kBands>;

 public:
  static constexpr int kPieces = DeltaTiling::kShapes[kShape].pieces;
  static constexpr bool kRotates = DeltaTiling::kShapes[kShape].rotates;
  // Inputs come from DRAM, which is slower than a turn, so they are requested early.
  static constexpr int kStages = kRotates ? 4 : 8, kTurnsAhead = kRotates ? 3 : 6;
  static constexpr int kAdvancing = Sums::kThreads;

  using Matrix = Weights<T, kPieces, kBands, DeltaTiling::kShapes[kShape].shared_bands>;
  using Peeked = typename Mailbox<T, kPieces>::Peeked;
  using Carried = typename Pass::Carried;

  // There are two of the sums and of the outputs, so that one barrier a turn is enough.
  struct Shared {
    Sums sums[2];
    alignas(16) T inputs[kStages][Io::kInputs * Mover::kValues];
    alignas(16) T outputs[2][Io::kOutputs * Mover::kValues];

    // Rows past the matrix are never loaded. With zero inputs they send zeros, which is what their columns expect.
    ELMAN_DEVICE void clear() {
      if (Mover::piece_offset() >= Io::kInputs * Mover::kValues) return;
      for (auto& stage : inputs) write_whole(&stage[Mover::piece_offset()], Array<T, Mover::kWidth>{});
    }
  };

  ELMAN_DEVICE static int first_row() { return static_cast<int>(blockIdx.x) * kBands * kBandRows; }
  ELMAN_DEVICE static bool advances() { return thread() < kAdvancing; }

  ELMAN_DEVICE TileWork(const DeltaPersistent& job, const Io& io, int64_t first_tile, Shared& shared)
      : sweep_(job.sweep),
        shared_(shared),
        sequences_(Sequences::of(job, first_tile)),
        mailbox_(job, first_tile, Matrix::first_place(job.tiling), pair()),
        in_(io.inputs, sequences_, first_row(), sweep_.channels),
        out_(io.outputs, sequences_, first_row(), sweep_.channels) {}

  [[nodiscard]] ELMAN_DEVICE int steps() const { return static_cast<int>(sweep_.walk.steps); }

  [[nodiscard]] ELMAN_DEVICE Pass start(int tile) const { return Pass(sweep_, 0, sequence(tile), channels(tile)); }
  ELMAN_DEVICE void finish(int tile, const Pass& pass) const { pass.suspend(sequence(tile), channels(tile)); }

  [[nodiscard]] ELMAN_DEVICE int first_marked(int round) const { return first_marked_step<Pass>(sweep_, round); }
  [[nodiscard]] ELMAN_DEVICE Marks marks(int tile, int marked) const {
    return Path(sweep_.walk, sequence(tile)).marks(marked);
  }

  // Before the first turn. Returns the turn to request next.
  ELMAN_DEVICE Turn fill_stages(int tiles) const {
    Turn turn;
    ELMAN_KEEP_LOOP
    for (; turn.number != kTurnsAhead; turn = turn.next(tiles)) request(turn);
    await_inputs();
    __syncthreads();
    return turn;
  }

  ELMAN_DEVICE void request(Turn turn) const {
    in_.load(shared_.inputs[turn.number % kStages], turn, steps());
    ptx::commit_copies();
  }

  // Those of the next turn, which the barrier then shows to all.
  ELMAN_DEVICE static void await_inputs() { ptx::await_copies<kTurnsAhead - 1>(); }

  ELMAN_DEVICE void prepare(Turn turn, Pass& pass, Marks marks, int marked) const {
    const T* const stage = shared_.inputs[turn.number % kStages];
    Array<V, Io::kInputs> inputs;
    ELMAN_UNROLL
    for (int i = 0; i < Io::kInputs; ++i) inputs[i] = widen<V>(read_whole<2>(&stage[i * Mover::kValues + pair_at_]));
    pass.prepare(inputs, marks, Pass::step_of(sweep_, turn.round) - marked);
  }

  [[nodiscard]] ELMAN_DEVICE Peeked peek(Turn turn) const { return mailbox_.peek(turn); }

  // first_look() gives what peek() gave.
  template <class Look>
  ELMAN_DEVICE void multiply(Turn turn, const Matrix& matrix, const Look& first_look) const {
    const auto product = turn.round > 0 ? matrix.times(mailbox_.receive(turn, first_look())) : Array<float4, kBands>{};
    shared_.sums[turn.number % 2].put(put_at_, product);
  }

  ELMAN_DEVICE void advance(Turn turn, Pass& pass) const {
    mailbox_.send(turn, pass.advance(shared_.sums[turn.number % 2].template total<V>(total_at_)));
    const auto outputs = pass.finish();
    ELMAN_UNROLL
    for (int i = 0; i < Io::kOutputs; ++i) {
      write_whole(&shared_.outputs[turn.number % 2][i * Mover::kValues + pair_at_], narrow<T>(outputs[i]));
    }
  }

  // After a barrier that follows the turn.
  ELMAN_DEVICE void store(Turn turn) const { out_.store(shared_.outputs[turn.number % 2], turn, steps()); }

 private:
  ELMAN_DEVICE static int thread() { return static_cast<int>(threadIdx.x); }
  ELMAN_DEVICE static Place pair() { return {Sums::sequence_of(thread()), first_row() + Sums::row_of(thread())}; }

  [[nodiscard]] ELMAN_DEVICE bool has_pair(int tile) const {
    return advances() && tile < sequences_.tiles_with(pair().sequence);
  }
  [[nodiscard]] ELMAN_DEVICE int64_t sequence(int tile) const {
    return has_pair(tile) ? sequences_.first + tile * sequences_.per_tile + pair().sequence : 0;
  }
  [[nodiscard]] ELMAN_DEVICE Channels channels(int tile) const {
    return pack_at(pair().column, 2, has_pair(tile) ? sweep_.channels : 0);
  }

  const DeltaSweep& sweep_;
  Shared& shared_;
  Sequences sequences_;
  Mailbox<T, kPieces> mailbox_;
  Mover in_, out_;
  int put_at_ = Sums::put_offset(thread()), total_at_ = Sums::total_offset(thread());
  int pair_at_ = Mover::offset_of(Sums::sequence_of(thread()), Sums::row_of(thread()));
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
