// E63m. kernels/matrix_state/jobs.h has the method, and the layout of everything here.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/sum.h>

#include "chunk_products.h"

namespace elman::ops {
namespace {

using kernels::kMatrixChunk;

// Backward needs r, v and y of every step as [3, B, T, N], and each chunk's first state as [chunks, B, N, H].
enum Saved : std::uint8_t { kTraced, kCheckpoints };

Tensor new_traced(const Call& call, int64_t fields) {
  return at::empty_symint({fields, call.main().sym_size(1), call.main().sym_size(0), call.weight.sym_size(0)},
                          call.wide());
}

kernels::MatrixState describe(const Call& call, const Tensors& inputs, const Tensor& y, const Tensor& traced) {
  kernels::MatrixState cell;
  cell.dtype = dtype_of(y);
  cell.batch = call.batch();
  cell.slots = y.size(2);
  cell.channels = inputs[0].size(2);
  cell.scale = call.scale;
  cell.key = call.steps_of(inputs[0]);
  cell.query = call.steps_of(inputs[1]);
  cell.value = call.steps_of(inputs[2]);
  cell.gate = call.steps_of(inputs[3]);
  cell.value_bias = call.bias(0);
  cell.gate_bias = call.bias(1);
  cell.y = call.steps_of(y);
  cell.trace.r = rows_of(traced[0]);
  cell.trace.v = rows_of(traced[1]);
  cell.trace.y = rows_of(traced[2]);
  return cell;
}

// A pass over the chunks in either direction.
class ChunkedPass : ChunkWork {
 public:
  // `from` and `to` hold the first and last value of the carry; `from` may be undefined.
  ChunkedPass(const Call& of, const kernels::MatrixState& cell, Tensor from, const Tensor& to, Tensor saved_states)
      : ChunkWork{of, context_for(to.device()), {}, std::move(saved_states), {}, {}, {}}, from_(std::move(from)) {
    chunk.cell = cell;
    chunk.capacity =
        static_cast<int>(kernels::round_up(std::min<int64_t>(cell.batch.steps, kMatrixChunk), kernels::kKeyGroup));
    // In backward the state is on the left too, for its overlap with its gradient.
    dots = wide(cell.backward ? chunk.grad_state_row() : chunk.state_row(), chunk.row_count() - chunk.capacity);
    chunk.dots = rows_of(dots);
    chunk.carry = {rows_of(from_), {}, rows_of(wide(3, cell.slots)), rows_of(to)};

    using kernels::Workspace;
    const int64_t steps = kernels::round_up(cell.batch.steps, kernels::kKeyGroup);
    const int64_t slots = kernels::round_up(cell.slots, Workspace::kSlots), missing = slots - cell.slots;
    chunk.workspace = {wide(steps * Workspace::kFields, slots).mutable_data_ptr(), steps, slots / Workspace::kSlots};
    static_assert(sizeof(kernels::Segment) == sizeof(int64_t));
    chunk.segments = rows_of(hold(steps, 1, at::kLong));
    const Tensor matrix = (cell.backward ? call.weight : call.weight.t())
                              .to(to.dtype(), false, /*copy=*/true, at::MemoryFormat::Contiguous);
    scratch.push_back(missing > 0 ? at::constant_pad_nd(matrix, {0, missing, 0, missing}) : matrix);
    chunk.matrix = scratch.back().const_data_ptr();
  }

  void forward() {
    multiples = narrow(chunk.capacity, chunk.cell.slots);
    chunk.writes = rows_of(multiples);
    for_each_chunk<kernels::Serial, kernels::ReadOut>();
  }

  // Returns the gradients of value and gate, wide [2, B, T, N], in the order that the steps were taken.
  Tensor backward(const Tensor& grad_key, const Tensor& grad_query) {
    const int64_t slots = chunk.cell.slots;
    Tensor results = new_traced(call, 2);
    chunk.cell.trace.grad_value = rows_of(results[0]);
    chunk.cell.trace.grad_gate = rows_of(results[1]);

    multiples = narrow(chunk.state_row(), chunk.row_count()).zero_();
    chunk.weights = rows_of(multiples);
    const Tensor overlaps = dots.slice(1, chunk.state_row()).slice(2, chunk.capacity + slots);
    chunk.overlap = view_of(overlaps.diagonal(0, 1, 2));
    chunk.keep_terms = rows_of(wide(int64_t{chunk.capacity} * (chunk.capacity / kernels::kKeyGroup + 1), slots));
    chunk.grad_key = call.steps_of(grad_key);
    chunk.grad_query = call.steps_of(grad_query);
    for_each_chunk<kernels::Seed, kernels::Serial, kernels::KeepTerms, kernels::Pairs, kernels::Finish>();
    return results;
  }

 private:
  // The jobs find the dots ready, and leave the multiples and the carry's decay.
  template <class... Jobs>
  void for_each_chunk() {
    const std::unique_ptr<ChunkProducts> products = ChunkProducts::choose(*this, from_);
    start<kernels::FillWorkspace>();
    const int64_t steps = chunk.cell.batch.steps, chunks = kernels::ceil_div(steps, kMatrixChunk);
    for (int64_t visit = 0; visit < chunks; ++visit) {
      const int64_t index = chunk.cell.backward ? chunks - 1 - visit : visit;
      chunk.first = index * kMatrixChunk;
      chunk.steps = static_cast<int>(std::min<int64_t>(steps - chunk.first, kMatrixChunk));
      if (checkpoints.defined()) chunk.checkpoint = rows_of(checkpoints[index]);
      products->open_chunk();
      (start<Jobs>(), ...);
      products->close_chunk();
      chunk.carry.from = chunk.carry.to;
    }
    products->close_pass();
  }

  Tensor from_;
};

void run_stepwise(const Call& call, const kernels::MatrixState& cell, const Tensor& h_n, const Tensor& checkpoints) {
  const kernels::Context context = context_for(h_n.device());
  kernels::MatrixStep job{cell, 0, view_of(call.weight.unsqueeze(1)), rows_of(call.h0), rows_of(h_n), {}};
  for (; job.step < cell.batch.steps; ++job.step) {
    const bool saves = checkpoints.defined() && job.step % kMatrixChunk == 0;
    job.checkpoint = saves ? rows_of(checkpoints[job.step / kMatrixChunk]) : kernels::View{};
    submit(job, context);
    job.from = job.to;
  }
}

class MatrixState : public Family {
 public:
  [[nodiscard]] std::array<std::string_view, 2> algorithms() const override { return {"chunked", "stepwise"}; }

  // A chunk takes six or seven launches, and a step two.
  [[nodiscard]] std::string_view choose(const Tensor& x, int64_t /*hidden_size*/) const override {
    return x.size(0) <= 3 ? "stepwise" : "chunked";
  }

  [[nodiscard]] std::vector<c10::SymInt> state_shape(const c10::SymInt& first, const c10::SymInt& last) const override {
    return {last, first};
  }

  [[nodiscard]] Shapes shapes(const Call& call) const override {
    const c10::SymInt slots = call.weight.sym_size(0), first = call.inputs[0].sym_size(2);
    const c10::SymInt width = call.inputs.size() == 1 ? first / 2 - slots : first;
    return {slots, {width, width, slots, slots}, {call.main().sym_size(1), slots, width}};
  }

  [[nodiscard]] Tensors new_saved(const Call& call, const Shapes& shapes) const override {
    std::vector<c10::SymInt> states = shapes.state;
    states.insert(states.begin(), checkpoints_for(call.main().sym_size(0), kMatrixChunk));
    return {new_traced(call, 3), at::empty_symint(states, call.main().options())};
  }

  void forward(const Call& call, const Forward& tensors) const override {
    const bool saves = !tensors.saved.empty();
    const Tensor traced = saves ? tensors.saved[kTraced] : new_traced(call, 3);
    const Tensor checkpoints = saves ? tensors.saved[kCheckpoints] : Tensor();
    const kernels::MatrixState cell = describe(call, tensors.inputs, tensors.y, traced);
    if (call.algorithm == "stepwise") {
      run_stepwise(call, cell, tensors.h_n, checkpoints);
    } else {
      ChunkedPass(call, cell, call.h0, tensors.h_n, checkpoints).forward();
    }
  }

  // Chunked for both algorithms: walking back step by step would have to rebuild every state.
  void backward(const Call& call, const Backward& tensors) const override {
    kernels::MatrixState cell = describe(call, tensors.inputs, tensors.grad_y, tensors.saved[kTraced]);
    cell.backward = true;
    const Tensor grads = ChunkedPass(call, cell, tensors.grad_h_n, tensors.grad_h0, tensors.saved[kCheckpoints])
                             .backward(tensors.grad_inputs[0], tensors.grad_inputs[1]);

    const Tensor in_time = (call.reverse ? grads.flip(2) : grads).transpose(1, 2);
    tensors.grad_inputs[2].copy_(in_time[0]);
    tensors.grad_inputs[3].copy_(in_time[1]);
    if (!call.biases.empty()) {
      Tensor grad_bias = tensors.grad_bias.view({2, cell.slots});
      at::sum_out(grad_bias, grads, at::IntArrayRef{1, 2});
    }
    if (tensors.grad_weight.defined()) {
      tensors.grad_weight.copy_(at::mm(grads[0].flatten(0, 1).t(), tensors.saved[kTraced][0].flatten(0, 1)));
    }
  }
};

}  // namespace

std::unique_ptr<Family> make_family(const CellRow& /*row*/, MatrixStateCell /*cell*/) {
  return std::make_unique<MatrixState>();
}

}  // namespace elman::ops
