// The parts of a chunk that move rows of H channels.
#include "matrix_state/carry.h"
#include "matrix_state/tasks.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {
namespace {

// Brings one pack of one slot of the carry up to date, and returns it.
template <class R, class V>
ELMAN_DEVICE V advance(const Carry& carry, int64_t slot, int64_t sequence, Channels channels) {
  V state = Strip<R, V>(carry.from, sequence, channels).or_zero(slot);
  if (carry.change) state = folded(carry, slot, sequence, state, Strip<R, V>(carry.change, sequence, channels)[slot]);
  Strip<R, V>(carry.to, sequence, channels).store(slot, state);
  return state;
}

// Queries, keys and the state; in backward, the state's gradient comes along with the state.
template <class T>
struct LoadTask {
  using V = ChannelPack<T>;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t row, int64_t sequence, Channels channels) const {
    const Strip<T, V> rows(chunk.rows, sequence, channels);
    if (row < chunk.state_row()) {
      const bool is_key = row >= chunk.capacity;
      const int64_t step = chunk.first + row - (is_key ? chunk.capacity : 0);
      const bool live = step < chunk.first + chunk.steps && SequenceMask(chunk.cell.batch, sequence).live(step);
      rows.store(row, live ? Strip<T, V>(is_key ? chunk.cell.key : chunk.cell.query, sequence, channels)[step] : V(0));
      return;
    }
    const int64_t slot = row - chunk.state_row();
    const V carried = advance<Wide<T>, V>(chunk.carry, slot, sequence, channels);
    const Strip<T, V> checkpoint(chunk.checkpoint, sequence, channels);
    if (chunk.cell.backward) {
      rows.store(row, checkpoint[slot]);
      rows.store(chunk.grad_state_row() + slot, carried);
    } else {
      rows.store(row, carried);
      if (chunk.checkpoint) checkpoint.store(slot, carried);
    }
  }
};

template <class T>
struct CloseTask {
  using V = ChannelPack<T>;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t slot, int64_t sequence, Channels channels) const {
    advance<Wide<T>, V>(chunk.carry, slot, sequence, channels);
  }
};

template <class T>
struct StoreTask {
  using V = ChannelPack<T>;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t row, int64_t sequence, Channels channels) const {
    const int64_t step = chunk.first + row;
    const bool live = SequenceMask(chunk.cell.batch, sequence).live(step);
    const Strip<T, V> grads(chunk.grad_rows, sequence, channels);
    const V grad_query = grads[row], grad_key = grads[chunk.capacity + row];
    Strip<T, V>(chunk.grad_query, sequence, channels).store(step, live ? grad_query : V(0));
    Strip<T, V>(chunk.grad_key, sequence, channels).store(step, live ? grad_key : V(0));
  }
};

}  // namespace

Status load_rows(const Chunk& chunk, const Context& context) {
  return for_each_pack_of<LoadTask>(chunk, chunk.cell, chunk.grad_state_row(), chunk.cell.channels, context);
}

Status close_carry(const Chunk& chunk, const Context& context) {
  return for_each_pack_of<CloseTask>(chunk, chunk.cell, chunk.cell.slots, chunk.cell.channels, context);
}

Status store_gradients(const Chunk& chunk, const Context& context) {
  return for_each_pack_of<StoreTask>(chunk, chunk.cell, chunk.steps, chunk.cell.channels, context);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
