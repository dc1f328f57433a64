// A block's loads and stores, staged through shared memory: a multistage cp.async pipeline in, and a double buffer out.
// Global memory then sees whole 16-byte chunks, while the threads that compute each take a pair of units.
#pragma once

#include "dense/fragments.cuh"
#include "dense/passes.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// One round of one of the tiles that a block has at once.
struct Turn {
  int tile = 0, round = 0;
  unsigned number = 0;

  [[nodiscard]] ELMAN_DEVICE static Turn alone(int round) { return {0, round, static_cast<unsigned>(round)}; }

  [[nodiscard]] ELMAN_DEVICE Turn next(int tiles) const {
    return tile + 1 == tiles ? Turn{0, round + 1, number + 1} : Turn{tile + 1, round, number + 1};
  }
};

// A block's part of the work: some units of some tiles of one group. Places past the end of the batch or of the units
// are computed like any other, and never loaded or stored.
struct BlockTiles {
  Group group;
  int64_t first_tile;
  int first_unit, tile_sequences, sequences;  // `sequences` counts the real ones of all its tiles together

  ELMAN_DEVICE BlockTiles(const DensePersistent& job, int group_index, int block, int64_t first)
      : group(job.sweep, group_index),
        first_tile(first),
        first_unit(block * job.tiling.block_units),
        tile_sequences(job.tiling.tile_sequences),
        sequences(static_cast<int>(
            clamp(job.sweep.batch.sequences - first * tile_sequences, 0, tile_sequences * job.tiling.tiles_at_once))) {}

  [[nodiscard]] ELMAN_DEVICE int64_t sequence(int tile, int place) const {
    return (first_tile + tile) * tile_sequences + place;
  }
  // How many tiles have a sequence in this place. They are the first ones.
  [[nodiscard]] ELMAN_DEVICE int tiles_with(int place) const {
    return place < tile_sequences ? (sequences - place + tile_sequences - 1) / tile_sequences : 0;
  }
};

// The two units of one sequence of each tile that a thread computes. `unit` counts within the block.
struct Pair {
  int sequence, unit;

  [[nodiscard]] ELMAN_DEVICE Channels channels(const DenseSweep& sweep, const BlockTiles& tiles, int tile) const {
    return pack_at(tiles.first_unit + unit, 2, tile < tiles.tiles_with(sequence) ? sweep.units : 0);
  }
};

// A pair's pass, with the biases that the prologue has gathered.
template <class Pass>
ELMAN_DEVICE Pass new_pass(const DensePersistent& job, const DenseScratch& scratch, const BlockTiles& tiles,
                           Pair pair) {
  const int units = job.tiling.blocks * job.tiling.block_units;
  const float* const first = reinterpret_cast<const float*>(static_cast<const char*>(job.scratch) + scratch.biases) +
                             (tiles.group.index * DenseLayout::kMostValues * units + tiles.first_unit + pair.unit);
  typename Pass::Biases biases{};
  ELMAN_UNROLL
  for (int i = 0; i < Pass::kValues; ++i) {
    if (i < Pass::kBiased) biases[i] = widen<typename Pass::V>(read_whole<2>(first + i * units));
  }
  return Pass(job.sweep, tiles.group, biases);
}

// The states of the tiles that wait for their turn, in shared memory. A thread reads only what it wrote.
template <class Pass, int kThreads>
struct WaitingTile {
  float2 pairs[Pass::kStates][kThreads];

  ELMAN_DEVICE void keep(const Pass& pass) {
    ELMAN_UNROLL
    for (int i = 0; i < Pass::kStates; ++i) pairs[i][threadIdx.x] = bits_as<float2>(pass.carried[i]);
  }
  ELMAN_DEVICE void resume(Pass& pass) const {
    ELMAN_UNROLL
    for (int i = 0; i < Pass::kStates; ++i) {
      const float2 pair = pairs[i][threadIdx.x];
      pass.carried[i] = bits_as<typename Pass::V>(pair);
    }
  }
};

// The last kProducers threads of the block move the data, and call request() and store() for every turn, in order. A
// barrier must separate await_loads() from the use of those loads, and a turn's finish() from its store(). The latter
// is that turn's barrier in the cluster kernel, and the next turn's in the L2 kernel.
template <class Pass, int kUnits, int kProducers, int kStages>
class Staging {
  using T = typename Pass::Stored;
  using V = typename Pass::V;
  static constexpr int kChunkValues = 16 / sizeof(T), kRowChunks = kUnits / kChunkValues;
  static constexpr int kStreamChunks = kMmaSequences * kRowChunks, kStreamsAtOnce = kProducers / kStreamChunks;

 public:
  static constexpr int kRowBytes = staged_row_bytes(kUnits, sizeof(T)), kStreamBytes = kMmaSequences * kRowBytes;

  struct alignas(16) Shared {
    char loads[kStages][Pass::kLoads * kStreamBytes];
    char stores[2][Pass::kStores * kStreamBytes];
    RoundMask masks[kStages][kMmaSequences];
  };

  // Padding units are never loaded, and must read zeros so that they send zeros: garbage could be NaN, which would
  // survive the matrix's zero padding. Called by all threads, with a barrier to follow.
  ELMAN_DEVICE static void clear(Shared& shared) {
    auto* const words = reinterpret_cast<uint4*>(shared.loads);
    ELMAN_KEEP_LOOP
    for (unsigned i = threadIdx.x; i < sizeof shared.loads / sizeof(uint4); i += kBlockThreads) words[i] = {};
  }

  ELMAN_DEVICE Staging(const DensePersistent& job, const DenseScratch& scratch, const typename Pass::Io& io,
                       const BlockTiles& tiles, Pair pair, Shared& shared)
      : shared_(shared),
        steps_(job.sweep.steps()),
        pair_at_(pair.sequence * kRowBytes + pair.unit * static_cast<int>(sizeof(T))),
        pair_sequence_(pair.sequence),
        mask_rounds_(ptx::opaque(producer() == 0 ? steps_ + 1 : 0)),
        masks_(reinterpret_cast<const uint4*>(static_cast<const char*>(job.scratch) + scratch.masks) +
               (tiles.group.direction * job.tiling.tiles + tiles.first_tile) * (steps_ + 1)) {
    ELMAN_UNROLL
    for (int i = 0; i < kLoadSlots; ++i) loads_[i] = Chunk(job.sweep, io.loads, i, tiles);
    ELMAN_UNROLL
    for (int i = 0; i < kStoreSlots; ++i) stores_[i] = Chunk(job.sweep, io.stores, i, tiles);
  }

  ELMAN_DEVICE void request(Turn turn) {
    const unsigned stage = turn.number % kStages;
    ELMAN_UNROLL
    for (int i = 0; i < kLoadSlots; ++i) {
      ptx::copy_async(shared_.loads[stage] + chunk_at(i), loads_[i].next(turn), loads_[i].exists(turn, steps_));
    }
    ptx::copy_async(shared_.masks[stage], masks_++, turn.round < mask_rounds_);
    ptx::commit_copies();
  }

  // Requests the first kAhead turns, and returns the one after them.
  template <int kAhead>
  ELMAN_DEVICE Turn fill(int tiles) {
    Turn turn;
    ELMAN_KEEP_LOOP
    for (; turn.number != kAhead; turn = turn.next(tiles)) request(turn);
    return turn;
  }

  // Waits for all requests but the last kPending. The barrier then shows them to all threads.
  template <int kPending>
  ELMAN_DEVICE static void await_loads() {
    ptx::await_copies<kPending>();
  }

  ELMAN_DEVICE void prepare(Turn turn, Pass& pass) const {
    const unsigned stage = turn.number % kStages;
    Array<V, Pass::kLoads> loaded;
    ELMAN_UNROLL
    for (int i = 0; i < Pass::kLoads; ++i) {
      loaded[i] =
          widen<V>(read_whole<2>(reinterpret_cast<const T*>(shared_.loads[stage] + i * kStreamBytes + pair_at_)));
    }
    pass.prepare(loaded, shared_.masks[stage][pair_sequence_]);
  }

  ELMAN_DEVICE void finish(Turn turn, const Array<V, Pass::kStores>& stored) const {
    ELMAN_UNROLL
    for (int i = 0; i < Pass::kStores; ++i) {
      write_whole(reinterpret_cast<T*>(results(turn) + i * kStreamBytes + pair_at_), narrow<T>(stored[i]));
    }
  }

  // What finish() wrote, as [stores][sequences][kRowBytes].
  [[nodiscard]] ELMAN_DEVICE char* results(Turn turn) const { return shared_.stores[turn.number % 2]; }

  ELMAN_DEVICE void store(Turn turn) {
    ELMAN_UNROLL
    for (int i = 0; i < kStoreSlots; ++i) {
      if (i + 1 < kStoreSlots || stream_of(i) < Pass::kStores) {
        ptx::copy_out(stores_[i].next(turn), results(turn) + chunk_at(i), stores_[i].exists(turn, steps_));
      }
    }
  }

 private:
  // A producer moves the same chunk of several streams, one for each slot.
  static constexpr int kLoadSlots = ceil_div(Pass::kLoads, kStreamsAtOnce);
  static constexpr int kStoreSlots = ceil_div(Pass::kStores, kStreamsAtOnce);

  // The block's last threads come first, since its first ones compute.
  ELMAN_DEVICE static int producer() { return kBlockThreads - 1 - static_cast<int>(threadIdx.x); }
  ELMAN_DEVICE static bool has_chunk() { return producer() < kStreamsAtOnce * kStreamChunks; }
  ELMAN_DEVICE static int stream_of(int slot) { return slot * kStreamsAtOnce + producer() / kStreamChunks; }
  ELMAN_DEVICE static int place() { return producer() % kStreamChunks / kRowChunks; }
  ELMAN_DEVICE static int chunk_at(int slot) {
    return ptx::opaque(stream_of(0) * kStreamBytes + place() * kRowBytes + producer() % kRowChunks * 16) +
           slot * kStreamsAtOnce * kStreamBytes;
  }

  // Where a slot's chunk lies in global memory. Every instruction here lengthens a round, so all is worked out before.
  class Chunk {
   public:
    Chunk() = default;

    template <int kCount>
    ELMAN_DEVICE Chunk(const DenseSweep& sweep, const GroupedView (&streams)[kCount], int slot,
                       const BlockTiles& tiles) {
      const View view = tiles.group.in_order<T>(sweep, streams[min(stream_of(slot), kCount - 1)]);
      const int unit = tiles.first_unit + producer() % kRowChunks * kChunkValues;
      const bool moves = view && has_chunk() && stream_of(slot) < kCount && unit < sweep.units;
      of_round_ = ptx::opaque(view.at<T>(-Pass::kFirstRound - 1, tiles.sequence(0, place()), unit));
      round_stride_ = ptx::opaque(static_cast<int>(view.step_stride / kChunkValues));
      tile_stride_ = ptx::opaque(static_cast<int>(view.sequence_stride * tiles.tile_sequences / kChunkValues));
      tiles_ = ptx::opaque(moves ? tiles.tiles_with(place()) : 0);
    }

    [[nodiscard]] ELMAN_DEVICE bool exists(Turn turn, int steps) const {
      return static_cast<unsigned>(turn.round - Pass::kFirstRound) < static_cast<unsigned>(steps) && turn.tile < tiles_;
    }
    // Moves on to the turn.
    ELMAN_DEVICE void* next(Turn turn) {
      of_round_ = ptx::offset(of_round_, round_stride_, turn.tile == 0 ? 16 : 0);
      return ptx::offset(of_round_, tile_stride_, turn.tile * 16);
    }

   private:
    void* of_round_;  // in the first tile
    int round_stride_, tile_stride_, tiles_;
  };

  Shared& shared_;
  int steps_, pair_at_, pair_sequence_, mask_rounds_;
  const uint4* masks_;
  Chunk loads_[kLoadSlots], stores_[kStoreSlots];
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
