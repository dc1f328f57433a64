// Starts a persistent sweep. Before the kernels that use the tensor cores, a short one fills their scratch memory: it
// puts the matrix in the order of the MMAs' fragments, adds up the biases, works out the masks of every round, and
// empties the mailboxes. The main kernel then never sees the layout of the weights or biases, and gets lengths and
// resets as two bits a round.
#include "dense/cluster_exchange.cuh"
#include "dense/split_k.cuh"

namespace elman::kernels {
namespace {

struct Prologue {
  DensePersistent job;
  DenseLayout layout;
  DenseScratch scratch;
  unsigned fragment_blocks, bias_blocks, mask_blocks;  // the remaining blocks take the mailboxes
};

// A block makes one fragment for each thread of one block of the long kernel.
template <class T>
ELMAN_DEVICE void pack_fragment(const Prologue& prologue) {
  const DenseSweep& sweep = prologue.job.sweep;
  const DenseTiling& tiling = prologue.job.tiling;
  if (warp_index() >= tiling.warps) return;
  const int index = static_cast<int>(blockIdx.x) % tiling.fragments,
            block = static_cast<int>(blockIdx.x) / tiling.fragments;
  const int first_unit = block % tiling.blocks * tiling.block_units;
  const View matrix = Group(sweep, block / tiling.blocks).matrix<T>(sweep);
  const ClusterShape shape{tiling.warps, prologue.layout.products, sizeof(T), sweep.backward};

  constexpr int kWordValues = 4 / sizeof(T);
  Array<T, 4 * kWordValues> values;
  ELMAN_UNROLL
  for (int word = 0; word < 4; ++word) {
    const MatrixWord from =
        tiling.exchange == Exchange::kL2
            ? SplitKOrder::source(tiling, prologue.layout.rows(sweep.backward), sizeof(T), first_unit, index, word)
            : (shape.scatters() ? ReduceScatterOrder::source(shape, first_unit, index, word)
                                : AllGatherOrder::source(shape, first_unit, index, word));
    ELMAN_UNROLL
    for (int i = 0; i < kWordValues; ++i) {
      const bool inside = from.row < sweep.units && from.column + i < sweep.units;
      T& value = values[word * kWordValues + i];
      value = inside ? *matrix.at<T>(from.product, from.row, from.column + i) : T{};
      if constexpr (sizeof(T) == 4) value = sweep.tf32 ? ptx::round_to_tf32(value) : value;
    }
  }
  static_cast<uint4*>(prologue.job.scratch)[int64_t{blockIdx.x} * tiling.warps * kWarpSize + threadIdx.x] =
      bits_as<uint4>(values);
}

template <class T>
ELMAN_DEVICE void write_bias(const Prologue& prologue, int64_t index) {
  const DenseSweep& sweep = prologue.job.sweep;
  const int units = prologue.job.tiling.blocks * prologue.job.tiling.block_units;
  const int row = static_cast<int>(index / units), group = row / DenseLayout::kMostValues;
  const int value = row % DenseLayout::kMostValues;
  if (group >= sweep.groups() || value >= prologue.layout.values()) return;
  reinterpret_cast<float*>(static_cast<char*>(prologue.job.scratch) + prologue.scratch.biases)[index] =
      bias_of<T, PackOf<T>>(sweep, prologue.layout, Group(sweep, group), value,
                            pack_at(index % units, 1, sweep.units))[0];
}

ELMAN_DEVICE void write_mask(const Prologue& prologue, int64_t index) {
  const DenseSweep& sweep = prologue.job.sweep;
  const DenseTiling& tiling = prologue.job.tiling;
  const int64_t rounds = sweep.steps() + 1, all_turns = tiling.tiles * rounds;
  if (index / kMmaSequences >= sweep.directions * all_turns) return;
  const int direction = index / kMmaSequences >= all_turns ? 1 : 0, place = static_cast<int>(index % kMmaSequences);
  const int64_t of_direction = index / kMmaSequences - direction * all_turns;
  const int64_t first_tile = of_direction / (tiling.tiles_at_once * rounds) * tiling.tiles_at_once;
  const int64_t turn = of_direction - first_tile * rounds;
  const int64_t tiles = clamp(tiling.tiles - first_tile, 1, tiling.tiles_at_once);
  const int round = static_cast<int>(turn / tiles);
  const int64_t sequence = (first_tile + turn - round * tiles) * tiling.tile_sequences + place;
  const bool exists = place < tiling.tile_sequences && sequence < sweep.batch.sequences;
  reinterpret_cast<RoundMask*>(static_cast<char*>(prologue.job.scratch) + prologue.scratch.masks)[index] =
      exists ? RoundMask(sweep, Group(sweep, direction * sweep.heads), round, sequence) : RoundMask();
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads) prologue_kernel(const __grid_constant__ Prologue prologue) {
  const auto thread_after = [](unsigned blocks) { return int64_t{blockIdx.x - blocks} * kBlockThreads + threadIdx.x; };
  const unsigned before_masks = prologue.fragment_blocks + prologue.bias_blocks;
  const unsigned before_mailboxes = before_masks + prologue.mask_blocks;
  if (blockIdx.x < prologue.fragment_blocks) {
    pack_fragment<T>(prologue);
  } else if (blockIdx.x < before_masks) {
    write_bias<T>(prologue, thread_after(prologue.fragment_blocks));
  } else if (blockIdx.x < before_mailboxes) {
    write_mask(prologue, thread_after(before_masks));
  } else if (const int64_t byte = prologue.scratch.mailboxes + 16 * thread_after(before_mailboxes);
             byte < prologue.scratch.bytes) {
    *reinterpret_cast<uint4*>(static_cast<char*>(prologue.job.scratch) + byte) = {kEmptyMailboxWord, kEmptyMailboxWord,
                                                                                  kEmptyMailboxWord, kEmptyMailboxWord};
  }
}

Status run_prologue(const DensePersistent& job, const Context& context) {
  const DenseScratch scratch = job.offsets();
  const auto blocks_for = [](int64_t bytes, int64_t each) { return ceil_div(bytes, each * kBlockThreads); };
  const int64_t fragments = int64_t{job.sweep.groups()} * job.tiling.blocks * job.tiling.fragments;
  const int64_t biases = blocks_for(scratch.masks - scratch.biases, sizeof(float));
  const int64_t masks = blocks_for(scratch.mailboxes - scratch.masks, sizeof(RoundMask));
  const int64_t blocks = fragments + biases + masks + blocks_for(scratch.bytes - scratch.mailboxes, sizeof(uint4));
  const Prologue prologue{job,
                          layout_of(job.sweep.cell),
                          scratch,
                          static_cast<unsigned>(fragments),
                          static_cast<unsigned>(biases),
                          static_cast<unsigned>(masks)};
  return visit_on_chip_type(job.sweep.dtype, [&]<class T>(T) {
    return launch(prologue_kernel<T>, {dim3(blocks), dim3(kBlockThreads)}, context, prologue);
  });
}

}  // namespace

template <>
Status execute<kTarget>(const DensePersistent& job, const Context& context) {
  if (job.tiling.exchange == Exchange::kBlock) return execute<kTarget>(DenseThrough<Exchange::kBlock>{job}, context);
  if (const Status status = run_prologue(job, context); status.error != nullptr) return status;
  return job.tiling.exchange == Exchange::kCluster ? execute<kTarget>(DenseThrough<Exchange::kCluster>{job}, context)
                                                   : execute<kTarget>(DenseThrough<Exchange::kL2>{job}, context);
}

}  // namespace elman::kernels
