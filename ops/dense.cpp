#include "dense.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <span>

#include "padding.h"
#include "projection/gemv.h"

namespace elman::ops {
namespace {

using kernels::DenseSweep, kernels::GroupedView;

constexpr std::string_view kPersistent = kDenseAlgorithms[0], kStepwise = kDenseAlgorithms[1];

// Whether it is one step of so few sequences that each may read the matrix for itself.
bool is_small_step(const DenseSweep& sweep, bool on_gpu) {
  constexpr int64_t kMostSequences = 16, kMostProducts = 1 << 23;
  if (sweep.batch.steps != 1 || sweep.units == 0 || sweep.units % kernels::kPlainRowMultiple != 0) return false;
  const int64_t rows = sweep.units * sweep.groups() * layout_of(sweep.cell).products;
  return sweep.batch.sequences <= kernels::clamp(kMostProducts / sweep.units / rows, 1, on_gpu ? kMostSequences : 4);
}

constexpr double kLaunchMicroseconds = 10;  // of a stepwise round

// Of one round on an H100: two launches for each direction, or else the product and the traffic of the states.
double stepwise_microseconds(const kernels::DenseProblem& problem) {
  constexpr double kFixed = 5, kFlopsEach = 5e8, kBytesEach = 2.5e6;
  const auto units = static_cast<double>(problem.sequences * problem.units * problem.directions * problem.heads);
  const double value_bytes = size_of(problem.dtype), exact = value_bytes == 4 && !problem.tf32 ? 5 : 1;
  const double flops = units * static_cast<double>(problem.units) * problem.layout.products * value_bytes * exact;
  const int arrays = problem.layout.loads(problem.backward) + problem.layout.stores(problem.backward);
  const double bytes = units * (arrays * value_bytes + 8 * (problem.layout.products + problem.layout.states));
  return std::max(kLaunchMicroseconds, kFixed + flops / kFlopsEach + bytes / kBytesEach);
}

// Each wave of a persistent launch first loads the matrix and the states, which takes as long as this many rounds. With
// Exchange::kBlock, every sequence loads the matrix for itself.
constexpr double kRoundsToStart = 4, kRoundsToStartInBlocks = 24;

// Both passes take the same algorithm, unless the chip can hold only the forward one.
bool prefers_persistent(const DenseSweep& sweep, const kernels::Context& context) {
  // On the CPU, packing the matrix takes as long as a few steps, and pays while it fits the cache.
  if (context.target != kernels::Target::kCuda) return sweep.batch.steps >= 16 && sweep.units <= 1024;
  if (is_small_step(sweep, /*on_gpu=*/true)) return false;
  const auto steps = static_cast<double>(sweep.batch.steps);
  double gain = 0;
  for (const bool backward : {false, true}) {
    kernels::DenseProblem problem = sweep.problem();
    problem.backward = backward;
    const auto tiling = kernels::quickest_tiling(problem, context.gpu);
    if (!tiling && (!backward || sweep.backward)) return false;
    if (!tiling) continue;
    const double start = tiling->exchange == kernels::Exchange::kBlock ? kRoundsToStartInBlocks : kRoundsToStart;
    const double stepwise = kLaunchMicroseconds + steps * stepwise_microseconds(problem);  // round 0 has no product
    gain += stepwise - (start + steps) * tiling->microseconds;
  }
  // Narrow layers stay persistent once the start is repaid: stepwise has an H100's costs, which flatter smaller GPUs.
  return gain >= 0 || (sweep.units <= kernels::kMostBlockUnits && steps >= kRoundsToStartInBlocks);
}

DenseSweep sizes_of(const CellRow& row, const Tensor& like, const kernels::BatchInfo& batch, int64_t units,
                    Precision precision) {
  DenseSweep sweep;
  sweep.cell = std::get<kernels::DenseCell>(row.kernel);
  sweep.dtype = dtype_of(like);
  sweep.batch = batch;
  sweep.units = units;
  sweep.tf32 = precision == Precision::kTf32 && sweep.dtype == kernels::DType::kFloat32;
  return sweep;
}

// Fills in a sweep's views, and keeps alive any copies that they need.
class Binding {
 public:
  // What an algorithm asks of the tensors.
  struct Needs {
    bool whole_rows = false;  // in the [T, B, .] arrays, as DensePersistent defines them
    bool plain_factors = false, wide_weights = false;
  };

  Binding(const DenseCall& call, DenseSweep& sweep, Needs needs) : call_(call), sweep_(sweep), needs_(needs) {
    const int unsaved = layout_of(call.row).unsaved();
    bind(call.inputs, sweep.inputs, /*written=*/false);
    bind(call.z, std::span(sweep.z).subspan(unsaved), !call.backward);
    bind(call.old, sweep.old, !call.backward);
    bind({{call.y}}, {&sweep.y, 1}, !call.backward);
    bind(call.grad_z, sweep.grad_z, /*written=*/true);
    for (size_t i = 0; i < call.carry_out.size(); ++i) {
      const Tensor& first = call.carry_in[i];
      sweep.carry_in[i] = by_group(i == 0 && needs.plain_factors && first.defined() ? keep(aligned(first)) : first);
      sweep.carry_out[i] = by_group(call.carry_out[i]);
    }
    if (const Tensor& sums = call.grad_sums; sums.defined()) {
      sweep.grad_sums = {{sums.mutable_data_ptr(), sums.stride(2), sums.stride(0), sums.stride(3)}, sums.stride(1)};
    }
    for (size_t i = 0; i < call.directions.size(); ++i) bind(call.directions[i], sweep.parameters[i]);
  }

  // After the kernel.
  void copy_back() const {
    for (const auto& [to, from] : results_) copy_padded(to, from);
  }

 private:
  const Tensor& keep(Tensor tensor) { return kept_.emplace_back(std::move(tensor)); }

  static GroupedView by_group(const Tensor& state) {
    const kernels::View view = view_of(state);
    return {{view.data, 0, view.sequence_stride, view.channel_stride}, view.step_stride};
  }

  // The tensor itself, or a copy that has whole rows.
  Tensor with_whole_rows(const Tensor& tensor, int64_t rows, bool written) {
    const int64_t width = tensor.size(2) / rows,
                  padded = kernels::round_up(width, kernels::DensePersistent::kRowMultiple);
    if (width == padded && view_of(tensor).vectorized(tensor.element_size(), width)) return tensor;
    const Tensor theirs = tensor.unflatten(2, {rows, width});
    const Tensor copy = at::empty({tensor.size(0), tensor.size(1), rows, padded}, tensor.options());
    if (written) {
      results_.emplace_back(theirs, copy);
    } else {
      copy_padded(copy, theirs);
    }
    return keep(copy.flatten(2));
  }

  void bind(const std::vector<DenseArray>& arrays, std::span<GroupedView> views, bool written) {
    auto next = views.begin();
    for (const auto& [given, parts] : arrays) {
      const int64_t rows = int64_t{sweep_.groups()} * parts;
      const Tensor tensor = needs_.whole_rows ? with_whole_rows(given, rows, written) : given;
      kernels::View view = view_of(tensor);
      const int64_t part_stride = tensor.size(2) / rows * view.channel_stride;
      for (int part = 0; part < parts; ++part) {
        *next++ = {view, parts * part_stride};
        view.data = static_cast<char*>(view.data) + part_stride * tensor.element_size();
      }
    }
  }

  void bind(const Tensors& tensors, std::span<kernels::Bias> biases) const {
    auto next = biases.begin();
    const int64_t size = call_.heads * call_.units;
    for (const Tensor& tensor : tensors) {
      kernels::View view = view_of(tensor);
      for (int64_t first = 0; first < tensor.size(0); first += size) {
        *next++ = {view, tensor.scalar_type() != call_.y.scalar_type()};
        view.data = static_cast<char*>(view.data) + size * view.channel_stride * tensor.element_size();
      }
    }
  }

  void bind(const DenseCall::Direction& direction, kernels::DenseParameters& parameters) {
    Tensor weight = needs_.plain_factors ? aligned(direction.weight) : direction.weight;
    if (needs_.wide_weights) weight = weight.to(state_type(weight.scalar_type()));
    const kernels::View matrix = view_of(keep(weight));
    const int64_t head_stride = call_.units * matrix.sequence_stride;
    parameters.weight = {{matrix.data, call_.heads * head_stride, matrix.sequence_stride, matrix.channel_stride},
                         head_stride};
    bind(direction.input_biases, parameters.input_biases);
    bind(direction.product_biases, parameters.product_biases);
  }

  const DenseCall& call_;
  DenseSweep& sweep_;
  Needs needs_;
  Tensors kept_;
  std::vector<std::pair<Tensor, Tensor>> results_;
};

void run_stepwise(const DenseCall& call, const DenseSweep& sweep, const kernels::Context& context) {
  const kernels::DenseLayout layout = layout_of(call.row);
  const int64_t units = call.units, sequences = call.batch.sequences;
  const at::TensorOptions wide = call.carry_out[0].options();
  const Tensor message = at::empty({sweep.groups(), sequences, layout.parts(call.backward) * units}, call.y.options());
  const Tensor products = at::empty({sweep.groups(), sequences, layout.rows(call.backward) * units}, wide);
  const auto by_part = [&](const Tensor& tensor) {
    return GroupedView{{tensor.mutable_data_ptr(), units, tensor.stride(1), 1}, tensor.stride(0)};
  };

  Tensors by_direction;
  for (const DenseCall::Direction& direction : call.directions) {
    // The CPU multiplies in the state's type, so the matrix is widened once.
    const Tensor weight = call.y.is_cuda() ? direction.weight : direction.weight.to(wide.dtype());
    by_direction.push_back(weight.unflatten(0, {layout.products, call.heads, units}).transpose(0, 1).flatten(1, 2));
  }
  const Tensor weights = by_direction.size() > 1 ? at::cat(by_direction) : by_direction[0];
  Tensor matrices = call.backward ? weights : weights.mT();  // [groups, message, products]
  // Hopper's quickest TF32 products need both factors contiguous along the sum.
  if (sweep.tf32 && call.y.is_cuda() && sweep.batch.steps >= 8) matrices = matrices.mT().contiguous().mT();

  kernels::DenseRound job{sweep, 0, by_part(products), by_part(message)};
  for (; job.round <= sweep.batch.steps; ++job.round) {
    if (job.round > 0) gemm(products, message, matrices, call.precision);
    submit(job, context);
  }
}

void run_persistent(const DenseCall& call, DenseSweep& sweep, const kernels::Context& context) {
  const at::ScalarType type = call.y.scalar_type();
  TORCH_CHECK(type != at::kDouble, "elman::", call.row.name,
              ": algorithm 'persistent' needs float32, float16 or bfloat16 on the GPU, but got float64");
  const auto tiling = kernels::quickest_tiling(sweep.problem(), context.gpu);
  TORCH_CHECK(tiling, "elman::", call.row.name,
              ": algorithm 'persistent' keeps the recurrent weight on chip, and this GPU has too little room for ",
              call.backward ? "the backward pass of " : "", "hidden size ", call.heads * call.units, " in ",
              c10::getDtypeNames(type).first);

  const Binding binding(call, sweep, {.whole_rows = tiling->exchange != kernels::Exchange::kBlock});
  kernels::DensePersistent job{sweep, *tiling};
  const Tensor scratch = at::empty({job.offsets().bytes}, call.y.options().dtype(at::kByte));
  job.scratch = scratch.mutable_data_ptr();
  check(kernels::run_on_gpu(job, context));
  binding.copy_back();
}

void run_on_threads(const DenseCall& call, DenseSweep& sweep, const kernels::Context& context) {
  const Binding binding(call, sweep, {.wide_weights = true});
  kernels::DenseCpu job{.sweep = sweep, .x = view_of(call.x)};
  for (int i = 0; call.x.defined() && i < sweep.directions; ++i) {
    job.features = call.x.size(2);
    job.input_weights[i] = view_of(call.directions[i].input_weight);
    job.input_weights[i].step_stride = call.units * job.input_weights[i].sequence_stride;
  }
  check(kernels::run_on_cpu(job, context));
}

DenseSweep sizes_of(const DenseCall& call) {
  DenseSweep sweep = sizes_of(call.row, call.y, call.batch, call.units, call.precision);
  sweep.directions = static_cast<int>(call.directions.size());
  sweep.heads = call.heads;
  sweep.backward = call.backward;
  sweep.option = call.option;
  return sweep;
}

bool is_persistent(const DenseCall& call, const DenseSweep& sweep, const kernels::Context& context) {
  return call.algorithm == kPersistent || (call.algorithm != kStepwise && prefers_persistent(sweep, context));
}

}  // namespace

c10::SymInt padded_units(const c10::SymInt& units) {
  constexpr int64_t kMultiple = kernels::DensePersistent::kRowMultiple;
  return (units + (kMultiple - 1)) / kMultiple * kMultiple;
}

Tensor zero_padding(const Tensor& array, int64_t units) {
  const int64_t width = padded_units(units).expect_int();
  if (width > units) array.view({-1, width}).narrow(1, units, width - units).zero_();
  return array;
}

// Both matrices must stay in L2, and there must be enough sequences to share each load of them.
bool projects_itself(const DenseCall& call, const Tensor& x) {
  constexpr int64_t kMostBytes = 640 << 10, kLeastSequences = 8;
  const int64_t bytes = layout_of(call.row).products * call.units * (call.units + x.size(2)) * x.element_size();
  return x.is_cpu() && x.scalar_type() == state_type(x.scalar_type()) && x.size(1) >= kLeastSequences &&
         x.size(2) > 0 && bytes <= kMostBytes && is_persistent(call, sizes_of(call), context_for(at::kCPU));
}

void run_dense(const DenseCall& call) {
  TORCH_CHECK(call.batch.steps <= DenseSweep::kMostSteps, "elman::", call.row.name, ": one call takes at most ",
              DenseSweep::kMostSteps, " steps, but got ", call.batch.steps);
  DenseSweep sweep = sizes_of(call);
  const kernels::Context context = context_for(call.y.device());

  if (!is_persistent(call, sweep, context)) {
    const bool one_launch = !call.backward && is_small_step(sweep, call.y.is_cuda());
    const Binding binding(call, sweep, {.plain_factors = one_launch});
    one_launch ? submit(kernels::DenseStep{sweep}, context) : run_stepwise(call, sweep, context);
  } else if (call.y.is_cuda()) {
    run_persistent(call, sweep, context);
  } else {
    run_on_threads(call, sweep, context);
  }
}

std::string_view choose_dense(const CellRow& row, const Tensor& x, int64_t units, Precision precision) {
  kernels::BatchInfo batch;
  batch.steps = x.size(0);
  batch.sequences = x.size(1);
  return prefers_persistent(sizes_of(row, x, batch, units, precision), context_for(x.device())) ? kPersistent
                                                                                                : kStepwise;
}

}  // namespace elman::ops
