// The parts of a forward chunk that take all its steps at once, and the workspace that both directions start from.
#include "matrix_state/slots.h"
#include "matrix_state/tasks.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {
namespace {

// A cut just after a chunk counts as its own, so that the last chunk's covers h_n.
ELMAN_DEVICE Segment segment_around(const BatchInfo& batch, int64_t sequence, int64_t step) {
  const int64_t first = step / kMatrixChunk * kMatrixChunk;
  const int steps = static_cast<int>(clamp(batch.steps - first, 0, kMatrixChunk));
  const SequenceMask sequence_mask(batch, sequence);
  if (step >= batch.steps) return {};
  if (!batch.reset) return {0, static_cast<std::uint8_t>(steps), true, true, sequence_mask.live(step)};

  int begin = static_cast<int>(step - first), end = begin + 1;
  while (begin > 0 && !sequence_mask.cut_before(first + begin)) --begin;
  while (end < steps && !sequence_mask.cut_before(first + end)) ++end;
  return {static_cast<std::uint8_t>(begin), static_cast<std::uint8_t>(end), !sequence_mask.cut_before(first + begin),
          !sequence_mask.cut_before(first + end), sequence_mask.live(step)};
}

// A row for each group of steps. It runs over all the workspace's slots, so a pack may have none of the cell's.
template <class T>
struct OpenTask {
  using R = Wide<T>;
  using V = SlotPack<T>;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t group, int64_t sequence, Channels padded) const {
    const MatrixState& cell = chunk.cell;
    const Channels slots = pack_at(padded.first, kWidth, cell.slots);
    const SequenceMask sequence_mask(cell.batch, sequence);
    const V gate_bias = load_bias<T, V>(cell.gate_bias, slots), value_bias = load_bias<T, V>(cell.value_bias, slots);
    const V scale = static_cast<R>(cell.scale);
    R* const workspace = chunk.workspace.at<R>(group * kKeyGroup, sequence, slots.first);

    V decay = 1;
    for (int i = 0; i < kKeyGroup; ++i) {
      const int64_t step = group * kKeyGroup + i;
      const bool live = sequence_mask.live(step);
      const auto input = [&](const View& view) { return live ? Strip<T, V>(view, sequence, slots)[step] : V(0); };
      const auto saved = [&](const View& view) {
        return live && cell.backward ? Strip<R, V>(view, sequence, slots)[step] : V(0);
      };
      const V logit = input(cell.gate), given = input(cell.backward ? cell.y : cell.value);
      const V r = saved(cell.trace.r), v = saved(cell.trace.v), y = saved(cell.trace.y);
      const Gate<V> gate = live ? sigmoid_gate(logit + gate_bias) : Gate<V>{1, 0};
      decay = decay * gate.keep;

      const auto put = [&](Workspace::Field field, V value) {
        write_whole(workspace + Workspace::offset(field, i), narrow<R>(value));
      };
      put(Workspace::kKeep, gate.keep);
      put(Workspace::kLeak, gate.leak);
      put(Workspace::kGroupDecay, decay);
      put(Workspace::kR, r);
      put(Workspace::kV, cell.backward ? v : given + value_bias);
      if (cell.backward) {
        put(Workspace::kW, gate.leak * scale * v);
        put(Workspace::kGradRead, given * scale * tanh_slope(y));
        put(Workspace::kGradProbe, 0);
        put(Workspace::kGradValue, 0);
      }
      if (slots.first == i / kWidth * kWidth) {
        *chunk.segments.at<Segment>(step, sequence, 0) = segment_around(cell.batch, sequence, step);
      }
    }
  }
};

// A row for each step that the chunk has room for, and one more for the decay.
template <class T>
struct ReadOutTask {
  using V = SlotPack<T>;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t row, int64_t sequence, Channels channels) const {
    const Slots<Wide<T>> slots(chunk, sequence, channels);
    const int step = static_cast<int>(row);
    if (step == chunk.capacity) {
      slots.put_decay();
      return;
    }
    const auto writes = slots.template strip<T>(chunk.writes);
    if (step >= chunk.steps) {
      writes.store(step, 0);
      return;
    }

    const Segment segment = slots.segment(step);
    const V written = slots.written(step), r = slots.get(Workspace::kR, step), v = slots.get(Workspace::kV, step);
    const V y = segment.live ? tanh(slots.state_times(step, segment, step + 1) * slots.scale()) : V(0);
    writes.store(step, written);
    slots.strip(chunk.cell.trace.r).store(chunk.first + step, r);
    slots.strip(chunk.cell.trace.v).store(chunk.first + step, v);
    slots.strip(chunk.cell.trace.y).store(chunk.first + step, y);
    slots.template strip<T>(chunk.cell.y).store(chunk.first + step, y);
  }
};

}  // namespace

Status fill_workspace(const Chunk& chunk, const Context& context) {
  return for_each_pack_of<OpenTask>(chunk, chunk.cell, chunk.workspace.steps / kKeyGroup,
                                    chunk.workspace.slot_groups * Workspace::kSlots, context);
}

Status read_out(const Chunk& chunk, const Context& context) {
  return for_each_pack_of<ReadOutTask>(chunk, chunk.cell, chunk.capacity + 1, chunk.cell.slots, context);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
