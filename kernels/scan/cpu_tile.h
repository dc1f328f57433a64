// The CPU's tile: a chunk of one pack, read and written where it lies. A test or a call inside the sweep's loops would
// cost a third of their time, so a chunk that is short, narrow or strided goes through a copy instead.
#pragma once

#include "scan/sweeps.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

struct ChunkPlace {
  int64_t first_step, sequence;
  Channels channels;
  int steps, to_next_chunk;  // the latter in steps too
};

// kScanChunk whole packs, `stride` values apart.
template <class S, class V>
struct Rows {
  S* first;
  int64_t stride, to_next_chunk;

  ELMAN_DEVICE V operator[](int i) const { return widen<V>(read_whole<V::kWidth>(row(i))); }
  ELMAN_DEVICE void store(int i, const V& pack) const { write_whole(row(i), narrow<S>(pack)); }

 private:
  // Fetches the next chunk's row into L2, since the hardware does not follow so many rows at once. The packs beside
  // this one would be nearer, but may be another thread's.
  [[nodiscard]] ELMAN_DEVICE S* row(int i) const {
    __builtin_prefetch(first + i * stride + to_next_chunk, /*rw=*/0, /*locality=*/2);
    return first + i * stride;
  }
};

// Gives one array's rows of a chunk: in place if they are whole packs, and otherwise through a copy. What is written to
// an absent array is dropped. Not inlined, since all cells share it.
template <class S, class V>
class RowBuffer {
 public:
  [[gnu::noinline]] Rows<S, V> to_write(const View& view, const ChunkPlace& place) {
    if (!fits(view, place)) return {copy_[0].item, V::kWidth, 0};
    return {view.at<S>(place.first_step, place.sequence, place.channels.first), view.step_stride,
            place.to_next_chunk * view.step_stride};
  }

  [[gnu::noinline]] Rows<S, V> to_read(const View& view, const ChunkPlace& place) {
    if (!fits(view, place)) {
      const Strip<S, V> strip(view, place.sequence, place.channels);
      for (int i = 0; i < kScanChunk; ++i) copy_[i] = narrow<S>(i < place.steps ? strip[place.first_step + i] : V(0));
    }
    return to_write(view, place);
  }

  [[gnu::noinline]] void finish_writing(const View& view, const ChunkPlace& place) const {
    if (!view || fits(view, place)) return;
    const Strip<S, V> strip(view, place.sequence, place.channels);
    for (int i = 0; i < place.steps; ++i) strip.store(place.first_step + i, widen<V>(copy_[i]));
  }

 private:
  ELMAN_DEVICE static bool fits(const View& view, const ChunkPlace& place) {
    return view && view.channel_stride == 1 && place.channels.count == V::kWidth && place.steps == kScanChunk;
  }

  Array<S, V::kWidth> copy_[kScanChunk];
};

// One of Part for each input of a cell, the first of which has a type of its own.
template <template <class, class> class Part, class Sweep>
struct PerInput {
  Part<typename Sweep::First, typename Sweep::V> first;
  Part<typename Sweep::T, typename Sweep::V> rest[Sweep::Cell::kInputs - 1];
};

// Calls visitor(k, part k of each of `groups`) for each input k.
template <class Sweep, class Visitor, class... Groups>
ELMAN_DEVICE void for_each_input(const Visitor& visitor, Groups&... groups) {
  visitor(0, groups.first...);
  ELMAN_UNROLL_EVERYWHERE
  for (int k = 1; k < Sweep::Cell::kInputs; ++k) visitor(k, groups.rest[k - 1]...);
}

// Only pointers, so that it stays in registers.
template <class Sweep>
struct RowTile {
  using V = typename Sweep::V;

  PerInput<Rows, Sweep> z, grads;
  Rows<typename Sweep::T, V> y;

  [[nodiscard]] ELMAN_DEVICE typename Sweep::Inputs inputs(int i) const {
    typename Sweep::Inputs values;
    for_each_input<Sweep>([&](int k, const auto& rows) { values[k] = rows[i]; }, z);
    return values;
  }

  [[nodiscard]] ELMAN_DEVICE V grad_y(int i) const { return y[i]; }
  ELMAN_DEVICE void put_y(int i, V value) const { y.store(i, value); }

  ELMAN_DEVICE void put_grads(int i, const typename Sweep::Inputs& values) const {
    for_each_input<Sweep>([&](int k, const auto& rows) { rows.store(i, values[k]); }, grads);
  }
};

// All the arrays of a sweep, one chunk at a time.
template <class Sweep>
class TileBuffers {
 public:
  ELMAN_DEVICE RowTile<Sweep> open(const Scan& job, const ChunkPlace& place) {
    RowTile<Sweep> tile{};
    for_each_input<Sweep>([&](int k, auto& rows, auto& buffer) { rows = buffer.to_read(job.inputs[k], place); }, tile.z,
                          z_);
    if constexpr (Sweep::kBackward) {
      tile.y = y_.to_read(job.y, place);
      for_each_input<Sweep>([&](int k, auto& rows, auto& buffer) { rows = buffer.to_write(job.grads[k], place); },
                            tile.grads, grads_);
    } else {
      tile.y = y_.to_write(job.y, place);
    }
    return tile;
  }

  ELMAN_DEVICE void close(const Scan& job, const ChunkPlace& place) const {
    if constexpr (Sweep::kBackward) {
      for_each_input<Sweep>([&](int k, const auto& buffer) { buffer.finish_writing(job.grads[k], place); }, grads_);
    } else {
      y_.finish_writing(job.y, place);
    }
  }

 private:
  PerInput<RowBuffer, Sweep> z_, grads_;
  RowBuffer<typename Sweep::T, typename Sweep::V> y_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
