// E63m. With keys k and queries q as they come, before the scale, and w = scale (1 - a) v:
//
//   r = tanh(scale S k),   v = tanh(W_r r + value),   S = diag(a) S + w k^T,   y = tanh(scale S q).
//
// Within a chunk, S is the chunk's first state plus multiples of its keys. So once a matrix product has given the dot
// products of the chunk's keys, queries and first state, no step depends on H; and a second product gives the last
// state. Backward has the same form: the gradient of S is that of the last state plus multiples of keys and queries.
//
// schedule_cpu_gpu.cpp runs the stages of each chunk, and stages.h says what each does. The products are kernels of our
// own (direct.cu) where the operands suit those, and otherwise BLAS, on a copy of the rows.
//
// Nothing is divided by a decay. A cut is a bound of a loop, never a factor of zero, so NaN cannot cross it.
#pragma once

#include "common/job.h"
#include "common/sequence.h"

namespace elman::kernels {

inline constexpr int kMatrixChunk = 64;
inline constexpr int kKeyGroup = 8;  // steps that one task keeps in registers

// The segment of a step, as in a segmented scan: the steps of its chunk that lie between the same two cuts.
struct alignas(8) Segment {
  std::uint8_t begin, end;
  bool from_state;  // no cut before it: it sees the chunk's first state
  bool to_state;    // no cut after it: it reaches the chunk's last state
  bool live;        // the given step itself
};

// What is known of each slot at each step, laid out so that a loop over steps needs one pointer and constant offsets:
// wide [B, N / kSlots, T, kFields, kSlots], with N and T rounded up to whole groups. In padding, the decays are 1 and
// all else is 0.
struct Workspace {
  static constexpr int kSlots = 16;
  enum Field : std::uint8_t {
    kKeep,
    kLeak,
    kGroupDecay,  // the product of the keeps from the first step of the group to this one
    kR,
    kV,  // until its step is run, value + bias
    kW,
    kGradRead,   // the gradient of S q
    kGradProbe,  // of S k
    kGradValue,  // until its step is run, the gradient of w but for what later keys contribute
    kFields
  };

  void* data = nullptr;
  int64_t steps = 0, slot_groups = 0;

  ELMAN_HOST_DEVICE static int offset(Field field, int step) { return (step * kFields + field) * kSlots; }

  template <class R>
  [[nodiscard]] ELMAN_HOST_DEVICE R* at(int64_t step, int64_t sequence, int64_t slot) const {
    const auto group = static_cast<unsigned>(slot) / kSlots, place = static_cast<unsigned>(slot) % kSlots;
    return static_cast<R*>(data) + ((sequence * slot_groups + group) * steps + step) * (kFields * kSlots) + place;
  }
};

// Wide [T, B, N], in the order that the steps are taken, and zero in padding.
struct Trace {
  View r, v, y;                // written by forward, and read by backward
  View grad_value, grad_gate;  // written by backward
};

struct MatrixState {
  DType dtype = DType::kFloat32;
  BatchInfo batch;
  int64_t slots = 0, channels = 0;  // N and H
  double scale = 1;
  bool backward = false;

  View key, query;   // [T, B, H]
  View value, gate;  // [T, B, N]
  Bias value_bias, gate_bias;
  View y;  // [T, B, N]; in backward, its gradient
  Trace trace;
};

// A state, or its gradient, on its way from chunk to chunk. Views are wide [N, B, H] unless they say otherwise.
struct Carry {
  View from;    // optional; may be `to`
  View change;  // optional: the last chunk's product, to be added once `from` has decayed
  View decay;   // wide [3, B, N]: the last chunk's keep and leak, and 1 if it had a cut
  View to;
};

// A chunk's operands are the rows of one matrix, and their dot products the entries of another:
//
//   rows  [2 C + 2 N, B, H]   queries, keys, first state, gradient of the last state (backward only)
//   dots  wide [2 C, B, C + 2 N]   queries and keys, by keys, state and gradient; each row is contiguous
struct Chunk {
  MatrixState cell;
  int64_t first = 0;
  int steps = 0, capacity = 0;  // C is the capacity; rows past `steps` are zero
  Workspace workspace;
  View segments;  // Segment [T rounded up, B, 1], contiguous in time
  // Wide [N, N], contiguous and rounded up with zeros as the workspace is: the columns of W_r, or in backward its rows.
  const void* matrix = nullptr;
  View rows, dots;
  Carry carry;
  View checkpoint;  // [N, B, H]: the first state, written by forward if present, and read by backward
  View rounded;     // [N, B, H], for the direct products: the carry in the inputs' type

  View writes;      // forward, [C, B, N]: w, decayed to the end of the chunk
  View weights;     // backward, [2 C, B, 2 C + 2 N]: the gradients of queries and keys, as multiples of the rows
  View overlap;     // backward, wide [1, B, N]: each slot's first state times the gradient of its last
  View keep_terms;  // backward, wide [(C / kKeyGroup + 1) C, B, N]: the gradient of each keep, in parts
  View grad_rows;   // backward, [2 C, B, H]
  View grad_key, grad_query;  // backward, [T, B, H]

  [[nodiscard]] ELMAN_HOST_DEVICE int key_row(int step) const { return capacity + step; }
  [[nodiscard]] ELMAN_HOST_DEVICE int64_t state_row() const { return int64_t{2} * capacity; }
  [[nodiscard]] ELMAN_HOST_DEVICE int64_t grad_state_row() const { return state_row() + cell.slots; }
  [[nodiscard]] int64_t row_count() const { return grad_state_row() + (cell.backward ? cell.slots : 0); }
};

// The caller's BLAS, on the rows of a chunk.
struct ChunkGemms {
  View change;                      // wide [N, B, H]
  std::function<void()> dots;       // from the rows
  std::function<void()> fold;       // `change`, from `writes`, or in backward `weights`
  std::function<void()> gradients;  // grad_rows, from `weights`
};

// A whole sequence in either direction, chunk by chunk.
struct ChunkedPass {
  Chunk chunk;                   // its checkpoint is that of the first chunk
  int64_t checkpoint_bytes = 0;  // from one chunk's checkpoint to the next; 0 if there are none
  // Null for the direct products, which are for 16-bit types on the GPU. N is then a multiple of 8, the rows are
  // View::vectorized, and both `checkpoint` and `rounded` are there.
  const ChunkGemms* gemms = nullptr;
};
ELMAN_CPU_GPU_KERNEL(ChunkedPass);

// One forward step straight on the state, in two launches. It leaves the same trace and checkpoints as a chunk would.
struct MatrixStep {
  MatrixState cell;
  int64_t step = 0;
  View weight;      // [N, 1, N]: W_r
  View from, to;    // wide [N, B, H]; `from` is optional, and may be `to`
  View checkpoint;  // [N, B, H], optional: gets the state that enters the step
};
ELMAN_CPU_GPU_KERNEL(MatrixStep);

}  // namespace elman::kernels
