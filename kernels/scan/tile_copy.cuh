// Copies a column's tiles between global and shared memory: as 16-byte vectors (cp.async on the way in), or as scalars
// if an array is strided or misaligned. The scan is short of issue slots, so the host precomputes the strides.
#pragma once

#include "scan/tile.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// The 32 channels of one sequence that a warp works on.
struct Column {
  int64_t sequence, first_channel;

  // A column past the last has no channels.
  ELMAN_DEVICE static Column of(const Scan& job, int64_t index) {
    const int64_t across = ceil_div(job.channels, kWarpSize);
    return index < job.columns() ? Column{index / across, index % across * kWarpSize} : Column{0, across * kWarpSize};
  }
};

// One 16-byte vector for each lane covers kRows rows of a plane. These give the place of this lane's vector.
template <class S>
struct Vectors {
  static constexpr int kWidth = 16 / sizeof(S), kRowLanes = kWarpSize / kWidth, kRows = kWidth;

  ELMAN_DEVICE static int row() { return static_cast<int>(threadIdx.x / kRowLanes); }
  ELMAN_DEVICE static int channel() { return static_cast<int>(threadIdx.x % kRowLanes) * kWidth; }
};

// The array in global memory that one plane is copied from or to. An absent one is neither vectorized nor scalar.
struct PlaneLayout {
  View view;
  int64_t chunk_bytes = 0, rows_bytes = 0;  // the strides of a chunk, and of kRows rows
  bool vectorized = false, scalar = false;

  template <class S>
  static PlaneLayout of(const View& view, int64_t channels) {
    const bool regular = view.vectorized(sizeof(S), channels);
    const int64_t row_bytes = view.step_stride * int64_t{sizeof(S)};
    return {view, kScanChunk * row_bytes, Vectors<S>::kRows * row_bytes, view && regular, view && !regular};
  }

  // The address of this lane's vector in the column's first rows.
  template <class S>
  [[nodiscard]] ELMAN_DEVICE char* first_vector(const Column& column) const {
    S* const first = view.at<S>(Vectors<S>::row(), column.sequence, column.first_channel + Vectors<S>::channel());
    return ptx::opaque(reinterpret_cast<char*>(first));
  }
};

enum Transfer : std::uint8_t { kLoad, kStore };

// The layouts of all of a tile's planes, for loading and for storing. It is a kernel argument.
template <class Sweep>
struct TileLayout {
  static constexpr int kPlanes = Tile<Sweep>::kPlanes, kInputs = Sweep::Cell::kInputs;

  PlaneLayout of[2][kPlanes];
  bool any_scalar = false;
  int last_chunk, last_steps;

  explicit TileLayout(const Scan& job)
      : last_chunk(job.chunks() - 1), last_steps(static_cast<int>(job.batch.steps - int64_t{last_chunk} * kScanChunk)) {
    for (const Transfer transfer : {kLoad, kStore}) {
      for (int k = 0; k < kPlanes; ++k) {
        if (!uses(transfer, k)) continue;
        const bool is_y = k == kPlanes - 1 && (Sweep::kBackward || transfer == kStore);
        const View& view = is_y ? job.y : (transfer == kLoad ? job.inputs : job.grads)[k];
        of[transfer][k] =
            (k == 0 ? PlaneLayout::of<typename Sweep::First> : PlaneLayout::of<typename Sweep::T>)(view, job.channels);
        any_scalar |= of[transfer][k].scalar;
      }
    }
  }

  ELMAN_HOST_DEVICE static constexpr bool uses(Transfer transfer, int plane) {
    return transfer == kLoad || (Sweep::kBackward ? plane < kInputs : plane == kPlanes - 1);
  }
};

template <class Sweep>
class TileCopier {
 public:
  ELMAN_DEVICE TileCopier(const Scan& job, const TileLayout<Sweep>& layout, const Column& column)
      : layout_(layout),
        column_(column),
        channels_(ptx::opaque(static_cast<int>(clamp(job.channels - column.first_channel, 0, kWarpSize)))) {
    ELMAN_UNROLL
    for (int k = 0; k < TileLayout<Sweep>::kPlanes; ++k) {
      const auto first_vector = [&](const PlaneLayout& array) {
        return k == 0 ? array.first_vector<typename Sweep::First>(column)
                      : array.first_vector<typename Sweep::T>(column);
      };
      first_vectors_[kLoad][k] = first_vector(layout.of[kLoad][k]);
      first_vectors_[kStore][k] = first_vector(layout.of[kStore][k]);
    }
  }

  // A load is only started here; the caller commits it and waits for it.
  template <Transfer kTransfer>
  ELMAN_DEVICE void copy(Tile<Sweep>& tile, int chunk) const {
    const int steps = chunk < layout_.last_chunk ? kScanChunk : layout_.last_steps;
    tile.for_each_plane([&](int k, auto& plane) {
      if (TileLayout<Sweep>::uses(kTransfer, k)) copy_vectors<kTransfer>(k, plane, chunk, steps);
    });
    if (!layout_.any_scalar) return;
    tile.for_each_plane([&](int k, auto& plane) {
      if (TileLayout<Sweep>::uses(kTransfer, k)) copy_scalars<kTransfer>(k, plane, chunk, steps);
    });
  }

 private:
  template <Transfer kTransfer, class S>
  ELMAN_DEVICE void copy_vectors(int k, Plane<S>& plane, unsigned chunk, int steps) const {
    const PlaneLayout& array = layout_.of[kTransfer][k];
    const int rows_left = Vectors<S>::channel() < channels_ ? steps - Vectors<S>::row() : 0;
    char* global = first_vectors_[kTransfer][k] + chunk * array.chunk_bytes;
    ELMAN_UNROLL
    for (int row = 0; row < kScanChunk; row += Vectors<S>::kRows, global += array.rows_bytes) {
      S* const shared = plane.values[row] + threadIdx.x * Vectors<S>::kWidth;
      const bool wanted = array.vectorized && row < rows_left;
      kTransfer == kLoad ? ptx::copy_async(shared, global, wanted) : ptx::copy_out(global, shared, wanted);
    }
  }

  template <Transfer kTransfer, class S>
  ELMAN_DEVICE void copy_scalars(int k, Plane<S>& plane, int chunk, int steps) const {
    const PlaneLayout& array = layout_.of[kTransfer][k];
    if (!array.scalar || static_cast<int>(threadIdx.x) >= channels_) return;
    S* const first =
        array.view.at<S>(int64_t{chunk} * kScanChunk, column_.sequence, column_.first_channel + threadIdx.x);
    ELMAN_UNROLL_BY_4
    for (int row = 0; row < kScanChunk; ++row) {
      S &shared = plane.values[row][threadIdx.x], &global = first[row * array.view.step_stride];
      if (row < steps) kTransfer == kLoad ? shared = global : global = shared;
    }
  }

  const TileLayout<Sweep>& layout_;
  Column column_;
  int channels_;
  char* first_vectors_[2][Tile<Sweep>::kPlanes];
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
