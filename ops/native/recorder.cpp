// Recording goes through RecordFunction, the profiler's hook, which sees each op begin and end, and the ops within it.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <cmath>
#include <unordered_set>

#include "native/rules.h"

namespace elman::native {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// A call from the interpreter shows its whole stack, with the op's own values on top.
c10::ArrayRef<c10::IValue> top_of(std::span<const c10::IValue> stack, size_t count) {
  count = std::min(count, stack.size());  // an op that has thrown has no results
  return c10::ArrayRef<c10::IValue>(stack.last(count).data(), count);
}

Tensors tensors_in(c10::ArrayRef<c10::IValue> values) {
  Tensors tensors;
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
    if (value.isList()) std::ranges::move(tensors_in(value.toListRef()), std::back_inserter(tensors));
  }
  return tensors;
}

const Rule* rule_for(std::string_view op) {
  static const Rules kRules = [] {
    Rules rules;
    add_pointwise_rules(rules);
    add_layer_rules(rules);
    add_cell_rules(rules);
    return rules;
  }();
  if (op.ends_with('_') && !op.ends_with("__")) op.remove_suffix(1);
  const auto found = kRules.find(op);
  return found == kRules.end() ? nullptr : &found->second;
}

// Such as zeros_like, new_zeros and expand_as.
bool may_only_take_the_shape(std::string_view op) {
  return op.ends_with("_like") || op.ends_with("_as") || op.starts_with("aten::new_") || op == "aten::to";
}

bool returns_a_view(const c10::FunctionSchema& schema) {
  const c10::AliasInfo* alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  return alias != nullptr && !alias->isWrite();
}

// Autocast calls the op again, with the operands that it has cast.
bool will_be_cast(const c10::OperatorHandle& op) {
  return at::autocast::is_autocast_enabled(at::kCPU) && op.hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU);
}

// An op that has begun.
struct Open final : at::ObserverContext {
  std::string name;
  Tensors inputs;
  bool is_live = false;
  bool is_leaf = false;  // the ops within it are its own business
  std::optional<Results> results;
};

class Recorder {
 public:
  explicit Recorder(at::ScalarType precision) : precision_(precision), builder_(*program_, precision) {}

  std::unique_ptr<const Step> record(const Forward& forward, const Tensor& x, const Tensor& state) {
    Program::Ports ports{.x = input_port(x), .state = input_port(state), .y = {}, .next_state = {}};
    const auto [y, next_state] = observe(forward, x, state);
    if (failure_) std::rethrow_exception(failure_);
    ports.y = output_port(y);
    ports.next_state = output_port(next_state);
    program_->finish(ports);
    return std::move(program_);
  }

 private:
  Program::Port input_port(const Tensor& tensor) {
    const Rows rows = program_->new_rows(1, tensor.numel());
    shadows_.write(tensor, Builder::places_of(rows, tensor.numel()));
    made_.insert(tensor.storage().unsafeGetStorageImpl());
    return {rows, tensor.numel()};
  }

  Program::Port output_port(const Tensor& tensor) {
    return {builder_.rows_of(shadows_.read(tensor).flatten()), tensor.numel()};
  }

  std::pair<Tensor, Tensor> observe(const Forward& forward, const Tensor& x, const Tensor& state) {
    thread_local Recorder* current = nullptr;  // the callbacks are plain functions
    const auto on_begin = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
      std::unique_ptr<Open> open;
      current->guarded([&] { open = current->begin(call); });
      return open;
    };
    const auto on_end = [](const at::RecordFunction& call, at::ObserverContext* open) {
      if (open != nullptr) current->guarded([&] { current->end(call, *static_cast<Open*>(open)); });
    };
    current = this;
    const at::RecordFunctionGuard enabled;
    const at::CallbackHandle handle = at::addThreadLocalCallback(at::RecordFunctionCallback(on_begin, on_end)
                                                                     .needsInputs(true)
                                                                     .needsOutputs(true)
                                                                     .scopes({at::RecordScope::FUNCTION}));
    const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
    return forward(x, state);
  }

  // libtorch would log an exception from a callback, and go on. The callback's own ops are not recorded.
  void guarded(const std::function<void()>& work) {
    if (failure_ || std::exchange(in_callback_, true)) return;
    try {
      work();
    } catch (...) {
      failure_ = std::current_exception();
    }
    in_callback_ = false;
  }

  std::unique_ptr<Open> begin(const at::RecordFunction& call) {
    const std::optional<c10::OperatorName> name = call.operator_name();
    if (in_leaf_ || !name) return nullptr;
    const c10::OperatorHandle op = c10::Dispatcher::singleton().findOp(*name).value();
    if (will_be_cast(op)) return nullptr;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const auto arguments = top_of(call.inputs(), op.schema().arguments().size());

    auto open = std::make_unique<Open>();
    open->name = name->name;
    open->inputs = tensors_in(arguments);
    open->is_live = any_live(open->inputs);
    const Rule* rule = open->is_live ? rule_for(open->name) : nullptr;
    open->is_leaf = rule != nullptr || op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
    check_effects(op, arguments, open->is_leaf);
    if (rule != nullptr) {
      open->results = (*rule)(OpCall(op.schema(), arguments, shadows_, builder_));
    } else if (open->is_live && open->is_leaf && !returns_a_view(op.schema())) {
      throw Unsupported("it calls " + open->name);
    }
    in_leaf_ = open->is_leaf;
    return open;
  }

  void end(const at::RecordFunction& call, const Open& open) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    in_leaf_ = false;
    const Tensors outputs = tensors_in(top_of(call.outputs(), call.num_outputs()));
    for (const Tensor& output : outputs) {
      const auto is_aliased = [&](const Tensor& input) { return input.is_alias_of(output); };
      if (output.has_storage() && std::ranges::none_of(open.inputs, is_aliased)) {
        made_.insert(output.storage().unsafeGetStorageImpl());
      }
    }
    for (size_t i = 0; open.results && i < outputs.size(); ++i) {
      if (i < open.results->size()) check_type(outputs[i], open);
      shadows_.write(outputs[i], i < open.results->size() ? (*open.results)[i] : unknown_like(outputs[i]));
    }
    // A few ops look as if they were made of others, and compute by themselves.
    const bool has_values = std::ranges::any_of(outputs, [](const Tensor& output) { return output.numel() > 0; });
    if (open.is_live && has_values && !any_live(outputs) && !may_only_take_the_shape(open.name)) {
      throw Unsupported("it calls " + open.name);
    }
  }

  // What a recording would do once, and not at every step.
  void check_effects(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments, bool is_leaf) const {
    const std::string& name = op.schema().name();
    if (!name.starts_with("aten::") && !name.starts_with("elman::")) throw Unsupported("it calls " + name);
    if (is_leaf && op.hasTag(at::Tag::nondeterministic_seeded)) throw Unsupported("it draws random numbers");
    for (size_t i = 0; is_leaf && i < arguments.size(); ++i) {
      const c10::AliasInfo* alias = op.schema().arguments()[i].alias_info();
      if (alias != nullptr && alias->isWrite() && arguments[i].isTensor() &&
          !made_.contains(arguments[i].toTensor().storage().unsafeGetStorageImpl())) {
        throw Unsupported("it writes to a tensor of its own");
      }
    }
  }

  // All values are floats at run time. That holds a token too, but arithmetic on integers would differ.
  void check_type(const Tensor& output, const Open& open) const {
    const at::ScalarType type = output.scalar_type();
    const auto is_float = [](const Tensor& input) { return input.is_floating_point(); };
    const bool moves_tokens = (open.name == "aten::copy_" || open.name == "aten::cat") &&
                              (type == at::kLong || type == at::kInt) && std::ranges::none_of(open.inputs, is_float);
    const bool is_exact = type == at::kFloat || type == at::kComplexFloat || type == at::kBool;
    if (!is_exact && type != precision_ && !moves_tokens) {
      throw Unsupported(c10::str("it computes in ", c10::getDtypeNames(type).first));
    }
  }

  static Places unknown_like(const Tensor& tensor) { return number(NAN).expand(tensor.sizes()); }

  [[nodiscard]] bool any_live(const Tensors& tensors) const {
    return std::ranges::any_of(tensors, [&](const Tensor& tensor) { return shadows_.is_live(tensor); });
  }

  at::ScalarType precision_;
  std::unique_ptr<Program> program_ = std::make_unique<Program>();
  Builder builder_;
  Shadows shadows_;
  std::unordered_set<const c10::StorageImpl*> made_;  // by this call of the model
  bool in_callback_ = false, in_leaf_ = false;
  std::exception_ptr failure_;
};

}  // namespace

std::unique_ptr<const Step> record(const Forward& forward, const Tensor& x, const Tensor& state,
                                   at::ScalarType precision) {
  return Recorder(precision).record(forward, x, state);
}

}  // namespace elman::native
