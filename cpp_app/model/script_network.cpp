#include "model/script_network.h"

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>
#include <set>
#include <sstream>
#include <unordered_set>

#include "files/hash.h"
#include "model/autocast.h"
#include "model/contract.h"
#include "model/description.h"
#include "model/fingerprint.h"
#include "model/graph.h"
#include "model/native_step.h"

namespace elman::detail {
namespace {

constexpr const char* kContract = "forward(x, state: Optional[Tensor]) -> (y, state)";

// In C++, libtorch repeats a warning at every call, as cuDNN's about scattered weights. This passes each on once.
class WarnOnce final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    static std::mutex mutex;
    static std::set<std::pair<std::string, uint32_t>> seen;
    const std::lock_guard lock(mutex);
    if (seen.emplace(warning.source_location().file, warning.source_location().line).second) {
      outer_->process(warning);
    }
  }

 private:
  c10::WarningHandler* outer_ = c10::WarningUtils::get_warning_handler();
  c10::WarningUtils::WarningHandlerGuard installed_{this};
};

// The names of a module's own tensors that stay float32. Elman's modules list them, but did not in release 0.1.
std::vector<std::string> float32_names(const torch::jit::Module& module, bool is_described) {
  std::vector<std::string> names;
  if (module.hasattr("_never_half")) {
    for (const c10::IValue& name : module.attr("_never_half").toTupleRef().elements()) {
      names.push_back(name.toStringRef());
    }
  } else if (is_described || module.type()->name()->qualifiedName().starts_with("__torch__.elman.nn.")) {
    names = {"input_mean", "input_std",        "target_mean",      "target_std",
             "log_dt",     "Lambda_log_decay", "Lambda_frequency", "scale"};
  }
  return names;
}

std::string text_of(caffe2::serialize::PyTorchStreamReader& archive, const std::string& record) {
  const auto [data, size] = archive.getRecord(record);
  return {static_cast<const char*>(data.get()), size};
}

}  // namespace

ScriptNetwork::ScriptNetwork(const fs::path& path, const ModelOptions& options)
    : Network(path, resolve_device(options.device)), wants_native_step_(options.native_step) {
  const c10::NoGradGuard no_grad;
  explain_device(options, info_);
  const std::string code = load();
  check_signature();
  forward_ = with_our_layers(module_->get_method("forward"));
  info_.dtype = options.dtype == "auto" ? "float32" : options.dtype;
  // A trace has the types of its casts as constants, so its weights stay float32, and autocast does the 16-bit work.
  const Conversion conversion = conversion_of(info_);
  autocasts_ = conversion != Conversion::kNone && info_.dtype != "float32";
  collect_tensors();
  // Saving a model again may spell its code differently, so the code counts only where nothing else describes it.
  const std::string stock = stock_architecture(info_);
  info_.fingerprint = Hash().add(attributes_fingerprint(*module_)).add(stock.empty() ? code : stock).hex();
  info_.weights_fingerprint = weights_fingerprint(tensors_);

  cast(autocasts_ ? at::kFloat : scalar_type(info_.dtype));
  if (const std::string fault = find_non_finite(); !fault.empty()) {
    info_.warnings.push_back(cat(path_.string(), ": ", fault, " in ", info_.dtype));
  }
  set_training(false);
  if (info_.metadata.empty()) {
    discover_input(options.features);
  } else {
    probe(2, 3);
  }
  // elman.export has checked what it converted, on inputs in the model's own range.
  if (stock.empty() && conversion == Conversion::kNone) {
    check_behaviour();
  }
}

// Returns a hash of the code and of its constants, which in a frozen module are the weights.
std::string ScriptNetwork::load() {
  // The description comes first, so that a model of a later release says so, and not that it has an unknown op.
  constexpr std::string_view kExtra = "extra/";
  caffe2::serialize::PyTorchStreamReader archive(path_.string());
  std::vector<std::string> sources;
  Hash hash;
  for (const std::string& record : archive.getAllRecords()) {
    if (record.starts_with(kExtra)) {
      extra_files_[record.substr(kExtra.size())] = text_of(archive, record);
    } else if (record.starts_with("code/") && record.ends_with(".py")) {
      sources.push_back(text_of(archive, record));
      is_quantized_ = is_quantized_ || sources.back().find("ops.quantized.") != std::string::npos;
    } else if (record.starts_with("constants")) {
      hash.add(text_of(archive, record));
    }
  }
  if (extra_files_.contains(kDescriptionName)) {
    read_description(extra_files_[kDescriptionName], path_, info_);
  }

  try {
    // The debug records hold paths of the machine that made the file, and serialize() would pass them on.
    module_ =
        std::make_shared<torch::jit::Module>(torch::jit::load(path_.string(), device_, /*load_debug_files=*/false));
  } catch (const std::exception& error) {
    if (const std::string cause = cause_of(error); cause.starts_with("Unknown builtin op")) {
      fail(path_, cause, " Load the library that defines it first (--load-library, or elman::load_library)");
    }
    throw;
  }
  return hash.add(code_fingerprint(sources)).hex();
}

void ScriptNetwork::check_signature() {
  const auto method = module_->find_method("forward");
  if (!method) {
    fail(path_, "the module has no forward method; expected ", kContract);
  }
  const c10::FunctionSchema& schema = method->function().getSchema();
  const std::vector<c10::Argument>& arguments = schema.arguments();  // self, x, state, ...
  const auto& tensor = c10::TensorType::get();
  const auto takes = [&](size_t i, const c10::TypePtr& type) {
    return i < arguments.size() && type->isSubtypeOf(*arguments[i].type());
  };
  const auto has_default = [](const c10::Argument& argument) { return argument.default_value().has_value(); };
  if (!takes(1, tensor) || !takes(2, c10::OptionalType::ofTensor()) ||
      !std::all_of(arguments.begin() + 3, arguments.end(), has_default) ||
      !schema.returns().at(0).type()->isSubtypeOf(*c10::TupleType::create({tensor, tensor}))) {
    fail(path_, "the module has the wrong signature; expected ", kContract, ", got ", schema);
  }
  has_lengths_argument_ = takes(3, tensor) && arguments[3].name() == "lengths";
}

void ScriptNetwork::collect_tensors() {
  std::unordered_set<const c10::TensorImpl*> kept;
  for (const auto& [path, module] : module_->named_modules()) {
    for (const std::string& name : float32_names(module, path.empty() && !info_.metadata.empty())) {
      if (module.hasattr(name) && module.attr(name).isTensor()) {
        kept.insert(module.attr(name).unsafeToTensorImpl());
      }
    }
  }
  std::unordered_set<const c10::TensorImpl*> seen;
  const auto add = [&](const auto& slots, bool is_parameter) {
    for (const auto& slot : slots) {
      if (seen.insert(slot.value.unsafeGetTensorImpl()).second) {
        tensors_.push_back({slot.name, slot.value, is_parameter, kept.contains(slot.value.unsafeGetTensorImpl())});
        info_.parameters += is_parameter ? slot.value.numel() : 0;
      }
    }
  };
  add(module_->named_parameters(), true);
  add(module_->named_buffers(), false);
}

// set_data keeps each tensor's identity, and with it tied weights and lists such as nn.GRU's _flat_weights.
void ScriptNetwork::cast(at::ScalarType type) {
  for (const NamedTensor& named : tensors_) {
    at::Tensor values = named.tensor.detach().contiguous();
    if (values.is_floating_point()) {
      values = values.to(named.stays_float32 ? at::kFloat : type);
    }
    named.tensor.set_data(values);
  }
}

// A user's module does not say what it takes. Tokens are tried first, then features as wide as each axis of a weight.
void ScriptNetwork::discover_input(int64_t features) {
  input_was_guessed_ = features == 0;
  std::vector<int64_t> widths = {features};  // 0 stands for tokens
  if (features == 0) {
    for (const NamedTensor& named : tensors_) {
      const at::IntArrayRef sizes = named.tensor.sizes();
      std::copy_if(sizes.rbegin(), sizes.rend(), std::back_inserter(widths), [&](int64_t size) {
        return size > 1 && std::find(widths.begin(), widths.end(), size) == widths.end();
      });
    }
    widths.push_back(1);  // last, because it broadcasts where it does not belong
  }

  std::string cause;
  std::exception_ptr wrong_results;  // says more than any cause, but another width may still be right
  for (const int64_t width : widths) {
    try {
      if (try_input(width, cause)) {
        return;
      }
    } catch (const Error&) {
      wrong_results = wrong_results ? wrong_results : std::current_exception();
    }
  }
  if (wrong_results) {
    std::rethrow_exception(wrong_results);
  }
  fail(path_,
       features == 0 ? "the module takes neither tokens [B, T] nor features [B, T, F] of a width that its "
                       "weights suggest (name the width with --features): "
                     : cat("the module does not take features [B, T, ", features, "]: "),
       cause);
}

// False if the module throws. An Error if it runs, and what it returns is wrong.
bool ScriptNetwork::try_input(int64_t features, std::string& cause) {
  info_.input = features == 0 ? InputKind::kTokens : InputKind::kFeatures;
  info_.task = features == 0 ? Task::kLanguage : Task::kUnspecified;
  info_.features = features;
  for (const at::ScalarType feature_type : {at::kFloat, scalar_type(info_.dtype)}) {
    feature_type_ = feature_type;
    try {
      // All sizes differ, so that a module that confuses the axes fails, and no axis passes for the width by chance.
      probe(2, 3);
      probe(4, 5);
      return true;
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      if (is_out_of_memory(error)) {
        throw;
      }
      cause = cause_of(error);
    }
  }
  return false;
}

void ScriptNetwork::prefer_features(int64_t features) {
  if (!input_was_guessed_ || features == 0 || features == info_.features || features > kMostFeatures) {
    return;
  }
  const c10::NoGradGuard no_grad;
  const int64_t guessed = info_.features;
  try {
    std::string cause;
    if (!ScriptNetwork(*this).try_input(features, cause) || !try_input(features, cause)) {
      return;
    }
  } catch (const Error&) {
    return;  // it was the copy that ran, so nothing has changed
  }
  if (features == 1 && guessed > 1) {
    info_.warnings.push_back(cat(path_.string(), ": the data has 1 feature, which the module may be broadcasting to ",
                                 guessed, "; if 1 is right, say so with --features"));
  }
  check_behaviour();
  if (cpu_step_) {
    make_native_step();
  }
}

void ScriptNetwork::check_behaviour() {
  honours_lengths_ = true;
  const Behaviour behaviour = try_contract(*this, is_quantized_, [this] { return attributes_fingerprint(*module_); });
  info_.why_not_streamable = behaviour.why_not_streamable;
  is_random_ = behaviour.is_random;
  honours_lengths_ = behaviour.honours_lengths;
  keeps_streams_apart_ = behaviour.why_not_checked.empty();
  if (!keeps_streams_apart_) {
    info_.warnings.push_back(cat(path_.string(), ": it was not checked that the module is causal and keeps streams ",
                                 "apart, because ", behaviour.why_not_checked));
  }
}

std::string ScriptNetwork::obstacle_to_native_step() const {
  if (!wants_native_step_) {
    return "it was turned off";
  }
  if (!device_.is_cpu()) {
    return stock_architecture(info_).empty() ? "on a GPU, only Elman's own models have one, unchanged" : "";
  }
  if (!info_.streamable()) {
    return "it cannot be streamed";
  }
  if (!keeps_streams_apart_) {
    return is_random_ ? "it draws random numbers" : "it could not be checked";
  }
  const std::string node = find_unobservable(module_->get_method("forward"));
  return node.empty() ? "" : "it calls " + node;
}

void ScriptNetwork::make_native_step() {
  cpu_step_ = nullptr;
  info_.why_not_native = obstacle_to_native_step();
  if (!info_.why_not_native.empty()) {
    return;
  }
  try {
    explain_failures([&] {
      if (device_.is_cpu()) {
        cpu_step_ = checked_cpu_step(*this);
      } else {
        gpu_step_ = make_gpu_step();
      }
    });
  } catch (const native::Unsupported& why) {
    info_.why_not_native = why.what();
  }
}

// This step follows the description, which may be untrue. The rounding of 16 bits would hide a small difference from
// the code, so the first check is in float32.
std::shared_ptr<const native::GpuStep> ScriptNetwork::make_gpu_step() {
  const c10::NoGradGuard no_grad;
  const auto checked_in = [&](at::ScalarType type) {
    cast(type);
    native::StockModel model = stock_model(info_);
    for (const auto& [name, value] : module_->named_attributes()) {
      if (value.isTensor()) {
        model.tensors[name] = value.toTensor();
      }
    }
    return checked_gpu_step(*this, model, type);
  };
  const at::ScalarType own = scalar_type(info_.dtype);
  try {
    if (own != at::kFloat) {
      checked_in(at::kFloat);
    }
    return checked_in(own);
  } catch (...) {
    cast(own);
    throw;
  }
}

// One call with no state shows the sizes of the outputs and of the state.
void ScriptNetwork::probe(int64_t batch, int64_t steps) {
  const auto [y, state] = call(example_input(batch, steps), {}, {});
  if (info_.metadata.empty() && y.dim() == 3 && state.dim() == 2) {
    info_.outputs = y.size(2);
    info_.state_size = state.size(1);
    info_.vocab_size = info_.input == InputKind::kTokens ? info_.outputs : 0;
  }
  if (!y.sizes().equals({batch, steps, info_.outputs}) || !state.sizes().equals({batch, info_.state_size}) ||
      y.numel() == 0 || state.numel() == 0 || !y.is_floating_point() || !state.is_floating_point()) {
    const std::string expected = info_.metadata.empty() ? "y [B, T, O] and state [B, S]"
                                                        : cat("y [B, T, ", info_.outputs, "] and state [B, ",
                                                              info_.state_size, "], as ", kDescriptionName, " says");
    fail(path_, "for B = ", batch, " and T = ", steps, " the module returns ", y.scalar_type(), " y ", y.sizes(),
         " and ", state.scalar_type(), " state ", state.sizes(), "; expected floating-point ", expected);
  }
  state_type_ = state.scalar_type();
}

Network::Result ScriptNetwork::call(const at::Tensor& x, const at::Tensor& state, const at::Tensor& lengths) const {
  // The optimiser rewrites the graph after its first runs, and so the rounding: a resumed run would drift from an
  // unbroken one, and a live stream would stall while it compiles.
  const torch::jit::GraphOptimizerEnabledGuard unoptimised(false);
  WarnOnce warn_once;
  std::optional<AutocastScope> autocast;
  if (autocasts_) {
    autocast.emplace(device_.type(), scalar_type(info_.dtype));
  }
  std::vector<c10::IValue> arguments = {x.is_floating_point() ? x.to(feature_type_) : x,
                                        state.defined() ? c10::IValue(state.to(state_type_)) : c10::IValue()};
  if (lengths.defined()) {
    arguments.emplace_back(lengths);
  }
  if (forward_) {
    arguments.insert(arguments.begin(), module_->_ivalue());
  }
  const auto results =
      (forward_ ? (*forward_)(std::move(arguments)) : module_->forward(std::move(arguments))).toTuple();
  return {results->elements()[0].toTensor(), results->elements()[1].toTensor()};
}

Network::Result ScriptNetwork::forward(const at::Tensor& x, const at::Tensor& state, const at::Tensor& lengths) const {
  Result result = call(x, state, lengths);
  result.state = result.state.to(at::kFloat);
  return result;
}

at::Tensor ScriptNetwork::statistic(const std::string& name) const {
  const auto found = std::ranges::find(tensors_, name, &NamedTensor::name);
  return found != tensors_.end() && found->stays_float32 ? found->tensor : at::Tensor();
}

// A buffer may hold an infinity on purpose, as a mask or a bound.
std::string ScriptNetwork::find_non_finite() const {
  for (const NamedTensor& named : tensors_) {
    const at::Tensor values = named.tensor.detach();
    if (values.is_floating_point() && values.numel() > 0) {
      const auto peak = values.abs().max().item<double>();  // NaN if any value is
      if (named.is_parameter ? !std::isfinite(peak) : std::isnan(peak)) {
        return cat(named.name, " holds a value that is not finite");
      }
    }
  }
  return "";
}

// Module::train() asserts on a frozen module, which has no such attribute.
void ScriptNetwork::set_training(bool training) {
  for (torch::jit::Module module : module_->modules()) {
    if (module.hasattr("training")) {
      module.setattr("training", training);
    }
  }
}

// Through memory, because libtorch's file writer aborts the process when the disk is full.
std::string ScriptNetwork::serialize() const {
  std::ostringstream bytes;
  bytes.exceptions(std::ios::badbit);
  module_->save(bytes, extra_files_);
  return std::move(bytes).str();
}

}  // namespace elman::detail
