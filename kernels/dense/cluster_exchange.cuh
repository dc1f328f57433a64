// How the blocks of a cluster multiply and exchange, through each other's shared memory. There are two ways:
//
//   AllGather      A block has its own units' rows of the matrix, and sends its part of the message to every block.
//   ReduceScatter  Backward. A block keeps the same rows of W_hh, which are columns of W_hh^T. It multiplies its own
//                  units' gradients, and sends each block the partial sums of that block's units. An LSTM then moves
//                  H values where it would move 4 H.
//
// Either way, what is sent in round r goes to buffer r % 2 of its tile, by st.async. The buffer's mbarrier counts the
// bytes, and a reader waits for its phase r / 2. Why that is right:
//
//   - st.async completes its bytes with release semantics at cluster scope, and the wait acquires at that scope. A
//     phase ends only when all bytes have come, so the reader sees them all.
//   - Nothing is overwritten early, and no phase is missed. To send in round r + 2, a thread must have received from
//     every block in round r + 1. Each of those sends follows the reads of round r's buffer in its block: an
//     AllGather's warps all send, each after its own reads, and a ReduceScatter sends after the block's barrier.
//   - For the same reason no bytes count towards the wrong phase. They may come before the receiver calls
//     expect_bytes(). That is safe: the call is the phase's only arrival, so the phase cannot end without it.
//
// The last round sends too, and a block waits for that before it ends, so no bytes reach a block that is gone.
//
// It cannot hang, since a cluster's blocks all run at once, and the number of bytes does not depend on their values.
#pragma once

#include "common/cuda/cluster_ptx.cuh"
#include "dense/staging.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Pass, int kWarps>
inline constexpr ClusterShape kClusterShape{kWarps, Pass::kProducts, sizeof(typename Pass::Stored), Pass::kBackward};

// A consumer warp computes 8 units of a tile's 8 sequences. Two neighbouring quads share a pair of units.
ELMAN_DEVICE Pair cluster_pair() {
  return {lane_in_quad() * 2 + quad_index() % 2, warp_index() * ClusterShape::kWarpUnits + quad_index() / 2 * 2};
}

// A block's buffers, two for each tile, and their mbarriers.
class Inbox {
 public:
  struct Barriers {
    std::uint64_t words[ClusterShape::kMostTilesAtOnce][2];
  };

  // Called by all threads, with a barrier of the cluster to follow. What nobody sends stays zero.
  ELMAN_DEVICE Inbox(const DenseTiling& tiling, Barriers& barriers, char* buffers, int expected_bytes)
      : barriers_(ptx::shared_address(&barriers)),
        buffers_(ptx::shared_address(buffers)),
        buffer_bytes_(tiling.buffer_bytes),
        expected_bytes_(expected_bytes) {
    ELMAN_KEEP_LOOP
    for (unsigned i = threadIdx.x; i < 2 * tiling.tiles_at_once * buffer_bytes_ / sizeof(uint4); i += kBlockThreads) {
      reinterpret_cast<uint4*>(buffers)[i] = {};
    }
    ELMAN_KEEP_LOOP
    for (int i = 0; threadIdx.x == 0 && i < 2 * tiling.tiles_at_once; ++i) {
      ptx::init_mbarrier(barriers_ + 8 * i);
      ptx::expect_bytes(barriers_ + 8 * i, expected_bytes);
    }
  }

  [[nodiscard]] ELMAN_DEVICE std::uint32_t barrier(int tile, int round) const {
    return barriers_ + 8 * (2 * tile + (round & 1));
  }
  [[nodiscard]] ELMAN_DEVICE std::uint32_t buffer(int tile, int round) const {
    return buffers_ + buffer_bytes_ * (2 * tile + (round & 1));
  }

  // Waits for what was sent in the round before the turn's, and returns its buffer. In round 0, the parity is that of
  // the phase before the first, which counts as ended, and the buffer is zero.
  [[nodiscard]] ELMAN_DEVICE std::uint32_t await(Turn turn) const {
    ptx::await_phase(barrier(turn.tile, turn.round - 1), (turn.round - 1) >> 1 & 1);
    return buffer(turn.tile, turn.round - 1);
  }

  // Readies that buffer's next phase. One thread calls it, after the block's barrier that follows await().
  ELMAN_DEVICE void expect_again(Turn turn) const {
    ptx::expect_bytes(barrier(turn.tile, turn.round - 1), expected_bytes_);
  }

 private:
  std::uint32_t barriers_, buffers_;
  int buffer_bytes_, expected_bytes_;
};

// A buffer is the message as [chunks of 16 bytes][8 sequences], which is what ldmatrix reads.
//
// An MMA's 16 rows are two products of the warp's 8 units, so a thread gets all of a unit's products, and no partial
// sums meet. If the number of products is odd, the last has none to share an MMA with. Its fragment holds two
// consecutive ranges of K instead, in rows 0-7 and 8-15, and is multiplied twice, with half of each result unused.
struct AllGatherOrder {
  // Word `word` of the thread's fragment `index`, in a block that starts at `first_unit`.
  ELMAN_DEVICE static MatrixWord source(ClusterShape shape, int first_unit, int index, int word) {
    const int slice = index / shape.products, fragment = index % shape.products;
    const bool paired = fragment < shape.products / 2 * 2;
    const int chunk = 2 * (paired ? fragment % 2 : word % 2) + word / 2;
    return {paired ? fragment / 2 * 2 + word % 2 : fragment,
            first_unit + warp_index() * ClusterShape::kWarpUnits + quad_index(),
            (slice * kSliceBytes + chunk * 16 + lane_in_quad() * 4) / shape.value_bytes};
  }
};

template <class Pass, int kWarps>
class AllGather {
  using T = typename Pass::Stored;
  using V = typename Pass::V;
  static constexpr ClusterShape kShape = kClusterShape<Pass, kWarps>;
  static constexpr int kUnits = kShape.units();
  static constexpr int kRows = Pass::kRows, kSlices = kShape.batch_slices(), kFragments = kShape.batch_fragments();
  static constexpr int kChunkLanes = 16 / (2 * sizeof(T));  // 8 apart
  static constexpr int kSliceStride = kSliceBytes * kMmaSequences;

 public:
  using Matrix = Fragments<kShape.register_fragments(), kWarps * kWarpSize>;

  ELMAN_DEVICE static int expected_bytes(const DensePersistent& job, int /*rank*/) {
    return job.tiling.blocks * kUnits * kMmaSequences * static_cast<int>(sizeof(T));
  }

  ELMAN_DEVICE AllGather(const DensePersistent& job, int rank)
      : blocks_(job.tiling.blocks), batches_(job.tiling.fragments / kFragments) {
    const int byte = (rank * kUnits + cluster_pair().unit) * static_cast<int>(sizeof(T));
    send_at_ = ptx::opaque(byte / 16 * 16 * kMmaSequences + cluster_pair().sequence * 16);
  }

  // Each number of batches has its own straight code, which is chosen before the wait.
  template <int kBatches = 1>
  [[nodiscard]] ELMAN_DEVICE typename Pass::Products receive(Turn turn, const Inbox& inbox,
                                                             const Matrix& matrix) const {
    constexpr bool kAllRegisters = kBatches == kShape.register_fragments() / kFragments;
    if constexpr (!kAllRegisters) {
      if (batches_ != kBatches) return receive<kBatches + 1>(turn, inbox, matrix);
    }
    const std::uint32_t rows = inbox.await(turn) + lane_index() * 16;
    Sums sums{};
    Batch batch = load(rows, 0);
    ELMAN_UNROLL
    for (int i = 0; i < kBatches; ++i) {
      const Batch next = kAllRegisters || i + 1 < kBatches ? load(rows, i + 1) : batch;
      multiply(sums, batch, [&](int fragment) { return matrix[i * kFragments + fragment]; });
      batch = next;
    }
    ELMAN_KEEP_LOOP
    for (int i = kBatches; kAllRegisters && i < batches_; ++i) {
      multiply(sums, batch, [&](int fragment) { return matrix.in_shared(i * kFragments + fragment); });
      batch = load(rows, i + 1);
    }
    return by_pair(sums);
  }

  // The 2 or 4 lanes that hold parts of one 16-byte vector each gather all of it by shuffles, and then divide the
  // destination blocks among themselves.
  ELMAN_DEVICE void send(Turn turn, const Inbox& inbox, V message) const {
    constexpr int kPairWords = 4 / kChunkLanes;
    const auto own = bits_as<Array<std::uint32_t, kPairWords>>(narrow<T>(as_factor<T>(message)));
    const int member = lane_index() / 8 % kChunkLanes;
    Array<std::uint32_t, 4> chunk;
    ELMAN_UNROLL
    for (int i = 0; i < 4; ++i) {
      chunk[i] = __shfl_sync(kAllLanes, own[i % kPairWords], lane_index() + (i / kPairWords - member) * 8);
    }
    const std::uint32_t to = inbox.buffer(turn.tile, turn.round) + send_at_;
    const std::uint32_t barrier = inbox.barrier(turn.tile, turn.round);
    ELMAN_UNROLL
    for (int first = 0; first < GpuLimits::kMostClusterBlocks; first += kChunkLanes) {
      if (first > 0 && first >= blocks_) break;
      const int rank = first + member;
      if (rank < blocks_)
        ptx::store_async(ptx::in_block(to, rank), bits_as<uint4>(chunk), ptx::in_block(barrier, rank));
    }
  }

 private:
  using Batch = Array<uint4, kSlices>;
  // Four independent chains of MMAs keep a tensor core busy: [two products, or an odd one][step of K within a slice],
  // and for a single product, odd and even slices too.
  static constexpr int kPairs = (kRows + 1) / 2, kWays = kPairs == 1 ? 2 : 1;
  using Sums = Array<Array<float4, 2>, kPairs * kWays>;

  ELMAN_DEVICE static Batch load(std::uint32_t rows, int index) {
    Batch batch;
    ELMAN_UNROLL
    for (int i = 0; i < kSlices; ++i) batch[i] = ptx::load_matrices<false>(rows + (index * kSlices + i) * kSliceStride);
    return batch;
  }

  template <class FragmentOf>
  ELMAN_DEVICE static void multiply(Sums& sums, const Batch& batch, const FragmentOf& fragment_of) {
    ELMAN_UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      ELMAN_UNROLL
      for (int pair = 0; pair < kPairs; ++pair) {
        const int first = slice * kRows + 2 * pair;
        const uint4 low = fragment_of(first), high = 2 * pair + 1 < kRows ? fragment_of(first + 1) : low;
        Array<float4, 2>& chains = sums[pair + slice % kWays];
        ptx::mma<T>(chains[0], low, {batch[slice].x, batch[slice].y});
        ptx::mma<T>(chains[1], high, {batch[slice].z, batch[slice].w});
      }
    }
  }

  // A thread has one unit of two sequences, and trades with the next quad for two units of one.
  ELMAN_DEVICE static typename Pass::Products by_pair(const Sums& sums) {
    const bool odd = quad_index() % 2 == 1;
    typename Pass::Products products;
    ELMAN_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const bool alone = row == kRows - 1 && kRows % 2 == 1;
      const auto half = [](float4 sum, bool lower) {
        return bits_as<V>(lower ? float2{sum.z, sum.w} : float2{sum.x, sum.y});
      };
      const auto both_steps = [&](const Array<float4, 2>& chains) {
        return half(chains[0], row % 2 == 1) + half(chains[1], row % 2 == 1 || alone);
      };
      const V total = kWays == 1 ? both_steps(sums[row / 2]) : both_steps(sums[0]) + both_steps(sums[kWays - 1]);
      const float other = __shfl_xor_sync(kAllLanes, odd ? total[0] : total[1], 4);
      products[row] = bits_as<V>(odd ? float2{other, total[1]} : float2{total[0], other});
    }
    return products;
  }

  int blocks_, batches_, send_at_;
};

// A buffer is the partial sums as [sending block][pairs of units][8 sequences][2] floats.
//
// The bands of 16 rows are dealt to the warps in turn. An MMA's rows g and g + 8 are a band's units 2g and 2g + 1, so
// that a thread's four sums are adjacent in the buffer. Its B operand is the block's own gradients, where they wait to
// be stored.
struct ReduceScatterOrder {
  ELMAN_DEVICE static MatrixWord source(ClusterShape shape, int first_unit, int index, int word) {
    const int band = index / shape.batch_fragments() * shape.warps + warp_index();
    const int chunk = index % shape.batch_fragments() * 2 + word / 2;
    const int column = (chunk * 16 + lane_in_quad() * 4) / shape.value_bytes;
    return {column / shape.units(), band * kMmaRows + 2 * quad_index() + word % 2, first_unit + column % shape.units()};
  }
};

template <class Pass, int kWarps>
class ReduceScatter {
  using T = typename Pass::Stored;
  using V = typename Pass::V;
  static constexpr ClusterShape kShape = kClusterShape<Pass, kWarps>;
  static constexpr int kUnits = kShape.units();
  static constexpr int kSlices = kShape.batch_slices(), kPartSlices = kSlices / Pass::kParts;
  static constexpr int kBlockBands = kUnits / kMmaRows;
  static constexpr int kBandBytes = kMmaRows * kMmaSequences * 4, kBlockBytes = kBlockBands * kBandBytes;
  static constexpr int kRowBytes = staged_row_bytes(kUnits, sizeof(T));

 public:
  using Matrix = Fragments<kShape.register_fragments(), kWarps * kWarpSize>;

  ELMAN_DEVICE static int expected_bytes(const DensePersistent& job, int rank) {
    return job.tiling.blocks * min(kBlockBands, all_bands(job) - rank * kBlockBands) * kBandBytes;
  }

  ELMAN_DEVICE ReduceScatter(const DensePersistent& job, int rank)
      : blocks_(job.tiling.blocks),
        bands_(ptx::opaque((all_bands(job) - warp_index() + kWarps - 1) / kWarps)),
        send_at_(ptx::opaque(rank * kBlockBytes + warp_index() % kBlockBands * kBandBytes + lane_index() * 16)) {}

  // Adds the partial sums in a fixed order.
  [[nodiscard]] ELMAN_DEVICE typename Pass::Products receive(Turn turn, const Inbox& inbox,
                                                             const Matrix& /*matrix*/) const {
    const Pair pair = cluster_pair();
    const std::uint32_t mine = inbox.await(turn) + (pair.unit / 2 * kMmaSequences + pair.sequence) * 8;
    V total = 0;
    ELMAN_UNROLL
    for (int first = 0; first < GpuLimits::kMostClusterBlocks; first += 8) {
      if (first > 0 && first >= blocks_) break;
      Array<V, 8> parts;
      ELMAN_UNROLL
      for (int i = 0; i < 8; ++i) {
        parts[i] = bits_as<V>(ptx::load_shared_or_zero(mine + (first + i) * kBlockBytes, first + i < blocks_));
      }
      const V eight = ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
      total = first == 0 ? eight : total + eight;
    }
    return {total};
  }

  // After the barrier that follows Staging::finish().
  template <int kBands = 1>
  ELMAN_DEVICE void send(Turn turn, const Inbox& inbox, const Matrix& matrix, const char* results) const {
    if constexpr (kBands <= kShape.most_batches()) {
      if (bands_ != kBands) return send<kBands + 1>(turn, inbox, matrix, results);

      constexpr int kWays = kBands >= 4 ? 1 : (kBands == 1 ? 4 : 2);  // for four independent chains of MMAs
      using Four = PackOf<float, 4>;
      float4 sums[kBands][kWays] = {};
      const std::uint32_t rows = ptx::shared_address(results) + lane_index() % 8 * kRowBytes + lane_index() / 8 * 16;
      ELMAN_UNROLL
      for (int slice = 0; slice < kSlices; ++slice) {
        const int stream = Pass::layout().value_of_product(slice / kPartSlices);
        const uint4 b =
            ptx::load_matrices<false>(rows + stream * kMmaSequences * kRowBytes + slice % kPartSlices * kSliceBytes);
        ELMAN_UNROLL
        for (int i = 0; i < 2 * kBands; ++i) {
          const int step = 2 * slice + i / kBands, band = i % kBands;
          ptx::mma<T>(sums[band][step % kWays], matrix[band * 2 * kSlices + step],
                      step % 2 == 0 ? uint2{b.x, b.y} : uint2{b.z, b.w});
        }
      }

      const std::uint32_t to = inbox.buffer(turn.tile, turn.round) + send_at_;
      const std::uint32_t barrier = inbox.barrier(turn.tile, turn.round);
      ELMAN_UNROLL
      for (int band = 0; band < kBands; ++band) {
        Four sum = bits_as<Four>(sums[band][0]);
        ELMAN_UNROLL
        for (int way = 1; way < kWays; ++way) sum = sum + bits_as<Four>(sums[band][way]);
        const int owner = (band * kWarps + warp_index()) / kBlockBands;
        ptx::store_async(ptx::in_block(to, owner), bits_as<uint4>(float4{sum[0], sum[2], sum[1], sum[3]}),
                         ptx::in_block(barrier, owner));
      }
    }
  }

 private:
  ELMAN_DEVICE static int all_bands(const DensePersistent& job) {
    return (static_cast<int>(job.sweep.units) + kMmaRows - 1) / kMmaRows;
  }

  int blocks_, bands_, send_at_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
