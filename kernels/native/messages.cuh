// How the stages of a model's step pass their messages to all blocks, through L2 and without a fence.
//
// Values travel in 64-bit words, which are written and read with relaxed atomics. A step begins with all bits set in
// every word, and writes each word once. No message has that pattern, since its NaNs are the canonical one. So a reader
// that polls until it sees anything else has the message, and nothing but the word itself needs to be ordered. Steps
// alternate between two sets of mailboxes, and each empties the other set, which it neither reads nor sends to.
//
// Every wait ends. A stage waits only for earlier stages, every block takes the stages in order, and a cooperative
// launch keeps all blocks running.
#pragma once

#include "common/pack.h"
#include "native/schedule.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Those of a block's streams. They are laid out as [slices][streams][64 bytes]. A warp reads the slice of a tile of
// streams with one 16-byte load a lane; lane l then holds adjacent units of stream l / 4, as tensor cores want.
template <class T>
class StageMailboxes {
 public:
  ELMAN_DEVICE StageMailboxes(const ModelStep& job, BlockStreams streams)
      : words_(static_cast<uint2*>(job.mailboxes) + streams.first * kRowWords),
        slice_words_(job.padded_streams() * kRowWords),
        streams_(streams.count) {}

  // Sends one unit of every kRows-th stream from `stream` on. Called by whole warps, whose adjacent lanes have adjacent
  // units. A word's first lane stores it.
  template <int kRows, class V>
  ELMAN_DEVICE void send(StageMessage message, int stream, unsigned unit, V values) const {
    const unsigned place = unit / kWordUnits;
    uint2* const to = slice_of(message, place / kRowWords) + (stream * kRowWords + place % kRowWords);
    const int stored = unit % kWordUnits == 0 ? streams_ - stream : 0;
    ELMAN_UNROLL
    for (int i = 0; i < V::kWidth; ++i) {
      uint2 word;
      if constexpr (sizeof(T) == 4) {
        constexpr std::uint32_t kCanonicalNan = 0x7FFFFFFF;
        word.x = isnan(values[i]) ? kCanonicalNan : __float_as_uint(values[i]);
      } else {
        word.x = ptx::round_pair<T>(values[i], __shfl_down_sync(kAllLanes, values[i], 1));
      }
      word.y = __shfl_down_sync(kAllLanes, word.x, kWordUnits / 2);
      if (i * kRows < stored) ptx::store_relaxed(to + i * kRows * kRowWords, word);
    }
  }

  // Called by whole warps. Gives the lane's part of kSlices slices, kStride apart, for kTiles tiles. What lies past the
  // streams or past the message is zero.
  template <int kSlices, int kStride, int kTiles>
  [[nodiscard]] ELMAN_DEVICE Array<uint4, kSlices * kTiles> receive(StageMessage message, int first_slice) const {
    const int lane = threadIdx.x % kWarpSize;
    const uint2* const first = slice_of(message, first_slice) + 2 * lane;
    Array<uint4, kSlices * kTiles> parts;
    ELMAN_UNROLL
    for (int i = 0; i < kSlices * kTiles; ++i) {
      const bool exists =
          i / kTiles * kStride < message.slices - first_slice && i % kTiles * kTileStreams < streams_ - lane / 4;
      parts[i] = {exists ? kEmpty : 0, 0, 0, 0};
    }
    bool missing = true;
    for (unsigned polls = 0; missing; ++polls) {
      ELMAN_UNROLL
      for (int i = 0; i < kSlices * kTiles; ++i) {
        const uint2* const from = first + i / kTiles * kStride * slice_words_ + i % kTiles * kTileStreams * kRowWords;
        if (is_empty(parts[i])) parts[i] = bits_as<uint4>(ptx::load_relaxed(from));
      }
      missing = false;
      ELMAN_UNROLL
      for (int i = 0; i < kSlices * kTiles; ++i) missing |= is_empty(parts[i]);
      if (polls == kPatience) __trap();
    }
    __syncwarp();
    return parts;
  }

  // For the next step. `thread` counts through all blocks.
  ELMAN_DEVICE static void empty_the_used_set(const ModelStep& job, int thread, int threads) {
    const int64_t count = job.used_bytes / sizeof(uint4);
    for (int64_t i = thread; i < count; i += threads) {
      static_cast<uint4*>(job.used_mailboxes)[i] = {kEmpty, kEmpty, kEmpty, kEmpty};
    }
  }

 private:
  static constexpr std::uint32_t kEmpty = 0xFFFFFFFF;
  static constexpr unsigned kWordUnits = sizeof(uint2) / sizeof(T);
  static constexpr int kRowWords = StageMessage::kSliceBytes / sizeof(uint2), kTileStreams = ModelStep::kTileStreams;
  // Over ten seconds of polls. Should another kernel's stray write destroy a word, the launch fails and does not hang.
  static constexpr unsigned kPatience = 1U << 26;

  ELMAN_DEVICE static bool is_empty(uint4 two_words) { return max(two_words.x, two_words.z) == kEmpty; }

  [[nodiscard]] ELMAN_DEVICE uint2* slice_of(StageMessage message, int slice) const {
    return words_ + (message.first_slice + slice) * slice_words_;
  }

  uint2* words_;
  int slice_words_, streams_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
