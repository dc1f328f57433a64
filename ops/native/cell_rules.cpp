// Rules for Elman's private ops, which every cell runs through. They call the cells' own kernels, so a new row in
// cells/table.def needs nothing here.
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "dense_layer.h"
#include "matrix_state/jobs.h"
#include "native/rules.h"
#include "scan/discretize.h"
#include "scan/jobs.h"

namespace elman::native {
namespace {

using at::Tensor;
using kernels::View;
using ManyPlaces = std::vector<Places>;

// One step of a cell. Inputs are [B, .] each, with their biases added. It replaces the states, and returns y.
using CellStep = std::function<Places(const ManyPlaces& inputs, ManyPlaces& states)>;

Places zeros(at::IntArrayRef shape) { return at::zeros(shape, at::kLong); }

std::vector<Rows> rows_of_each(Builder& build, const ManyPlaces& all) {
  std::vector<Rows> rows;
  for (const Places& places : all) rows.push_back(build.rows_of(places));
  return rows;
}

kernels::BatchInfo one_step(const Operands& given) {
  kernels::BatchInfo batch;
  batch.steps = 1;
  batch.sequences = given.rows;
  return batch;
}

// The same memory as complex numbers.
View in_pairs(View view) {
  view.sequence_stride /= 2;
  return view;
}

// Complex values come as pairs of floats.
CellStep scan_step(Builder& build, kernels::ScanCell cell, bool is_complex, bool self_gate) {
  return [=, &build](const ManyPlaces& inputs, ManyPlaces& states) {
    const int64_t count = states[0].size(0), width = states[0].size(1);
    std::vector<Rows> reads = rows_of_each(build, inputs);
    reads.push_back(build.rows_of(states[0]));
    const Rows state = build.program().new_rows(count, width), y = build.program().new_rows(count, width);
    build.program().add(reads, {state, y}, [=, count = inputs.size()](const Operands& given) {
      const auto view = [&](size_t i) { return is_complex ? in_pairs(given[i]) : given[i]; };
      kernels::ScanStep job;
      job.cell = cell;
      job.dtype = job.first_dtype = is_complex ? kernels::DType::kComplex64 : kernels::DType::kFloat32;
      job.batch = one_step(given);
      job.channels = is_complex ? width / 2 : width;
      job.self_gate = self_gate;
      for (size_t i = 0; i < count; ++i) job.inputs[i] = view(i);
      job.carry_in = view(count), job.carry_out = view(count + 1), job.y = view(count + 2);
      ops::submit(job, given.context);
    });
    states[0] = Builder::places_of(state, width);
    return Builder::places_of(y, width);
  };
}

// `weight` is [products * heads * units, units], and `bias` optional.
Places recurrent_products(Builder& build, const Places& h, const Tensor& weight, const Tensor& bias) {
  const int64_t units = weight.size(1), heads = h.size(1) / units;
  if (heads == 1) return build.linear(h, weight, bias);
  ManyPlaces by_head;
  for (int64_t head = 0; head < heads; ++head) {
    const Tensor own = weight.unflatten(0, {-1, heads, units}).select(1, head).flatten(0, 1);
    by_head.push_back(build.linear(h.narrow(1, head * units, units), own).unflatten(1, {-1, units}));
  }
  return at::cat(by_head, 2).flatten(1);
}

// The products, and then the round that follows them. That updates the states in place.
CellStep dense_step(Builder& build, kernels::DenseCell cell, bool option, const Tensor& weight, const Tensor& bias) {
  return [=, &build](const ManyPlaces& inputs, ManyPlaces& states) {
    const int64_t units = states[0].size(1);
    std::vector<Rows> reads = rows_of_each(build, inputs), writes;
    reads.push_back(build.rows_of(recurrent_products(build, states[0], weight, bias)));
    for (Places& state : states) state = Builder::places_of(writes.emplace_back(build.copy_of(state)), units);
    writes.push_back(build.program().new_rows(writes[0].count, units));
    build.program().add(reads, writes, [=, layout = kernels::layout_of(cell)](const Operands& given) {
      kernels::DenseRound job{.sweep = {}, .round = 1, .products = {given[layout.inputs]}, .message = {}};
      kernels::DenseSweep& sweep = job.sweep;
      sweep.cell = cell;
      sweep.batch = one_step(given);
      sweep.units = job.products.first.step_stride = units;
      sweep.option = option;
      for (int i = 0; i < layout.inputs; ++i) sweep.inputs[i] = {given[i]};
      for (int i = 0; i < layout.states; ++i) sweep.carry_out[i] = {given[layout.inputs + 1 + i]};
      sweep.y = {given[layout.inputs + 1 + layout.states]};
      job.message = sweep.carry_out[0];  // both are the new h
      ops::submit(job, given.context);
    });
    return Builder::places_of(writes.back(), units);
  };
}

// The state is [B, slots * channels].
CellStep matrix_step(Builder& build, const Tensor& recurrent, double scale) {
  return [=, &build, weight = recurrent.to(at::kFloat).unsqueeze(1)](const ManyPlaces& inputs, ManyPlaces& states) {
    const int64_t count = states[0].size(0), channels = inputs[0].size(1), slots = weight.size(0);
    std::vector<Rows> reads = rows_of_each(build, inputs), writes{build.program().new_rows(count, slots * channels)};
    reads.push_back(build.rows_of(states[0]));
    while (writes.size() < 5) writes.push_back(build.program().new_rows(count, slots));
    build.program().add(reads, writes, [=, matrix = ops::view_of(weight), held = weight](const Operands& given) {
      const auto by_slot = [&](View view) { return View{view.data, channels, view.sequence_stride, 1}; };
      kernels::MatrixStep job{{}, 0, matrix, by_slot(given[4]), by_slot(given[5]), {}};
      kernels::MatrixState& cell = job.cell;
      cell.batch = one_step(given);
      cell.slots = slots, cell.channels = channels, cell.scale = scale;
      cell.key = given[0], cell.query = given[1], cell.value = given[2], cell.gate = given[3];
      cell.trace.r = given[6], cell.trace.v = given[7], cell.trace.y = given[8], cell.y = given[9];
      ops::submit(job, given.context);
    });
    states[0] = Builder::places_of(writes[0], slots * channels);
    return Builder::places_of(writes.back(), slots);
  };
}

// Inputs and the result are [T, B, .]. T is above 1 where a model runs a cell within its step, as across frequencies.
Places sweep(const CellStep& step, const ManyPlaces& inputs, ManyPlaces& states, bool reverse) {
  ManyPlaces outputs(inputs.back().size(0));
  for (int64_t i = 0; i < std::ssize(outputs); ++i) {
    const int64_t time = reverse ? std::ssize(outputs) - 1 - i : i;
    ManyPlaces now;
    for (const Places& input : inputs) now.push_back(input[time]);
    outputs[time] = step(now, states);
  }
  return stacked(outputs).movedim(-1, 0);
}

void check_no_masks(const OpCall& op) { op.require(!op.has("lengths") && !op.has("reset"), "with lengths or resets"); }

Results recurrence(const OpCall& op) {
  check_no_masks(op);
  ops::Call call;
  call.cell = op["cell"].toStringView();
  call.inputs = op["tensors"].toTensorVector();
  call.biases.assign(call.inputs.end() - op["biases"].toInt(), call.inputs.end());
  call.inputs.resize(call.inputs.size() - call.biases.size());
  call.weight = op.fixed("weight");
  const ops::CellRow& row = ops::row_of(call.cell);
  const ops::Shapes shapes = ops::family_of(call.cell).shapes(call);
  const int64_t steps = call.main().size(0), count = call.main().size(1);

  ManyPlaces inputs;
  for (const Tensor& input : shapes.split(call.inputs)) {
    const int64_t width = shapes.inputs[inputs.size()].expect_int();
    inputs.push_back(op.places_of(input.expand({steps, count, width})).flatten(2));
  }
  for (size_t i = 0; i < call.biases.size(); ++i) {
    Places& input = inputs[inputs.size() - call.biases.size() + i];
    input = op.build.apply(Formula::kAdd, {input, op.places_of(call.biases[i])});
  }

  const bool is_complex = call.main().is_complex(), option = op["self_gate"].toBool();
  const int64_t size = c10::multiply_integers(C10_AS_INTARRAYREF_SLOW(shapes.state)) * (is_complex ? 2 : 1);
  ManyPlaces states{(op.has("h0") ? op.places_of(op.tensor("h0")) : zeros({size})).reshape({count, -1})};
  CellStep step;
  if (const auto* cell = std::get_if<kernels::ScanCell>(&row.kernel)) {
    step = scan_step(op.build, *cell, is_complex, option);
  } else if (const auto* dense = std::get_if<kernels::DenseCell>(&row.kernel)) {
    step = dense_step(op.build, *dense, option, call.weight, {});
    states = states[0].chunk(kernels::layout_of(*dense).states, 1);
  } else {
    step = matrix_step(op.build, call.weight, op.real("scale"));
  }
  const Places y = sweep(step, inputs, states, op["reverse"].toBool());
  return {y, at::cat(states, 1)};
}

Results stacked_layer(const OpCall& op) {
  check_no_masks(op);
  const std::vector<Tensor> operands = op["operands"].toTensorVector();
  const ops::LayerCall call = ops::layer_call(op["cell"].toStringView(), operands, op["given_states"].toInt(),
                                              op["directions"].toInt(), {}, {}, op["reverse"].toBool(), false, 0, {});
  op.require_fixed(call.parameters);

  std::vector<ManyPlaces> by_direction(1 + call.states.size());  // y, and each state
  for (int64_t i = 0; i < call.directions; ++i) {
    std::vector<Tensor> parameters = call.parameters_of(i).vec();
    parameters.resize(4);
    ManyPlaces states;
    for (const Tensor& state : call.states) {
      states.push_back(state.defined() ? op.places_of(state[i]) : zeros({call.x.size(1), parameters[1].size(1)}));
    }
    const Places projected = op.build.linear(op.places_of(call.x), parameters[0], parameters[2]);
    const CellStep step = dense_step(op.build, std::get<kernels::DenseCell>(call.row.kernel), call.row.sets_option,
                                     parameters[1], parameters[3]);
    by_direction[0].push_back(
        sweep(step, projected.chunk(ops::layout_of(call.row).inputs, 2), states, call.reverse != (i == 1)));
    for (size_t k = 0; k < states.size(); ++k) by_direction[1 + k].push_back(states[k]);
  }
  Results results;
  for (const ManyPlaces& parts : by_direction) results.push_back(at::cat(parts, results.empty() ? 2 : 0));
  return results;
}

// S5 with a time step that comes with the input.
Results discretize(const OpCall& op) {
  const Tensor lambda = op.fixed("Lambda");
  const int64_t size = lambda.size(0);
  const Rows dt = op.build.rows_of(op.places("dt").expand({-1, -1, size}));
  std::vector<Rows> writes;
  Results results;
  while (writes.size() < 3) {
    results.push_back(
        Builder::places_of(writes.emplace_back(op.build.program().new_rows(dt.count, 2 * size)), 2 * size));
  }
  op.build.program().add({dt}, writes, [size, view = ops::view_of(lambda), held = lambda](const Operands& given) {
    kernels::Discretize job;
    job.steps = 1, job.sequences = given.rows, job.channels = size;
    job.lambda = view, job.dt = given[0];
    job.keep = in_pairs(given[1]), job.leak = in_pairs(given[2]), job.gain = in_pairs(given[3]);
    ops::submit(job, given.context);
  });
  return results;
}

}  // namespace

void add_cell_rules(Rules& rules) {
  rules["elman::_forward"] = recurrence;
  rules["elman::_layer_forward"] = stacked_layer;
  rules["elman::_discretize"] = discretize;
  rules["elman::_project"] = [](const OpCall& op) {
    std::vector<Tensor> weights = op["weights"].toTensorVector();
    op.require_fixed(weights);
    return op.build.linear(op.places("x"), weights.size() > 1 ? at::cat(weights) : weights[0]);
  };
}

}  // namespace elman::native
