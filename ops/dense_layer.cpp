#include "dense_layer.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <bit>

#include "dispatch.h"
#include "padding.h"

namespace elman::ops {
namespace {

// The sizes of a layer, which may be symbolic, and its new tensors.
struct Sizes {
  const LayerCall& call;
  kernels::DenseLayout layout = layout_of(call.row);
  c10::SymInt steps = call.x.sym_size(0), sequences = call.x.sym_size(1), features = call.x.sym_size(2);
  c10::SymInt units = call.parameters[1].sym_size(1);
  c10::SymInt width = padded_units(units);  // of the arrays between the passes
  at::TensorOptions options = call.x.options(), wide = options.dtype(state_type(call.x.scalar_type()));

  // [T B, directions * parts * width], with its rows in the order of x's.
  [[nodiscard]] Tensor new_rows(int parts) const {
    return new_array({steps * sequences, call.directions * parts * width}, options);
  }

  void add_states(Tensors& results) const {
    for (int i = 0; i < layout.states; ++i)
      results.push_back(at::empty_symint({call.directions, sequences, units}, wide));
  }

  // What is saved is the pre-activations of the inputs, the old states, and those of any products that stay apart.
  [[nodiscard]] Tensors new_results(bool save) const {
    Tensors results{new_array({steps, sequences, call.directions * units}, options)};
    add_states(results);
    if (save) results.insert(results.end(), {new_rows(layout.inputs), new_rows(layout.states)});
    if (save && layout.apart > 0) results.push_back(new_rows(layout.apart));
    return results;
  }

  [[nodiscard]] Tensors new_gradients(int64_t wanted) const {
    const at::TensorList parameters = call.parameters_of(0);
    Tensors grads;
    const auto add = [&](const Tensor& like, c10::SymIntArrayRef sizes) {
      const bool is_wanted = (wanted >> grads.size() & 1) != 0;
      grads.push_back(is_wanted ? new_array(sizes, like.options()) : at::empty({0}, options));
    };
    add(call.x, {steps * sequences, features});
    add(call.x, {call.directions, layout.inputs * units, features});
    add(call.x, {call.directions, layout.products * units, units});
    // Directions whose biases differ in type get their gradients in the wider one.
    for (const size_t i : {parameters.size() - 2, parameters.size() - 1}) {
      const Tensor& other = call.parameters_of(call.directions - 1)[i];
      add(other.element_size() > parameters[i].element_size() ? other : parameters[i],
          {call.directions, parameters[i].sym_size(0)});
    }
    add_states(grads);
    return grads;
  }
};

// A layer whose tensors are real, and not empty.
class Layer {
 public:
  explicit Layer(const LayerCall& call)
      : call_(call),
        layout_(layout_of(call.row)),
        rows_(call.x.size(0) * call.x.size(1)),
        features_(call.x.size(2)),
        units_(call.parameters[1].size(1)),
        width_(padded_units(units_).expect_int()),
        // cuBLAS's quickest kernels want rows of whole 16-byte chunks, which is worth a copy if there are many.
        padded_features_(call.x.is_cuda() && rows_ >= 256 ? kernels::round_up(features_, 16 / call.x.element_size())
                                                          : features_) {}

  void forward(const Tensors& results) const {
    const at::TensorList saved = at::TensorList(results).slice(1 + layout_.states);
    DenseCall dense = describe(results[0], saved);
    if (projects_itself(dense, call_.x)) {
      dense.x = call_.x;
    } else {
      const Tensor projections = saved.empty() ? Sizes{call_}.new_rows(layout_.inputs) : saved[0];
      gemm(projections, x_rows(), input_weights().t(), call_.precision);
      dense.inputs = {by_step(projections, layout_.inputs)};
    }
    for (size_t i = dense.inputs.size(); i < saved.size(); ++i) zero_padding(saved[i], units_);
    dense.carry_in = call_.states;
    dense.carry_out = {results.begin() + 1, results.begin() + 1 + layout_.states};
    run_dense(dense);
  }

  void backward(at::TensorList saved, const Tensors& incoming, const Tensors& grads, bool consume) const {
    const auto place_of = [&](const Tensor& z) {
      return consume ? z : zero_padding(at::empty(z.sizes(), z.options()), units_);
    };
    const Tensor grad_inputs = place_of(saved[0]), grad_apart = layout_.apart > 0 ? place_of(saved[2]) : Tensor();
    const std::array y_sizes{call_.x.size(0), call_.x.size(1), call_.directions * units_};

    DenseCall dense = describe(
        incoming[0].defined() ? incoming[0] : at::zeros({y_sizes[2]}, call_.x.options()).expand(y_sizes), saved);
    dense.backward = true;
    dense.grad_z = {by_step(grad_inputs, layout_.inputs)};
    if (layout_.apart > 0) dense.grad_z.push_back(by_step(grad_apart, layout_.apart));
    dense.carry_in = {incoming.begin() + 1, incoming.end()};
    dense.carry_out = {grads.begin() + kGradStates, grads.end()};
    dense.grad_sums = at::empty({y_sizes[1], call_.directions, layout_.values(), units_}, grads[kGradStates].options());
    run_dense(dense);

    const auto wants = [&](LayerGradient which) { return grads[which].numel() > 0; };
    if (wants(kGradX)) product_into(grads[kGradX], 1, grad_inputs, input_weights());
    if (wants(kGradInputWeights)) {
      product_into(grads[kGradInputWeights].flatten(0, 1), call_.directions * layout_.inputs, grad_inputs.t(),
                   x_rows());
    }
    if (wants(kGradRecurrentWeights))
      recurrent_gradients(grads[kGradRecurrentWeights], grad_inputs, grad_apart, saved[1]);
    if (wants(kGradInputBiases) || wants(kGradRecurrentBiases)) {
      const Tensor sums = dense.grad_sums.sum(0).flatten(1);
      const Tensor of_inputs = sums.narrow(1, 0, layout_.inputs * units_);
      if (wants(kGradInputBiases)) grads[kGradInputBiases].copy_(of_inputs);
      if (wants(kGradRecurrentBiases)) grads[kGradRecurrentBiases].copy_(of_products(sums));
    }
  }

 private:
  [[nodiscard]] Tensor x_rows() const {
    const Tensor x = call_.batch_first ? call_.x.transpose(0, 1) : call_.x;
    const Tensor padded = padded_features_ > features_ ? resized(x, {x.size(0), x.size(1), padded_features_}) : x;
    return padded.reshape({rows_, padded_features_});
  }

  // Every direction's W_ih as one matrix, with zeros where rows and columns are padded.
  [[nodiscard]] Tensor input_weights() const {
    Tensors weights;
    for (int64_t i = 0; i < call_.directions; ++i) weights.push_back(call_.parameters_of(i)[0]);
    Tensor all = weights.size() > 1 ? at::cat(weights) : weights[0];
    if (width_ == units_ && padded_features_ == features_) return all;
    const int64_t blocks = call_.directions * layout_.inputs;
    return resized(all.unflatten(0, {blocks, units_}), {blocks, width_, padded_features_}).flatten(0, 1);
  }

  // out = a b, without the padding that follows b's columns, and each of the `blocks` blocks of a's rows.
  void product_into(const Tensor& out, int64_t blocks, const Tensor& a, const Tensor& b) const {
    const bool padded = out.size(0) != a.size(0) || out.size(1) != b.size(1);
    const Tensor product = padded ? at::empty({a.size(0), b.size(1)}, out.options()) : out;
    gemm(product, a, b, call_.precision);
    if (padded) copy_padded(out.unflatten(0, {blocks, -1}), product.unflatten(0, {blocks, -1}));
  }

  // A product's gradient is that of the input that it was added to, unless it stayed apart.
  void recurrent_gradients(const Tensor& grads, const Tensor& grad_inputs, const Tensor& grad_apart,
                           const Tensor& old) const {
    const int64_t added = layout_.products - layout_.apart;
    for (int64_t i = 0; i < call_.directions; ++i) {
      const Tensor h = old.narrow(1, i * layout_.states * width_, width_), grad = grads[i];
      product_into(grad.narrow(0, 0, added * units_), added,
                   grad_inputs.narrow(1, i * layout_.inputs * width_, added * width_).t(), h);
      if (layout_.apart == 0) continue;
      product_into(grad.narrow(0, added * units_, layout_.apart * units_), layout_.apart,
                   grad_apart.narrow(1, i * layout_.apart * width_, layout_.apart * width_).t(), h);
    }
  }

  // The same choice, among the columns of [directions, values * H].
  [[nodiscard]] Tensor of_products(const Tensor& values) const {
    if (layout_.apart == 0) return values;
    return at::cat({values.narrow(1, 0, (layout_.products - layout_.apart) * units_),
                    values.narrow(1, layout_.inputs * units_, layout_.apart * units_)},
                   1);
  }

  [[nodiscard]] DenseArray by_step(const Tensor& rows, int parts) const {
    const int64_t steps = call_.x.size(0), sequences = call_.x.size(1), pitch = rows.size(1);
    const std::array<int64_t, 3> strides{call_.batch_first ? pitch : sequences * pitch,
                                         call_.batch_first ? steps * pitch : pitch, 1};
    return {rows.as_strided({steps, sequences, pitch}, strides), parts};
  }

  [[nodiscard]] DenseCall describe(const Tensor& y, at::TensorList saved) const {
    DenseCall dense{.row = call_.row,
                    .option = call_.row.sets_option,
                    .precision = call_.precision,
                    .algorithm = call_.algorithm,
                    .batch = batch_of(call_.x, call_.lengths, call_.reset, call_.reverse),
                    .units = units_,
                    .y = y};
    for (int64_t i = 0; i < call_.directions; ++i) {
      const at::TensorList parameters = call_.parameters_of(i);
      DenseCall::Direction& direction =
          dense.directions.emplace_back(DenseCall::Direction{.weight = parameters[1], .input_weight = parameters[0]});
      if (call_.has_biases()) direction.input_biases = {parameters[2]}, direction.product_biases = {parameters[3]};
    }
    if (saved.empty()) return dense;
    dense.z = {by_step(saved[0], layout_.inputs)};
    dense.old = {by_step(saved[1], layout_.states)};
    if (layout_.apart > 0) dense.z.push_back(by_step(saved[2], layout_.apart));
    return dense;
  }

  const LayerCall& call_;
  kernels::DenseLayout layout_;
  int64_t rows_, features_, units_, width_, padded_features_;
};

// With no step or no unit, the states pass through and all else is zero.
void pass_through(const Tensors& results, size_t first_state, const Tensors& states) {
  for (const Tensor& result : results) result.zero_();
  for (size_t i = 0; i < states.size(); ++i) {
    if (states[i].defined()) results[first_state + i].copy_(states[i]);
  }
}

bool is_empty(const LayerCall& call) {
  return call.x.size(0) == 0 || call.x.size(1) == 0 || call.parameters[1].numel() == 0;
}

Tensors layer_forward_meta(ELMAN_LAYER_PARAMETERS, bool save) {
  const LayerCall call = ELMAN_LAYER_CALL;
  return Sizes{call}.new_results(save);
}

Tensors layer_forward_kernel(ELMAN_LAYER_PARAMETERS, bool save) {
  const LayerCall call = ELMAN_LAYER_CALL;
  const Running running(call.x);
  Tensors results = Sizes{call}.new_results(save);
  is_empty(call) ? pass_through(results, 1, call.states) : Layer(call).forward(results);
  return results;
}

Tensors layer_backward_meta(ELMAN_LAYER_PARAMETERS, at::TensorList /*saved*/, at::TensorList /*grads*/,
                            int64_t /*given_grads*/, int64_t wanted, bool /*consume*/) {
  const LayerCall call = ELMAN_LAYER_CALL;
  return Sizes{call}.new_gradients(wanted);
}

Tensors layer_backward_kernel(ELMAN_LAYER_PARAMETERS, at::TensorList saved, at::TensorList grads, int64_t given_grads,
                              int64_t wanted, bool consume) {
  const LayerCall call = ELMAN_LAYER_CALL;
  const Running running(call.x);
  const Tensors incoming = SparseList::expand(grads, given_grads, 1 + call.states.size());
  Tensors results = Sizes{call}.new_gradients(wanted);
  is_empty(call) ? pass_through(results, kGradStates, {incoming.begin() + 1, incoming.end()})
                 : Layer(call).backward(saved, incoming, results, consume);
  return results;
}

template <auto& kLike, class... Rest>
Tensors call_private(const char* name, const LayerCall& of, const Rest&... rest) {
  return call<kLike>(name, of.row.name, of.operands(), SparseList::of(of.states).places, of.directions,
                     or_none(of.lengths), or_none(of.reset), of.reverse, of.batch_first,
                     static_cast<int64_t>(of.precision), of.algorithm, rest...);
}

}  // namespace

Tensors LayerCall::operands() const {
  Tensors all{x};
  all.insert(all.end(), parameters.begin(), parameters.end());
  std::ranges::copy_if(states, std::back_inserter(all), &Tensor::defined);
  return all;
}

SparseList SparseList::of(const Tensors& tensors) {
  SparseList list;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) continue;
    list.defined.push_back(tensors[i]);
    list.places |= int64_t{1} << i;
  }
  return list;
}

Tensors SparseList::expand(at::TensorList defined, int64_t places, size_t size) {
  Tensors tensors(size);
  for (size_t i = 0, next = 0; i < size; ++i) {
    if ((places >> i & 1) != 0) tensors[i] = defined.at(next++);
  }
  return tensors;
}

LayerCall layer_call(ELMAN_LAYER_PARAMETERS) {
  const CellRow& row = row_of(cell);
  const size_t first_state = operands.size() - std::popcount(static_cast<uint64_t>(given_states));
  return {.row = row,
          .x = operands[0],
          .parameters = operands.slice(1, first_state - 1).vec(),
          .states = SparseList::expand(operands.slice(first_state), given_states, row.states.size()),
          .directions = directions,
          .lengths = or_undefined(lengths),
          .reset = or_undefined(reset),
          .reverse = reverse,
          .batch_first = batch_first,
          .precision = static_cast<Precision>(precision),
          .algorithm = algorithm};
}

Tensors call_layer_forward(const LayerCall& call, bool save) {
  return call_private<layer_forward_kernel>("elman::_layer_forward", call, save);
}

Tensors call_layer_backward(const LayerCall& call, at::TensorList saved, const Tensors& grads, int64_t wanted,
                            bool consume) {
  const SparseList given = SparseList::of(grads);
  return call_private<layer_backward_kernel>("elman::_layer_backward", call, saved, given.defined, given.places, wanted,
                                             consume);
}

TORCH_LIBRARY_FRAGMENT(elman, library) {
  const std::string shared =
      "str cell, Tensor[] operands, int given_states, int directions, Tensor? lengths, Tensor? reset, bool reverse, "
      "bool batch_first, int precision, str algorithm";
  const std::string of_backward = "Tensor[] saved, Tensor[] grads, int given_grads, int wanted, bool consume";
  library.def(("_layer_forward(" + shared + ", bool save) -> Tensor[]").c_str(), {at::Tag::pt2_compliant_tag});
  library.def(("_layer_backward(" + shared + ", " + of_backward + ") -> Tensor[]").c_str(),
              {at::Tag::pt2_compliant_tag});
  for (const c10::DispatchKey key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl("_layer_forward", key, TORCH_FN(layer_forward_kernel));
    library.impl("_layer_backward", key, TORCH_FN(layer_backward_kernel));
  }
  library.impl("_layer_forward", c10::DispatchKey::Meta, TORCH_FN(layer_forward_meta));
  library.impl("_layer_backward", c10::DispatchKey::Meta, TORCH_FN(layer_backward_meta));
}

}  // namespace elman::ops
