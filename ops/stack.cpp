// The public ops of Form::kStacked: whole stacks of layers, with the parameters of PyTorch's LSTM, GRU and RNN.
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/stack.h>

#include "arguments.h"
#include "boxed.h"
#include "dense_layer.h"
#include "packing.h"
#include "projection.h"

namespace elman::ops {
namespace {

// How `params` is laid out: W_ih, W_hh, perhaps b_ih and b_hh, and perhaps W_hr, for each layer and direction.
struct Stack {
  int64_t layers, directions, each;
  c10::SymInt units, outputs;  // of one direction; they differ if it is projected

  [[nodiscard]] bool has_biases() const { return each >= 4; }
  [[nodiscard]] bool projects() const { return each % 2 == 1; }
};

Stack checked_stack(const CellRow& row, std::string_view op, const Arguments& arguments, const Tensors& params,
                    const c10::SymInt& features, int64_t layers, int64_t directions) {
  TORCH_CHECK(layers >= 1, "elman::", op, ": num_layers must be at least 1, but is ", layers);
  const int64_t each = std::ssize(params) / directions / layers;
  TORCH_CHECK(
      each * directions * layers == std::ssize(params) && each >= 2 && each <= 5 && (each % 2 == 0 || row.projects),
      "elman::", op, ": params must have W_ih, W_hh, perhaps b_ih and b_hh", row.projects ? ", and perhaps W_hr" : "",
      " for each of ", layers, " layers and ", directions, " directions, but has ", params.size(), " tensors");

  const kernels::DenseLayout layout = layout_of(row);
  Stack stack{layers, directions, each, arguments.rows({"W_ih", params[0]}, 2) / layout.inputs, {}};
  stack.outputs = stack.projects() ? arguments.rows({"W_hr", params[each - 1]}, 2) : stack.units;
  const at::ScalarType type = arguments.type();
  const c10::SymInt inputs = layout.inputs * stack.units, products = layout.products * stack.units;
  for (int64_t i = 0; i < layers * directions; ++i) {
    const at::TensorList own = at::TensorList(params).slice(i * each, each);
    arguments.expect({"W_ih", own[0]}, {inputs, i < directions ? features : directions * stack.outputs}, type);
    arguments.expect({"W_hh", own[1]}, {products, stack.outputs}, type);
    if (stack.has_biases()) {
      arguments.expect({"b_ih", own[2]}, {inputs}, {type, state_type(type)});
      arguments.expect({"b_hh", own[3]}, {products}, {type, state_type(type)});
    }
    if (stack.projects()) arguments.expect({"W_hr", own.back()}, {stack.outputs, stack.units}, type);
  }
  return stack;
}

// An LSTM whose h is W_hr m, where m is what h would be without it, is a plain LSTM in m with the matrix W_hh W_hr.
//
// A given h0 need not be the projection of any m. So it enters through extra units, which have W_hh as their columns
// and no weights of their own. They hold h0 until the first step or reset, and zero from then on.
Tensors projected_layer(LayerCall call) {
  const Tensors given = std::exchange(call.parameters, {});
  const int64_t each = std::ssize(given) / call.directions, gates = layout_of(call.row).products;
  const c10::SymInt units = given[each - 1].sym_size(1);
  const c10::SymInt extra = call.states[0].defined() ? given[each - 1].sym_size(0) : 0;
  const auto with_extra_rows = [&](const Tensor& rows) {
    std::vector<c10::SymInt> padding(2 * rows.dim(), 0);
    padding.back() = extra;
    return at::constant_pad_nd_symint(rows.unflatten_symint(0, {gates, units}), padding).flatten(0, 1);
  };

  Tensors projections;
  for (int64_t i = 0; i < call.directions; ++i) {
    Tensors own = at::TensorList(given).slice(i * each, each - 1).vec();
    projections.push_back(given[(i + 1) * each - 1]);
    own[1] = at::cat({own[1].mm(projections.back()), own[1].narrow_symint(1, 0, extra)}, 1);
    std::ranges::transform(own, std::back_inserter(call.parameters), with_extra_rows);
  }
  if (Tensor& h = call.states[0]; h.defined()) h = at::constant_pad_nd_symint(h, {units, 0});
  if (Tensor& c = call.states[1]; c.defined()) c = at::constant_pad_nd_symint(c, {0, extra});
  const Tensors plain = call_layer_forward(call, /*save=*/false);

  const Tensor all = at::stack(projections).to(plain[1].scalar_type());
  Tensor h_n = plain[1].narrow_symint(2, 0, units).bmm(all.mT());
  if (call.states[0].defined()) h_n = h_n.add(plain[1].narrow_symint(2, units, extra));
  Tensors outputs;
  for (int64_t i = 0; i < call.directions; ++i) {
    outputs.push_back(linear_by_row(plain[0].narrow_symint(2, i * (units + extra), units), projections[i]));
  }
  return {at::cat(outputs, 2), h_n, plain[2].narrow_symint(2, 0, units).contiguous()};
}

// On the CPU it draws the very masks that PyTorch's layers do, which are those of the packed rows.
Tensor dropped_out(const Tensor& x, double chance, const std::optional<Packing>& packing) {
  if (packing && x.is_cpu()) return packing->pad(at::dropout(packing->pack(x), chance, /*train=*/true));
  return at::dropout(x, chance, /*train=*/true);
}

Tensors run_stack(const CellRow& row, std::string_view op, BoxedArguments boxed) {
  Tensor x = boxed.tensor();
  const Tensors params = boxed.next().toTensorVector();
  Tensors states(row.states.size());
  for (Tensor& state : states) state = boxed.tensor();
  Sequence sequence{{}, boxed.tensor(), boxed.tensor(), boxed.next().toBool(), {}};
  const int64_t layers = boxed.next().toInt(), directions = boxed.next().toBool() ? 2 : 1;
  const double dropout = boxed.next().toDouble();
  const Tensor batch_sizes = boxed.tensor();
  sequence.algorithm = boxed.next().toStringView();

  TORCH_CHECK(dropout >= 0 && dropout <= 1, "elman::", op, ": dropout must lie in [0, 1], but is ", dropout);
  std::optional<Packing> packing;
  if (batch_sizes.defined()) {
    TORCH_CHECK(!or_undefined(sequence.lengths).defined(), "elman::", op,
                ": lengths must be None with batch_sizes, which imply them");
    x = packing.emplace(op, x, batch_sizes).pad(x);
  }
  const Arguments arguments(op, {"x", x});
  const Stack stack = checked_stack(row, op, arguments, params, x.sym_size(2), layers, directions);
  const at::ScalarType wide = state_type(arguments.type());
  for (size_t i = 0; i < states.size(); ++i) {
    if (!states[i].defined()) continue;
    arguments.expect({c10::str(row.states[i], "0").c_str(), states[i]},
                     {layers * directions, arguments.sequences(), i == 0 ? stack.outputs : stack.units},
                     {wide, arguments.type()});
    states[i] = states[i].to(wide);
  }
  const Call masks = arguments.call(row.name, sequence, {}, arguments.type());
  LayerCall call{.row = row,
                 .x = in_memory_order(masks, without_padding(masks, in_memory_order(masks, x), arguments.steps())),
                 .states = states,
                 .directions = directions,
                 .lengths = packing ? packing->lengths() : masks.lengths,
                 .reset = masks.reset,
                 .reverse = masks.reverse,
                 .batch_first = masks.batch_first,
                 .precision = rnn_precision(),
                 .algorithm = masks.algorithm};

  // These ops take their operands' types, whatever autocast would make of them.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  std::vector<Tensors> last_states(states.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0 && dropout > 0) call.x = dropped_out(call.x, dropout, packing);
    call.parameters = at::TensorList(params).slice(layer * directions * stack.each, directions * stack.each).vec();
    for (size_t i = 0; layers > 1 && i < states.size(); ++i) {
      if (states[i].defined()) call.states[i] = states[i].narrow(0, layer * directions, directions);
    }
    const Tensors results = stack.projects() ? projected_layer(call) : call_layer_forward(call, /*save=*/false);
    call.x = results[0];
    call.batch_first = false;
    for (size_t i = 0; i < states.size(); ++i) last_states[i].push_back(results[1 + i]);
  }

  Tensors results{packing ? packing->pack(call.x) : call.x};
  for (const Tensors& by_layer : last_states) results.push_back(layers > 1 ? at::cat(by_layer) : by_layer[0]);
  return results;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(elman, library) {
  for (const CellRow& row : cell_rows()) {
    if (row.form == Form::kStacked) implement(library, std::string(row.name), row, run_stack);
  }
}

}  // namespace elman::ops
