// Moving a column's tiles between global and shared memory: in 16-byte pieces, or value by value if an array's layout
// is odd. The scan has little time to spare for instructions, so the host works out all that it can.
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

// A warp's pieces cover kRows rows of a plane at once.
template <class S>
struct Pieces {
  static constexpr int kWidth = 16 / sizeof(S), kRowLanes = kWarpSize / kWidth, kRows = kWidth;

  ELMAN_DEVICE static int row() { return static_cast<int>(threadIdx.x / kRowLanes); }
  ELMAN_DEVICE static int channel() { return static_cast<int>(threadIdx.x % kRowLanes) * kWidth; }
};

// The array behind one plane.
struct Route {
  View view;
  int64_t chunk_bytes = 0, rows_bytes = 0;  // the strides of a chunk, and of kRows rows
  bool in_pieces = false, in_values = false;

  template <class S>
  static Route to(const View& view, int64_t channels) {
    const bool regular = view.in_pieces(sizeof(S), channels);
    const int64_t row_bytes = view.step_stride * int64_t{sizeof(S)};
    return {view, kScanChunk * row_bytes, Pieces<S>::kRows * row_bytes, view && regular, view && !regular};
  }

  // This lane's, in the first rows.
  template <class S>
  [[nodiscard]] ELMAN_DEVICE char* piece(const Column& column) const {
    S* const first = view.at<S>(Pieces<S>::row(), column.sequence, column.first_channel + Pieces<S>::channel());
    return ptx::opaque(reinterpret_cast<char*>(first));
  }
};

enum Way : std::uint8_t { kIn, kOut };

// Those of a tile's planes, in both ways.
template <class Sweep>
struct Routes {
  static constexpr int kPlanes = Tile<Sweep>::kPlanes, kInputs = Sweep::Cell::kInputs;

  Route of[2][kPlanes];
  bool any_in_values = false;
  int last_chunk, last_steps;

  explicit Routes(const Scan& job)
      : last_chunk(job.chunks() - 1), last_steps(static_cast<int>(job.walk.steps - int64_t{last_chunk} * kScanChunk)) {
    for (const Way way : {kIn, kOut}) {
      for (int k = 0; k < kPlanes; ++k) {
        if (!uses(way, k)) continue;
        const bool is_y = k == kPlanes - 1 && (Sweep::kBackward || way == kOut);
        const View& view = is_y ? job.y : (way == kIn ? job.inputs : job.grads)[k];
        of[way][k] = (k == 0 ? Route::to<typename Sweep::First> : Route::to<typename Sweep::T>)(view, job.channels);
        any_in_values |= of[way][k].in_values;
      }
    }
  }

  ELMAN_HOST_DEVICE static constexpr bool uses(Way way, int plane) {
    return way == kIn || (Sweep::kBackward ? plane < kInputs : plane == kPlanes - 1);
  }
};

template <class Sweep>
class Porter {
 public:
  ELMAN_DEVICE Porter(const Scan& job, const Routes<Sweep>& routes, const Column& column)
      : routes_(routes),
        column_(column),
        channels_(ptx::opaque(static_cast<int>(clamp(job.channels - column.first_channel, 0, kWarpSize)))) {
    ELMAN_UNROLL
    for (int k = 0; k < Routes<Sweep>::kPlanes; ++k) {
      const auto piece = [&](const Route& route) {
        return k == 0 ? route.piece<typename Sweep::First>(column) : route.piece<typename Sweep::T>(column);
      };
      pieces_[kIn][k] = piece(routes.of[kIn][k]);
      pieces_[kOut][k] = piece(routes.of[kOut][k]);
    }
  }

  // Copies on their way in are only started; the caller commits and awaits them.
  template <Way kWay>
  ELMAN_DEVICE void move(Tile<Sweep>& tile, int chunk) const {
    const int steps = chunk < routes_.last_chunk ? kScanChunk : routes_.last_steps;
    tile.for_each_plane([&](int k, auto& plane) {
      if (Routes<Sweep>::uses(kWay, k)) move_pieces<kWay>(k, plane, chunk, steps);
    });
    if (!routes_.any_in_values) return;
    tile.for_each_plane([&](int k, auto& plane) {
      if (Routes<Sweep>::uses(kWay, k)) move_values<kWay>(k, plane, chunk, steps);
    });
  }

 private:
  template <Way kWay, class S>
  ELMAN_DEVICE void move_pieces(int k, Plane<S>& plane, unsigned chunk, int steps) const {
    const Route& route = routes_.of[kWay][k];
    const int rows_left = Pieces<S>::channel() < channels_ ? steps - Pieces<S>::row() : 0;
    char* global = pieces_[kWay][k] + chunk * route.chunk_bytes;
    ELMAN_UNROLL
    for (int row = 0; row < kScanChunk; row += Pieces<S>::kRows, global += route.rows_bytes) {
      S* const shared = plane.values[row] + threadIdx.x * Pieces<S>::kWidth;
      const bool wanted = route.in_pieces && row < rows_left;
      kWay == kIn ? ptx::copy_async(shared, global, wanted) : ptx::copy_out(global, shared, wanted);
    }
  }

  template <Way kWay, class S>
  ELMAN_DEVICE void move_values(int k, Plane<S>& plane, int chunk, int steps) const {
    const Route& route = routes_.of[kWay][k];
    if (!route.in_values || static_cast<int>(threadIdx.x) >= channels_) return;
    S* const first =
        route.view.at<S>(int64_t{chunk} * kScanChunk, column_.sequence, column_.first_channel + threadIdx.x);
    ELMAN_UNROLL_BY_4
    for (int row = 0; row < kScanChunk; ++row) {
      S &shared = plane.values[row][threadIdx.x], &global = first[row * route.view.step_stride];
      if (row < steps) kWay == kIn ? shared = global : global = shared;
    }
  }

  const Routes<Sweep>& routes_;
  Column column_;
  int channels_;
  char* pieces_[2][Tile<Sweep>::kPlanes];
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
