// The serial steps of a chunk for up to 128 slots, with W_r and the steps' sums in registers. A block takes a sequence.
//
// Four adjacent threads share a slot. Each has a quarter of its row of W_r, and every fourth step: it holds the sums of
// those steps, pushing each finished step into them, and does their pointwise work when their turn comes.
#include "matrix_state/serial.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {
namespace {

constexpr int kParts = 4, kPartSteps = kMatrixChunk / kParts;

// Places count steps in the order that they are taken.
template <int kSlots>
struct Shared {
  static constexpr int kPitch = kPartSteps + 4;  // keeps the parts off each other's banks

  // dots[p][part][i] is the dot product of the keys at places p and 4 (p / 4 + i) + part.
  alignas(16) float dots[kMatrixChunk][kParts][kPitch];
  alignas(16) float messages[2][kSlots];
};

template <class S, class Step, int kSlots>
__global__ void __launch_bounds__(kSlots* kParts, 1) serial_kernel(const __grid_constant__ Chunk chunk) {
  ptx::await_earlier_kernels();
  constexpr int kQuads = kSlots / kParts / 4;
  Shared<kSlots>& shared = *shared_memory<Shared<kSlots>>();

  const int64_t sequence = blockIdx.x;
  const int thread = static_cast<int>(threadIdx.x), slot = thread / kParts, part = thread % kParts;
  // Threads past the last slot shadow the first, but send zeros and record nothing.
  const bool exists = slot < chunk.cell.slots;
  const Slots<S> slots(chunk, sequence, {exists ? slot : 0, 1});
  // The workspace's padding makes whole turns of the parts.
  const int steps = static_cast<int>(round_up(chunk.steps, kParts));
  const auto step_at = [&](int place) {
    const int within = min(place, steps - 1);
    return Step::kBackward ? steps - 1 - within : within;
  };

  // Places past the end repeat the last; nothing reads their sums.
  constexpr int kThreadDots = kMatrixChunk * kMatrixChunk / (kSlots * kParts),
                kPlacesAtOnce = kMatrixChunk / kThreadDots;
  const int ahead = thread % kMatrixChunk;
  ELMAN_UNROLL
  for (int i = 0; i < kThreadDots; ++i) {
    const int place = i * kPlacesAtOnce + thread / kMatrixChunk, other = place / kParts * kParts + ahead;
    shared.dots[place][ahead % kParts][ahead / kParts] = slots.dot_key(chunk.key_row(step_at(place)), step_at(other));
  }

  // The parts take turns at groups of four columns.
  float4 weights[kQuads];
  const auto* const row = static_cast<const float*>(chunk.matrix) + slot;
  const int pitch = static_cast<int>(chunk.workspace.slot_groups) * Workspace::kSlots;
  ELMAN_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) {
    const int first = (quad * kParts + part) * 4;
    const auto at = [&](int i) { return exists && first < pitch ? row[(first + i) * pitch] : 0; };
    weights[quad] = {at(0), at(1), at(2), at(3)};
  }
  const auto multiply = [&](const float* messages) {
    using Four = PackOf<float, 4>;
    Four products = 0;
    ELMAN_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
      products =
          products + bits_as<Four>(weights[quad]) * widen<Four>(read_whole<4>(messages + (quad * kParts + part) * 4));
    }
    float product = (products[0] + products[1]) + (products[2] + products[3]);
    product += __shfl_xor_sync(kAllLanes, product, 1);
    return product + __shfl_xor_sync(kAllLanes, product, 2);
  };

  // sums[0] belongs to this thread's next step.
  float sums[kPartSteps];
  ELMAN_UNROLL
  for (int i = 0; i < kPartSteps; ++i) {
    sums[i] = Step::kBackward ? 0 : slots.dot_state(chunk.key_row(step_at(i * kParts + part)))[0];
  }

  struct Turn {
    Step step;
    float keep;
    Segment segment;
  };
  const auto fetch = [&](int place) {
    const int step = step_at(place);
    return Turn{Step::fetch(slots, step), slots.keep(step)[0], slots.segment(step)};
  };

  Turn next = fetch(part);
  for (int first = 0; first < steps; first += kParts) {
    const Turn turn = next;
    next = fetch(first + kParts + part);
    const int step = step_at(first + part);
    const bool fresh =
        Step::kBackward ? turn.segment.end == step + 1 : turn.segment.begin == step && !turn.segment.from_state;

    float my_message = 0, my_product = 0;
    const auto take_turns = [&](unsigned cuts) {
      ELMAN_UNROLL
      for (int owner = 0; owner < kParts; ++owner) {
        for (float& sum : sums) sum = (cuts >> owner & 1) != 0 ? 0 : sum;
        float* messages = shared.messages[owner % 2];
        const float message = turn.step.message(sums[0])[0];
        if (part == owner) messages[slot] = my_message = exists ? message : 0;
        __syncthreads();

        const float product = multiply(messages);
        if (part == owner) my_product = product;
        const float keep = __shfl_sync(kAllLanes, turn.keep, owner, kParts);
        const float multiple = __shfl_sync(kAllLanes, turn.step.multiple(product)[0], owner, kParts);
        const auto dots = read_whole<kPartSteps>(shared.dots[first + owner][part]);
        ELMAN_UNROLL
        for (int i = 0; i < kPartSteps; ++i) sums[i] = fmaf(multiple, dots[i], keep * sums[i]);
      }
    };
    // The usual case gets code with no selects.
    if (const unsigned cuts = __ballot_sync(kAllLanes, fresh); cuts == 0) {
      take_turns(0);
    } else {
      take_turns(cuts);
    }

    if (exists) {
      slots.put(Step::kMessage, step, my_message);
      turn.step.record(slots, step, my_product);
    }
    ELMAN_UNROLL
    for (int i = 0; i + 1 < kPartSteps; ++i) sums[i] = sums[i + 1];
  }
}

template <class S, class Step, int kSlots>
Status launch_serial(const Chunk& chunk, const Context& context) {
  const Launch shape{dim3(chunk.cell.batch.sequences), dim3(kSlots * kParts), sizeof(Shared<kSlots>), Start::kEarly};
  return launch(serial_kernel<S, Step, kSlots>, shape, context, chunk);
}

}  // namespace

Status serial_steps(const Chunk& chunk, const Context& context) {
  return visit_serial_step(chunk, [&]<class S, class Step>(S, std::type_identity<Step>) {
    if constexpr (std::is_same_v<Wide<S>, float>) {
      if (chunk.cell.slots <= 32) return launch_serial<S, Step, 32>(chunk, context);
      if (chunk.cell.slots <= 64) return launch_serial<S, Step, 64>(chunk, context);
      if (chunk.cell.slots <= 128) return launch_serial<S, Step, 128>(chunk, context);
    }
    return run_serial_phases<S, Step>(chunk, context);
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
