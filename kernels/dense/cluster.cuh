// A dense cell in one launch, with each copy of the matrix in the registers of one cluster. float32 means TF32 here.
//
// A round's time is the latency of a chain: receive, multiply, apply the cell's formulas, send. Loads, stores and what
// needs no product are done while the message travels. In a large batch, other tiles take their turns meanwhile.
// Clusters never wait for each other, so any that do not fit the GPU simply run later.
#pragma once

#include "dense/cluster_exchange.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Pass, int kWarps>
class ClusterBlock {
  using T = typename Pass::Stored;
  static constexpr ClusterShape kShape = kClusterShape<Pass, kWarps>;
  static constexpr int kConsumers = kWarps * kWarpSize, kStages = kShape.stages();
  static constexpr bool kSpecialized = kConsumers < kBlockThreads, kRotates = kShape.rotates();
  using Stager = Staging<Pass, kShape.units(), kSpecialized ? kBlockThreads - kConsumers : kBlockThreads, kStages>;
  using Policy = std::conditional_t<kShape.scatters(), ReduceScatter<Pass, kWarps>, AllGather<Pass, kWarps>>;

 public:
  // It is followed by the inbox's buffers, the states of the tiles that wait for their turn, and part of the matrix.
  struct Shared {
    typename Stager::Shared staging;
    Inbox::Barriers barriers;
  };

  ELMAN_DEVICE ClusterBlock(const DensePersistent& job, const DenseScratch& scratch, const typename Pass::Io& io)
      : job_(job),
        scratch_(scratch),
        shared_(*shared_memory<Shared>()),
        rank_(static_cast<int>(blockIdx.x) % job.tiling.blocks),
        tiles_(job, static_cast<int>(blockIdx.y), rank_,
               int64_t{blockIdx.x / job.tiling.blocks} * job.tiling.tiles_at_once),
        count_(kRotates ? tiles_.tiles_with(0) : 1),
        staging_(job, scratch, io, tiles_, cluster_pair(), shared_.staging),
        inbox_(job.tiling, shared_.barriers, buffers(), Policy::expected_bytes(job, rank_)) {}

  ELMAN_DEVICE void run() {
    Stager::clear(shared_.staging);
    ptx::sync_cluster();
    if (kSpecialized && threadIdx.x >= kConsumers) {
      produce();
    } else {
      consume();
    }
    ptx::sync_cluster();  // no block may exit while its own st.async stores are in flight
  }

 private:
  [[nodiscard]] ELMAN_DEVICE char* buffers() const { return reinterpret_cast<char*>(&shared_ + 1); }

  // Fills the pipeline, and returns the turn to request next.
  [[nodiscard]] ELMAN_DEVICE Turn start_loads() {
    const Turn requested = staging_.template fill<kStages>(count_);
    Stager::template await_loads<kStages - 1>();
    return requested;
  }

  // After a turn's barrier, nobody reads its stage any more.
  ELMAN_DEVICE void move_data(Turn turn, Turn& requested) {
    if (turn.round > 0 && threadIdx.x == kBlockThreads - 1) inbox_.expect_again(turn);
    staging_.store(turn);
    requested.number = turn.number + kStages;  // as it is already, but now it needs no register
    staging_.request(requested);
    requested = requested.next(count_);
  }

  ELMAN_DEVICE void produce() {
    Turn requested = start_loads();
    ptx::sync_block();
    ELMAN_KEEP_LOOP
    for (Turn turn; turn.round <= job_.sweep.steps(); turn = turn.next(count_)) {
      Stager::template await_loads<kStages - 2>();
      ptx::sync_block();
      move_data(turn, requested);
    }
  }

  ELMAN_DEVICE void consume() {
    const DenseSweep& sweep = job_.sweep;
    const Pair pair = cluster_pair();
    Turn requested = kSpecialized ? Turn{} : start_loads();

    const int at_once = job_.tiling.tiles_at_once;
    auto* const waiting =
        reinterpret_cast<WaitingTile<Pass, kConsumers>*>(buffers() + 2 * at_once * job_.tiling.buffer_bytes);
    Pass pass = new_pass<Pass>(job_, scratch_, tiles_, pair);
    ELMAN_KEEP_LOOP
    for (int tile = 0; tile < count_; ++tile) {
      pass.start(0, tiles_.sequence(tile, pair.sequence), pair.channels(sweep, tiles_, tile));
      if constexpr (kRotates) waiting[tile].keep(pass);
    }
    const Policy policy(job_, rank_);
    const typename Policy::Matrix matrix(job_, tiles_.group.index * job_.tiling.blocks + rank_, job_.tiling.fragments,
                                         reinterpret_cast<uint4*>(waiting + at_once));
    ptx::sync_block();

    ELMAN_KEEP_LOOP
    for (Turn turn; turn.round <= sweep.steps(); turn = turn.next(count_)) {
      if constexpr (kRotates) waiting[turn.tile].resume(pass);
      staging_.prepare(turn, pass);
      auto products = policy.receive(turn, inbox_, matrix);
      // Zeros times an infinite weight are not zeros. Forward, nothing uses the products of round 0.
      if (Pass::kBackward && !kShape.scatters() && turn.round == 0) products = {};
      const auto message = pass.advance(products);
      if constexpr (!kShape.scatters()) policy.send(turn, inbox_, message[0]);

      auto stored = pass.finish();
      if constexpr (kShape.scatters()) {
        ELMAN_UNROLL
        for (int i = 0; i < Pass::kStores; ++i) stored[i] = as_factor<T>(stored[i]);
      }
      staging_.finish(turn, stored);
      if constexpr (!kSpecialized) Stager::template await_loads<kStages - 2>();
      ptx::sync_block();

      if constexpr (kShape.scatters()) policy.send(turn, inbox_, matrix, staging_.results(turn));
      if constexpr (kRotates) waiting[turn.tile].keep(pass);
      if constexpr (!kSpecialized) move_data(turn, requested);
    }

    ELMAN_KEEP_LOOP
    for (int tile = 0; tile < count_; ++tile) {
      // No block may exit while bytes are on their way to it.
      static_cast<void>(inbox_.await({tile, sweep.steps() + 1}));
      if constexpr (kRotates) waiting[tile].resume(pass);
      pass.suspend(tiles_.sequence(tile, pair.sequence), pair.channels(sweep, tiles_, tile));
    }
  }

  const DensePersistent& job_;
  const DenseScratch& scratch_;
  Shared& shared_;
  int rank_;
  BlockTiles tiles_;
  int count_;  // of tiles
  Stager staging_;
  Inbox inbox_;
};

template <class Pass, int kWarps>
__global__ void __launch_bounds__(kBlockThreads, 1)
    cluster_kernel([[maybe_unused]] const __grid_constant__ DensePersistent job,
                   [[maybe_unused]] const __grid_constant__ DenseScratch scratch,
                   [[maybe_unused]] const __grid_constant__ typename Pass::Io io) {
#if __CUDA_ARCH__ >= 900
  ClusterBlock<Pass, kWarps>(job, scratch, io).run();
#endif
}

template <class Pass, int kWarps>
Status launch_clusters(const DensePersistent& job, const Context& context) {
  using T = typename Pass::Stored;
  constexpr ClusterShape kShape = kClusterShape<Pass, kWarps>;
  static_assert(sizeof(typename ClusterBlock<Pass, kWarps>::Shared) ==
                staging_bytes(Pass::layout(), Pass::kBackward, kShape.units(), sizeof(T), kShape.stages()) +
                    sizeof(Inbox::Barriers));
  const DenseTiling& tiling = job.tiling;
  const Launch shape{.blocks = dim3(tiling.copies * tiling.blocks, job.sweep.groups()),
                     .threads = dim3(kBlockThreads),
                     .shared_bytes = tiling.shared_bytes,
                     .cluster_blocks = static_cast<unsigned>(tiling.blocks)};
  return launch(cluster_kernel<Pass, kWarps>, shape, context, job, job.offsets(), Pass::streams(job.sweep));
}

template <template <class> class Cell>
Status run_cell(const DenseThrough<Exchange::kCluster>& job, const Context& context) {
  return visit_pass_on_chip<Cell, 2>(job.sweep, [&]<class Pass>(std::type_identity<Pass>) {
    return job.tiling.shape == 0 ? launch_clusters<Pass, kClusterWarps[0]>(job, context)
                                 : launch_clusters<Pass, kClusterWarps[1]>(job, context);
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
