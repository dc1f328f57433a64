// This follows the forward methods of python/elman/nn/_models.py and _block.py.
#include "native/stages.h"

#include <ATen/ops/block_diag.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include "bridge.h"
#include "complex_pairs.h"
#include "dense/jobs.h"
#include "table.h"

namespace elman::native {
namespace {

using at::Tensor;
using kernels::ModelStage, kernels::StageMessage;
using Kept = ModelStage::Kept;
using Kind = ModelStage::Kind;

constexpr float kNormEpsilon = 1e-5F;  // as in make_norm()

// What a stage has sent.
struct Sent {
  StageMessage message;
  int units = 0;
};

// The float32 tensors of a stage. An undefined constant is zero.
struct StageTensors {
  std::vector<Tensor> recurrent{}, inputs{}, constants{};
};

class Stager {
 public:
  Stager(const StockModel& model, at::ScalarType precision)
      : model_(model), row_(row_for(model)), type_(is_s5() && precision == at::kHalf ? at::kFloat : precision) {}

  StagedModel run() && {
    Sent x = model_.features == 0 ? embedding() : encoder();
    staged_.job.width = stages_.back().padded_units();
    for (int layer = 0; has(c10::str("layers.", layer, ".in_proj.weight")); ++layer) x = block(layer, x);
    head(x);
    require(state_size_ == model_.state_size && stages_.back().units == model_.outputs);
    if (stages_.size() > kernels::ModelStep::kMostStages) {
      throw Unsupported(c10::str("its step has more than ", kernels::ModelStep::kMostStages, " stages"));
    }
    describe_job();
    return std::move(staged_);
  }

 private:
  static const ops::CellRow& row_for(const StockModel& model) {
    const ops::CellRow& row = ops::row_of(model.cell);
    if (row.has_matrix_state()) throw Unsupported("on a GPU, a cell whose state is a matrix has none");
    return row.option.kind == ops::Option::kVariant && model.positive ? ops::row_of(row.variant) : row;
  }

  // float16 lacks the range for its states.
  [[nodiscard]] bool is_s5() const { return row_.name == "s5"; }

  // ---- The model's tensors ----

  static void require(bool holds) {
    if (!holds) throw Unsupported("its weights are not those that its description gives it");
  }

  [[nodiscard]] bool has(const std::string& name) const { return model_.tensors.contains(name); }
  [[nodiscard]] Tensor optional(const std::string& name) const { return has(name) ? get(name) : Tensor(); }
  [[nodiscard]] Tensor get(const std::string& name) const {
    require(has(name));
    return model_.tensors.at(name).detach().to(at::kFloat);
  }

  [[nodiscard]] at::TensorOptions floats() const { return get("norm.weight").options(); }
  [[nodiscard]] Tensor ones(int64_t count) const { return at::full({count}, 1, floats()); }

  // ---- The model's parts ----

  Sent embedding() {
    require(has("embedding.weight"));
    const Tensor table = hold(model_.tensors.at("embedding.weight").detach().to(type_));
    require(table.dim() == 2 && table.size(0) >= model_.outputs);
    return add({.kind = Kind::kEmbedding,
                .keeps = Kept::kResidual,
                .units = static_cast<int>(table.size(1)),
                .weights = table.const_data_ptr()},
               {}, {});
  }

  Sent encoder() {
    const int count = static_cast<int>(model_.features) - (model_.timed ? 1 : 0);
    const Sent features =
        add({.kind = Kind::kFeatures, .units = count}, {},
            {.constants = {get("input_mean").narrow(0, 0, count), get("input_std").narrow(0, 0, count)}});
    return add({.keeps = Kept::kResidual}, features,
               {.inputs = {get("encoder.weight")}, .constants = {get("encoder.bias"), {}}});
  }

  Sent block(int index, Sent x) {
    const std::string layer = c10::str("layers.", index, "."), cell = layer + "cell.";
    const Tensor into = get(layer + "in_proj.weight").mul(get(c10::str("layer_norms.", index, ".weight")));
    const auto units = static_cast<int>(into.size(0));
    const auto* const dense = std::get_if<kernels::DenseCell>(&row_.kernel);
    const int states = dense != nullptr ? layout_of(*dense).states : (is_s5() ? 2 : 1);

    std::vector<Tensor> convolution{optional(layer + "conv1d.bias"), ones(units)};
    if (has(layer + "conv1d.weight")) {
      convolution.pop_back();
      std::ranges::move(get(layer + "conv1d.weight").flatten(1).unbind(1), std::back_inserter(convolution));
    }
    const ModelStage input{.kind = Kind::kCellInput,
                           .keeps = is_s5() ? Kept::kCellInput : Kept::kNothing,
                           .h = dense != nullptr ? new_message(units) : StageMessage(),
                           .epsilon = kNormEpsilon,
                           .state = state_size_,
                           .history = state_size_ + states * units,
                           .taps = static_cast<int>(convolution.size()) - 1};
    state_size_ = input.history + (input.taps - 1) * units;
    const Sent z = add(input, x, {.inputs = {into}, .constants = convolution});

    const ModelStage step{.kind = Kind::kCell, .units = units, .h = input.h, .state = input.state};
    const Sent y = is_s5() ? s5(step, z, cell) : add(step, z, cell_tensors(cell));
    x = add_to_residual(y, get(layer + "out_proj.weight"), x);
    if (!has(layer + "mlp.up.weight")) return x;
    const Sent hidden = add({.kind = Kind::kGelu, .epsilon = kNormEpsilon}, x,
                            {.inputs = {get(layer + "mlp.up.weight").mul(get(layer + "mlp.norm.weight"))}});
    return add_to_residual(hidden, get(layer + "mlp.down.weight"), x);
  }

  Sent add_to_residual(Sent input, const Tensor& weight, Sent x) {
    return add({.keeps = Kept::kResidual, .adds = Kept::kResidual, .units = x.units}, input,
               {.inputs = {weight}, .constants = {{}, ones(x.units)}});
  }

  // The constants are the biases of the pre-activations.
  [[nodiscard]] StageTensors cell_tensors(const std::string& cell) const {
    if (row_.form == ops::Form::kStacked) return stacked_cell_tensors(cell);
    StageTensors tensors;
    for (const auto& [kind, name] : ops::row_of(model_.cell).operands) {
      if (kind == ops::Operand::kWeight) tensors.inputs.push_back(get(cell + name));
      if (kind == ops::Operand::kBias) tensors.constants.push_back(optional(cell + name));
      if (kind == ops::Operand::kRecurrent) tensors.recurrent = recurrent_matrices(get(cell + name));
    }
    tensors.constants.insert(tensors.constants.begin(), tensors.inputs.size() - tensors.constants.size(), Tensor());
    if (!tensors.recurrent.empty()) tensors.constants.resize(layout().values());
    return tensors;
  }

  [[nodiscard]] StageTensors stacked_cell_tensors(const std::string& cell) const {
    const kernels::DenseLayout sizes = layout();
    StageTensors tensors{recurrent_matrices(get(cell + "W_hh")), rows_in(get(cell + "W_ih"), sizes.inputs)};
    if (has(cell + "b_ih")) tensors.constants = rows_in(get(cell + "b_ih"), sizes.inputs);
    tensors.constants.resize(sizes.values());
    for (int i = 0; has(cell + "b_hh") && i < sizes.products; ++i) {
      Tensor& bias = tensors.constants[sizes.value_of_product(i)];
      const Tensor own = rows_in(get(cell + "b_hh"), sizes.products)[i];
      bias = bias.defined() ? bias.add(own) : own;
    }
    return tensors;
  }

  [[nodiscard]] kernels::DenseLayout layout() const { return layout_of(std::get<kernels::DenseCell>(row_.kernel)); }

  static std::vector<Tensor> rows_in(const Tensor& tensor, int parts) {
    return tensor.unflatten(0, {parts, -1}).unbind(0);
  }

  // One for each product, with any heads on its diagonal.
  [[nodiscard]] std::vector<Tensor> recurrent_matrices(const Tensor& weight) const {
    std::vector<Tensor> matrices = rows_in(weight, layout().products);
    for (Tensor& matrix : matrices) matrix = at::block_diag(matrix.split(matrix.size(1)));
    return matrices;
  }

  // The state's step, and then y = 2 Re(C h) + D z.
  Sent s5(ModelStage step, Sent z, const std::string& cell) {
    step.output = new_message(2 * ModelStage::padded(step.units));
    add(step, z,
        {.inputs = get(cell + "B").unbind(2),
         .constants = {get(cell + "Lambda_log_decay").exp().neg(), get(cell + "Lambda_frequency"),
                       get(cell + "log_dt").exp()}});
    const Tensor C = at::constant_pad_nd(get(cell + "C"), {0, 0, 0, ModelStage::padded(step.units) - step.units});
    return add({.adds = Kept::kCellInput, .units = z.units}, {step.output, 2 * ModelStage::padded(step.units)},
               {.inputs = {at::cat(ops::readout_factors(C), 1)}, .constants = {{}, get(cell + "D")}});
  }

  void head(Sent x) {
    const std::string name = model_.features == 0 ? "lm_head." : "head.";
    require(!model_.residual || model_.outputs <= model_.features);
    add({.kind = Kind::kHead, .epsilon = kNormEpsilon}, x,
        {.inputs = {get(name + "weight").mul(get("norm.weight"))},
         .constants = {optional(name + "bias"), model_.regression ? get("target_std") : ones(model_.outputs),
                       model_.regression ? get("target_mean") : Tensor()}});
  }

  // ---- Packing ----

  StageMessage new_message(int units) {
    const int slices =
        ModelStage::padded(units) * static_cast<int>(c10::elementSize(type_)) / StageMessage::kSliceBytes;
    return {std::exchange(staged_.job.slices, staged_.job.slices + slices), slices};
  }

  const Tensor& hold(const Tensor& tensor) { return staged_.held.emplace_back(tensor.contiguous()); }

  // As [unit tiles, 32-bit words], in the order of ModelStage::weights.
  [[nodiscard]] Tensor fragments_of(const Tensor& matrix, int rows, int columns) const {
    require(matrix.sizes() == at::IntArrayRef{rows, columns});
    const Tensor whole = at::constant_pad_nd(
        matrix.to(type_), {0, ModelStage::padded(columns) - columns, 0, ModelStage::padded(rows) - rows});
    // Rows are (tile, half, lane / 4), and a row's words (slice, lane % 4, MMA, word).
    const Tensor words =
        whole.contiguous().view(at::kInt).view({ModelStage::padded(rows) / ModelStage::kTileUnits, 2, 8, -1, 4, 2, 2});
    return words.permute({0, 3, 5, 2, 4, 6, 1}).flatten(1);
  }

  // Fills in what follows from the input and the tensors.
  Sent add(ModelStage stage, Sent input, const StageTensors& tensors) {
    if (stage.units == 0) stage.units = static_cast<int>(tensors.inputs.at(0).size(0));
    stage.input = input.message, stage.input_units = input.units;
    stage.recurrent_products = static_cast<int>(tensors.recurrent.size());
    stage.input_products = static_cast<int>(tensors.inputs.size());
    if (stage.kind != Kind::kHead && stage.output.slices == 0) stage.output = new_message(stage.units);

    std::vector<Tensor> fragments, constants;
    for (const Tensor& matrix : tensors.recurrent) fragments.push_back(fragments_of(matrix, stage.units, stage.units));
    for (const Tensor& matrix : tensors.inputs) fragments.push_back(fragments_of(matrix, stage.units, input.units));
    if (!fragments.empty()) stage.weights = hold(at::cat(fragments, 1)).const_data_ptr();
    for (const Tensor& row : tensors.constants) {
      require(!row.defined() || row.sizes() == at::IntArrayRef{stage.units});
      constants.push_back(row.defined() ? row : at::full({stage.units}, 0, floats()));
    }
    if (!constants.empty()) stage.constants = hold(at::stack(constants)).const_data_ptr<float>();
    staged_.job.widest = std::max(staged_.job.widest, stage.padded_units());
    if (stage.keeps != Kept::kNothing) staged_.job.kept_units = std::max(staged_.job.kept_units, stage.units);
    stages_.push_back(stage);
    return {stage.output, stage.units};
  }

  void describe_job() {
    const auto bytes = static_cast<int64_t>(std::span(stages_).size_bytes());
    const Tensor table = hold(at::from_blob(stages_.data(), {bytes}, at::kByte).to(floats().device()));
    const auto* const dense = std::get_if<kernels::DenseCell>(&row_.kernel);
    staged_.kernel = dense != nullptr ? model_step_kernel_of(*dense)
                                      : model_step_kernel_of(std::get<kernels::ScanCell>(row_.kernel));
    kernels::ModelStep& job = staged_.job;
    job.dtype = ops::dtype_of(ones(0).to(type_));
    job.stages = static_cast<const ModelStage*>(table.const_data_ptr());
    job.stage_count = static_cast<int>(stages_.size());
    job.feature_count = static_cast<int>(model_.features);
    job.option = row_.option.kind == ops::Option::kSelfGate ? model_.self_gate : row_.sets_option;
    job.timed = model_.timed, job.residual = model_.residual;
    job.state_size = model_.state_size;
  }

  const StockModel& model_;
  const ops::CellRow& row_;  // whose formulas run
  at::ScalarType type_;
  std::vector<ModelStage> stages_;
  int state_size_ = 0;  // of the blocks so far
  StagedModel staged_;
};

}  // namespace

StagedModel divide_into_stages(const StockModel& model, at::ScalarType precision) {
  return Stager(model, precision).run();
}

}  // namespace elman::native
