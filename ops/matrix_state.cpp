// E63m. kernels/matrix_state/jobs.h has the method, and the layout of everything here.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/sum.h>

#include <utility>

#include "gemm.h"
#include "matrix_state/jobs.h"
#include "recurrence.h"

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

// Allocates for a pass over the chunks in either direction, and runs it.
class ChunkedPass {
 public:
  // `from` and `to` hold the first and last value of the carry. `from` may be undefined, and so may the checkpoints of
  // a forward pass.
  ChunkedPass(const Call& call, const kernels::MatrixState& cell, Tensor from, const Tensor& to, Tensor checkpoints)
      : call_(call), from_(std::move(from)), checkpoints_(std::move(checkpoints)) {
    chunk_.cell = cell;
    chunk_.capacity =
        static_cast<int>(kernels::round_up(std::min<int64_t>(cell.batch.steps, kMatrixChunk), kernels::kKeyGroup));
    // In backward the state is on the left too, for its overlap with its gradient.
    dots_ = wide(cell.backward ? chunk_.grad_state_row() : chunk_.state_row(), chunk_.row_count() - chunk_.capacity);
    chunk_.dots = rows_of(dots_);
    chunk_.carry = {rows_of(from_), {}, rows_of(wide(3, cell.slots)), rows_of(to)};
    if (checkpoints_.defined() && checkpoints_.numel() > 0) {
      chunk_.checkpoint = rows_of(checkpoints_[0]);
      checkpoint_bytes_ = checkpoints_.stride(0) * checkpoints_.element_size();
    }

    using kernels::Workspace;
    const int64_t steps = kernels::round_up(cell.batch.steps, kernels::kKeyGroup);
    const int64_t slots = kernels::round_up(cell.slots, Workspace::kSlots), missing = slots - cell.slots;
    chunk_.workspace = {wide(steps * Workspace::kFields, slots).mutable_data_ptr(), steps, slots / Workspace::kSlots};
    static_assert(sizeof(kernels::Segment) == sizeof(int64_t));
    chunk_.segments = rows_of(hold(steps, 1, at::kLong));
    const Tensor matrix = (cell.backward ? call.weight : call.weight.t())
                              .to(to.dtype(), false, /*copy=*/true, at::MemoryFormat::Contiguous);
    scratch_.push_back(missing > 0 ? at::constant_pad_nd(matrix, {0, missing, 0, missing}) : matrix);
    chunk_.matrix = scratch_.back().const_data_ptr();
  }

  void forward() {
    const Tensor writes = narrow(chunk_.capacity, chunk_.cell.slots);
    chunk_.writes = rows_of(writes);
    suits_direct_products() ? run_directly() : run_through_blas(writes);
  }

  // Returns the gradients of value and gate, wide [2, B, T, N], in the order that the steps were taken.
  Tensor backward(const Tensor& grad_key, const Tensor& grad_query) {
    const int64_t slots = chunk_.cell.slots;
    Tensor results = new_traced(call_, 2);
    chunk_.cell.trace.grad_value = rows_of(results[0]);
    chunk_.cell.trace.grad_gate = rows_of(results[1]);

    const Tensor weights = narrow(chunk_.state_row(), chunk_.row_count()).zero_();
    chunk_.weights = rows_of(weights);
    const Tensor overlaps = dots_.slice(1, chunk_.state_row()).slice(2, chunk_.capacity + slots);
    chunk_.overlap = view_of(overlaps.diagonal(0, 1, 2));
    chunk_.keep_terms = rows_of(wide(int64_t{chunk_.capacity} * (chunk_.capacity / kernels::kKeyGroup + 1), slots));
    chunk_.grad_key = call_.steps_of(grad_key);
    chunk_.grad_query = call_.steps_of(grad_query);
    suits_direct_products() ? run_directly() : run_through_blas(weights);
    return results;
  }

 private:
  [[nodiscard]] bool suits_direct_products() const {
    const kernels::MatrixState& cell = chunk_.cell;
    const auto vectorized = [&](const kernels::View& view) { return view.vectorized(2, cell.channels); };
    return dots_.is_cuda() && kernels::size_of(cell.dtype) == 2 && cell.slots % 8 == 0 &&
           std::in_range<int>(cell.channels) && vectorized(cell.key) && vectorized(cell.query) &&
           (!checkpoints_.defined() || vectorized(chunk_.checkpoint));
  }

  void run_directly() {
    const bool saves = !chunk_.cell.backward && checkpoints_.defined();
    const Tensor rounded = saves ? checkpoints_[0] : narrow(chunk_.cell.slots, chunk_.cell.channels);
    from_.defined() ? rounded.copy_(from_) : rounded.zero_();
    chunk_.rounded = rows_of(rounded);
    if (!checkpoints_.defined()) chunk_.checkpoint = chunk_.rounded;
    submit(kernels::ChunkedPass{chunk_, checkpoint_bytes_}, context_for(dots_.device()));
  }

  // For any device, type and layout. `multiples` is chunk.writes, or in backward chunk.weights.
  void run_through_blas(const Tensor& multiples) {
    const kernels::MatrixState& cell = chunk_.cell;
    const Tensor rows = narrow(chunk_.row_count(), cell.channels), change = wide(cell.slots, cell.channels);
    const Tensor grad_rows = cell.backward ? narrow(chunk_.state_row(), cell.channels) : Tensor();
    chunk_.rows = rows_of(rows);
    chunk_.grad_rows = rows_of(grad_rows);

    const Tensor left = rows.narrow(1, 0, dots_.size(1)), right = rows.slice(1, chunk_.capacity).transpose(1, 2);
    const Tensor vectors = rows.slice(1, cell.backward ? 0 : chunk_.capacity, chunk_.state_row());
    const Tensor by_slot = multiples.narrow(2, cell.backward ? chunk_.state_row() : 0, cell.slots).transpose(1, 2);
    const auto dots = [&] {
      gemm(dots_, left, right, Precision::kAsMatmul);
      // The later products weigh other documents' rows by zero. Within its own, a NaN has gone into the dots.
      if (call_.reset.defined()) rows.nan_to_num_(0, 0, 0);
    };
    const kernels::ChunkGemms gemms{.change = rows_of(change),
                                    .dots = dots,
                                    .fold = [&] { gemm(change, by_slot, vectors, Precision::kAsMatmul); },
                                    .gradients = [&] { gemm(grad_rows, multiples, rows, Precision::kAsMatmul); }};
    submit(kernels::ChunkedPass{chunk_, checkpoint_bytes_, &gemms}, context_for(dots_.device()));
  }

  // Scratch of [B, rows, columns] that lasts as long as the pass.
  Tensor hold(int64_t rows, int64_t columns, at::ScalarType type) {
    return scratch_.emplace_back(at::empty({chunk_.cell.batch.sequences, rows, columns}, call_.wide().dtype(type)));
  }
  Tensor narrow(int64_t rows, int64_t columns) { return hold(rows, columns, call_.main().scalar_type()); }
  Tensor wide(int64_t rows, int64_t columns) { return hold(rows, columns, state_type(call_.main().scalar_type())); }

  const Call& call_;
  Tensor from_, checkpoints_, dots_;
  Tensors scratch_;
  kernels::Chunk chunk_;
  int64_t checkpoint_bytes_ = 0;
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
