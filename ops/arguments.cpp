#include "arguments.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <algorithm>

#include "dispatch.h"

namespace elman::ops {
namespace {

constexpr std::array kTypes{at::kHalf, at::kBFloat16, at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};
constexpr size_t kRealTypes = 4;

// As Python spells them: "float16, bfloat16 or float32".
std::string spell(Types types) {
  std::vector<std::string> names;
  for (const at::ScalarType type : types) {
    const std::string name(c10::getDtypeNames(type).first);
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  std::string text = names[0];
  for (size_t i = 1; i < names.size(); ++i) text += (i + 1 < names.size() ? ", " : " or ") + names[i];
  return text;
}

// Decided without a guard on symbolic sizes, so that one compiled graph serves them all.
bool is_batch_first(const Tensor& x) {
  const auto step = x.sym_stride(0).maybe_as_int(), sequence = x.sym_stride(1).maybe_as_int();
  if (step && sequence) return *sequence > *step && *step > 0;
  return TORCH_STATICALLY_KNOWN_TRUE(x.sym_stride(1).sym_eq(x.sym_size(0) * x.sym_stride(0)));
}

// The check needs the values, so under a compiler it must be an op of its own.
// NOLINTBEGIN(performance-unnecessary-value-param): the dispatcher passes a SymInt by value
Tensor checked_lengths(std::string_view op, const Tensor& lengths, c10::SymInt steps) {
  Tensor copy = lengths.clone(at::MemoryFormat::Contiguous);
  const int64_t* values = copy.const_data_ptr<int64_t>();
  for (int64_t i = 0; i < copy.numel(); ++i) {
    TORCH_CHECK(values[i] >= 0 && values[i] <= steps, "elman::", op, ": lengths must lie in [0, ", steps,
                "], but lengths[", i, "] is ", values[i]);
  }
  return copy;
}

Tensor checked_lengths_meta(std::string_view /*op*/, const Tensor& lengths, c10::SymInt /*steps*/) {
  return at::empty_like(lengths, at::MemoryFormat::Contiguous);
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace

Arguments::Arguments(std::string_view op, Named main, bool may_be_complex) : op_(op), main_(std::move(main)) {
  TORCH_CHECK(main_.tensor.dim() == 3, "elman::", op_, ": ", main_.name,
              " must have 3 dimensions [T, B, features], but has shape ", main_.tensor.sym_sizes());
  expect_type(main_, Types(kTypes).slice(0, may_be_complex ? kTypes.size() : kRealTypes));
}

void Arguments::expect_dimensions(const Named& argument, int64_t dimensions) const {
  TORCH_CHECK(argument.tensor.dim() == dimensions, "elman::", op_, ": ", argument.name, " must have ", dimensions,
              " dimensions, but has shape ", argument.tensor.sym_sizes());
}

void Arguments::expect_type(const Named& argument, Types types) const {
  const at::ScalarType type = argument.tensor.scalar_type();
  TORCH_CHECK(std::ranges::find(types, type) != types.end(), "elman::", op_, ": ", argument.name, " must be ",
              spell(types), ", but is ", spell(type));
}

void Arguments::expect_device(const Named& argument) const {
  TORCH_CHECK(argument.tensor.device() == main_.tensor.device(), "elman::", op_, ": ", argument.name, " must be on ",
              main_.tensor.device(), ", like ", main_.name, ", but is on ", argument.tensor.device());
}

void Arguments::expect(const Named& argument, c10::SymIntArrayRef shape, Types types) const {
  TORCH_CHECK(argument.tensor.sym_sizes() == shape, "elman::", op_, ": ", argument.name, " must have shape ", shape,
              ", but has ", argument.tensor.sym_sizes());
  expect_type(argument, types);
  expect_device(argument);
}

void Arguments::expect_broadcast(const Named& argument, const c10::SymInt& width, Types types) const {
  const std::array full{steps(), sequences(), width};
  const c10::SymIntArrayRef sizes = argument.tensor.sym_sizes();
  const auto fits = [](const c10::SymInt& size, const c10::SymInt& wanted) {
    return TORCH_STATICALLY_KNOWN_TRUE(size.sym_eq(1)) || size == wanted;
  };
  TORCH_CHECK(sizes.size() <= full.size() && std::equal(sizes.rbegin(), sizes.rend(), full.rbegin(), fits),
              "elman::", op_, ": ", argument.name, " must broadcast to shape ", c10::SymIntArrayRef(full), ", but has ",
              sizes);
  expect_type(argument, types);
  expect_device(argument);
}

c10::SymInt Arguments::rows(const Named& argument, int64_t dimensions) const {
  expect_dimensions(argument, dimensions);
  return argument.tensor.sym_size(0);
}

Tensor Arguments::lengths_on_device(const Tensor& given) const {
  TORCH_CHECK(given.dim() == 1 && given.sym_size(0) == sequences(), "elman::", op_, ": lengths must have shape [",
              sequences(), "], but has ", given.sym_sizes());
  expect_type({"lengths", given}, {at::kLong, at::kInt, at::kShort, at::kChar, at::kByte});
  Tensor lengths = given.to(at::kLong);
  if (!lengths.is_cpu()) {
    expect_device({"lengths", lengths});
    return lengths;
  }

  return upload(ops::call<checked_lengths>("elman::_checked_lengths", op_, lengths, steps()), main_.tensor.device());
}

Call Arguments::call(std::string_view cell, const Sequence& sequence, c10::SymIntArrayRef state,
                     at::ScalarType scan_type) const {
  const auto [first, second] = family_of(cell).algorithms();
  TORCH_CHECK(sequence.algorithm == "auto" || sequence.algorithm == first || sequence.algorithm == second,
              "elman::", op_, ": algorithm must be 'auto', '", first, "' or '", second, "', but got '",
              sequence.algorithm, "'");
  Call call;
  call.cell = cell;
  call.reverse = sequence.reverse;
  call.batch_first = is_batch_first(main_.tensor);
  call.algorithm = sequence.algorithm;

  if (const Tensor h0 = or_undefined(sequence.h0); h0.defined()) {
    std::vector<c10::SymInt> shape{sequences()};
    shape.insert(shape.end(), state.begin(), state.end());
    expect({"h0", h0}, shape, {state_type(scan_type), scan_type});
    call.h0 = h0.to(state_type(scan_type));
  }
  if (const Tensor lengths = or_undefined(sequence.lengths); lengths.defined())
    call.lengths = lengths_on_device(lengths);
  call.reset = or_undefined(sequence.reset);
  if (call.reset.defined()) expect({"reset", call.reset}, {steps(), sequences()}, at::kBool);
  return call;
}

Tensor in_memory_order(const Call& call, const Tensor& tensor) {
  return call.batch_first ? tensor.transpose(0, 1) : tensor;
}

Tensor without_padding(const Call& call, const Tensor& tensor, const c10::SymInt& steps) {
  if (!call.lengths.defined()) return tensor;
  const Tensor padding = at::arange(steps, call.lengths.options()).unsqueeze(1).ge(call.lengths).unsqueeze(2);
  return tensor.masked_fill(in_memory_order(call, padding), 0);
}

TORCH_LIBRARY_FRAGMENT(elman, library) {
  library.def("_checked_lengths(str op, Tensor lengths, SymInt steps) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("_checked_lengths", c10::DispatchKey::CPU, TORCH_FN(checked_lengths));
  library.impl("_checked_lengths", c10::DispatchKey::Meta, TORCH_FN(checked_lengths_meta));
}

}  // namespace elman::ops
