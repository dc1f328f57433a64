// The dense cells of Form::kGated, whose inputs come already projected. Several states are one tensor, [B, states, H].
#include <ATen/ops/empty.h>
#include <ATen/ops/sum.h>

#include "arguments.h"
#include "dense.h"

namespace elman::ops {
namespace {

class Dense : public Family {
 public:
  explicit Dense(const CellRow& row) : row_(row), layout_(layout_of(row)) {}

  [[nodiscard]] std::array<std::string_view, 2> algorithms() const override { return kDenseAlgorithms; }
  [[nodiscard]] bool takes_auto() const override { return true; }

  [[nodiscard]] std::string_view choose(const Tensor& x, int64_t hidden_size) const override {
    return choose_dense(row_, x, hidden_size, row_.form == Form::kStacked ? rnn_precision() : Precision::kAsMatmul);
  }

  // With heads, a row has only the columns of its own head.
  void check_weight(const Arguments& arguments, const Named& weight, const c10::SymInt& width) const override {
    c10::SymInt columns = width;
    if (row_.has_heads && weight.tensor.dim() == 2) {
      if (const c10::SymInt given = weight.tensor.sym_size(1); given > 0 && given < width && width % given == 0)
        columns = given;
    }
    arguments.expect(weight, {layout_.products * width, columns}, arguments.type());
  }

  [[nodiscard]] std::vector<c10::SymInt> state_shape(const c10::SymInt& width,
                                                     const c10::SymInt& /*last*/) const override {
    if (layout_.states == 1) return {width};
    return {layout_.states, width};
  }

  [[nodiscard]] Shapes shapes(const Call& call) const override {
    const c10::SymInt width = call.weight.sym_size(0) / layout_.products;
    std::vector<c10::SymInt> state = state_shape(width, width);
    state.insert(state.begin(), call.main().sym_size(1));
    return {width, std::vector(layout_.inputs, width), state};
  }

  // The old states, and then the pre-activations, with each head's units padded as the persistent kernels want them.
  [[nodiscard]] Tensors new_saved(const Call& call, const Shapes& shapes) const override {
    Tensors saved(layout_.states + layout_.values() - layout_.unsaved());
    const c10::SymInt units = call.weight.sym_size(1), heads = row_.has_heads ? shapes.output / units.max(1) : 1;
    for (Tensor& tensor : saved) tensor = call.new_steps(heads * padded_units(units));
    return saved;
  }

  void forward(const Call& call, const Forward& tensors) const override {
    DenseCall dense = describe(call, tensors.y, tensors.saved, call.h0, tensors.h_n);
    for (const Tensor& input : tensors.inputs) dense.inputs.push_back({input});
    for (const Tensor& saved : tensors.saved) zero_padding(in_memory_order(call, saved), dense.units);
    run_dense(dense);
  }

  void backward(const Call& call, const Backward& tensors) const override {
    DenseCall dense = describe(call, tensors.grad_y, tensors.saved, tensors.grad_h_n, tensors.grad_h0);
    dense.backward = true;
    for (int i = 0; i < layout_.unsaved(); ++i) dense.inputs.push_back({tensors.inputs[i]});
    for (const Tensor& grad : tensors.grad_inputs) dense.grad_z.push_back({grad});
    for (int i = 0; i < layout_.apart; ++i) dense.grad_z.push_back({call.new_steps(tensors.grad_y.size(2))});
    dense.grad_sums = at::empty({dense.batch.sequences, dense.heads, layout_.values(), dense.units}, call.wide());
    run_dense(dense);

    if (!call.biases.empty()) {
      Tensor grad_bias = tensors.grad_bias.view({layout_.inputs, dense.heads, dense.units}).transpose(0, 1);
      at::sum_out(grad_bias, dense.grad_sums.narrow(2, 0, layout_.inputs), 0);
    }
    if (!tensors.grad_weight.defined()) return;
    const auto by_head = [&](const Tensor& steps) {
      return in_memory_order(call, steps)
          .flatten(0, 1)
          .unflatten(1, {dense.heads, -1})
          .narrow(2, 0, dense.units)
          .transpose(0, 1);
    };
    const Tensor grads = tensors.grad_weight.view({layout_.products, dense.heads, dense.units, dense.units});
    for (int i = 0; i < layout_.products; ++i) {
      const Tensor& grad_product = dense.grad_z[layout_.value_of_product(i)].tensor;
      gemm(grads[i], by_head(grad_product).mT(), by_head(tensors.saved[0]), dense.precision);
    }
  }

 private:
  [[nodiscard]] DenseCall describe(const Call& call, const Tensor& y, const Tensors& saved, const Tensor& carry_in,
                                   const Tensor& carry_out) const {
    const int64_t units = call.weight.size(1), heads = y.size(2) / units;
    DenseCall dense{.row = row_,
                    .option = call.self_gate,
                    .algorithm = call.algorithm,
                    .batch = call.batch(),
                    .units = units,
                    .heads = static_cast<int>(heads),
                    .directions = {{.weight = call.weight, .input_biases = call.biases}},
                    .y = y};
    for (const Tensor& tensor : saved)
      (std::ssize(dense.old) < layout_.states ? dense.old : dense.z).push_back({tensor});
    const auto by_head = [&](const Tensor& all, int state) {
      if (!all.defined()) return all;
      const int64_t stride = all.stride(-1), offset = layout_.states > 1 ? state * all.stride(1) : 0;
      return all.as_strided({heads, all.size(0), units}, {units * stride, all.stride(0), stride},
                            all.storage_offset() + offset);
    };
    for (int state = 0; state < layout_.states; ++state) {
      dense.carry_in.push_back(by_head(carry_in, state));
      dense.carry_out.push_back(by_head(carry_out, state));
    }
    return dense;
  }

  const CellRow& row_;
  kernels::DenseLayout layout_;
};

}  // namespace

std::unique_ptr<Family> make_family(const CellRow& row, kernels::DenseCell /*cell*/) {
  return std::make_unique<Dense>(row);
}

}  // namespace elman::ops
