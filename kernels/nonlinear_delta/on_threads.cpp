// E63 on the CPU. Each thread takes a few sequences through all rounds, with the matrix in its cache. Where sequences
// are too few for that, threads share the matrix's rows instead, and meet after each round.
#include <algorithm>
#include <vector>

#include "common/cpu/lockstep.h"
#include "nonlinear_delta/panels.h"
#include "nonlinear_delta/passes.h"

namespace elman::kernels {
namespace {

// A few sequences on their way through the rounds. Each stage works on the channels of some panels.
template <class Pass, class V>
class Tile {
 public:
  Tile(const DeltaSweep& sweep, const Panels<V>& matrix, int64_t first, int64_t sequences)
      : sweep_(sweep),
        matrix_(matrix),
        io_(Pass::streams(sweep)),
        steps_(static_cast<int>(sweep.walk.steps)),
        first_(first),
        sequences_(sequences),
        packs_(ceil_div(sweep.channels, V::kWidth)),
        pitch_(matrix.row_packs()),
        messages_(sequences * pitch_),
        products_(sequences * pitch_) {
    passes_.reserve(sequences * packs_);
    for (int64_t i = 0; i < sequences * packs_; ++i) {
      passes_.emplace_back(sweep, 0, first + i / packs_, channels_of(i % packs_));
    }
  }

  // [sequences, matrix.row_packs()]. multiply() reads them all, and advance() writes its part.
  [[nodiscard]] V* messages() { return messages_.data(); }

  void multiply(Part panels) {
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      matrix_.multiply(panel, sequences_, messages_.data(), products_.data());
    }
  }

  void prepare(int round, Part panels) {
    Marks marks[kTileSequences];
    for (int64_t s = 0; s < sequences_; ++s) marks[s] = marks_of_round<Pass>(sweep_, round, first_ + s);
    for_each_pass(panels, [&](Pass& pass, int64_t s, int64_t pack) {
      begin_round<V>(pass, io_, round, steps_, first_ + s, channels_of(pack), marks[s]);
    });
  }

  void advance(Part panels) {
    for_each_pass(panels, [&](Pass& pass, int64_t s, int64_t pack) {
      messages_[s * pitch_ + pack] = pass.advance(products_[s * pitch_ + pack]);
    });
  }

  void finish(int round, Part panels) {
    for_each_pass(panels, [&](Pass& pass, int64_t s, int64_t pack) {
      end_round<V>(pass, io_, round, steps_, first_ + s, channels_of(pack));
    });
    if (round < steps_) return;
    for_each_pass(panels, [&](Pass& pass, int64_t s, int64_t pack) { pass.suspend(first_ + s, channels_of(pack)); });
  }

 private:
  // Each stage is a long chain of dependent operations. In a loop of its own, the CPU overlaps several packs'.
  template <class Stage>
  [[gnu::flatten]] void for_each_pass(Part panels, const Stage& stage) {
    const int64_t from = panels.begin * kPanelPacks, to = std::min(panels.end * kPanelPacks, packs_);
    for (int64_t s = 0; s < sequences_; ++s) {
      for (int64_t pack = from; pack < to; ++pack) stage(passes_[s * packs_ + pack], s, pack);
    }
  }

  [[nodiscard]] Channels channels_of(int64_t pack) const {
    return pack_at(pack * V::kWidth, V::kWidth, sweep_.channels);
  }

  const DeltaSweep& sweep_;
  const Panels<V>& matrix_;
  typename Pass::Io io_;
  int steps_;
  int64_t first_, sequences_, packs_, pitch_;
  std::vector<Pass> passes_;
  std::vector<V> messages_, products_;
};

// One thread's share of the matrix's rows. It has a tile of its own, since cores that write neighbouring parts of a
// shared one slow each other. Only the messages cross, on a board with a side each for odd and even rounds.
template <class Pass, class V>
class RowPlayer {
 public:
  RowPlayer(const DeltaSweep& sweep, const Panels<V>& matrix, V* board)
      : tile_(sweep, matrix, 0, sweep.walk.sequences),
        board_(board),
        sequences_(sweep.walk.sequences),
        panels_(matrix.count()),
        pitch_(matrix.row_packs()) {}

  void prepare(int round, Part own) { tile_.prepare(round, own); }

  void exchange(int round, Part own) {
    if (round > 0) {
      for (const Part others : {Part{0, own.begin}, Part{own.end, panels_}}) {
        copy(side(round - 1), tile_.messages(), others);
      }
      tile_.multiply(own);
    }
    tile_.advance(own);
    copy(tile_.messages(), side(round), own);
  }

  void finish(int round, Part own) { tile_.finish(round, own); }

 private:
  [[nodiscard]] V* side(int round) const { return board_ + round % 2 * sequences_ * pitch_; }

  void copy(const V* from, V* to, Part panels) const {
    for (int64_t s = 0; s < sequences_; ++s) {
      const int64_t at = s * pitch_ + panels.begin * kPanelPacks;
      std::copy_n(from + at, (panels.end - panels.begin) * kPanelPacks, to + at);
    }
  }

  Tile<Pass, V> tile_;
  V* board_;
  int64_t sequences_, panels_, pitch_;
};

template <class Pass, class V>
Status run_rounds(const DeltaSweep& sweep, const Panels<V>& matrix, const Context& context) {
  const int64_t sequences = sweep.walk.sequences;
  const int rounds = static_cast<int>(sweep.walk.steps) + 1;

  // Reading this much of the matrix from L2 takes a few times as long as a meeting.
  constexpr int64_t kBytesWorthAThread = 128 << 10;
  const int64_t grain = ceil_div(kBytesWorthAThread, matrix.bytes_each());
  if (sequences <= std::min<int64_t>(kTileSequences, ceil_div(matrix.count(), grain))) {
    std::vector<V> board(2 * sequences * matrix.row_packs());
    return in_lockstep(context, matrix.count(), grain, rounds,
                       [&] { return RowPlayer<Pass, V>(sweep, matrix, board.data()); });
  }

  const int64_t cost = sweep.walk.steps * sweep.channels * matrix.row_packs();
  const Part all{0, matrix.count()};
  return in_parallel(context, sequences, cost, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kTileSequences) {
      Tile<Pass, V> tile(sweep, matrix, first, clamp(end - first, 1, kTileSequences));
      for (int round = 0; round < rounds; ++round) {
        if (round > 0) tile.multiply(all);  // first, since it sweeps the passes out of the cache
        tile.prepare(round, all);
        tile.advance(all);
        tile.finish(round, all);
      }
    }
  });
}

}  // namespace

template <>
Status execute<kTarget>(const DeltaOnThreads& job, const Context& context) {
  return visit_real(job.sweep.dtype, [&]<class T>(T) {
    using V = PackOf<T>;
    const Panels<V> matrix(job.matrix, job.sweep.channels);
    return visit_pass<T, V>(
        job.sweep, [&]<class Pass>(std::type_identity<Pass>) { return run_rounds<Pass>(job.sweep, matrix, context); });
  });
}

}  // namespace elman::kernels
