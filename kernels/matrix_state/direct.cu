// A chunk's matrix products, on operands that stay where they are. A block takes one tile of one sequence's result.
#include "matrix_state/carry.h"
#include "matrix_state/patch_product.cuh"
#include "matrix_state/stages.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {
namespace {

static_assert(kMatrixChunk <= kPatchSide);

// One sequence's rows, in panels of up to kPatchSide: the queries, the keys, then those of the first state, and as many
// of the last state's gradient.
template <class T>
class Panels {
 public:
  static constexpr int kQueries = 0, kKeys = 1, kState = 2;

  ELMAN_HOST_DEVICE static int of_state(const Chunk& chunk) {
    return static_cast<int>(ceil_div(chunk.cell.slots, kPatchSide));
  }
  ELMAN_HOST_DEVICE static int across(const Chunk& chunk) {
    return static_cast<int>(ceil_div(chunk.cell.channels, kPatchSide));
  }

  ELMAN_DEVICE Panels(const Chunk& chunk, int64_t sequence)
      : chunk_(chunk), sequence_(sequence), grad_state_(kState + of_state(chunk)) {
    const SequenceMask sequence_mask(chunk.cell.batch, sequence);
    first_live_ = static_cast<int>(clamp(sequence_mask.begin() - chunk.first, 0, chunk.steps));
    end_live_ = static_cast<int>(clamp(sequence_mask.end() - chunk.first, 0, chunk.steps));
  }

  [[nodiscard]] ELMAN_DEVICE int64_t sequence() const { return sequence_; }
  [[nodiscard]] ELMAN_DEVICE int grad_state() const { return grad_state_; }
  [[nodiscard]] ELMAN_DEVICE bool live(int step) const { return step >= first_live_ && step < end_live_; }

  [[nodiscard]] ELMAN_DEVICE int first_slot(int panel) const {
    return (panel - (panel < grad_state_ ? kState : grad_state_)) * kPatchSide;
  }
  [[nodiscard]] ELMAN_DEVICE int64_t first_row(int panel) const {
    if (panel < kState) return panel * chunk_.capacity;
    return (panel < grad_state_ ? chunk_.state_row() : chunk_.grad_state_row()) + first_slot(panel);
  }
  [[nodiscard]] ELMAN_DEVICE int height(int panel) const {
    return panel < kState ? chunk_.capacity : pack_at(first_slot(panel), kPatchSide, chunk_.cell.slots).count;
  }

  // A panel's first patch along H.
  [[nodiscard]] ELMAN_DEVICE Patch<T> rows(int panel) const {
    const Channels channels{0, static_cast<int>(chunk_.cell.channels)};
    if (panel >= kState) {
      return patch(panel < grad_state_ ? chunk_.checkpoint : chunk_.rounded, first_slot(panel), 0, height(panel),
                   channels);
    }
    return patch(panel == kKeys ? chunk_.cell.key : chunk_.cell.query, chunk_.first, first_live_, end_live_, channels);
  }

  [[nodiscard]] ELMAN_DEVICE Patch<T> weights(int of, int by) const {
    return patch(chunk_.weights, first_row(of), 0, height(of), {first_row(by), height(by)});
  }
  [[nodiscard]] ELMAN_DEVICE Patch<T> writes(int to) const {
    return patch(chunk_.writes, 0, 0, chunk_.capacity, {first_slot(to), height(to)});
  }

  // This thread's channels of a tile that is `place`-th along H.
  [[nodiscard]] ELMAN_DEVICE Channels channels(int place) const {
    return pack_at(int64_t{place} * kPatchSide + PatchShare<1>::column(), PatchShare<1>::kColumns,
                   chunk_.cell.channels);
  }

 private:
  [[nodiscard]] ELMAN_DEVICE Patch<T> patch(const View& view, int64_t row, int begin, int end, Channels columns) const {
    return {view.at<T>(row, sequence_, columns.first), view.step_stride, begin, end, columns.count};
  }

  const Chunk& chunk_;
  int64_t sequence_;
  int grad_state_, first_live_, end_live_;
};

// Only the tiles that are read: queries and keys by keys and state; and in backward, keys and state by the gradient.
template <class T>
struct DotsTile {
  using Product = PatchProduct<T, Summed::kAcross, Summed::kAcross, 5, /*kTeams=*/4>;
  using P = Panels<T>;
  static constexpr int kLeastBlocks = 2;  // on a multiprocessor

  static int count(const Chunk& chunk) { return 2 + (chunk.cell.backward ? 4 : 2) * P::of_state(chunk); }

  ELMAN_DEVICE static void run(const Chunk& chunk, const P& panels, int tile, Product& product) {
    const int right = P::kKeys + tile / 2;
    const int other = right < panels.grad_state() ? P::kQueries : right - P::of_state(chunk);
    const int left = tile % 2 == 0 ? P::kKeys : other;
    const PatchPair<T> first{panels.rows(left), panels.rows(right)};
    const auto dots = product.sum(P::across(chunk), /*scrub=*/false, [&](int place) {
      return PatchPair<T>{first.left.along(place), first.right.along(place)};
    });

    const Channels mine = pack_at(Product::column(), Product::kColumns, panels.height(right));
    const Strip<float, typename Product::V> to(chunk.dots, panels.sequence(),
                                               {panels.first_row(right) - chunk.capacity + mine.first, mine.count});
    Product::for_my_rows(panels.height(left), [&](int i, int row) { to.store(panels.first_row(left) + row, dots[i]); });
  }
};

// The products below weigh other documents' rows by zero. Within its own, a NaN has gone into the dots.
ELMAN_DEVICE bool must_scrub(const Chunk& chunk) { return static_cast<bool>(chunk.cell.batch.reset); }

template <class T>
struct FoldTile {
  using Product = PatchProduct<T, Summed::kDown, Summed::kDown, 2>;
  using V = typename Product::V;
  using P = Panels<T>;
  static constexpr int kLeastBlocks = 6;

  static int count(const Chunk& chunk) { return P::of_state(chunk) * P::across(chunk); }

  ELMAN_DEVICE static void run(const Chunk& chunk, const P& panels, int tile, Product& product) {
    const int panel = P::kState + tile / P::across(chunk), place = tile % P::across(chunk);
    const int64_t sequence = panels.sequence(), first_slot = panels.first_slot(panel);
    const Channels channels = panels.channels(place);
    const Strip<float, V> from(chunk.carry.from, sequence, channels), to(chunk.carry.to, sequence, channels);
    // Loading the state now would cost the registers of two more blocks.
    if (chunk.carry.from) {
      Product::for_my_rows(panels.height(panel), [&](int /*i*/, int row) { from.prefetch_step(first_slot + row); });
    }

    const auto changes = product.sum(chunk.cell.backward ? 2 : 1, must_scrub(chunk), [&](int term) {
      const int by = P::kKeys - term;
      return PatchPair<T>{chunk.cell.backward ? panels.weights(by, panel) : panels.writes(panel),
                          panels.rows(by).along(place)};
    });
    Array<V, Product::kRows> states;
    Product::for_my_rows(panels.height(panel), [&](int i, int row) { states[i] = from.or_zero(first_slot + row); });
    Product::for_my_rows(panels.height(panel), [&](int i, int row) {
      states[i] = folded(chunk.carry, first_slot + row, sequence, states[i], changes[i]);
    });
    Product::for_my_rows(panels.height(panel), [&](int i, int row) {
      to.store(first_slot + row, states[i]);
      Strip<T, V>(chunk.rounded, sequence, channels).store(first_slot + row, states[i]);
    });
  }
};

// The gradient of a query has no multiple of a query in it, nor of the last state's gradient.
template <class T>
struct GradientsTile {
  using Product = PatchProduct<T, Summed::kAcross, Summed::kDown, 2>;
  using V = typename Product::V;
  using P = Panels<T>;
  static constexpr int kLeastBlocks = 6;

  static int count(const Chunk& chunk) { return 2 * P::across(chunk); }

  ELMAN_DEVICE static void run(const Chunk& chunk, const P& panels, int tile, Product& product) {
    const int of = tile % 2, place = tile / 2;
    const int first = of == P::kKeys ? P::kQueries : P::kKeys;
    const int end = panels.grad_state() + (of == P::kKeys ? P::of_state(chunk) : 0);
    const auto grads = product.sum(end - first, must_scrub(chunk), [&](int term) {
      return PatchPair<T>{panels.weights(of, first + term), panels.rows(first + term).along(place)};
    });

    const Strip<T, V> to(of == P::kKeys ? chunk.grad_key : chunk.grad_query, panels.sequence(), panels.channels(place));
    Product::for_my_rows(chunk.steps,
                         [&](int i, int step) { to.store(chunk.first + step, panels.live(step) ? grads[i] : V(0)); });
  }
};

template <class Tile>
__global__ void __launch_bounds__(Tile::Product::kThreads, Tile::kLeastBlocks)
    tile_kernel(const __grid_constant__ Chunk chunk, unsigned tiles) {
  ptx::await_earlier_kernels();
  const typename Tile::P panels(chunk, blockIdx.x / tiles);
  Tile::run(chunk, panels, static_cast<int>(blockIdx.x % tiles), *shared_memory<typename Tile::Product>());
}

template <template <class> class Tile>
Status launch_tiles(const Chunk& chunk, const Context& context) {
  return visit_16_bit(chunk.cell.dtype, [&]<class T>(T) {
    const int tiles = Tile<T>::count(chunk);
    using Product = typename Tile<T>::Product;
    const dim3 threads(kTeamThreads, Product::kThreads / kTeamThreads);
    const Launch shape{dim3(chunk.cell.batch.sequences * tiles), threads, sizeof(Product), Start::kEarly};
    return launch(tile_kernel<Tile<T>>, shape, context, chunk, tiles);
  });
}

}  // namespace

Status direct_dots(const Chunk& chunk, const Context& context) { return launch_tiles<DotsTile>(chunk, context); }

Status direct_fold(const Chunk& chunk, const Context& context) { return launch_tiles<FoldTile>(chunk, context); }

Status direct_gradients(const Chunk& chunk, const Context& context) {
  return launch_tiles<GradientsTile>(chunk, context);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
