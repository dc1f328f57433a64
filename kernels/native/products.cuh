// The product warps of a model's step, and how their sums reach the epilogue threads.
#pragma once

#include "native/messages.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// One product of a patch, in shared memory. Each handover has two barriers: the product warps write between them, and
// the epilogue threads read after them.
template <class Shape>
struct PartialSums {
  // The padding spreads a warp's stores over the banks, and its first column has the sum of the message's squares.
  static constexpr int kSquares = Shape::kUnits, kPitch = Shape::kUnits + 4;

  float sums[Shape::kProductWarps][Shape::kStreams][kPitch];

  [[nodiscard]] ELMAN_DEVICE float total(int stream, int column) const {
    float total = 0;
    ELMAN_UNROLL
    for (int warp = 0; warp < Shape::kProductWarps; ++warp) total += sums[warp][stream][column];
    return total;
  }
};

// c += a b. A float32 product is three of TF32, which leave out only that of the two remainders.
template <class T>
ELMAN_DEVICE void add_product(float4& c, uint4 a, uint2 b) {
  if constexpr (sizeof(T) == 2) {
    ptx::mma<T>(c, a, b);
  } else {
    const auto split = []<class Words>(Words words) {
      using V = PackOf<float, sizeof(Words) / sizeof(float)>;
      const V whole = bits_as<V>(words), high = V::each([&](int i) { return ptx::round_to_tf32(whole[i]); });
      return Array<Words, 2>{bits_as<Words>(high), bits_as<Words>(whole - high)};
    };
    const auto a_parts = split(a);
    const auto b_parts = split(b);
    // The tensor cores round each sum towards zero, so a long one is not left to them.
    float4 product{};
    ptx::mma<T>(product, a_parts[1], b_parts[0]);
    ptx::mma<T>(product, a_parts[0], b_parts[1]);
    ptx::mma<T>(product, a_parts[0], b_parts[0]);
    c = {c.x + product.x, c.y + product.y, c.z + product.z, c.w + product.w};
  }
}

template <class T, class Shape>
class ProductWarp {
  static constexpr int kUnitTiles = Shape::kUnitTiles, kStreamTiles = Shape::kStreamTiles, kBatch = Shape::kBatch;
  static constexpr int kWarps = Shape::kProductWarps, kTileSliceWords = 2 * kWarpSize;

 public:
  ELMAN_DEVICE ProductWarp(const ModelStep& job, BlockStreams streams, PartialSums<Shape>& partial)
      : mailboxes_(job, streams), partial_(partial) {}

  ELMAN_DEVICE void run(const ModelStage& stage, int first_unit) const {
    const int tile_words = stage.slices_of_tile() * kTileSliceWords;
    const uint4* weights =
        static_cast<const uint4*>(stage.weights) + (int64_t{first_unit / ModelStage::kTileUnits} * tile_words + lane());
    const bool normalises = stage.epsilon != 0;
    ELMAN_KEEP_LOOP
    for (int product = -stage.recurrent_products; product < stage.input_products; ++product) {
      const StageMessage message = product < 0 ? stage.h : stage.input;
      hand_over(multiply(weights, tile_words, message, normalises), normalises);
      weights += message.slices * kTileSliceWords;
    }
  }

 private:
  struct Sums {
    float4 products[kUnitTiles][kStreamTiles];
    float squares[kStreamTiles];
  };

  ELMAN_DEVICE static int lane() { return threadIdx.x % kWarpSize; }
  ELMAN_DEVICE static int warp() { return (threadIdx.x - Shape::kEpilogueThreads) / kWarpSize; }

  // The weights are on their way before the wait for the message begins.
  [[nodiscard]] ELMAN_DEVICE Sums multiply(const uint4* weights, int tile_words, StageMessage message,
                                           bool normalises) const {
    Sums sums{};
    for (int first = warp(); first < message.slices; first += kBatch * kWarps) {
      uint4 a[kBatch][kUnitTiles][2];
      ELMAN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const bool exists = i * kWarps < message.slices - first;
        ELMAN_UNROLL
        for (int k = 0; k < 2 * kUnitTiles; ++k) {
          const uint4* const from = weights + (k / 2 * tile_words + first * kTileSliceWords);
          // Each weight is read once, so it should not displace states and messages in the cache.
          a[i][k / 2][k % 2] = exists ? __ldcs(from + i * kWarps * kTileSliceWords + k % 2 * kWarpSize) : uint4{};
        }
      }
      const auto b = mailboxes_.template receive<kBatch, kWarps, kStreamTiles>(message, first);
      ELMAN_UNROLL
      for (int i = 0; i < kBatch * kStreamTiles; ++i) {
        ELMAN_UNROLL
        for (int tile = 0; tile < kUnitTiles; ++tile) {
          float4& c = sums.products[tile][i % kStreamTiles];
          add_product<T>(c, a[i / kStreamTiles][tile][0], {b[i].x, b[i].y});
          add_product<T>(c, a[i / kStreamTiles][tile][1], {b[i].z, b[i].w});
        }
      }
      if (!normalises) continue;
      ELMAN_UNROLL
      for (int i = 0; i < kBatch * kStreamTiles; ++i) {
        constexpr int kValues = sizeof(uint4) / sizeof(T);
        const auto values = widen<PackOf<T, kValues>>(bits_as<Array<T, kValues>>(b[i]));
        sums.squares[i % kStreamTiles] += sum(values * values);
      }
    }
    return sums;
  }

  ELMAN_DEVICE void hand_over(const Sums& sums, bool normalises) const {
    const int row = lane() / 4, pair = lane() % 4 * 2;
    ptx::sync_block();
    ELMAN_UNROLL
    for (int j = 0; j < kStreamTiles; ++j) {
      auto* const streams = partial_.sums[warp()] + j * ModelStep::kTileStreams;
      if (normalises) {
        const float half = sums.squares[j] + __shfl_xor_sync(kAllLanes, sums.squares[j], 1);
        const float squares = half + __shfl_xor_sync(kAllLanes, half, 2);
        if (pair == 0) streams[row][PartialSums<Shape>::kSquares] = squares;
      }
      ELMAN_UNROLL
      for (int tile = 0; tile < kUnitTiles; ++tile) {
        const float4 c = sums.products[tile][j];
        const int unit = tile * ModelStage::kTileUnits + row;
        streams[pair][unit] = c.x, streams[pair + 1][unit] = c.y;
        streams[pair][unit + 8] = c.z, streams[pair + 1][unit + 8] = c.w;
      }
    }
    ptx::sync_block();
  }

  StageMailboxes<T> mailboxes_;
  PartialSums<Shape>& partial_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
