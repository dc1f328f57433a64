// The serial steps of a chunk, for any size and type. Each step sums over the earlier ones and reads W_r from memory.
#pragma once

#include "common/for_each.h"
#include "matrix_state/slots.h"
#include "matrix_state/stages.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Two phases a step: the first writes the slots' messages, and the second multiplies them all by W_r.
template <class S, class Step>
struct SerialTask {
  using R = Wide<S>;
  using V = PackOf<S>;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t phase, int64_t sequence, Channels channels) const {
    const Slots<S> slots(chunk, sequence, channels);
    const int place = static_cast<int>(phase / 2), step = Step::kBackward ? chunk.steps - 1 - place : place;
    const Step fetched = Step::fetch(slots, step);
    if (phase % 2 == 0) {
      slots.put(Step::kMessage, step, fetched.message(sum_of_earlier(slots, step)));
    } else {
      fetched.record(slots, step, product(step, sequence, channels));
    }
  }

 private:
  [[nodiscard]] ELMAN_DEVICE V product(int step, int64_t sequence, Channels channels) const {
    const int64_t pitch = chunk.workspace.slot_groups * Workspace::kSlots;
    const R* column = static_cast<const R*>(chunk.matrix) + channels.first;
    V total = 0;
    ELMAN_UNROLL_BY_4
    for (int64_t first = 0; first < pitch; first += Workspace::kSlots) {
      const R* messages = chunk.workspace.at<R>(chunk.first, sequence, first) + Workspace::offset(Step::kMessage, step);
      V part = 0;
      ELMAN_UNROLL
      for (int i = 0; i < Workspace::kSlots; ++i, column += pitch) {
        part = part + widen<V>(read_whole<kWidth>(column)) * messages[i];
      }
      total = total + part;
    }
    return total;
  }

  [[nodiscard]] ELMAN_DEVICE V sum_of_earlier(const Slots<S>& slots, int step) const {
    if constexpr (Step::kBackward) {
      return slots.gradient_times(
          step, 0, [](int) { return V(0); },
          [&](int later) {
            return slots.get(Workspace::kGradProbe, later) * slots.dot_key(chunk.key_row(later), step);
          });
    } else {
      return slots.state_times(chunk.key_row(step), slots.segment(step), step);
    }
  }
};

// Calls visitor(S{}, std::type_identity<Step>{}) for the chunk's arithmetic and direction.
template <class Visitor>
Status visit_serial_step(const Chunk& chunk, const Visitor& visitor) {
  const auto as = [&]<class S>(S type) {
    return chunk.cell.backward ? visitor(type, std::type_identity<BackwardStep<S>>{})
                               : visitor(type, std::type_identity<ForwardStep<S>>{});
  };
  return size_of(chunk.cell.dtype) == 2 ? as(BFloat16{}) : visit_wide(chunk.cell.dtype, as);
}

template <class S, class Step>
Status run_serial_phases(const Chunk& chunk, const Context& context) {
  const Grid grid{int64_t{2} * chunk.steps, chunk.cell.batch.sequences, chunk.cell.slots};
  return for_each_phase(context, grid, SerialTask<S, Step>{chunk});
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
