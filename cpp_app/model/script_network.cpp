#include "model/script_network.h"

#include <c10/core/InferenceMode.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <set>
#include <sstream>
#include <unordered_set>

#include "files/hash.h"
#include "model/description.h"
#include "model/quick_steps.h"

namespace elman::detail {
namespace {

// Two unequal sizes, so that a module that confuses the axes fails the probe.
constexpr int64_t kProbeBatch = 2;
constexpr int64_t kProbeSteps = 3;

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

std::string fingerprint_of(const std::vector<NamedTensor>& tensors) {
  Hash hash;
  for (const NamedTensor& named : tensors) {
    const at::Tensor values = named.tensor.detach().cpu().contiguous();
    hash.add(named.name).add({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  return hash.hex();
}

}  // namespace

bool NamedTensor::stays_float32() const {
  const std::string_view last = std::string_view(name).substr(name.rfind('.') + 1);
  constexpr std::array kStatistics = {"input_mean", "input_std", "target_mean", "target_std"};
  return std::find(kStatistics.begin(), kStatistics.end(), last) != kStatistics.end() || last.starts_with("log_dt") ||
         last.starts_with("Lambda") || last.starts_with("scale");
}

ScriptNetwork::ScriptNetwork(const fs::path& path, const ModelOptions& options)
    : Network(path, resolve_device(options.device)) {
  const c10::NoGradGuard no_grad;
  load();
  check_signature();
  forward_ = with_our_layers(module_->get_method("forward"));
  if (device_.is_cpu()) {
    quick_forward_ = with_quick_steps(module_->get_method("forward"));
  }
  collect_tensors();
  info_.fingerprint = fingerprint_of(tensors_);
  info_.dtype = options.dtype == "auto" ? "float32" : options.dtype;
  cast(scalar_type(info_.dtype));
  set_training(false);
  if (info_.metadata.empty()) {
    discover_input(options.features, scalar_type(info_.dtype));
  } else {
    probe();
  }
}

ScriptNetwork::~ScriptNetwork() = default;

void ScriptNetwork::load() {
  // The description comes first, so that a model of a later release says so, and not that it has an unknown op.
  constexpr std::string_view kExtra = "extra/";
  caffe2::serialize::PyTorchStreamReader archive(path_.string());
  for (const std::string& record : archive.getAllRecords()) {
    if (record.starts_with(kExtra)) {
      const auto [data, size] = archive.getRecord(record);
      extra_files_[record.substr(kExtra.size())].assign(static_cast<const char*>(data.get()), size);
    }
  }
  if (extra_files_.contains(kDescriptionName)) {
    read_description(extra_files_[kDescriptionName], path_, info_);
  }

  try {
    module_ = std::make_unique<torch::jit::Module>(torch::jit::load(path_.string(), device_));
  } catch (const std::exception& error) {
    if (const std::string cause = cause_of(error); cause.starts_with("Unknown builtin op")) {
      fail(path_, cause, " Load the library that defines it first (--load-library, or elman::load_library)");
    }
    throw;
  }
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
  takes_lengths_ = takes(3, tensor) && arguments[3].name() == "lengths";
}

void ScriptNetwork::collect_tensors() {
  std::unordered_set<const c10::TensorImpl*> seen;
  const auto add = [&](const auto& slots, bool is_parameter) {
    for (const auto& slot : slots) {
      if (seen.insert(slot.value.unsafeGetTensorImpl()).second) {
        tensors_.push_back({slot.name, slot.value, is_parameter});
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
      values = values.to(named.stays_float32() ? at::kFloat : type);
    }
    named.tensor.set_data(values);
  }
}

// A user's module does not say what it takes. Tokens are tried first, then features as wide as each axis of a weight.
void ScriptNetwork::discover_input(int64_t features, at::ScalarType type) {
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
  for (const int64_t width : widths) {
    info_.input = width == 0 ? InputKind::kTokens : InputKind::kFeatures;
    info_.task = width == 0 ? Task::kLanguage : Task::kUnspecified;
    info_.features = width;
    for (const at::ScalarType feature_type : {at::kFloat, type}) {
      feature_type_ = feature_type;
      try {
        probe();
        return;
      } catch (const Error&) {
        throw;  // it ran, and what it returned is wrong
      } catch (const std::exception& error) {
        if (is_out_of_memory(error)) {
          throw;
        }
        cause = cause_of(error);
      }
    }
  }
  fail(path_,
       features == 0 ? "the module takes neither tokens [B, T] nor features [B, T, F] of a width that its "
                       "weights suggest (name the width with --features): "
                     : cat("the module does not take features [B, T, ", features, "]: "),
       cause);
}

// One call with no state shows the sizes of the outputs and of the state.
void ScriptNetwork::probe() {
  const auto [y, state] = call(example_input(kProbeBatch, kProbeSteps), {}, {});
  if (info_.metadata.empty() && y.dim() == 3 && state.dim() == 2) {
    info_.outputs = y.size(2);
    info_.state_size = state.size(1);
    info_.vocab_size = info_.input == InputKind::kTokens ? info_.outputs : 0;
  }
  if (!y.sizes().equals({kProbeBatch, kProbeSteps, info_.outputs}) ||
      !state.sizes().equals({kProbeBatch, info_.state_size}) || y.numel() == 0 || state.numel() == 0 ||
      !y.is_floating_point() || !state.is_floating_point()) {
    const std::string expected = info_.metadata.empty() ? "y [B, T, O] and state [B, S]"
                                                        : cat("y [B, T, ", info_.outputs, "] and state [B, ",
                                                              info_.state_size, "], as ", kDescriptionName, " says");
    fail(path_, "for B = ", kProbeBatch, " and T = ", kProbeSteps, " the module returns ", y.scalar_type(), " y ",
         y.sizes(), " and ", state.scalar_type(), " state ", state.sizes(), "; expected floating-point ", expected);
  }
  state_type_ = state.scalar_type();
}

Network::Result ScriptNetwork::call(const at::Tensor& x, const at::Tensor& state, const at::Tensor& lengths) const {
  // The optimiser rewrites the graph after its first runs, and so the rounding: a resumed run would drift from an
  // unbroken one, and a live stream would stall while it compiles.
  const torch::jit::GraphOptimizerEnabledGuard unoptimised(false);
  WarnOnce warn_once;
  std::vector<c10::IValue> arguments = {x.is_floating_point() ? x.to(feature_type_) : x,
                                        state.defined() ? c10::IValue(state.to(state_type_)) : c10::IValue()};
  if (lengths.defined()) {
    arguments.emplace_back(lengths);
  }
  const bool quick = quick_forward_ && x.size(1) == 1 && c10::InferenceMode::is_enabled();
  torch::jit::Function* rewritten = quick ? quick_forward_.get() : forward_.get();
  if (rewritten != nullptr) {
    arguments.insert(arguments.begin(), module_->_ivalue());
  }
  const auto results =
      (rewritten != nullptr ? (*rewritten)(std::move(arguments)) : module_->forward(std::move(arguments))).toTuple();
  return {results->elements()[0].toTensor(), results->elements()[1].toTensor()};
}

Network::Result ScriptNetwork::forward(const at::Tensor& x, const at::Tensor& state, const at::Tensor& lengths) const {
  Result result = call(x, state, lengths);
  result.state = result.state.to(at::kFloat);
  return result;
}

at::Tensor ScriptNetwork::find(const std::string& name) const {
  const auto found = std::find_if(tensors_.begin(), tensors_.end(), [&](const auto& it) { return it.name == name; });
  return found == tensors_.end() ? at::Tensor() : found->tensor;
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
