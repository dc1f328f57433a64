// How the blocks that share a matrix pass a tile's messages to each other, through L2 and without a fence.
//
// Values travel in 64-bit words, which are written and read with relaxed atomics. A one-bit tag replaces the lowest
// mantissa bit of each word's first value, which is rounded accordingly. Round r uses slot r % 2 with tag r / 2 % 2,
// and slots start with tag 1. A reader polls each word until it has the round's tag. That word is round r's:
//
//   - It is not older. The same thread accepted round r - 2's word at this address, and coherence forbids it to see an
//     earlier one afterwards. That word itself has the other tag.
//   - It is not newer. The word is overwritten in round r + 2, by a block that has received this block's message of
//     round r + 1, which is computed from the read in question. To see the newer word, the read would depend on itself,
//     which PTX's no-thin-air axiom forbids.
//
// So no word is overwritten before all have read it, and nothing but the word itself needs to be ordered. Tags do not
// depend on the values, NaN included, and a cooperative launch keeps every writer running, so every wait ends.
#pragma once

#include "dense/staging.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

inline constexpr std::uint32_t kEmptyMailboxWord = 0xFFFFFFFF;

template <class T>
inline constexpr int kSliceColumns = kSliceBytes / sizeof(T);

struct Place {
  int sequence, column;
};

// One thread's access to the messages, laid out as [tiles][slices][2 slots][8 sequences][64 bytes]. A warp reads a
// slice with one 16-byte load a lane; lane l then holds adjacent columns of sequence l / 4, as tensor cores want.
template <class T, int kSlices>
class Mailbox {
 public:
  using Peeked = Array<ulonglong2, kSlices>;

  // The thread receives from the slice of `receives` on, and sends the pair of values at `sends` of each part. Where
  // two threads share a word, the one with its first pair stores it.
  ELMAN_DEVICE Mailbox(const DensePersistent& job, const DenseScratch& scratch, const BlockTiles& tiles, Place receives,
                       Place sends)
      : tile_words_(2 * job.tiling.buffer_bytes / static_cast<int>(sizeof(uint2))),
        part_words_(job.tiling.slices * kSliceWords) {
    const int sequences = job.tiling.tile_sequences;
    uint2* const words = reinterpret_cast<uint2*>(static_cast<char*>(job.scratch) + scratch.mailboxes) +
                         (tiles.group.index * job.tiling.tiles + tiles.first_tile) * tile_words_;
    // If the tiling has fewer than 8 sequences to a tile, the MMA's other columns are never sent. Their lanes poll
    // sequence 0 instead, and are ignored.
    from_ = ptx::opaque(words + word_at({receives.sequence < sequences ? receives.sequence : 0, receives.column}));
    const bool stores = sends.column % kWordValues == 0 && sends.sequence < sequences;
    to_ = stores && sends.column < job.tiling.slices * kSliceColumns<T> ? words + word_at(sends) : nullptr;
  }

  // Called by whole warps. In 16 bits, the lane two away has the other half of the word.
  ELMAN_DEVICE void send(Turn turn, int part, PackOf<T, 2> pair) const {
    uint2 word;
    if constexpr (sizeof(T) == 4) {
      word = bits_as<uint2>(float2{drop_last_bit(pair[0]), pair[1]});
    } else {
      word.y = __shfl_xor_sync(kAllLanes, bits_as<std::uint32_t>(narrow<T>(pair)), 2);
      word.x = ptx::round_pair<T>(drop_last_bit(pair[0]), pair[1]);
    }
    if (to_ == nullptr) return;
    ptx::store_relaxed(to_ + (slot(turn.tile, turn.round) + part * part_words_),
                       {(word.x & ~1U) | (tag(turn.round) & 1), word.y});
  }

  // A first look at the message that a turn needs, which may not have arrived yet. The caller must have received the
  // tile's message before that one.
  [[nodiscard]] ELMAN_DEVICE Peeked peek(Turn turn) const {
    const uint2* from = ptx::opaque(from_ + slot(turn.tile, turn.round - 1));
    Peeked slices;
    ELMAN_UNROLL
    for (int i = 0; i < kSlices; ++i) slices[i] = ptx::load_relaxed(from + i * kSliceWords);
    return slices;
  }

  // Completes what peek() gave. Round 0 has no message, and gets any values.
  [[nodiscard]] ELMAN_DEVICE Array<uint4, kSlices> receive(Turn turn, const Peeked& peeked) const {
    const uint2* from = ptx::opaque(from_ + slot(turn.tile, turn.round - 1));
    const std::uint32_t wanted = tag(turn.round - 1);
    Array<uint4, kSlices> slices;
    ELMAN_UNROLL
    for (int i = 0; i < kSlices; ++i) slices[i] = bits_as<uint4>(peeked[i]);

    for (unsigned polls = 0;; ++polls) {
      Array<std::uint32_t, kSlices> stale;  // in the lowest bit
      std::uint32_t any = 0;
      ELMAN_UNROLL
      for (int i = 0; i < kSlices; ++i) {
        stale[i] = ptx::or_xor(slices[i].x ^ wanted, slices[i].z, wanted);
        any |= stale[i];
      }
      if ((ptx::opaque(any) & (turn.round > 0 ? 1 : 0)) == 0) break;
      ELMAN_UNROLL
      for (int i = 0; i < kSlices; ++i) {
        if ((stale[i] & 1) != 0) slices[i] = bits_as<uint4>(ptx::load_relaxed(from + i * kSliceWords));
      }
      if (polls == kPatience) __trap();
    }
    __syncwarp();

    ELMAN_UNROLL
    for (int i = 0; i < kSlices; ++i) {
      slices[i].x &= ~1U;
      slices[i].z &= ~1U;
    }
    return slices;
  }

 private:
  static constexpr int kWordValues = sizeof(uint2) / sizeof(T);
  static constexpr int kSlotWords = kMmaSequences * kSliceColumns<T> / kWordValues, kSliceWords = 2 * kSlotWords;
  // Over ten seconds of polls. Should another kernel's stray write destroy a word, the launch fails and does not hang.
  static constexpr unsigned kPatience = 1U << 26;

  ELMAN_DEVICE static std::uint32_t tag(int round) { return static_cast<std::uint32_t>(round) >> 1; }
  [[nodiscard]] ELMAN_DEVICE int slot(int tile, int round) const {
    return tile * tile_words_ + (round & 1) * kSlotWords;
  }

  ELMAN_DEVICE static int word_at(Place place) {
    return place.column / kSliceColumns<T> * kSliceWords +
           (place.sequence * kSliceColumns<T> + place.column % kSliceColumns<T>) / kWordValues;
  }

  // Rounds to the nearest value whose last bit in T is clear. Merely clearing it would pull every value towards zero.
  ELMAN_DEVICE static float drop_last_bit(float x) {
    constexpr std::uint32_t kKept = sizeof(T) == 4 ? 2 : 1U << (std::is_same_v<T, Half> ? 14 : 17);
    const auto rounded = bits_as<float>((bits_as<std::uint32_t>(x) + kKept / 2) & ~(kKept - 1));
    return isnan(x) ? x : rounded;
  }

  int tile_words_, part_words_;
  const uint2* from_;
  uint2* to_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
