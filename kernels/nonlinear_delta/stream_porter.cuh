// Moving a block's part of a round's streams between global and shared memory.
#pragma once

#include "nonlinear_delta/passes.h"
#include "nonlinear_delta/product.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Those of the tiles in play. Places past the end of the batch are computed like any other, and never loaded or stored.
struct Sequences {
  int64_t first;
  int count, per_tile;

  ELMAN_DEVICE static Sequences of(const DeltaPersistent& job, int64_t first_tile) {
    const int per_tile = job.tiling.tile_sequences;
    const int64_t first = first_tile * per_tile;
    const int64_t count = clamp(job.sweep.walk.sequences - first, 0, per_tile * job.tiling.tiles_at_once);
    return {first, static_cast<int>(count), per_tile};
  }

  // How many tiles have a sequence in this place. They are the first ones.
  [[nodiscard]] ELMAN_DEVICE int tiles_with(int place) const {
    return place < per_tile ? (count - place + per_tile - 1) / per_tile : 0;
  }
};

// In shared memory a round is [streams][bands][sequences][rows], and each thread moves a piece of 16 bytes of it. The
// block's last threads come first, since its first ones advance the state.
//
// Every instruction here lengthens a round. So the usual piece, which is whole and aligned, has all its tests done
// beforehand.
template <class T, int kBands>
class StreamPorter {
  static constexpr int kBandValues = kTileSequences * kBandRows;

 public:
  static constexpr int kWidth = 16 / sizeof(T);
  static constexpr int kValues = kBands * kBandValues;  // of one stream

  ELMAN_DEVICE static int piece_offset() {
    return static_cast<int>(kBlockWarps * kWarpSize - 1 - threadIdx.x) * kWidth;
  }
  ELMAN_DEVICE static int offset_of(int sequence, int row) {
    return row / kBandRows * kBandValues + sequence * kBandRows + row % kBandRows;
  }

  template <int kCount>
  ELMAN_DEVICE StreamPorter(const Stream (&streams)[kCount], Sequences sequences, int first_row, int64_t rows)
      : stream_(streams[min(piece_offset() / kValues, kCount - 1)]), per_tile_(sequences.per_tile) {
    const View& view = stream_.view;
    const int sequence = piece_offset() / kBandRows % kTileSequences;
    const int row = first_row + piece_offset() / kBandValues % kBands * kBandRows + piece_offset() % kBandRows;
    tiles_ = ptx::opaque(sequences.tiles_with(sequence));
    const bool exists = view && piece_offset() < kCount * kValues && tiles_ > 0;
    const int count = pack_at(row, kWidth, exists ? rows : 0).count;
    first_ = ptx::opaque(view.at<T>(0, sequences.first + sequence, row));

    const int64_t stride = view.step_stride, tile_stride = tiles_ > 1 ? per_tile_ * view.sequence_stride : 0;
    const bool whole = count == kWidth && view.channel_stride == 1 && fits_int(stride) && fits_int(tile_stride) &&
                       can_move_whole<kWidth>(first_, stride | tile_stride);
    stride_ = ptx::opaque(static_cast<int>(stride));
    tile_stride_ = ptx::opaque(static_cast<int>(tile_stride));
    first_whole_ = ptx::opaque(whole ? stream_.first : kNever);
    odd_count_ = ptx::opaque(whole ? 0 : count);
  }

  // Starts the copy; the caller commits and awaits it.
  ELMAN_DEVICE void load(T* shared, Turn turn, int steps) const {
    T* const piece = shared + piece_offset();
    if (is_whole(turn, steps)) ptx::copy_async(piece, whole_piece(turn));
    if (odd_count_ == 0 || !exists(turn, steps)) return;

    constexpr int kWordValues = 4 / sizeof(T);
    const T* const from = odd_piece(turn);
    if (odd_count_ % kWordValues == 0 && stream_.view.channel_stride == 1 && can_move_whole<kWordValues>(from, 0)) {
      ELMAN_UNROLL
      for (int i = 0; i < kWidth; i += kWordValues) {
        if (i < odd_count_) ptx::copy_word_async(piece + i, from + i);
      }
    } else {
      write_whole(piece, read_each<kWidth>(from, stream_.view.channel_stride, odd_count_));
    }
  }

  ELMAN_DEVICE void store(const T* shared, Turn turn, int steps) const {
    const T* const piece = shared + piece_offset();
    if (is_whole(turn, steps)) ptx::copy_out(whole_piece(turn), piece);
    if (odd_count_ == 0 || !exists(turn, steps)) return;
    write_each(odd_piece(turn), stream_.view.channel_stride, odd_count_, read_whole<kWidth>(piece));
  }

 private:
  static constexpr int kNever = -DeltaSweep::kMostSteps - 1;

  ELMAN_DEVICE static bool fits_int(int64_t x) { return static_cast<int>(x) == x; }

  // Free for a tile that plays alone: without its sequence, the piece is neither whole nor odd.
  [[nodiscard]] ELMAN_DEVICE bool has_tile(Turn turn) const { return turn.tile == 0 || tiles_ > turn.tile; }

  [[nodiscard]] ELMAN_DEVICE bool is_whole(Turn turn, int steps) const {
    return static_cast<unsigned>(turn.round) - first_whole_ < static_cast<unsigned>(steps) && has_tile(turn);
  }

  [[nodiscard]] ELMAN_DEVICE bool exists(Turn turn, int steps) const {
    return stream_.has(turn.round, steps) && has_tile(turn);
  }

  [[nodiscard]] ELMAN_DEVICE T* whole_piece(Turn turn) const {
    return first_ + (int64_t{turn.tile} * tile_stride_ + int64_t{turn.round} * stride_);
  }

  [[nodiscard]] ELMAN_DEVICE T* odd_piece(Turn turn) const {
    return first_ + (turn.tile * per_tile_ * stream_.view.sequence_stride + turn.round * stream_.view.step_stride);
  }

  const Stream& stream_;
  T* first_;  // the piece of the first turn
  int per_tile_, tiles_, stride_, tile_stride_, first_whole_, odd_count_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
