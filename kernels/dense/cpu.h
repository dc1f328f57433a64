// A dense cell on the CPU. Each thread takes a tile of sequences through all rounds, with the matrix in its cache.
// Where sequences are too few for that, threads share the matrix's rows instead, and meet after each round.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "common/cpu/lockstep.h"
#include "dense/panels.h"
#include "dense/passes.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Each panel is fetched once for this many sequences.
inline constexpr int64_t kTileSequences = 16;

// One group's matrices, packed.
template <class Pass>
struct PackedGroup {
  using Real = typename Pass::V::Real;

  PackedGroup(const DenseCpu& job, int index)
      : group(job.sweep, index),
        recurrent(group.matrix<Real>(job.sweep), job.sweep.units, job.sweep.units, Pass::kRows, Pass::kParts),
        x(group.in_order<Real>(job.sweep, {job.x})) {
    if (x) input.emplace(job.input_weights[group.direction], job.sweep.units, job.features, Pass::kRows, 1);
  }

  Group group;
  Panels<Real> recurrent;
  View x;
  std::optional<Panels<Real>> input;
};

// A few sequences on their way through the rounds. Its stages work on bands of kPanelPacks packs of units, whose rows
// are whole panels.
template <class Pass>
class Tile {
 public:
  using V = typename Pass::V;
  using Real = typename V::Real;

  static int64_t bands(const DenseSweep& sweep) { return ceil_div(sweep.units, int64_t{kPanelPacks} * V::kWidth); }

  Tile(const DenseSweep& sweep, const PackedGroup<Pass>& packed, int64_t first, int64_t sequences)
      : sweep_(sweep),
        packed_(packed),
        streams_(sweep, Pass::streams(sweep), packed.group),
        first_(first),
        sequences_(sequences),
        packs_(ceil_div(sweep.units, V::kWidth)),
        carried_(sequences * packs_),
        messages_(sequences * packed.recurrent.column_packs()),
        products_(sequences * packed.recurrent.row_packs()),
        projections_(packed.input ? products_.size() : 0) {
    passes_.reserve(packs_);
    for (int64_t pack = 0; pack < packs_; ++pack) {
      Pass& pass = passes_.emplace_back(sweep, packed.group, Pass::load_biases(sweep, packed.group, channels_of(pack)));
      for (int64_t s = 0; s < sequences; ++s) {
        pass.start(0, first + s, channels_of(pack));
        carried_[s * packs_ + pack] = pass.carried;
      }
    }
  }

  // [sequences, parts, packs]. multiply() reads them all, and advance() writes its bands'.
  [[nodiscard]] V* messages() { return messages_.data(); }
  [[nodiscard]] int64_t message_size() const { return std::ssize(messages_); }

  void copy_message(const V* from, V* to, Part bands) const {
    const Part packs = packs_of(bands);
    for (int64_t at = packs.begin; at < message_size(); at += packs_) {
      std::copy_n(from + at, packs.end - packs.begin, to + at);
    }
  }

  // Rounds go up and down the matrix in turn, so that one a little too large for a cache still finds most of it there.
  void multiply(int round, Part bands) {
    const Panels<Real>& recurrent = packed_.recurrent;
    const int64_t begin = bands.begin * Pass::kRows, end = std::min(bands.end * Pass::kRows, recurrent.count());
    const View messages{messages_.data(), 0, recurrent.column_packs() * V::kWidth, 1};
    recurrent.multiply(begin, end, round % 2 == 0, sequences_, messages, products_.data());
    if (!packed_.input) return;
    View x = packed_.x;
    x.data = x.at<Real>(round - 1, first_, 0);
    packed_.input->multiply(begin, end, /*last_first=*/false, sequences_, x, projections_.data());
  }

  void advance(int round, Part bands) {
    Array<RoundMask, kTileSequences> masks;
    for (int s = 0; s < sequences_; ++s) masks[s] = RoundMask(sweep_, packed_.group, round, first_ + s);
    const Part packs = packs_of(bands);
    for (int64_t pack = packs.begin; pack < packs.end; ++pack) {
      const bool whole = contiguous_ && channels_of(pack).count == V::kWidth;
      whole ? advance_pack<true>(round, pack, masks) : advance_pack<false>(round, pack, masks);
    }
  }

  // After the last round.
  void finish(Part bands) {
    const Part packs = packs_of(bands);
    for (int64_t pack = packs.begin; pack < packs.end; ++pack) {
      for (int64_t s = 0; s < sequences_; ++s) {
        passes_[pack].carried = carried_[s * packs_ + pack];
        passes_[pack].suspend(first_ + s, channels_of(pack));
      }
    }
  }

 private:
  template <bool kWhole>
  [[gnu::flatten]] void advance_pack(int round, int64_t pack, const Array<RoundMask, kTileSequences>& masks) {
    Channels channels = channels_of(pack);
    channels.whole = kWhole;
    Pass pass = passes_[pack];  // a copy can stay in registers, and what nothing reads is then not computed
    for (int s = 0; s < sequences_; ++s) {
      const int64_t at = (s * packs_ + pack) * Pass::kRows;
      typename Pass::Products products;
      std::copy_n(&products_[at], Pass::kRows, products.item);
      const V* const projected = projections_.empty() ? nullptr : &projections_[at];
      if (projected == nullptr) streams_.prefetch_round(round + 1, first_ + s, channels.first);

      pass.carried = carried_[s * packs_ + pack];
      const auto message = streams_.run_round(pass, round, first_ + s, channels, masks[s], products, projected);
      carried_[s * packs_ + pack] = pass.carried;
      for (int i = 0; i < Pass::kParts; ++i) messages_[(s * Pass::kParts + i) * packs_ + pack] = message[i];
    }
    if constexpr (Pass::kBackward) passes_[pack].sums = pass.sums;
  }

  [[nodiscard]] Part packs_of(Part bands) const {
    return {std::min(bands.begin * kPanelPacks, packs_), std::min(bands.end * kPanelPacks, packs_)};
  }
  [[nodiscard]] Channels channels_of(int64_t pack) const { return pack_at(pack * V::kWidth, V::kWidth, sweep_.units); }

  const DenseSweep& sweep_;
  const PackedGroup<Pass>& packed_;
  GroupStreams<Pass> streams_;
  int64_t first_, sequences_, packs_;
  bool contiguous_ = streams_.has_contiguous_rows();
  std::vector<Pass> passes_;  // one for each pack
  std::vector<typename Pass::Carried> carried_;
  std::vector<V> messages_, products_, projections_;
};

// One thread's share of the matrix's rows. It has a tile of its own, since cores that write neighbouring parts of a
// shared one slow each other. Only the messages cross, in a buffer with a half each for odd and even rounds.
template <class Pass>
class RowWorker {
  using V = typename Pass::V;

 public:
  RowWorker(const DenseSweep& sweep, const PackedGroup<Pass>& packed, V* buffer)
      : tile_(sweep, packed, 0, sweep.batch.sequences),
        buffer_(buffer),
        bands_(Tile<Pass>::bands(sweep)),
        last_round_(sweep.steps()) {}

  void operator()(int round, Part own) {
    if (round > 0) {
      for (const Part others : {Part{0, own.begin}, Part{own.end, bands_}}) {
        tile_.copy_message(half(round - 1), tile_.messages(), others);
      }
      tile_.multiply(round, own);
    }
    tile_.advance(round, own);
    tile_.copy_message(tile_.messages(), half(round), own);
    if (round == last_round_) tile_.finish(own);
  }

 private:
  [[nodiscard]] V* half(int round) const { return buffer_ + round % 2 * tile_.message_size(); }

  Tile<Pass> tile_;
  V* buffer_;
  int64_t bands_;
  int last_round_;
};

template <class Pass>
Status run_group(const DenseSweep& sweep, const PackedGroup<Pass>& packed, const Context& context) {
  using V = typename Pass::V;
  const Panels<typename V::Real>& matrix = packed.recurrent;
  const int64_t sequences = sweep.batch.sequences;
  const Part all{0, Tile<Pass>::bands(sweep)};

  // Reading this much of the matrix from L2 takes a few times as long as a meeting.
  constexpr int64_t kBytesWorthAThread = 128 << 10;
  const int64_t grain = ceil_div(kBytesWorthAThread, matrix.bytes_each() * Pass::kRows);
  if (sequences <= std::min<int64_t>(4, ceil_div(all.end, grain))) {
    std::vector<V> buffer(2 * sequences * matrix.column_packs());
    return in_lockstep(context, all.end, grain, sweep.steps() + 1,
                       [&] { return RowWorker<Pass>(sweep, packed, buffer.data()); });
  }

  const int64_t cost = sweep.batch.steps * sweep.units * Pass::kParts * matrix.row_packs();
  return in_parallel(context, sequences, cost, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kTileSequences) {
      Tile<Pass> tile(sweep, packed, first, std::min(end - first, kTileSequences));
      for (int round = 0; round <= sweep.steps(); ++round) {
        if (round > 0) tile.multiply(round, all);
        tile.advance(round, all);
      }
      tile.finish(all);
    }
  });
}

template <template <class> class Cell>
Status run_cell(const DenseCpu& job, const Context& context) {
  const DenseSweep& sweep = job.sweep;
  return visit_real(sweep.dtype, [&]<class T>(T) {
    return visit_pass<Cell, T, PackOf<T>>(sweep, [&]<class Pass>(std::type_identity<Pass>) {
      Status status;
      for (int group = 0; group < sweep.groups() && status.error == nullptr; ++group) {
        status = run_group(sweep, PackedGroup<Pass>(job, group), context);
      }
      return status;
    });
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
